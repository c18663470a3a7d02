package history

import (
	"context"
	"slices"
	"sync"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// NodeWork is a node with the reservations of its members. NodeState is nil for one that is not in the fleet.
type NodeWork struct {
	*fleet.NodeState
	Reservations map[fleet.Key]*fleet.Reservation
}

// WatchNode calls send with a node's present state, and again after commits that concern it, until an error.
// A slow watcher skips states and is never dropped.
func (h *History) WatchNode(ctx context.Context, name string, send func(NodeWork) error) error {
	changed := h.nodeWatchers.add(h.ledger, name)
	defer h.nodeWatchers.remove(name, changed)
	for {
		work := NodeWork{Reservations: map[fleet.Key]*fleet.Reservation{}}
		err := h.ledger.Read(ctx, func(s *ledger.State) error {
			work.NodeState = s.Node(name)
			for _, m := range s.MembersOn(name) {
				work.Reservations[m.Owner] = s.Reservation(m.Owner)
			}
			return nil
		})
		if err == nil {
			err = send(work)
		}
		if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-h.ledger.Lifetime().Done():
			return h.ledger.Ready()
		}
	}
}

// nodeWatchers wakes only the watchers of the nodes that a commit concerns. Every
// agent has one, so waking them all would make each commit cost as much as the fleet is large.
type nodeWatchers struct {
	mu sync.Mutex
	// byNode is nil until the first watcher starts the goroutine that follows the commits.
	byNode map[string][]chan struct{}
}

func (w *nodeWatchers) add(l *ledger.Ledger, node string) chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byNode == nil {
		w.byNode = map[string][]chan struct{}{}
		go w.follow(l, l.Position())
	}
	changed := make(chan struct{}, 1)
	w.byNode[node] = append(w.byNode[node], changed)
	return changed
}

func (w *nodeWatchers) remove(node string, changed chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byNode[node] = slices.DeleteFunc(w.byNode[node], func(other chan struct{}) bool { return other == changed })
	if len(w.byNode[node]) == 0 {
		delete(w.byNode, node)
	}
}

func (w *nodeWatchers) follow(l *ledger.Ledger, seen ledger.Position) {
	for {
		select {
		case <-seen.Changed:
		case <-l.Lifetime().Done():
			return
		}
		at := l.Position()
		w.mu.Lock()
		if lag := at.Revision - seen.Revision; at.Epoch == seen.Epoch && lag > 0 && lag <= int64(len(at.Recent)) {
			for _, c := range at.Recent[int64(len(at.Recent))-lag:] {
				w.wakeFor(c)
			}
		} else {
			for node := range w.byNode {
				w.wake(node)
			}
		}
		w.mu.Unlock()
		seen = at
	}
}

func (w *nodeWatchers) wakeFor(c *journal.Change) {
	switch record := c.Record.(type) {
	case *journal.Node:
		w.wake(record.Name)
	case journal.Reservation:
		var earlier []*fleet.Member
		if before, modified := c.Before.(journal.Reservation); modified && !c.Deleted {
			earlier = before.Members
		}
		for old, next := range fleet.PairByRank(earlier, record.Members) {
			for _, m := range [...]*fleet.Member{old, next} {
				if m != nil {
					w.wake(m.Node)
				}
			}
		}
	}
}

func (w *nodeWatchers) wake(node string) {
	for _, changed := range w.byNode[node] {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}
