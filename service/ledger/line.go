package ledger

import (
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// MaxWaiters is the most requests that may wait in one namespace.
const MaxWaiters = 16384

// LineVersion grows whenever a waiter, an eviction, a quota or the pause changes.
func (s *State) LineVersion() int64 { return s.lineVersion }

// CheckGranted refuses a call that needs a reservation to hold places.
func CheckGranted(r *fleet.Reservation) error {
	if r.State == fleet.Waiting {
		return Errorf(ReasonWaiting, "reservation %s waits for room, and holds nothing yet", r.Key)
	}
	return nil
}

// Enqueue saves a new request that waits.
func (t *Txn) Enqueue(r *fleet.Reservation, request *journal.Request) error {
	if t.Account(r.Namespace).Waiters >= MaxWaiters {
		return Errorf(ReasonLineFull, "namespace %s has %d waiting requests, which is the most that it may; release some, or wait until they start", r.Namespace, MaxWaiters)
	}
	t.Remember(request, t.Save(nil, r, journal.CauseQueued))
	return nil
}

// setLimitTimer starts or stops the timer that marks a reservation as overdue. Unlike a ttl, a limit runs on while the server is down.
func (t *Txn) setLimitTimer(r *fleet.Reservation) { t.setLimitTimerAt(r, t.Now) }

func (t *Txn) setLimitTimerAt(r *fleet.Reservation, now time.Time) {
	key, running := r.Key, t.limitTimers[r.Key]
	switch limited := r.State == fleet.Active && r.TimeLimit > 0 && !r.Overdue(); {
	case limited && running == nil:
		t.limitTimers[key] = &timer{fire: func(t *Txn) {
			t.Evict(t.Reservation(key), &fleet.Eviction{Reason: fleet.EvictionOverdue, Since: t.Now})
		}}
		t.timers.set(t.limitTimers[key], t.clock()+min(r.TimeLimit, r.Started.Add(r.TimeLimit).Sub(now)))
	case !limited && running != nil:
		t.timers.set(running, never)
		delete(t.limitTimers, key)
	}
}
