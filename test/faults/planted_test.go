//go:build e2e

package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// plantedBug replaces one piece of a file under service/. In wrong, BUG is true where this is the bug chosen.
type plantedBug struct {
	name, file, right, wrong string
	faults                   []fault
	// caughtAs has the guarantees that it may be seen to break first.
	caughtAs []error
}

var plantedBugs = []plantedBug{
	{
		"replies before the commit", "ledger/ledger.go",
		"if err := o.batch.wait(ctx); err != nil {", `if BUG { o.batch = nil }; if err := o.batch.wait(ctx); err != nil {`,
		times(3, kill), []error{errLost, errNotLinearizable, errAllocatedTwice, errStuck},
	},
	{
		"takes a failed commit for done", "ledger/commit.go",
		"l.abandon(b, Errorf(", `if BUG && len(changes) > 1 { l.abandon(b, nil); return false }; l.abandon(b, Errorf(`,
		times(3, failedWrite), []error{errLost, errNotLinearizable, errAllocatedTwice, errStuck},
	},
	{
		"forgets request ids in a restart", "ledger/load.go",
		"func(time.Time, int) bool { return true }", `func(time.Time, int) bool { return !(BUG) }`,
		times(1, kill), []error{errAllocatedTwice, errNotLinearizable},
	},
	{
		"forgets who has which GPU in a restart", "ledger/load.go",
		"s.nodeless[m.Node] = append(", `if BUG { m.Devices = nil }; s.nodeless[m.Node] = append(`,
		times(2, kill), []error{errNotLinearizable, errTwoOwners},
	},
	{
		"skips a change when a watch catches up", "history/watch.go",
		"if !w.mayShow(e) {", `if !w.mayShow(e) || BUG && e.Revision == w.seen+1 {`,
		times(1, kill), []error{errGap},
	},
	{
		"commits a plan without rechecking it", "scheduler/scheduler.go",
		"members, holds := a.solver.Recheck(plan)", `members, holds := a.solver.Recheck(plan); if BUG { members, holds = plan.Members, true }`,
		times(1, kill), []error{errNotLinearizable, errTwoOwners},
	},
	{
		"orders waiters by name", "queue/order.go",
		"func compareInLane(a, b *waiter) int {", `func compareInLane(a, b *waiter) int { if BUG { return a.Compare(b.Key) }`,
		times(1, kill), []error{errOutOfTurn},
	},
	{
		"frees what an evicted reservation holds", "ledger/line.go",
		"next.Eviction = eviction", `next.Eviction = eviction; if BUG { next.Members = nil }`,
		times(1, kill), []error{errTakenEarly},
	},
}

const bugEnv = "TOPOPLACE_PLANTED_BUG"

// buildPlanted compiles all the bugs into one binary through an overlay, which leaves the source as it is.
func buildPlanted(t *testing.T) string {
	folder := t.TempDir()
	service, err := filepath.Abs("../../service")
	must(t, err)
	sources := map[string]string{}
	for _, bug := range plantedBugs {
		if sources[bug.file] == "" {
			source, err := os.ReadFile(filepath.Join(service, bug.file))
			must(t, err)
			sources[bug.file] = string(source)
		}
		if n := strings.Count(sources[bug.file], bug.right); n != 1 {
			t.Fatalf("%s has %q %d times, so the bug that %s needs another place", bug.file, bug.right, n, bug.name)
		}
		wrong := strings.ReplaceAll(bug.wrong, "BUG", fmt.Sprintf("planted == %q", bug.name))
		sources[bug.file] = strings.Replace(sources[bug.file], bug.right, wrong, 1)
		name := filepath.Dir(bug.file)
		sources[name+"/planted.go"] = fmt.Sprintf("package %s\nimport \"os\"\nvar planted = os.Getenv(%q)\n", name, bugEnv)
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for name, source := range sources {
		changed := filepath.Join(folder, strings.ReplaceAll(name, "/", "-"))
		overlay.Replace[filepath.Join(service, name)] = changed
		must(t, os.WriteFile(changed, []byte(source), 0o600))
	}
	encoded, err := json.Marshal(overlay)
	must(t, err)
	overlayFile, program := filepath.Join(folder, "overlay.json"), filepath.Join(folder, "topoplace")
	must(t, os.WriteFile(overlayFile, encoded, 0o600))
	must(t, build(program, "-overlay", overlayFile))
	return program
}

func TestPlantedBugsAreCaught(t *testing.T) {
	t.Parallel()
	program := buildPlanted(t)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			// Whether a fault meets the bug is a matter of timing.
			const tries = 20
			for try := 1; try <= tries; try++ {
				r := onBolt(t, t.TempDir(), "env", bugEnv+"="+bug.name, program)
				_, err := r.suffer(bug.faults)
				if r.servers[0].Kill(); err == nil {
					continue
				}
				if !slices.ContainsFunc(bug.caughtAs, func(want error) bool { return errors.Is(err, want) }) {
					t.Fatalf("got %v, want one of %q", err, bug.caughtAs)
				}
				t.Logf("run %d, after %v: %v", try, r.injected, err)
				return
			}
			t.Errorf("%d runs did not catch it", tries)
		})
	}
}
