package gang

import (
	"hash/fnv"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// backtracking tries every node, NUMA node and shared device for every member,
// until its steps run out. It keeps required constraints only.
type backtracking struct {
	*Solver
	in index.Scope
	// anyOrder is set where the order of members matters, so that every one must be tried.
	anyOrder bool
	// seen holds the sums of the marks of sets of placements that led nowhere.
	seen map[uint64]bool
	keys []string
}

func (s *Solver) backtrack(in index.Scope) bool {
	b := &backtracking{Solver: s, in: in, anyOrder: s.orderMatters(), seen: map[uint64]bool{}, keys: TopologyKeys(s.workload)}
	return b.extend(0, 0)
}

// orderMatters reports whether one member can make a place possible for another.
func (s *Solver) orderMatters() bool {
	return slices.ContainsFunc(s.order, func(g *groupState) bool {
		rules := &g.Spec.PodRules
		return len(rules.Affinity)+len(rules.SharedClaims) > 0 || slices.ContainsFunc(rules.Spread, func(spread fleet.Spread) bool { return spread.Required })
	})
}

// extend places the remaining members. Equal members take nodes in the scope's
// order where theirs is of no matter, so the next starts at position from.
func (b *backtracking) extend(sum uint64, from int) bool {
	if !slices.ContainsFunc(b.order, func(g *groupState) bool { return g.left() > 0 }) {
		return true
	}
	if !b.spend(len(b.in)*len(b.order)/16) || !b.mayFit(b.in) {
		return false
	}
	for _, g := range b.order {
		if g.left() == 0 {
			continue
		}
		if b.anyOrder || g.done == 0 || g.sliceConstraint(g.ranks[g.done]) != g.sliceConstraint(g.ranks[g.done-1]) {
			from = 0
		}
		if b.extendWith(g, sum, from) {
			return true
		}
		if !b.anyOrder {
			break
		}
	}
	return false
}

func (b *backtracking) extendWith(g *groupState, sum uint64, from int) bool {
	rank := g.ranks[g.done]
	for _, at := range b.candidates(g, g.rulesOf(rank), from) {
		slot := b.in[at]
		for _, prefer := range preferences(b.x.At(slot), g.Spec.Shape) {
			if !b.spend(1) {
				return false
			}
			if b.descend(g, rank, at, prefer, sum) {
				return true
			}
		}
	}
	return false
}

// descend places one member and then the rest, unless that leads where the search has been.
func (b *backtracking) descend(g *groupState, rank, at int, prefer fit.Preference, sum uint64) bool {
	slot := b.in[at]
	a, refusal := fit.Member(b.x.At(slot), g.Spec.Shape, prefer)
	if refusal != nil {
		b.gaveUp = b.gaveUp || refusal.Cause == fleet.CauseSearchLimit
		return false
	}
	sum += mark(g, rank, at, &a)
	if b.seen[sum] {
		return false
	}
	b.seen[sum] = true
	placed := len(b.placed)
	b.add(g.Member(slot, rank, a))
	if b.extend(sum, at) {
		return true
	}
	b.undoTo(placed)
	return false
}

// mark hashes what matters of a placement. Sums of marks do not depend on order.
func mark(g *groupState, rank, at int, a *fleet.Allocation) uint64 {
	slice := 0
	if size := g.Spec.Slices.Size; size > 0 {
		slice = rank / size
	}
	var k fleet.Identity
	for _, n := range append([]int{g.group, slice, at}, a.NUMA...) {
		k.Int(int64(n))
	}
	for _, grant := range a.Devices {
		if grant.Milli < fleet.Whole {
			k.Text(grant.ID)
		}
	}
	h := fnv.New64a()
	h.Write(k)
	// FNV is nearly linear in its last bytes, so sums of it collide unless it is mixed.
	x := h.Sum64()
	x = (x ^ x>>31) * 0x9E3779B97F4A7C15
	return x ^ x>>29
}

// candidates lists the positions in the scope of the nodes worth trying for a group's next member.
func (b *backtracking) candidates(g *groupState, constraints []*constraint, from int) (positions []int) {
	g.Refresh(b.in)
	var unused []int
	for at := from; at < len(b.in); at++ {
		slot := b.in[at]
		if g.room(slot) == 0 || g.View.Cause(slot) != "" || !allAllow(constraints, slot) {
			continue
		}
		if len(b.x.At(slot).Members) == 0 && g.View == nil && len(unused) < 16 {
			if slices.ContainsFunc(unused, func(other int) bool { return b.alike(slot, other) }) {
				continue
			}
			unused = append(unused, slot)
		}
		positions = append(positions, at)
	}
	return positions
}

// alike reports whether two empty nodes can stand in for each other.
func (b *backtracking) alike(x, y int) bool {
	m, n := b.x.At(x), b.x.At(y)
	lendAlike := !b.workload.Reclaimable() || m.Measured == nil && n.Measured == nil
	return fit.Interchangeable(m.Node, n.Node) && lendAlike &&
		!slices.ContainsFunc(b.order, func(g *groupState) bool { return g.room(x) != g.room(y) }) &&
		!slices.ContainsFunc(b.keys, func(key string) bool { return b.x.Pods.Domains(key).Of(x) != b.x.Pods.Domains(key).Of(y) })
}

// preferences lists the ways to steer a member on a node: best fit, then each
// NUMA node with each amount that a device has free.
func preferences(n *fleet.NodeState, s *fleet.Shape) []fit.Preference {
	all := []fit.Preference{{}}
	if !n.Steerable {
		return all
	}
	var frees []int64
	tied := s.Pinned()
	for _, amount := range s.Peak {
		tied = tied || fleet.IsExtended(amount.Resource) || fleet.IsHugepages(amount.Resource)
		for _, device := range n.Machine.Pool(amount.Resource) {
			if free := n.FreeDeviceMilli(device); amount.Value%fleet.Whole != 0 && free > 0 && !slices.Contains(frees, free) {
				frees = append(frees, free)
			}
		}
	}
	if !tied || len(n.Machine.Cells) == 1 && frees == nil {
		return all
	}
	if frees == nil {
		frees = []int64{0}
	}
	for cell := range n.Machine.Cells {
		for _, free := range frees {
			all = append(all, fit.Preference{Cell: fleet.OneCell(cell), ShareFree: free})
		}
	}
	return all
}
