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

// revisionTime says that a revision had been made by a time on the monotonic clock.
type revisionTime struct {
	revision int64
	by       time.Time
}

// forgettable returns the newest revision that has been known for as long as request ids are remembered. Their stored
// times are not used, since a wall clock that jumped ahead would then let a retry allocate twice.
func (l *Ledger) forgettable() int64 {
	const timesPerMemory = 1024
	now, memory, times := time.Now(), l.options.RequestMemory, l.revisionTimes
	if len(times) == 0 || now.Sub(times[len(times)-1].by) >= memory/timesPerMemory {
		times = append(times, revisionTime{l.Journal().Revision(), now})
	}
	for len(times) > 1 && now.Sub(times[1].by) >= memory {
		times = times[1:]
	}
	l.revisionTimes = times
	if now.Sub(times[0].by) < memory {
		return 0
	}
	return times[0].revision
}

// forgetRequests drops some of the oldest request ids, and reports whether more are due.
func (l *Ledger) forgetRequests(ctx context.Context) (more bool, err error) {
	const perStep = 2048
	old, err := l.Journal().RequestIDs(ctx, l.forgettable(), perStep)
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
