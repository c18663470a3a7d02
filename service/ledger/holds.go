package ledger

import (
	"context"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// startHold gives a hold that is not yet shared a full interval.
func (t *txn) startHold(r *fleet.Reservation) {
	key := r.Key
	a := t.holds[key]
	if a == nil {
		a = &alarm{ring: func(t *txn) { t.end(t.live(key), fleet.Expired, CauseExpired) }}
		t.holds[key] = a
	}
	// A hold in a backup may have been confirmed since, so it lasts until Resume.
	if t.identity.paused {
		r.Expires = time.Time{}
		return
	}
	r.Expires = t.now.Add(r.TTL)
	t.alarms.set(a, t.clock()+r.TTL)
}

// extendHold gives a live hold a full interval, which is no change to its record.
func (t *txn) extendHold(r *fleet.Reservation) *fleet.Reservation {
	next := new(*r)
	t.startHold(next)
	t.reservations.ReplaceOrInsert(next)
	t.latest = nil
	return next
}

func (t *txn) stopHold(key fleet.Key) {
	t.alarms.set(t.holds[key], never)
	delete(t.holds, key)
}

// activate makes a reservation that is not yet saved active.
func activate(r *fleet.Reservation) { r.State, r.TTL, r.Expires = fleet.Active, 0, time.Time{} }

// Confirm turns a hold into an active reservation. Repeating it succeeds.
func (l *Ledger) Confirm(ctx context.Context, by Caller, ref Ref) (*fleet.Reservation, error) {
	return l.changeLive(ctx, by, ref, func(t *txn, r *fleet.Reservation) (*fleet.Reservation, error) {
		if r.State == fleet.Active {
			return r, nil
		}
		next := t.editMembers(r, func(m *fleet.Member) { m.Held = false })
		activate(next)
		t.save(r, next, CauseConfirmed)
		return next, nil
	})
}

// Renew gives a hold a full interval again, and writes only if ttl is a new
// one. It leaves an active reservation as it is.
func (l *Ledger) Renew(ctx context.Context, by Caller, ref Ref, ttl time.Duration) (*fleet.Reservation, error) {
	return l.changeLive(ctx, by, ref, func(t *txn, r *fleet.Reservation) (*fleet.Reservation, error) {
		switch {
		case r.State == fleet.Active:
			return r, nil
		case ttl == 0 || ttl == r.TTL:
			return t.extendHold(r), nil
		}
		next := new(*r)
		next.TTL = ttl
		t.startHold(next)
		t.save(r, next, CauseRenewed)
		return next, nil
	})
}
