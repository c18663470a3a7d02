package ledger

import (
	"container/heap"
	"math"
	"time"
)

const (
	never time.Duration = math.MaxInt64
	// alarmsPerTurn keeps a mass expiry from holding the lock for long.
	alarmsPerTurn = 256
)

// alarm is something to do at a time on the state's monotonic clock.
type alarm struct {
	at   time.Duration
	ring func(*txn)
	// slot is the position in the heap plus one, and zero while the alarm is off.
	slot int
}

// alarms is a heap, soonest first.
type alarms []*alarm

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at < h[j].at }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *alarms) Push(x any) {
	a := x.(*alarm)
	*h = append(*h, a)
	a.slot = len(*h)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], a.slot = nil, 0
	*h = (*h)[:last]
	return a
}

// set moves an alarm. Setting it to never turns it off.
func (h *alarms) set(a *alarm, at time.Duration) {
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

func (h alarms) next() time.Duration {
	if len(h) == 0 {
		return never
	}
	return h[0].at
}

// clock returns the time of the turn on the alarms' clock.
func (t *txn) clock() time.Duration { return t.now.Sub(t.start) }

func (l *Ledger) alarmLoop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-l.rearm:
		case <-l.stopping.Done():
			return
		}
		// While the ledger is unavailable, the wait stays a second. No reply waits for this commit.
		wait := time.Second
		_, _ = l.apply(Caller{Name: SystemActor}, func(t *txn) error {
			for n := 0; n < alarmsPerTurn && t.alarms.next() <= t.clock(); n++ {
				heap.Pop(&t.alarms).(*alarm).ring(t)
			}
			t.settle()
			wait = t.alarms.next() - t.clock()
			return nil
		})
		timer.Reset(wait)
	}
}
