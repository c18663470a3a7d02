package place

import (
	"github.com/topoplace/topoplace/service/fleet"
)

// A trial changes the fleet for the length of a search. It restores the very
// states that it found, since a kubelet's memory groups would not come back by
// removing what was added.
type trial struct {
	f      *Fleet
	before []*fleet.NodeState
}

// without starts a trial in which some members are gone.
func (f *Fleet) without(lists ...[]*fleet.Member) *trial {
	t := &trial{f: f}
	for _, members := range lists {
		for _, m := range members {
			t.remove(m)
		}
	}
	return t
}

func (t *trial) add(m *fleet.Member) {
	t.remember(m)
	t.f.Add(m)
}

func (t *trial) remove(m *fleet.Member) {
	t.remember(m)
	t.f.Remove(m)
}

func (t *trial) remember(m *fleet.Member) {
	if state := t.f.Node(m.Node); state != nil {
		t.before = append(t.before, state)
	}
}

// undoTo keeps the first so many changes.
func (t *trial) undoTo(mark int) {
	for i := len(t.before) - 1; i >= mark; i-- {
		t.f.Put(t.before[i])
	}
	t.before = t.before[:mark]
}
