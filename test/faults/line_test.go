package faults

import (
	"errors"
	"fmt"
	"testing"
)

// The server grants waiters by itself, so the line is checked by replaying the watch, which has every change in order.
var (
	// errStuck is also how a lost Release shows: its reservation is back, and nobody ends it.
	errStuck      = errors.New("a waiter is never granted")
	errOutOfTurn  = errors.New("a waiter was granted out of turn")
	errTwoOwners  = errors.New("a waiter was granted what another holds")
	errTakenEarly = errors.New("a reservation lost what it holds before it was released")
)

// job is a reservation in the line's namespace. All have one shape, so where one fits, all do.
type job struct {
	uid, request, state string
	priority            int32
	evicted             bool
	units               units
}

// sighting is a job as an answer showed it.
type sighting struct {
	job      job
	revision int64
}

func (h *history) addSighting(s sighting) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sightings, h.shown = append(h.sightings, s), max(h.shown, s.revision)
}

func (c *checker) checkLine() error {
	for _, s := range c.sightings {
		if s.revision > int64(len(c.changes)) || c.changes[s.revision-1].job != s.job {
			return fmt.Errorf("%w: the watch lacks revision %d: %v", errLost, s.revision, s.job)
		}
	}
	line := lineState{live: map[string]job{}, arrivals: map[string]int{}}
	for i, ch := range c.changes {
		if ch.job.uid == "" {
			continue
		}
		old := line.live[ch.job.uid]
		if err := line.step(old, ch.job); err != nil {
			return fmt.Errorf("revision %d, %v: %w", i+1, ch.job, err)
		}
		if old.state == "waiting" && ch.job.state == "active" {
			c.waited++
		}
		if !old.evicted && ch.job.evicted {
			c.evictions++
		}
	}
	return nil
}

type lineState struct {
	// live is by uid, and arrivals numbers the requests in the order in which they first appeared.
	live     map[string]job
	arrivals map[string]int
}

// step takes a change to a job, whose old version is zero if it is new.
func (l *lineState) step(old, next job) error {
	if old.uid == "" {
		if _, seen := l.arrivals[next.request]; seen {
			return errAllocatedTwice
		}
		l.arrivals[next.request] = len(l.arrivals)
	}
	delete(l.live, next.uid)
	switch {
	case next.state == "released":
		return nil
	case old.state == "active" && (next.state != "active" || next.units != old.units):
		return errTakenEarly
	case next.state != "active" && next.state != "waiting":
		return errLost
	}
	for _, other := range l.live {
		// A higher priority may have arrived while the grant was being planned, so only equals are compared.
		ahead := other.state == "waiting" && other.priority == next.priority && l.arrivals[other.request] < l.arrivals[next.request]
		if ahead && old.state == "waiting" && next.state == "active" {
			return fmt.Errorf("%w: %v came first", errOutOfTurn, other)
		}
		if other.units&next.units != 0 {
			return fmt.Errorf("%w: %v", errTwoOwners, other)
		}
	}
	l.live[next.uid] = next
	return nil
}

func TestCheckerTellsGoodLinesFromBad(t *testing.T) {
	waits := func(name string) job { return job{uid: name, request: name, state: "waiting"} }
	runs := func(name string, gpu int) job {
		return job{uid: name, request: name, state: "active", units: gpuUnit(0, gpu)}
	}
	ends := func(name string) job { return job{uid: name, request: name, state: "released"} }
	evicted := func(j job) job {
		j.evicted = true
		return j
	}
	for _, tc := range []struct {
		name  string
		watch []job
		shown job
		want  error
	}{
		{"each in turn", []job{waits("a"), waits("b"), runs("a", 0), evicted(runs("a", 0)), ends("a"), runs("b", 0)}, waits("a"), nil},
		{"the first cancels", []job{waits("a"), waits("b"), ends("a"), runs("b", 0)}, waits("a"), nil},
		{"the second goes first", []job{waits("a"), waits("b"), runs("b", 0)}, waits("a"), errOutOfTurn},
		{"a waiter that was shown is missing", []job{waits("b")}, waits("a"), errLost},
		{"a retry waits twice", []job{waits("a"), {uid: "again", request: "a", state: "waiting"}}, waits("a"), errAllocatedTwice},
		{"a waiter is granted twice", []job{waits("a"), runs("a", 0), runs("a", 1)}, waits("a"), errTakenEarly},
		{"an eviction frees a GPU", []job{runs("a", 0), evicted(job{uid: "a", request: "a", state: "active"})}, runs("a", 0), errTakenEarly},
		{"an evicted job's GPU is granted", []job{runs("a", 0), evicted(runs("a", 0)), runs("b", 0)}, runs("a", 0), errTwoOwners},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var h history
			h.addSighting(sighting{tc.shown, 1})
			for i, j := range tc.watch {
				must(t, h.watched(int64(i), int64(i+1), change{job: j}, 0))
			}
			if _, err := h.check(); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
		})
	}
}
