package ledger

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// move remembers what a node had before its members changed.
type move struct {
	node string
	// state is nil where the node is not known, and its members are orphans.
	state   *fleet.NodeState
	orphans []*fleet.Member
}

// beginMove returns the node's state, or nil for a node that is not known.
func (t *txn) beginMove(node string) *fleet.NodeState {
	n := t.fleet.Node(node)
	t.dirty = true
	t.moved = append(t.moved, move{node, n, t.orphans[node]})
	return n
}

func (t *txn) setOrphans(node string, members []*fleet.Member) {
	if len(members) == 0 {
		delete(t.orphans, node)
	} else {
		t.orphans[node] = members
	}
}

// addMember puts a member on its node, whether or not it fits.
func (t *txn) addMember(m *fleet.Member) {
	n := t.beginMove(m.Node)
	if n == nil {
		t.setOrphans(m.Node, append(slices.Clip(t.orphans[m.Node]), m))
	} else {
		t.fleet.Add(m)
	}
	if n == nil || m.Origin == fleet.Observed || n.Status.Stale || slices.ContainsFunc(n.Taints, evicts) {
		t.suspect(m.Node)
	}
}

func (t *txn) removeMember(m *fleet.Member) {
	n := t.beginMove(m.Node)
	if n == nil {
		t.setOrphans(m.Node, slices.DeleteFunc(slices.Clone(t.orphans[m.Node]), func(o *fleet.Member) bool { return o == m }))
		return
	}
	t.fleet.Remove(m)
	// A conflict marks both sides, so only a degraded member's leaving can end one.
	if len(m.Degraded) > 0 {
		t.suspect(m.Node)
	}
}

// replaceMember swaps a member for a changed copy on the same node.
func (t *txn) replaceMember(old, next *fleet.Member) {
	if n := t.beginMove(old.Node); n != nil {
		t.fleet.Put(fit.Replace(n, old, next))
		return
	}
	orphans := slices.Clone(t.orphans[old.Node])
	orphans[slices.Index(orphans, old)] = next
	t.setOrphans(old.Node, orphans)
}

// editMembers returns a copy of r whose members have each been through edit, and moves them.
func (t *txn) editMembers(r *fleet.Reservation, edit func(*fleet.Member)) *fleet.Reservation {
	next := *r
	next.Members = make([]*fleet.Member, len(r.Members))
	for i, m := range r.Members {
		next.Members[i] = new(*m)
		edit(next.Members[i])
		t.replaceMember(m, next.Members[i])
	}
	return &next
}

// rollBack undoes the moves since the last save.
func (t *txn) rollBack() {
	for _, m := range slices.Backward(t.moved) {
		if m.state != nil {
			t.fleet.Put(m.state)
		} else {
			t.setOrphans(m.node, m.orphans)
		}
	}
	t.moved = t.moved[:0]
}

// keepMoves makes the moves final, and returns the memory groups that they altered.
func (t *txn) keepMoves() (altered []nodeGroups) {
	slices.SortStableFunc(t.moved, func(a, b move) int { return strings.Compare(a.node, b.node) })
	for _, m := range slices.CompactFunc(t.moved, func(a, b move) bool { return a.node == b.node }) {
		if before, after := groupsOf(m.state), groupsOf(t.fleet.Node(m.node)); !sameGroups(before, after) {
			altered = append(altered, nodeGroups{m.node, after})
		}
	}
	t.moved = t.moved[:0]
	return altered
}

func groupsOf(n *fleet.NodeState) fleet.MemoryGroups {
	if n == nil {
		return nil
	}
	return n.MemoryGroups
}

func sameGroups(a, b fleet.MemoryGroups) bool {
	return slices.EqualFunc(a, b, func(a, b fleet.MemoryGroup) bool {
		return a.NUMA == b.NUMA && a.Assignments == b.Assignments && slices.Equal(a.Group, b.Group) && slices.Equal(a.Used, b.Used)
	})
}

func compareRanks(a, b *fleet.Member) int {
	return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Index, b.Index))
}

// samePlaces reports whether two lists of members have the same ranks, nodes and allocations.
func samePlaces(a, b []*fleet.Member) bool {
	return slices.EqualFunc(a, b, func(a, b *fleet.Member) bool {
		return compareRanks(a, b) == 0 && a.Node == b.Node && proto.Equal(encodeAllocation(&a.Allocation), encodeAllocation(&b.Allocation))
	})
}
