package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// errNotLive sends a call on to history, which is read off the lock.
var errNotLive = errors.New("the reservation is not live")

// find returns the live reservation that a caller names and may change.
func (t *txn) find(ref Ref) (*fleet.Reservation, error) {
	r := t.live(ref.Key)
	if r == nil {
		return nil, errNotLive
	}
	if err := t.by.may(r); err != nil {
		return nil, err
	}
	if ref.UID != "" && ref.UID != r.UID {
		return nil, refuse(ReasonGuardMismatch, "reservation %s has uid %s, not %.64s", r.Key, r.UID, ref.UID)
	}
	return r, nil
}

// withLive runs change on a live reservation. Its error is errNotLive where
// there is none, and then at is the revision at which that was so.
func (l *Ledger) withLive(ctx context.Context, by Caller, ref Ref, change func(*txn, *fleet.Reservation) (*fleet.Reservation, error)) (r *fleet.Reservation, at int64, err error) {
	err = l.write(ctx, by, func(t *txn) (err error) {
		at = t.revision
		if r, err = t.find(ref); err == nil {
			r, err = change(t, r)
		}
		return err
	})
	if err != nil {
		return nil, at, err
	}
	return r, at, nil
}

// changeLive is withLive for calls that fail on an ended reservation, and says how it ended.
func (l *Ledger) changeLive(ctx context.Context, by Caller, ref Ref, change func(*txn, *fleet.Reservation) (*fleet.Reservation, error)) (*fleet.Reservation, error) {
	r, at, err := l.withLive(ctx, by, ref, change)
	if errors.Is(err, errNotLive) {
		return nil, l.explainEnded(ctx, by, ref, at)
	}
	return r, err
}

func (l *Ledger) explainEnded(ctx context.Context, by Caller, ref Ref, at int64) error {
	ended, err := l.findEnded(ctx, by, ref, at)
	if err != nil {
		return err
	}
	when := ended.Ended.UTC().Format(time.RFC3339)
	if ended.State == fleet.Expired {
		return refuse(ReasonHoldExpired, "the hold %s expired at %s", ended.Key, when)
	}
	return refuse(ReasonEnded, "reservation %s was %s at %s", ended.Key, ended.State, when)
}

// findEnded returns the last reservation that fits ref and had ended by a revision.
func (l *Ledger) findEnded(ctx context.Context, by Caller, ref Ref, at int64) (*fleet.Reservation, error) {
	for c, err := range l.journal.Load().changesOf(ctx, ref.Key, at) {
		if err != nil {
			return nil, err
		}
		r := c.record.(*fleet.Reservation)
		if c.deleted && (ref.UID == "" || ref.UID == r.UID) {
			if err := by.may(r); err != nil {
				return nil, err
			}
			return r, nil
		}
	}
	if ref.UID != "" {
		return nil, refuse(ReasonNotFound, "no reservation %s with uid %.64s is known", ref.Key, ref.UID)
	}
	return nil, noSuchReservation(ref.Key)
}

func noSuchReservation(key fleet.Key) error {
	return refuse(ReasonNotFound, "reservation %s is not known", key)
}

// Release ends a reservation. For one that has ended already it succeeds, and
// returns it as it ended, for as long as history is kept.
func (l *Ledger) Release(ctx context.Context, by Caller, ref Ref) (*fleet.Reservation, error) {
	r, at, err := l.withLive(ctx, by, ref, func(t *txn, r *fleet.Reservation) (*fleet.Reservation, error) {
		return t.end(r, fleet.Released, CauseReleased), nil
	})
	if errors.Is(err, errNotLive) {
		return l.findEnded(ctx, by, ref, at)
	}
	return r, err
}

// GetReservation returns the live reservation of a name, or else the last that ended.
func (l *Ledger) GetReservation(ctx context.Context, key fleet.Key) (*fleet.Reservation, error) {
	return l.get(ctx, Caller{}, Ref{Key: key})
}

// get returns the reservation that fits ref, live or ended.
func (l *Ledger) get(ctx context.Context, by Caller, ref Ref) (*fleet.Reservation, error) {
	r, at, err := l.withLive(ctx, by, ref, func(_ *txn, r *fleet.Reservation) (*fleet.Reservation, error) { return r, nil })
	if errors.Is(err, errNotLive) || ReasonOf(err) == ReasonGuardMismatch {
		return l.findEnded(ctx, by, ref, at)
	}
	return r, err
}
