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
	"sync"
	"testing"
)

// plantedBug replaces one piece of a file, whose path starts at service/. In wrong, BUG is true where this is the bug chosen.
type plantedBug struct {
	name, file, right, wrong string
	try                      trial
	// caughtAs has the guarantees that it may be seen to break first.
	caughtAs []error
}

// A trial runs a command as the server, and returns the first broken guarantee.
type trial func(t *testing.T, command ...string) error

func under(faults []fault) trial {
	return func(t *testing.T, command ...string) error { return onBolt(t, t.TempDir(), command...).trial(faults) }
}

func (r *run) trial(faults []fault) error {
	defer r.servers[0].Kill()
	if _, err := r.suffer(faults); err != nil {
		return fmt.Errorf("after %v: %w", r.injected, err)
	}
	return nil
}

var plantedBugs = []plantedBug{
	{
		"replies before the commit", "ledger/ledger.go",
		"if err := o.batch.wait(ctx); err != nil {", `if BUG { o.batch = nil }; if err := o.batch.wait(ctx); err != nil {`,
		under(times(3, kill)), []error{errLost, errNotLinearizable, errAllocatedTwice, errStuck},
	},
	{
		"takes a failed commit for done", "ledger/commit.go",
		"l.abandon(b, Errorf(", `if BUG && len(changes) > 1 { l.abandon(b, nil); return false }; l.abandon(b, Errorf(`,
		under(times(3, failedWrite)), []error{errLost, errNotLinearizable, errAllocatedTwice, errStuck},
	},
	{
		"forgets request ids in a restart", "ledger/load.go",
		"j.Revision(), math.MaxInt)", `j.Revision(), map[bool]int{false: math.MaxInt}[BUG])`,
		under(times(1, kill)), []error{errAllocatedTwice, errNotLinearizable},
	},
	{
		"forgets who has which GPU in a restart", "ledger/load.go",
		"s.nodeless[m.Node] = append(", `if BUG { m.Devices = nil }; s.nodeless[m.Node] = append(`,
		under(times(2, kill)), []error{errNotLinearizable, errTwoOwners},
	},
	{
		"skips a change when a watch catches up", "history/watch.go",
		"if !w.mayShow(e) {", `if !w.mayShow(e) || BUG && e.Revision == w.seen+1 {`,
		under(times(1, kill)), []error{errGap},
	},
	{
		"commits a plan without rechecking it", "scheduler/scheduler.go",
		"members, holds := a.solver.Recheck(plan)", `members, holds := a.solver.Recheck(plan); if BUG { members, holds = plan.Members, true }`,
		under(times(1, kill)), []error{errNotLinearizable, errTwoOwners},
	},
	{
		"orders waiters by name", "queue/order.go",
		"func compareInLane(a, b *waiter) int {", `func compareInLane(a, b *waiter) int { if BUG { return a.Compare(b.Key) }`,
		under(times(1, kill)), []error{errOutOfTurn},
	},
	{
		"frees what an evicted reservation holds", "ledger/evictions.go",
		"next.Eviction = eviction", `next.Eviction = eviction; if BUG { next.Members = nil }`,
		under(times(1, kill)), []error{errTakenEarly},
	},
	{
		"does not sync its commits", "../store/bolt/open.go",
		"db.AllocSize = 1 << 20", `db.AllocSize, db.NoSync = 1<<20, BUG`,
		powerCutsUnderLoad, []error{errLost, errNotLinearizable, errAllocatedTwice, errStuck},
	},
	{
		"shows a killed server's commit before it is synced", "../store/bolt/open.go",
		"if err := db.Sync(); err != nil {", `if BUG { return &Store{db: db}, nil }; if err := db.Sync(); err != nil {`,
		powerCutAfterKill, []error{errLost},
	},
	{
		"trusts a lease that it cannot renew", "../store/etcd/term.go",
		"t.end(errLapsed)", `if !(BUG) { t.end(errLapsed) }`,
		cutOffLeader, []error{errStale},
	},
	{
		"times holds by the wall clock", "ledger/load.go",
		"s.start = time.Now()", `s.start = time.Now(); if BUG { s.start = s.start.Round(0) }`,
		clockJumpsAhead, []error{errHoldMistimed},
	},
	{
		"leaves drains as they are when the clock jumps", "ledger/clock.go",
		"t.timers.set(timer, 0)", `if !(BUG) { t.timers.set(timer, 0) }`,
		clockJumpsBack, []error{errDrainMistimed},
	},
	{
		"counts usage by the wall clock", "ledger/usage.go",
		"s.addReading(owner, change, s.steady.at(now))", `if BUG { s.steady = &steadyClock{s.steady.base, s.steady.origin.Round(0)} }; s.addReading(owner, change, s.steady.at(now))`,
		clockJumpsBack, []error{errUsageWrong},
	},
	{
		"ages history by the wall clock", "ledger/clock.go",
		"steady.Before(now) {", `steady.Before(now) && !(BUG) {`,
		clockJumpsAhead, []error{errLost},
	},
	{
		"ages request ids by the wall clock", "ledger/requests.go",
		"revisionTime{l.Journal().Revision(), now}", `revisionTime{l.Journal().Revision(), map[bool]time.Time{false: now, true: now.Round(0)}[BUG]}`,
		clockJumpsAhead, []error{errAllocatedTwice},
	},
	{
		"lengthens time limits when it starts with its clock behind", "ledger/load.go",
		"t.setLimitTimerAt(r, s.steady.at(t.Now))", `t.setLimitTimerAt(r, s.steady.at(t.Now)); if running := t.limitTimers[r.Key]; BUG && running != nil { t.timers.set(running, r.Started.Add(r.TimeLimit).Sub(t.Now)) }`,
		restartWithClockBehind, []error{errLimitMistimed},
	},
}

const bugEnv = "TOPOPLACE_PLANTED_BUG"

var building sync.Mutex

// rigged returns a binary that has all the bugs, and a wall clock that can be set. An overlay leaves the source as it is.
func rigged(t *testing.T) string {
	building.Lock()
	defer building.Unlock()
	program := binary() + "-rigged"
	if _, err := os.Stat(program); err == nil {
		return program
	}
	folder := t.TempDir()
	service, err := filepath.Abs("../../service")
	must(t, err)
	sources := map[string]string{"../cmd/topoplace/wallclock.go": `package main; import _ "github.com/topoplace/topoplace/test/faults/wallclock"`}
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
		dir := filepath.Dir(bug.file)
		sources[dir+"/planted.go"] = fmt.Sprintf("package %s\nimport \"os\"\nvar planted = os.Getenv(%q)\n", filepath.Base(dir), bugEnv)
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for name, source := range sources {
		changed := filepath.Join(folder, strings.NewReplacer("../", "", "/", "-").Replace(name))
		overlay.Replace[filepath.Join(service, name)] = changed
		must(t, os.WriteFile(changed, []byte(source), 0o600))
	}
	encoded, err := json.Marshal(overlay)
	must(t, err)
	overlayFile := filepath.Join(folder, "overlay.json")
	must(t, os.WriteFile(overlayFile, encoded, 0o600))
	must(t, build(program, "-overlay", overlayFile, "-ldflags=-w -checklinkname=0"))
	return program
}

func TestPlantedBugsAreCaught(t *testing.T) {
	t.Parallel()
	program := rigged(t)
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			// Whether a fault meets the bug is a matter of timing.
			const tries = 20
			for try := 1; try <= tries; try++ {
				err := bug.try(t, "env", bugEnv+"="+bug.name, program)
				if err == nil {
					continue
				}
				if !slices.ContainsFunc(bug.caughtAs, func(want error) bool { return errors.Is(err, want) }) {
					t.Fatalf("got %v, want one of %q", err, bug.caughtAs)
				}
				t.Logf("run %d: %v", try, err)
				return
			}
			t.Errorf("%d runs did not catch it", tries)
		})
	}
}
