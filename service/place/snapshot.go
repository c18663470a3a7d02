package place

import (
	"maps"
	"slices"
	"strings"
	"weak"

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

var noSnapshot weak.Pointer[Snapshot]

// Snapshot copies one pointer for each node, and nothing if the fleet is unchanged.
func (f *Fleet) Snapshot() *Snapshot {
	if last := f.snapshot.Value(); last != nil && f.snapshotAt == f.index.Position() {
		return last
	}
	s := &Snapshot{Nodes: make([]*fleet.NodeState, f.Len()), Namespaces: f.namespaces, Mix: f.learning.Mix, Levels: f.Levels()}
	for i, slot := range f.index.Listed(nil) {
		s.Nodes[i] = f.index.At(slot)
	}
	f.snapshot, f.snapshotAt, f.namespacesShared = weak.Make(s), f.index.Position(), true
	return s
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
	f.Restore(s)
	return f
}

// Restore makes a fleet equal to a snapshot with the same levels, and keeps what its caches know of the nodes that are equal already.
func (f *Fleet) Restore(s *Snapshot) {
	for _, n := range f.Snapshot().Nodes {
		if s.Node(n.Name) == nil {
			f.Delete(n.Name)
		}
	}
	if !maps.EqualFunc(f.namespaces, s.Namespaces, maps.Equal) {
		f.namespaces, f.namespacesShared, f.snapshot = s.Namespaces, true, noSnapshot
		f.index.Pods.SetNamespaces(s.Namespaces)
	}
	if !slices.Equal(f.learning.Mix, s.Mix) {
		f.setMix(s.Mix)
	}
	for _, state := range s.Nodes {
		if f.Node(state.Name) != state {
			f.Put(state)
		}
	}
}
