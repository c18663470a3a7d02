package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// Ref names a reservation. A UID, if given, must be the reservation's.
type Ref struct {
	fleet.Key
	UID string
}

// notLiveError says that no reservation of a name was live at a revision.
// Outcome.Wait looks in history for how it ended, off the lock.
type notLiveError struct {
	ref      Ref
	revision int64
}

func (e *notLiveError) Error() string { return fmt.Sprintf("reservation %s is not live", e.ref.Key) }

// Find returns the live reservation that the caller names and may change. Where
// there is none, the call that returns its error gets an EndedError or ReasonNotFound.
func (t *Txn) Find(ref Ref) (*fleet.Reservation, error) {
	r := t.Reservation(ref.Key)
	if r == nil {
		return nil, &notLiveError{ref, t.revision}
	}
	if err := t.Caller.May(r); err != nil {
		return nil, err
	}
	if ref.UID != "" && ref.UID != r.UID {
		return nil, Errorf(ReasonGuardMismatch, "reservation %s has uid %s, not %.64s", r.Key, r.UID, ref.UID)
	}
	return r, nil
}

func (l *Ledger) explainNotLive(ctx context.Context, by Caller, missing *notLiveError) error {
	j, ref := l.Journal(), missing.ref
	reader := j.NewReader(nil) // An ending stores its reservation whole.
	// Each change costs a read, and a name may have been used very often. So one ending
	// is looked for: the last, or the first after the revision that the uid ends with.
	span := journal.Span{UpTo: missing.revision, NewestFirst: ref.UID == ""}
	span.After, _ = strconv.ParseInt(ref.UID[strings.LastIndex(ref.UID, "-")+1:], 10, 64) // No reservation has a uid without one.
	for e, err := range j.OfReservation(ctx, ref.Key, span) {
		if err != nil {
			return err
		}
		if !e.Deleted() {
			continue
		}
		c, err := reader.Decode(ctx, e)
		if err != nil {
			return err
		}
		if r := c.Record.(journal.Reservation).Reservation; ref.UID == "" || ref.UID == r.UID {
			return cmp.Or(by.May(r), error(&EndedError{r}))
		}
		break
	}
	if ref.UID != "" {
		return Errorf(ReasonNotFound, "no reservation %s with uid %.64s is known", ref.Key, ref.UID)
	}
	return Errorf(ReasonNotFound, "reservation %s is not known", ref.Key)
}

// changeLive runs change on a live reservation, and returns its result.
func (l *Ledger) changeLive(
	ctx context.Context, by Caller, ref Ref, change func(*Txn, *fleet.Reservation) (*fleet.Reservation, error),
) (*fleet.Reservation, error) {
	var result *fleet.Reservation
	err := l.Write(ctx, by, func(t *Txn) error {
		r, err := t.Find(ref)
		if err == nil {
			result, err = change(t, r)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

// orEnded answers with a reservation as it ended, for the calls to which that is no error.
func orEnded(r *fleet.Reservation, err error) (*fleet.Reservation, error) {
	if ended, ok := errors.AsType[*EndedError](err); ok {
		return ended.Reservation, nil
	}
	return r, err
}

// Release ends a reservation. For one that has ended already it succeeds, and
// returns it as it ended, for as long as history is kept.
func (l *Ledger) Release(ctx context.Context, by Caller, ref Ref) (*fleet.Reservation, error) {
	return orEnded(l.changeLive(ctx, by, ref, func(t *Txn, r *fleet.Reservation) (*fleet.Reservation, error) {
		return t.End(r, fleet.Released, journal.CauseReleased), nil
	}))
}

// GetReservation returns the reservation with a name and uid, live or ended.
// Without a uid that is the live one, or else the last that ended.
func (l *Ledger) GetReservation(ctx context.Context, ref Ref) (*fleet.Reservation, error) {
	var live *fleet.Reservation
	err := l.Read(ctx, func(s *State) error {
		live = s.Reservation(ref.Key)
		if live == nil || ref.UID != "" && ref.UID != live.UID {
			return &notLiveError{ref, s.revision}
		}
		return nil
	})
	if err != nil {
		return orEnded(nil, err)
	}
	return live, nil
}

func (s *State) noteEnded(r *fleet.Reservation) { s.ended.add(r, r.Revision, len(r.Members)) }
