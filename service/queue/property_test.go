package queue_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/queue"
)

const seeds = 8

var (
	smallJobs = []string{"cpu=1 gpu=1", "cpu=3 gpu=1", "cpu=2 gpu=2", "cpu=6"}
	largeJobs = []string{"socket", "node", "2x node within=rack", "3x socket"}
	teams     = []string{"a", "b", "c"}
)

// traffic is random work on four nodes. Each job runs for a time that is drawn when it is submitted.
type traffic struct {
	*rig
	random    *rand.Rand
	submitted int
	durations map[fleet.Key]time.Duration
	ends      map[fleet.Key]time.Time
}

func forEachSeed(t *testing.T, options queue.Options, test func(*traffic)) {
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			f := &traffic{rig: newRig(t, options), random: fleettest.Rand(seed), durations: map[fleet.Key]time.Duration{}, ends: map[fleet.Key]time.Time{}}
			f.addNodes(4)
			f.OnStart = func(r *fleet.Reservation) { f.ends[r.Key] = f.Now().Add(f.durations[r.Key]) }
			test(f)
		})
	}
}

func (f *traffic) job(team string, specs []string, words string) *fleet.Reservation {
	f.submitted++
	r := request(fmt.Sprint(team, "/", f.submitted), fleettest.OneOf(f.random, specs...)+words)
	f.durations[r.Key] = time.Duration(1+f.random.IntN(20)) * time.Minute
	return r
}

// tick lets a minute pass, and ends the jobs whose time is up.
func (f *traffic) tick() {
	f.SetTime(f.Now().Add(time.Minute))
	for _, key := range slices.SortedFunc(maps.Keys(f.ends), fleet.Key.Compare) {
		if !f.ends[key].After(f.Now()) {
			f.release(key)
		}
	}
	f.Settle(f.t.Context())
}

func (f *traffic) release(key fleet.Key) {
	delete(f.ends, key)
	f.Release(key)
}

func TestNothingStarvesAmongEquals(t *testing.T) {
	forEachSeed(t, queue.Options{Seniority: 30 * time.Minute}, func(f *traffic) {
		// Whoever is first once all have grown old waits for one round of jobs, of 20 minutes at most.
		const lineLength, longest = 6, (30 + 6*21) * time.Minute
		large := 0
		for range 240 {
			for len(f.line()) < lineLength {
				specs := smallJobs
				if f.random.IntN(12) == 0 {
					specs, large = largeJobs, large+1
				}
				f.Submit(f.job(fleettest.OneOf(f.random, teams...), specs, ""))
			}
			f.tick()
			for r := range f.Waiters() {
				if waited := f.Now().Sub(r.Created); waited > longest {
					f.t.Fatalf("%s, %s, has waited for %s", r.Key, r.Workload.Encoded, waited)
				}
			}
		}
		if large < 3 {
			f.t.Errorf("only %d large jobs were asked for", large)
		}
	})
}

func TestBackfillNeverDelaysTheFirst(t *testing.T) {
	forEachSeed(t, queue.Options{}, func(f *traffic) {
		due, passed := map[fleet.Key]time.Time{}, 0
		for range 120 {
			for len(f.line()) < 8 {
				r := f.job("a", slices.Concat(smallJobs, smallJobs, largeJobs), "")
				r.TimeLimit = f.durations[r.Key] * time.Duration(1+f.random.IntN(3))
				f.Submit(r)
			}
			f.tick()
			line := f.line()
			if len(line) == 0 {
				continue
			}
			first := line[0]
			start, promised := f.Status.StandingOf(first).Start, due[first.Key]
			if start.IsZero() || !start.After(f.Now()) || !promised.IsZero() && start.After(promised) {
				f.t.Fatalf("at %s, %s is due at %s, and was due at %s", f.Now(), first.Key, start, promised)
			}
			due[first.Key] = start
			for r := range f.ReservationsIn("a") {
				if r.Started.Equal(f.Now()) && r.CreateRevision > first.CreateRevision {
					passed++
				}
			}
		}
		if passed == 0 {
			f.t.Error("nothing went before the first in line")
		}
	})
}

// contend gives two teams guarantees, and has the victims of evictions leave and join the line again. It returns a count of those.
func (f *traffic) contend() (obey func() int) {
	f.SetQuota(quotaOf("a", map[string]string{"guaranteed": "12"}))
	f.SetQuota(quotaOf("b", map[string]string{"guaranteed": "8"}))
	return func() int {
		victims := slices.Collect(f.Evicted())
		for _, victim := range victims {
			f.release(victim.Key)
			f.Submit(&fleet.Reservation{Key: victim.Key, Workload: victim.Workload, Waiting: &fleet.WaitingRequest{Preempt: true}})
		}
		f.Settle(f.t.Context())
		return len(victims)
	}
}

func (f *traffic) submitPreempting() {
	r := f.job(fleettest.OneOf(f.random, teams...), slices.Concat(smallJobs, largeJobs), fmt.Sprint(" priority=", f.random.IntN(4)))
	r.Waiting.Preempt = true
	f.Submit(r)
	f.Settle(f.t.Context())
}

func TestGuaranteedWorkIsNeverEvictedForAnotherNamespace(t *testing.T) {
	forEachSeed(t, queue.Options{}, func(f *traffic) {
		obey, evictions := f.contend(), 0
		f.OnEvict = func(r *fleet.Reservation) {
			account := f.Account(r.Namespace)
			held, own := account.Held.Get(fleettest.GPU), r.Members[0].Shape().Peak.Get(fleettest.GPU)
			if own > 0 && r.Eviction.For.Namespace != r.Namespace && held <= account.Guaranteed()[fleettest.GPU] {
				f.t.Errorf("%s is %s for %s, though its namespace holds only %d", r.Key, r.Eviction.Reason, r.Eviction.For, held)
			}
		}
		for range 60 {
			f.submitPreempting()
			evictions += obey()
			f.tick()
		}
		if evictions == 0 {
			f.t.Error("nothing was evicted")
		}
	})
}

func TestEvictionsNeverLoop(t *testing.T) {
	forEachSeed(t, queue.Options{}, func(f *traffic) {
		obey := f.contend()
		for range 24 {
			f.submitPreempting()
			// No job ends by itself, so only evictions move the line.
			for rounds := 0; obey() > 0; rounds++ {
				if rounds > f.submitted*4 {
					f.t.Fatalf("%d jobs still evict one another after %d rounds", f.submitted, rounds)
				}
				f.SetTime(f.Now().Add(time.Minute))
			}
		}
	})
}
