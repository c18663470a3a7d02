package ledger

import (
	"context"

	"github.com/topoplace/topoplace/service/journal"
)

// Status describes the ledger as a whole.
type Status struct {
	Revision int64
	Epoch    string
	// Compacted is the oldest revision that can be watched from, or read at.
	Compacted           int64
	Paused              bool
	Nodes, Reservations int
	Levels              []string
}

// Status describes the ledger as a whole.
func (l *Ledger) Status(ctx context.Context) (status Status, err error) {
	err = l.Read(ctx, func(s *State) error {
		status = Status{
			Revision: s.revision, Epoch: s.epoch.ID, Paused: s.epoch.Paused,
			Nodes: s.nodes.Len(), Reservations: s.ReservationCount(), Levels: s.fleet.Levels(),
		}
		return nil
	})
	status.Compacted = journal.OldestKept(l.Journal().Logs()...)
	return status, err
}

// CheckGranting fails from a restore until Resume.
func (s *State) CheckGranting() error {
	if s.epoch.Paused {
		return Errorf(ReasonPaused, "the store was restored from a backup, and grants nothing until an operator resumes it")
	}
	return nil
}

// Resume lets a restored store grant again, and gives its holds a full interval.
func (l *Ledger) Resume(ctx context.Context, by Caller) (revision int64, err error) {
	err = l.Write(ctx, by, func(t *Txn) error {
		if t.epoch.Paused {
			resumed := journal.Epoch{ID: t.epoch.ID}
			t.log(&journal.Change{Cause: journal.CauseResumed, Record: resumed, Before: t.epoch})
			t.epoch = resumed
			t.lineVersion++
			for key := range t.holdTimers {
				t.extendHold(t.Reservation(key))
			}
		}
		revision = t.revision
		return nil
	})
	return revision, err
}
