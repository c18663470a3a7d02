package ledger

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"strconv"
)

// identity tells one line of history from another. A restore starts a new
// line, in which revisions that clients have already seen are used again.
type identity struct {
	epoch  string
	paused bool
}

func newEpoch() string {
	var random [6]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return hex.EncodeToString(random[:])
}

// uid is never reused, since an epoch has each revision once.
func (i *identity) uid(createRevision int64) string {
	return i.epoch + "-" + strconv.FormatInt(createRevision, 10)
}

func (t *txn) setIdentity(next *identity, cause Cause) {
	t.log(&change{cause: cause, record: next, before: t.identity})
	t.identity = next
}

// Resume lets a restored store grant again, and gives its holds a full interval.
func (l *Ledger) Resume(ctx context.Context, by Caller) (revision int64, err error) {
	err = l.write(ctx, by, func(t *txn) error {
		if t.identity.paused {
			t.setIdentity(&identity{epoch: t.identity.epoch}, CauseResumed)
			for key := range t.holds {
				t.extendHold(t.live(key))
			}
		}
		revision = t.revision
		return nil
	})
	return revision, err
}

func (s *state) checkGranting() error {
	if s.identity.paused {
		return refuse(ReasonPaused, "the store was restored from a backup, and grants nothing until an operator resumes it")
	}
	return nil
}

func checkEpoch(given, current string) error {
	if given != "" && given != current {
		return refuse(ReasonWrongEpoch, "epoch %.64q is not the store's, which is %q; list again", given, current)
	}
	return nil
}

// Status describes the ledger as a whole.
func (l *Ledger) Status(ctx context.Context) (status Status, err error) {
	err = l.read(ctx, func(s *state) error {
		status = s.status()
		return nil
	})
	status.Compacted = oldestKept(l.journal.Load().logs()...)
	return status, err
}

func (s *state) status() Status {
	return Status{
		Revision: s.revision, Epoch: s.identity.epoch, Paused: s.identity.paused,
		Nodes: s.nodes.Len(), Reservations: s.reservations.Len(), Levels: s.fleet.Levels(),
	}
}
