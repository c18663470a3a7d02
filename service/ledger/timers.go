package ledger

import (
	"container/heap"
	"math"
	"time"
)

const (
	never time.Duration = math.MaxInt64
	// timersPerTurn keeps a mass expiry from holding the lock for long.
	timersPerTurn = 256
)

// A timer is something to do at a time on the state's monotonic clock.
type timer struct {
	at   time.Duration
	fire func(*Txn)
	// slot is the position in the heap plus one, and zero while the timer is off.
	slot int
}

// timers is a heap, soonest first.
type timers []*timer

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timers) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *timers) Push(x any) {
	a := x.(*timer)
	*h = append(*h, a)
	a.slot = len(*h)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], a.slot = nil, 0
	*h = (*h)[:last]
	return a
}

// set moves a timer. Setting it to never turns it off.
func (h *timers) set(a *timer, at time.Duration) {
	a.at = at
	switch on := a.slot > 0; {
	case on && at == never:
		heap.Remove(h, a.slot-1)
	case on:
		heap.Fix(h, a.slot-1)
	case at != never:
		heap.Push(h, a)
	}
}

func (h timers) next() time.Duration {
	if len(h) == 0 {
		return never
	}
	return h[0].at
}

// clock returns the time of the turn on the timers' clock.
func (t *Txn) clock() time.Duration { return t.Now.Sub(t.start) }

// runTimers fires the timers as they fall due: those of holds, time limits, nodes, drains and repacking plans.
func (l *Ledger) runTimers() {
	next := time.NewTimer(0)
	defer next.Stop()
	for {
		select {
		case <-next.C:
		case <-l.timersMoved:
		case <-l.stopping.Done():
			return
		}
		// A renewal or heartbeat counts from when it arrived. So only the timers that
		// are due by now fire, and only after every call that has arrived by now.
		now := time.Now()
		l.arrivals.Lock()
		l.arrivals.Unlock() //nolint:staticcheck // Taking the lock is the wait.

		wait := clockPeriod
		l.Apply(Caller{Name: SystemActor}, func(t *Txn) error {
			t.followWallClock(l.options.Logger)
			l.steady.Store(t.steady)
			for n := 0; n < timersPerTurn && t.timers.next() <= now.Sub(t.start); n++ {
				heap.Pop(&t.timers).(*timer).fire(t)
			}
			t.Finish() // It may set timers.
			wait = min(wait, t.timers.next()-t.clock())
			return nil
		})
		next.Reset(wait)
	}
}
