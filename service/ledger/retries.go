package ledger

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// request is a call that carries a request id.
type request struct {
	// id digests the id with its namespace, and content what was asked.
	id, content fleet.Digest
	// uid is that of the reservation with which it was answered.
	uid string
}

// newRequest returns nil for a call without an id.
func newRequest(key fleet.Key, id, content string) *request {
	if id == "" {
		return nil
	}
	return &request{id: fleet.DigestOf(key.Namespace, id), content: fleet.DigestOf(key.Name, content)}
}

// repeatedError sends a retry on to the stored request, which is read off the lock.
type repeatedError struct{ revision int64 }

func (e *repeatedError) Error() string {
	return fmt.Sprintf("the request was honoured at revision %d", e.revision)
}

func (s *state) checkFresh(r *request) error {
	if r == nil {
		return nil
	}
	if revision, repeated := s.requests[r.id]; repeated {
		return &repeatedError{revision}
	}
	return nil
}

// remember ties a request to the change to a reservation that honoured it.
func (s *state) remember(r *request, c *change) {
	if r != nil {
		r.uid = c.record.(*fleet.Reservation).UID
		c.request, s.requests[r.id] = r, c.revision
	}
}

// rememberUnchanged records a request that a reservation already satisfied, so
// that its retry too does nothing once the reservation has changed or ended.
func (t *txn) rememberUnchanged(r *request, answer *fleet.Reservation) {
	if r != nil {
		r.uid = answer.UID
		t.requests[r.id] = t.log(&change{cause: CauseReserved, request: r}).revision
	}
}

// answerAgain returns the reservation that a repeated request made or changed, as it stands.
func (l *Ledger) answerAgain(ctx context.Context, by Caller, key fleet.Key, r *request, revision int64) (*fleet.Reservation, error) {
	var first stored.Request
	found, err := readRecord(ctx, l.store, tableRequests, revisionKey(revision), &first)
	switch {
	case err != nil:
		return nil, err
	case !found:
		return nil, refuse(ReasonNotReady, "the request id is just being forgotten; try again")
	case digestFrom(first.GetContent()) != r.content:
		return nil, refuse(ReasonNameTaken, "the request id was already used for another request")
	}
	answer, err := l.get(ctx, by, Ref{key, first.GetUid()})
	if ReasonOf(err) == ReasonNotFound {
		return nil, refuse(ReasonEnded, "the request was honoured, and reservation %s has since ended", key)
	}
	return answer, err
}

// forgetRequests drops some of the oldest request ids, and reports whether more are due.
func (l *Ledger) forgetRequests(ctx context.Context, now time.Time) (more bool, err error) {
	const perStep = 2048
	old := map[fleet.Digest]int64{}
	var last int64
	err = l.store.Scan(ctx, store.Range{Table: tableRequests}, func(r store.Record) error {
		var request stored.Request
		if err := proto.Unmarshal(r.Value, &request); err != nil {
			return err
		}
		if more = len(old) == perStep; more || now.Sub(timeFrom(request.GetTime())) < l.options.RequestMemory {
			return store.ErrStop
		}
		last = keyRevision(r.Key)
		old[digestFrom(request.GetId())] = last
		return nil
	})
	if err != nil || len(old) == 0 {
		return false, err
	}
	l.mu.Lock()
	for id, revision := range old {
		if l.state.requests[id] == revision {
			delete(l.state.requests, id)
		}
	}
	l.mu.Unlock()
	return more, l.store.Compact(ctx, store.Range{Table: tableRequests, To: revisionKey(last + 1)})
}
