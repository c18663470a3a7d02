// Package place decides where a workload goes on a fleet: its rules, its
// scores, its gangs, and why it does not fit.
//
// It does no I/O and reads no clock. One state and request always give the
// same answer, whatever the order in which nodes arrived.
//
// Every node is considered, yet few are solved. Each node has a room, a flat
// summary of its free capacity, from which a few multiplications give a key:
// a refusal, or a score that the exact solver can only make worse. Keys are
// kept per shape and redone for the nodes that have changed. The best key is
// checked by the exact solver, corrected if need be, and so on until the best
// key is true. That is the answer that solving every node would give. For a
// shape without devices, a still cheaper rough key spares most nodes even the estimate.
package place

import (
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// DefaultLevels are the topology labels of a site that names none, widest first.
var DefaultLevels = []string{"topology.kubernetes.io/region", "topology.kubernetes.io/zone", "rack"}

// Fleet is the nodes and their members, with the caches that make placing
// fast. Even its questions update those caches, so only one goroutine may use
// it at a time. Long work belongs on a Snapshot.
type Fleet struct {
	levels     []string
	namespaces map[string]map[string]string
	// namespacesShared is set once a snapshot holds the map.
	namespacesShared bool
	versions         versions

	// A node keeps its slot for life. Slots follow arrival, so ties go by rank.
	slots     map[string]int
	states    []*fleet.NodeState // Nil in a free slot.
	freeSlots []int
	// order lists the used slots by node name, and rank is its inverse.
	order     []int
	rank      []int32
	unordered bool

	changes  changeLog
	rooms    []room
	outlines []outline
	roomsAt  int // The position in changes that rooms reflects.
	snapshot *Snapshot

	learning    Learning
	tally       map[string]*fleet.Demand
	models      *models
	pods        *interpod.Index
	eligibility recent[*eligibility]
	rankings    recent[*ranking]
	roomCounts  recent[*roomCounts]
}

// New returns an empty fleet with these topology labels, widest first. Nil is DefaultLevels.
func New(levels []string) *Fleet {
	if levels == nil {
		levels = DefaultLevels
	}
	return &Fleet{
		levels: levels, slots: map[string]int{}, tally: map[string]*fleet.Demand{},
		models: newModels(nil), pods: interpod.New(),
	}
}

// Levels returns the topology labels, widest first.
func (f *Fleet) Levels() []string { return f.levels }

// Len returns the number of nodes.
func (f *Fleet) Len() int { return len(f.slots) }

// Node returns a node's state, or nil.
func (f *Fleet) Node(name string) *fleet.NodeState {
	if slot, ok := f.slots[name]; ok {
		return f.states[slot]
	}
	return nil
}

// Put sets a node's state, adding the node if it is new. Putting an earlier
// state back undoes a change.
func (f *Fleet) Put(state *fleet.NodeState) {
	slot, ok := f.slots[state.Name]
	if !ok {
		slot = f.newSlot()
		f.slots[state.Name] = slot
		f.unordered = true
	}
	f.set(slot, state)
}

func (f *Fleet) newSlot() int {
	if last := len(f.freeSlots) - 1; last >= 0 {
		slot := f.freeSlots[last]
		f.freeSlots = f.freeSlots[:last]
		return slot
	}
	f.states = append(f.states, nil)
	return len(f.states) - 1
}

// Delete removes a node, and its members with it.
func (f *Fleet) Delete(name string) {
	if slot, ok := f.slots[name]; ok {
		delete(f.slots, name)
		f.freeSlots = append(f.freeSlots, slot)
		f.unordered = true
		f.set(slot, nil)
	}
}

func (f *Fleet) set(slot int, state *fleet.NodeState) {
	old := f.states[slot]
	f.states[slot] = state
	f.snapshot = nil
	f.changes.add(slot, old == nil || state == nil || old.Node != state.Node)
	f.pods.Put(slot, state)
}

// Add puts members on their nodes, in order. It skips those whose node is unknown.
func (f *Fleet) Add(members ...*fleet.Member) { f.edit(members, fit.Add) }

// Remove takes members off their nodes. It skips those whose node is unknown.
func (f *Fleet) Remove(members ...*fleet.Member) { f.edit(members, fit.Remove) }

// edit changes each node once, however many of the members it has.
func (f *Fleet) edit(members []*fleet.Member, change func(*fleet.NodeState, ...*fleet.Member) *fleet.NodeState) {
	byNode := func(a, b *fleet.Member) int { return strings.Compare(a.Node, b.Node) }
	if !slices.IsSortedFunc(members, byNode) {
		members = slices.SortedStableFunc(slices.Values(members), byNode)
	}
	for len(members) > 0 {
		run := 1
		for run < len(members) && members[run].Node == members[0].Node {
			run++
		}
		if slot, ok := f.slots[members[0].Node]; ok {
			f.set(slot, change(f.states[slot], members[:run]...))
		}
		members = members[run:]
	}
}

// Namespace returns a namespace's labels, and whether it is known.
func (f *Fleet) Namespace(name string) (map[string]string, bool) {
	labels, ok := f.namespaces[name]
	return labels, ok
}

// SetNamespace records a namespace's labels, for namespace selectors.
func (f *Fleet) SetNamespace(name string, labels map[string]string) {
	f.changeNamespaces(func() { f.namespaces[name] = labels })
}

// DeleteNamespace forgets a namespace's labels.
func (f *Fleet) DeleteNamespace(name string) {
	f.changeNamespaces(func() { delete(f.namespaces, name) })
}

func (f *Fleet) changeNamespaces(change func()) {
	if f.namespacesShared || f.namespaces == nil {
		own := make(map[string]map[string]string, len(f.namespaces)+1)
		maps.Copy(own, f.namespaces)
		f.namespaces, f.namespacesShared = own, false
	}
	change()
	f.versions.namespaces++
	f.snapshot = nil
	f.pods.SetNamespaces(f.namespaces)
}

// sort brings order and rank up to date. Nodes that stay keep their relative
// order, so rankings remain valid.
func (f *Fleet) sort() {
	if !f.unordered {
		return
	}
	// Starting from the old order leaves the sort little to do.
	listed := make([]bool, len(f.states))
	f.order = slices.DeleteFunc(f.order, func(slot int) bool {
		listed[slot] = true
		return f.states[slot] == nil
	})
	for slot, state := range f.states {
		if state != nil && !listed[slot] {
			f.order = append(f.order, slot)
		}
	}
	slices.SortFunc(f.order, func(a, b int) int { return strings.Compare(f.states[a].Name, f.states[b].Name) })
	f.rank = make([]int32, len(f.states))
	for rank, slot := range f.order {
		f.rank[slot] = int32(rank)
	}
	f.unordered = false
}

// refresh brings order, rank and rooms up to date.
func (f *Fleet) refresh() {
	f.sort()
	f.rooms, f.outlines = grown(f.rooms, len(f.states)), grown(f.outlines, len(f.states))
	for slot := range f.changes.since(f.roomsAt) {
		f.rooms[slot].fill(f.states[slot], f.models)
		f.outlines[slot] = f.rooms[slot].outline()
	}
	f.roomsAt = f.changes.end()
}

// grown returns s with at least n elements. Added ones are zero.
func grown[T any](s []T, n int) []T {
	if n > len(s) {
		s = append(s, make([]T, n-len(s))...)
	}
	return s
}
