package ledger

import (
	"context"
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Snapshot is the ledger at one durable revision. Later changes leave it as it
// is, and any number of goroutines may read it.
type Snapshot struct {
	*place.Snapshot
	Revision int64
	Epoch    string

	nodes        *btree.BTreeG[*nodeRecord]
	reservations *btree.BTreeG[*fleet.Reservation]
	ended        []*fleet.Reservation
}

// Snapshot holds the lock to copy one pointer for each node, and not even that
// if nothing has changed since the last.
func (l *Ledger) Snapshot(ctx context.Context) (snapshot *Snapshot, err error) {
	err = l.read(ctx, func(s *state) error {
		snapshot = s.snapshot()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return snapshot, nil
}

func (s *state) snapshot() *Snapshot {
	if s.latest == nil {
		s.latest = &Snapshot{
			Snapshot: s.fleet.Snapshot(), Revision: s.revision, Epoch: s.identity.epoch,
			nodes: s.nodes.Clone(), reservations: s.reservations.Clone(), ended: s.ended.items,
		}
	}
	return s.latest
}

// Node returns a node with its revision.
func (s *Snapshot) Node(name string) (Node, bool) {
	record, ok := s.nodes.Get(&nodeRecord{name: name})
	if !ok {
		return Node{}, false
	}
	return Node{NodeState: s.Snapshot.Node(name), Revision: record.revision}, true
}

// Reservation returns the live reservation of a name, or nil.
func (s *Snapshot) Reservation(key fleet.Key) *fleet.Reservation {
	r, _ := s.reservations.Get(&fleet.Reservation{Key: key})
	return r
}

// Reservations yields the live reservations, by namespace and name.
func (s *Snapshot) Reservations() iter.Seq[*fleet.Reservation] {
	return func(yield func(*fleet.Reservation) bool) { s.reservations.Ascend(yield) }
}

// ReservationCount returns the number of live reservations.
func (s *Snapshot) ReservationCount() int { return s.reservations.Len() }

// Ended yields the reservations that ended recently, within at most 4,096 revisions, oldest first.
func (s *Snapshot) Ended() iter.Seq[*fleet.Reservation] { return slices.Values(s.ended) }
