package index

import (
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// A Trial changes the index for the length of a search. It restores the very
// states that it found, since a kubelet's memory groups would not come back by
// removing what was added.
type Trial struct {
	x    *Index
	undo []undoEntry
	// added counts the trial's members in each slot. After the first, the node's
	// list of members is the trial's own, and all its states share that one list.
	added map[int]int
}

type undoEntry struct {
	slot   int
	before *fleet.NodeState
	added  int
}

// Trial starts a trial.
func (x *Index) Trial() *Trial { return &Trial{x: x} }

// Add puts a member on its node, which must be known. That is one change.
func (t *Trial) Add(m *fleet.Member) {
	slot := t.x.slots[m.Node]
	state := t.x.states[slot]
	t.undo = append(t.undo, undoEntry{slot, state, 1})
	if t.added == nil {
		t.added = map[int]int{}
	}
	t.added[slot]++
	if t.added[slot] > 1 {
		t.x.Set(slot, fit.Append(state, m))
	} else {
		t.x.Set(slot, fit.Add(state, m))
	}
}

// Remove takes members off their nodes, as if they had ended.
func (t *Trial) Remove(members []*fleet.Member) {
	for slot, own := range t.x.byNode(members) {
		t.undo = append(t.undo, undoEntry{slot, t.x.states[slot], 0})
		t.x.Set(slot, fit.Evict(t.x.states[slot], own...))
	}
}

// Len returns the number of changes so far.
func (t *Trial) Len() int { return len(t.undo) }

// UndoTo keeps the first so many changes.
func (t *Trial) UndoTo(count int) {
	for i := len(t.undo) - 1; i >= count; i-- {
		entry := t.undo[i]
		t.x.Set(entry.slot, entry.before)
		if entry.added > 0 {
			t.added[entry.slot]--
		}
	}
	t.undo = t.undo[:count]
}
