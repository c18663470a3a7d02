package ledger

import (
	"context"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// Confirm turns a hold into an active reservation. Repeating it succeeds.
func (l *Ledger) Confirm(ctx context.Context, by Caller, ref Ref) (*fleet.Reservation, error) {
	return l.changeLive(ctx, by, ref, func(t *Txn, r *fleet.Reservation) (*fleet.Reservation, error) {
		if err := CheckGranted(r); err != nil || r.State == fleet.Active {
			return r, err
		}
		next := r.Activated()
		t.Save(r, next, journal.CauseConfirmed)
		return next, nil
	})
}

// Renew gives a hold or a waiter a full interval again, and writes only if ttl is a new
// one. It leaves a reservation that has no ttl as it is.
func (l *Ledger) Renew(ctx context.Context, by Caller, ref Ref, ttl time.Duration) (*fleet.Reservation, error) {
	return l.changeLive(ctx, by, ref, func(t *Txn, r *fleet.Reservation) (*fleet.Reservation, error) {
		switch {
		case !mustBeRenewed(r):
			return r, nil
		case ttl == 0 || ttl == r.TTL:
			return t.extendHold(r), nil
		}
		next := new(*r)
		next.TTL = ttl
		t.Save(r, next, journal.CauseRenewed)
		return next, nil
	})
}

// mustBeRenewed leaves out pods in the line, which wait for as long as they exist.
func mustBeRenewed(r *fleet.Reservation) bool {
	return r.TTL > 0 && (r.State != fleet.Waiting || r.Steered == nil)
}

// setHoldTimer starts or stops the timer of a reservation that is being saved.
func (t *Txn) setHoldTimer(old, next *fleet.Reservation) {
	switch running := t.holdTimers[next.Key]; {
	case next.Live() && mustBeRenewed(next):
		if old == nil || old.TTL != next.TTL || old.State != next.State {
			t.startHold(next)
		}
	case running != nil:
		t.timers.set(running, never)
		delete(t.holdTimers, next.Key)
	}
}

// startHold gives a hold that is not yet shared a full interval.
func (t *Txn) startHold(r *fleet.Reservation) {
	key := r.Key
	if t.holdTimers[key] == nil {
		t.holdTimers[key] = &timer{fire: func(t *Txn) { t.End(t.Reservation(key), fleet.Expired, journal.CauseExpired) }}
	}
	// A hold in a backup may have been confirmed since, so it lasts until Resume.
	if t.epoch.Paused {
		r.Expires = time.Time{}
		return
	}
	interval := r.TTL
	if !r.ConfirmBy.IsZero() {
		interval = min(interval, r.ConfirmBy.Sub(t.Now))
	}
	r.Expires = t.Now.Add(interval)
	t.timers.set(t.holdTimers[key], t.clock()+interval)
}

// extendHold gives a live hold a full interval, which is no change to its record.
func (t *Txn) extendHold(r *fleet.Reservation) *fleet.Reservation {
	next := new(*r)
	t.startHold(next)
	t.put(next)
	t.snapshot = nil
	return next
}
