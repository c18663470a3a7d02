package ledger

import (
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// A move takes a member off a node, puts one on it, or swaps one for its next version of the same shape.
type move struct {
	node      string
	old, next *fleet.Member
}

// moveMembers changes the nodes from one version of a reservation's members to
// the next. It returns the members that only the first has, and only the second.
func (t *Txn) moveMembers(before, after []*fleet.Member) (left, joined []*fleet.Member) {
	var moves []move
	for old, next := range fleet.PairByRank(before, after) {
		swapped := old != nil && next != nil && old.Node == next.Node && old.Shape().Key == next.Shape().Key
		if swapped {
			moves = append(moves, move{old.Node, old, next})
		}
		if old != nil {
			left = append(left, old)
		}
		if next != nil {
			joined = append(joined, next)
		}
		if old != nil && !swapped {
			moves = append(moves, move{node: old.Node, old: old})
		}
		if next != nil && !swapped {
			moves = append(moves, move{node: next.Node, next: next})
		}
	}
	// A node's state is copied for each change, so all its members move at once.
	slices.SortStableFunc(moves, func(a, b move) int { return strings.Compare(a.node, b.node) })
	for start, i := 0, 1; i <= len(moves); i++ {
		if i == len(moves) || moves[i].node != moves[start].node {
			t.moveOnNode(moves[start].node, moves[start:i])
			start = i
		}
	}
	return left, joined
}

func (t *Txn) moveOnNode(node string, moves []move) {
	var leaving, arriving, swappedOut, swappedIn []*fleet.Member
	for _, m := range moves {
		switch {
		case m.next == nil:
			leaving = append(leaving, m.old)
		case m.old == nil:
			arriving = append(arriving, m.next)
		default:
			swappedOut, swappedIn = append(swappedOut, m.old), append(swappedIn, m.next)
		}
	}
	n := t.Node(node)
	if n == nil {
		t.setNodeless(node, slices.Concat(without(t.nodeless[node], slices.Concat(leaving, swappedOut)...), swappedIn, arriving))
	} else {
		if n.Measured != nil {
			n = t.followMeasured(n, moves, leaving)
		}
		t.putNodeState(fit.Add(fit.ReplaceAll(fit.Remove(n, leaving...), swappedOut, swappedIn), arriving...))
	}
	// A conflict degrades both sides. So one can end only when a degraded member leaves, and start only when an observed one arrives.
	isDegraded := func(m *fleet.Member) bool { return len(m.Degraded) > 0 }
	isFact := func(m *fleet.Member) bool { return m.Origin == fleet.Observed }
	sharesClaim := func(m *fleet.Member) bool { return len(m.Spec().PodRules.SharedClaims) > 0 }
	if slices.ContainsFunc(leaving, isDegraded) || slices.ContainsFunc(leaving, sharesClaim) || slices.ContainsFunc(arriving, isFact) ||
		len(arriving) > 0 && (n == nil || n.Status.Stale || slices.ContainsFunc(n.Taints, isNoExecute)) {
		t.MarkNodeDirty(node)
	}
}

func (t *Txn) setNodeless(node string, members []*fleet.Member) {
	if len(members) == 0 {
		delete(t.nodeless, node)
	} else {
		t.nodeless[node] = members
	}
}

// SetMemoryGroups replaces the memory groups of a known node with those that its kubelet was seen to have.
func (t *Txn) SetMemoryGroups(node string, groups fleet.MemoryGroups) {
	next := *t.Node(node)
	if !next.MemoryGroups.Equal(groups) {
		next.MemoryGroups = groups
		t.putNodeState(&next)
		t.snapshot = nil
	}
}

func (t *Txn) putNodeState(next *fleet.NodeState) {
	t.noteMemoryGroups(next.Name, next.MemoryGroups)
	t.markOverdrawn(t.Node(next.Name))
	t.markOverdrawn(next)
	t.fleet.Put(next)
	t.noteNodeChanged(next.Name)
}

// noteMemoryGroups remembers a node's memory groups before the first time that the turn may change them.
func (t *Txn) noteMemoryGroups(node string, next fleet.MemoryGroups) {
	current := t.memoryGroups(node)
	if _, noted := t.groupsBefore[node]; noted || len(current)+len(next) == 0 {
		return
	}
	if t.groupsBefore == nil {
		t.groupsBefore = map[string]fleet.MemoryGroups{}
	}
	t.groupsBefore[node] = current
}

// saveMemoryGroups stores the groups that the turn has changed, along with its last change.
func (t *Txn) saveMemoryGroups() {
	if len(t.groupsBefore) == 0 {
		return
	}
	for _, node := range slices.Sorted(maps.Keys(t.groupsBefore)) {
		groups := t.memoryGroups(node)
		if t.groupsBefore[node].Equal(groups) {
			continue
		}
		if len(t.changes) == 0 {
			t.log(&journal.Change{Cause: journal.CauseObserved})
		}
		last := t.changes[len(t.changes)-1]
		last.Writes = append(last.Writes, journal.Write{Record: &journal.MemoryGroups{Node: node, Groups: groups}, Deleted: len(groups) == 0})
	}
	clear(t.groupsBefore)
}

func (s *State) memoryGroups(node string) fleet.MemoryGroups {
	if n := s.Node(node); n != nil {
		return n.MemoryGroups
	}
	return nil
}

// without returns a copy of list that lacks the unwanted items.
func without[T comparable](list []T, unwanted ...T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return slices.Contains(unwanted, item) })
}
