// Package index holds a fleet's nodes, with the caches that find the best node
// for one member without solving them all.
//
// Each node has a summary of its free capacity, from which a few multiplications
// give a key: a refusal, or a score that the exact solver can only make worse.
// Keys are kept for each shape, and redone for the nodes that have changed. The
// solver checks the node with the best key, the key is corrected if need be, and
// so on until the best key is a true one. That is the answer that solving every
// node would give. For a shape without devices, a still cheaper rough key spares
// most nodes even the estimate.
package index

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// Index is the nodes and their members. Even its read-only calls update its caches,
// so only one goroutine may use it at a time.
//
// A node has a slot, a small number that it keeps for life. Slots follow the
// order of arrival, so no answer may depend on them: ties go by name.
type Index struct {
	// Levels are the topology labels, widest first.
	Levels []string
	// Pods answers the rules between members.
	Pods *interpod.Index

	slots     map[string]int
	states    []*fleet.NodeState // Nil in a free slot.
	freeSlots []int
	// earmarked says which states have an Unearmarked, so that counting refusals need not read them all.
	earmarked []bool
	// order lists the used slots by node name, and rank is its inverse.
	order     []int
	rank      []int32
	unordered bool

	changes   changeLog
	summaries []summary
	totals    []freeTotals
	// summariesAt is the position in changes that summaries and totals reflect.
	summariesAt int

	models     *models
	ruleScores *simplelru.LRU[string, *ruleScores]
	rankings   *simplelru.LRU[string, *ranking]
	roomCounts *simplelru.LRU[string, *RoomCounts]
}

// New returns an index without nodes.
func New(levels []string) *Index {
	return &Index{
		Levels: levels, Pods: interpod.New(), slots: map[string]int{}, models: newModels(nil),
		ruleScores: newCache[*ruleScores](mostRuleScores), rankings: newCache[*ranking](mostRankings),
		roomCounts: newCache[*RoomCounts](mostRoomCounts),
	}
}

func newCache[V any](size int) *simplelru.LRU[string, V] {
	cache, _ := simplelru.NewLRU[string, V](size, nil) // It fails only for a size below one.
	return cache
}

// Len returns the number of nodes.
func (x *Index) Len() int { return len(x.slots) }

// Slots returns one more than the highest slot.
func (x *Index) Slots() int { return len(x.states) }

// Slot returns a node's slot, and whether the node is known.
func (x *Index) Slot(name string) (int, bool) {
	slot, ok := x.slots[name]
	return slot, ok
}

// At returns the state of the node in a slot, or nil.
func (x *Index) At(slot int) *fleet.NodeState { return x.states[slot] }

// Node returns a node's state, or nil.
func (x *Index) Node(name string) *fleet.NodeState {
	if slot, ok := x.slots[name]; ok {
		return x.states[slot]
	}
	return nil
}

// Put sets a node's state, adding the node if it is new.
func (x *Index) Put(state *fleet.NodeState) {
	slot, known := x.slots[state.Name]
	switch last := len(x.freeSlots) - 1; {
	case known:
	case last >= 0:
		slot, x.freeSlots = x.freeSlots[last], x.freeSlots[:last]
	default:
		slot = len(x.states)
	}
	x.Set(slot, state)
}

// Delete removes a node, and its members with it.
func (x *Index) Delete(name string) {
	if slot, ok := x.slots[name]; ok {
		x.freeSlots = append(x.freeSlots, slot)
		x.Set(slot, nil)
	}
}

// Set puts a state, or nil, in a slot.
func (x *Index) Set(slot int, state *fleet.NodeState) {
	x.states, x.earmarked = grown(x.states, slot+1), grown(x.earmarked, slot+1)
	old := x.states[slot]
	x.states[slot], x.earmarked[slot] = state, state != nil && state.Unearmarked != nil
	if old == nil || state == nil || old.Name != state.Name {
		// In a mirror, a node that was deleted and added again may be in its new slot already.
		if old != nil && x.slots[old.Name] == slot {
			delete(x.slots, old.Name)
		}
		if state != nil {
			x.slots[state.Name] = slot
		}
		x.unordered = true
	}
	x.changes.add(slot, old == nil || state == nil || old.Node != state.Node)
	x.Pods.Put(slot, state)
}

// Add puts members on their nodes, in order. It skips those whose node is unknown.
func (x *Index) Add(members ...*fleet.Member) {
	for slot, own := range x.byNode(members) {
		x.Set(slot, fit.Add(x.states[slot], own...))
	}
}

// Remove takes members off their nodes. It skips those whose node is unknown.
func (x *Index) Remove(members ...*fleet.Member) {
	for slot, own := range x.byNode(members) {
		x.Set(slot, fit.Remove(x.states[slot], own...))
	}
}

// byNode yields each known node's slot once, with its members in their given order.
func (x *Index) byNode(members []*fleet.Member) iter.Seq2[int, []*fleet.Member] {
	byName := func(a, b *fleet.Member) int { return strings.Compare(a.Node, b.Node) }
	if !slices.IsSortedFunc(members, byName) {
		members = slices.SortedStableFunc(slices.Values(members), byName)
	}
	return func(yield func(int, []*fleet.Member) bool) {
		for start, end := 0, 1; start < len(members); end++ {
			if end < len(members) && members[end].Node == members[start].Node {
				continue
			}
			if slot, ok := x.slots[members[start].Node]; ok && !yield(slot, members[start:end]) {
				return
			}
			start = end
		}
	}
}

// Position counts the changes so far.
func (x *Index) Position() int { return x.changes.end() }

// ChangedSince yields each slot that has changed after a position, once.
func (x *Index) ChangedSince(position int) iter.Seq[int] { return x.changes.since(position) }

// A Scope is the slots that a member may use. Nil is all of them.
type Scope []int

// Where returns the slots of a scope that pass a test. It is never nil, which would mean all nodes.
func (s Scope) Where(keep func(slot int) bool) Scope {
	kept := Scope{}
	for _, slot := range s {
		if keep(slot) {
			kept = append(kept, slot)
		}
	}
	return kept
}

// ScopeOf returns the slots of the known nodes among some names, by name. No names give nil.
func (x *Index) ScopeOf(names []string) Scope {
	if len(names) == 0 {
		return nil
	}
	in := make(Scope, 0, len(names))
	for _, name := range names {
		if slot, ok := x.slots[name]; ok {
			in = append(in, slot)
		}
	}
	x.sort()
	slices.SortFunc(in, func(a, b int) int { return cmp.Compare(x.rank[a], x.rank[b]) })
	return slices.Compact(in)
}

// Listed returns a scope's slots, spelling out the whole fleet by name where it is nil.
func (x *Index) Listed(in Scope) Scope {
	if in == nil {
		x.sort()
		return x.order
	}
	return in
}

// sort brings order and rank up to date. Nodes that stay keep their relative
// order, so rankings remain valid.
func (x *Index) sort() {
	if !x.unordered {
		return
	}
	// Starting from the old order leaves the sort little to do.
	listed := make([]bool, len(x.states))
	x.order = slices.DeleteFunc(x.order, func(slot int) bool {
		listed[slot] = true
		return x.states[slot] == nil
	})
	for slot, state := range x.states {
		if state != nil && !listed[slot] {
			x.order = append(x.order, slot)
		}
	}
	slices.SortFunc(x.order, func(a, b int) int { return strings.Compare(x.states[a].Name, x.states[b].Name) })
	x.rank = make([]int32, len(x.states))
	for rank, slot := range x.order {
		x.rank[slot] = int32(rank)
	}
	x.unordered = false
}

// Refresh brings order, rank and summaries up to date.
func (x *Index) Refresh() {
	x.sort()
	x.summaries, x.totals = grown(x.summaries, len(x.states)), grown(x.totals, len(x.states))
	var classes []*idleNodes
	for slot := range x.changes.since(x.summariesAt) {
		classes = x.refill(slot, classes)
		x.totals[slot] = x.summaries[slot].totals()
	}
	for _, class := range classes {
		x.markReserve(class)
	}
	x.summariesAt = x.changes.end()
}

// grown returns s with at least n elements. Added ones are zero.
func grown[T any](s []T, n int) []T {
	if n > len(s) {
		s = append(s, make([]T, n-len(s))...)
	}
	return s
}
