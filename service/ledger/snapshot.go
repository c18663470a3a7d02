package ledger

import (
	"context"
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// Snapshot is the ledger at one revision. Later changes leave it as it is, and
// any number of goroutines may read it.
type Snapshot struct {
	*place.Snapshot
	Revision int64
	Epoch    string

	nodes        *btree.BTreeG[*journal.Node]
	reservations *btree.BTreeG[*fleet.Reservation]
	accounts     *btree.BTreeG[quota.Account]
	ended        []*fleet.Reservation
}

// Snapshot returns the ledger at a revision that is on disk.
func (l *Ledger) Snapshot(ctx context.Context) (*Snapshot, error) {
	var snapshot *Snapshot
	if err := l.Read(ctx, func(s *State) error {
		snapshot = s.Snapshot()
		return nil
	}); err != nil {
		return nil, err
	}
	return snapshot, nil
}

// Snapshot copies one pointer for each node, and not even that if nothing has changed since the last.
func (s *State) Snapshot() *Snapshot {
	if s.snapshot == nil {
		s.snapshot = &Snapshot{
			Snapshot: s.fleet.Snapshot(), Revision: s.revision, Epoch: s.epoch.ID,
			nodes: s.nodes.Clone(), reservations: s.reservations.Clone(), accounts: s.accounts.Clone(), ended: s.ended.items,
		}
	}
	return s.snapshot
}

// Node returns a node with its revision.
func (s *Snapshot) Node(name string) (Node, bool) {
	record := findNode(s.nodes, name)
	if record == nil {
		return Node{}, false
	}
	return Node{NodeState: s.Snapshot.Node(name), Revision: record.Revision}, true
}

// Reservation returns the live reservation of a name, or nil.
func (s *Snapshot) Reservation(key fleet.Key) *fleet.Reservation {
	r, _ := s.reservations.Get(&fleet.Reservation{Key: key})
	return r
}

// Reservations yields the live reservations, by namespace and name.
func (s *Snapshot) Reservations() iter.Seq[*fleet.Reservation] { return ascend(s.reservations) }

// ReservationsFrom is Reservations, starting at a key.
func (s *Snapshot) ReservationsFrom(key fleet.Key) iter.Seq[*fleet.Reservation] {
	return func(yield func(*fleet.Reservation) bool) {
		s.reservations.AscendGreaterOrEqual(&fleet.Reservation{Key: key}, yield)
	}
}

// ReservationCount returns the number of live reservations.
func (s *Snapshot) ReservationCount() int { return s.reservations.Len() }

// Ended yields the reservations that ended recently, within at most 4,096 revisions, oldest first.
func (s *Snapshot) Ended() iter.Seq[*fleet.Reservation] { return slices.Values(s.ended) }

// Account returns a namespace's quota and what it holds.
func (s *Snapshot) Account(namespace string) quota.Account { return findAccount(s.accounts, namespace) }

// Accounts yields, in order, those of the namespaces that have a quota or hold something.
func (s *Snapshot) Accounts() iter.Seq[quota.Account] { return ascend(s.accounts) }
