package ledger

import (
	"context"
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/place"
)

// Snapshot is the ledger at one revision. Later changes leave it as it is, and
// any number of goroutines may read it.
type Snapshot struct {
	*place.Snapshot
	Holdings
	Revision int64
	Epoch    string

	nodes *btree.BTreeG[*journal.Node]
	ended []*fleet.Reservation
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
			Holdings: s.CopyHoldings(), nodes: s.nodes.Clone(), ended: s.ended.items,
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

// Ended yields the reservations that ended recently, within at most 4,096 revisions, oldest first.
func (s *Snapshot) Ended() iter.Seq[*fleet.Reservation] { return slices.Values(s.ended) }
