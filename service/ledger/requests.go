package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// RepeatedError says that a request id has been honoured. AnswerAgain gives the answer.
type RepeatedError struct {
	request  *journal.Request
	revision int64
}

func (e *RepeatedError) Error() string {
	return fmt.Sprintf("the request was honoured at revision %d", e.revision)
}

// CheckFresh returns a RepeatedError if the request, which may be nil, has an id that is remembered.
func (s *State) CheckFresh(r *journal.Request) error {
	if r == nil {
		return nil
	}
	if revision, repeated := s.requests[r.ID]; repeated {
		return &RepeatedError{r, revision}
	}
	return nil
}

// Remember ties a request, which may be nil, to the change to a reservation that honoured it.
func (t *Txn) Remember(r *journal.Request, c *journal.Change) {
	if r != nil {
		r.UID = c.Record.(journal.Reservation).UID
		c.Request, t.requests[r.ID] = r, c.Revision
	}
}

// RememberUnchanged records a request that a reservation already satisfied, so
// that its retry too does nothing once the reservation has changed or ended.
func (t *Txn) RememberUnchanged(r *journal.Request, answer *fleet.Reservation) {
	if r != nil {
		r.UID = answer.UID
		t.requests[r.ID] = t.log(&journal.Change{Cause: journal.CauseReserved, Request: r}).Revision
	}
}

// AnswerAgain returns the reservation that a repeated request made or changed, as it stands.
func (l *Ledger) AnswerAgain(ctx context.Context, by Caller, key fleet.Key, repeated *RepeatedError) (*fleet.Reservation, error) {
	first, err := l.Journal().Request(ctx, repeated.revision)
	switch {
	case err != nil:
		return nil, err
	case first == nil:
		return nil, Errorf(ReasonNotReady, "the request id is just being forgotten; try again")
	case !repeated.request.Repeats(first):
		return nil, Errorf(ReasonNameTaken, "the request id was already used for another request")
	}
	answer, err := l.GetReservation(ctx, Ref{key, first.UID})
	if ReasonOf(err) == ReasonNotFound {
		return nil, Errorf(ReasonEnded, "the request was honoured, and reservation %s has since ended", key)
	}
	if err == nil {
		err = by.May(answer)
	}
	if err != nil {
		return nil, err
	}
	return answer, nil
}

// forgetRequests drops some of the oldest request ids, and reports whether more are due.
func (l *Ledger) forgetRequests(ctx context.Context, now time.Time) (more bool, err error) {
	const perStep = 2048
	old, err := l.Journal().RequestIDs(ctx, func(made time.Time, count int) bool {
		return count < perStep && now.Sub(made) >= l.options.RequestMemory
	})
	if err != nil || len(old) == 0 {
		return false, err
	}
	var last int64
	l.mu.Lock()
	for id, revision := range old {
		last = max(last, revision)
		if l.state.requests[id] == revision {
			delete(l.state.requests, id)
		}
	}
	l.mu.Unlock()
	return len(old) == perStep, l.Journal().ForgetRequests(ctx, last)
}
