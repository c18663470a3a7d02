package queue_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/queue"
)

// The same ordinary jobs run twice, the second time among reclaimable ones that wait in the same namespaces.
func TestReclaimableWorkChangesNoStartEarmarkOrVictim(t *testing.T) {
	for seed := range seeds {
		alone, _ := ordinaryHistory(t, seed, false)
		among, borrowed := ordinaryHistory(t, seed, true)
		for minute := range alone {
			if alone[minute] != among[minute] {
				t.Fatalf("seed %d, minute %d:\nalone %s\namong %s", seed, minute, alone[minute], among[minute])
			}
		}
		if borrowed < 10 {
			t.Errorf("seed %d: only %d reclaimable jobs started", seed, borrowed)
		}
	}
}

// ordinaryHistory spells what ordinary work has, and is promised, in each minute.
func ordinaryHistory(t *testing.T, seed int, lend bool) (minutes []string, borrowed int) {
	f := &traffic{rig: newRig(t, queue.Options{}), random: fleettest.Rand(seed), durations: map[fleet.Key]time.Duration{}, ends: map[fleet.Key]time.Time{}}
	f.addNodes(4)
	f.OnStart = func(r *fleet.Reservation) {
		f.ends[r.Key] = f.Now().Add(f.durations[r.Key])
		if r.Workload.Reclaimable() {
			borrowed++
		}
	}
	for minute := range 60 {
		r := f.job(fleettest.OneOf(f.random, teams...), slices.Concat(smallJobs, smallJobs, largeJobs), fmt.Sprint(" priority=", f.random.IntN(2)))
		r.TimeLimit, r.Waiting.Preempt = f.durations[r.Key]*time.Duration(f.random.IntN(3)), f.random.IntN(4) == 0
		f.Submit(r)
		if lend {
			batch := request(fmt.Sprint(teams[minute%len(teams)], "/batch", minute), fmt.Sprintf("reclaimable cpu=%d priority=%d", 4+minute%20, minute%3-1))
			f.durations[batch.Key] = 10 * time.Minute
			f.Submit(batch)
		}
		f.tick()
		var now string
		for _, r := range slices.Concat(slices.SortedFunc(f.Reservations(), func(a, b *fleet.Reservation) int { return a.Compare(b.Key) }), f.line()) {
			if r.Workload.Reclaimable() {
				continue
			}
			standing, members := f.Status.StandingOf(r), r.Members
			if standing.Earmark != nil {
				members = standing.Earmark.Members
			}
			now += fmt.Sprint(" ", r.Key, " ", r.State, " ", r.Eviction != nil, standing.Start.Format(time.TimeOnly))
			for _, m := range members {
				now += fmt.Sprint(" ", m.Node, ":", m.CPUs)
			}
		}
		minutes = append(minutes, now)
	}
	return minutes, borrowed
}
