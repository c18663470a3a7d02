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

// plantedBug replaces one piece of a file of package ledger. In wrong, BUG is true where this is the bug chosen.
type plantedBug struct {
	name, file, right, wrong string
	faults                   []fault
	// caughtAs has the guarantees that it may be seen to break first.
	caughtAs []error
}

var plantedBugs = []plantedBug{
	{
		"replies before the commit", "ledger.go",
		"b, err := l.apply(by, change)", `b, err := l.apply(by, change); if BUG { b = nil }`,
		times(3, kill), []error{errLost, errNotLinearizable},
	},
	{
		"takes a failed commit for done", "commit.go",
		"l.abandon(b, refuse(", `if BUG && len(changes) > 1 { l.abandon(b, nil); return false }; l.abandon(b, refuse(`,
		times(3, failedWrite), []error{errLost, errNotLinearizable},
	},
	{
		"forgets request ids in a restart", "load.go",
		"l.state.requests[digestFrom(in.GetId())] =", `if BUG { return nil }; l.state.requests[digestFrom(in.GetId())] =`,
		times(1, kill), []error{errAllocatedTwice, errNotLinearizable},
	},
	{
		"forgets who has which GPU in a restart", "load.go",
		"s.fleet.Put(fleet.NewNodeState(n.Node, l.members[n.name], l.groups[n.name]))",
		`if BUG { for _, m := range l.members[n.name] { m.Devices = nil } }; s.fleet.Put(fleet.NewNodeState(n.Node, l.members[n.name], l.groups[n.name]))`,
		times(2, kill), []error{errNotLinearizable},
	},
	{
		"skips a change when a watch catches up", "watch.go",
		"everything := len(", `if BUG && lag > int64(len(at.recent)) { changes = changes[1:] }; everything := len(`,
		times(1, kill), []error{errGap},
	},
}

const bugEnv = "TOPOPLACE_PLANTED_BUG"

// buildPlanted compiles all the bugs into one binary through an overlay, which leaves the source as it is.
func buildPlanted(t *testing.T) string {
	folder := t.TempDir()
	ledger, err := filepath.Abs("../../service/ledger")
	must(t, err)
	sources := map[string]string{"planted.go": fmt.Sprintf("package ledger\nimport \"os\"\nvar planted = os.Getenv(%q)\n", bugEnv)}
	for _, bug := range plantedBugs {
		if sources[bug.file] == "" {
			source, err := os.ReadFile(filepath.Join(ledger, bug.file))
			must(t, err)
			sources[bug.file] = string(source)
		}
		if n := strings.Count(sources[bug.file], bug.right); n != 1 {
			t.Fatalf("%s has %q %d times, so the bug that %s needs another place", bug.file, bug.right, n, bug.name)
		}
		wrong := strings.ReplaceAll(bug.wrong, "BUG", fmt.Sprintf("planted == %q", bug.name))
		sources[bug.file] = strings.Replace(sources[bug.file], bug.right, wrong, 1)
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for name, source := range sources {
		overlay.Replace[filepath.Join(ledger, name)] = filepath.Join(folder, name)
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(source), 0o600))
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
