package place

import (
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// Snapshot is a fleet at one moment. Later changes leave it as it is, and any
// number of goroutines may read it.
type Snapshot struct {
	// Nodes is sorted by name.
	Nodes      []*fleet.NodeState
	Namespaces map[string]map[string]string
	Mix        fleet.Mix
	Levels     []string
}

// Snapshot copies one pointer for each node, and nothing if the fleet is unchanged.
func (f *Fleet) Snapshot() *Snapshot {
	if f.snapshot == nil {
		f.sort()
		nodes := make([]*fleet.NodeState, len(f.order))
		for rank, slot := range f.order {
			nodes[rank] = f.states[slot]
		}
		f.snapshot = &Snapshot{Nodes: nodes, Namespaces: f.namespaces, Mix: f.learning.Mix, Levels: f.levels}
		f.namespacesShared = true
	}
	return f.snapshot
}

// Node returns a node's state, or nil.
func (s *Snapshot) Node(name string) *fleet.NodeState {
	at, found := slices.BinarySearchFunc(s.Nodes, name, func(n *fleet.NodeState, name string) int {
		return strings.Compare(n.Name, name)
	})
	if !found {
		return nil
	}
	return s.Nodes[at]
}

// Fork returns a fleet of its own that starts from the snapshot, for simulations.
func (s *Snapshot) Fork() *Fleet {
	f := New(s.Levels)
	f.namespaces, f.namespacesShared = s.Namespaces, true
	f.pods.SetNamespaces(s.Namespaces)
	f.setMix(s.Mix)
	for _, state := range s.Nodes {
		f.Put(state)
	}
	return f
}
