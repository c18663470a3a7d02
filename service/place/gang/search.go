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
	// searchFloor is the value of searchLeft at which this search gives up.
	searchFloor int
	// orderMatters is set where one member can make a place possible for another.
	orderMatters bool
	// seen holds the sums of the marks of sets of placements that led nowhere.
	seen map[uint64]bool
	keys []string
}

// search may use half of the steps that are left, so that later domains get theirs.
func (s *Solver) search(in index.Scope) bool {
	b := &backtracking{Solver: s, in: in, searchFloor: s.searchLeft / 2, seen: map[uint64]bool{}, keys: TopologyKeys(s.workload)}
	b.orderMatters = slices.ContainsFunc(s.order, func(g *groupState) bool {
		rules := &g.Spec.PodRules
		return len(rules.Affinity) > 0 || slices.ContainsFunc(rules.Spread, func(spread fleet.Spread) bool { return spread.Required })
	})
	return b.extend(0, 0)
}

func (b *backtracking) charge(steps int) {
	b.searchLeft -= steps
	b.spend(steps)
}

func (b *backtracking) exhausted() bool {
	if b.searchLeft <= b.searchFloor || b.stopped() {
		b.gaveUp = true
		return true
	}
	return false
}

// extend places the remaining members. Equal members take nodes in the scope's
// order where theirs is of no matter, so the next starts at position from.
func (b *backtracking) extend(sum uint64, from int) bool {
	if !slices.ContainsFunc(b.order, func(g *groupState) bool { return g.left() > 0 }) {
		return true
	}
	if !b.mayFit(b.in) {
		return false
	}
	b.charge(len(b.in) * len(b.order) / 16)
	for _, g := range b.order {
		if g.left() == 0 {
			continue
		}
		if b.orderMatters || g.done == 0 || g.sliceConstraint(g.ranks[g.done]) != g.sliceConstraint(g.ranks[g.done-1]) {
			from = 0
		}
		if b.extendWith(g, sum, from) {
			return true
		}
		if !b.orderMatters {
			break
		}
	}
	return false
}

func (b *backtracking) extendWith(g *groupState, sum uint64, from int) bool {
	rank := g.ranks[g.done]
	constraints := requiredOf(g.constraints)
	if slice := g.sliceConstraint(rank); slice != nil {
		constraints = append(constraints, slice)
	}
	unbound := slices.DeleteFunc(slices.Clone(constraints), func(rule *constraint) bool { return len(rule.occupied) > 0 })
	defer func() {
		for _, rule := range unbound {
			rule.occupied = nil
		}
	}()
	for _, at := range b.candidates(g, constraints, from) {
		slot := b.in[at]
		for _, rule := range unbound {
			rule.occupied = []int{rule.domains.Of(slot)}
		}
		for _, prefer := range preferences(b.x.At(slot), g.Spec.Shape) {
			if b.exhausted() {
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
	b.charge(1)
	a, refusal := fit.Member(b.x.At(slot), g.Spec.Shape, prefer)
	if refusal != nil {
		b.gaveUp = b.gaveUp || refusal.Cause == fleet.CauseSearchLimit
		return false
	}
	if sum += mark(g, rank, at, &a); b.seen[sum] {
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
		if g.room(slot) == 0 || g.View.Cause(slot) != "" || slices.ContainsFunc(constraints, func(rule *constraint) bool { return !rule.allows(slot) }) {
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
	return m.Kind == n.Kind && (m.Kind == fleet.KindDirect || m.Kind == fleet.KindTotals) && m.Machine == n.Machine &&
		m.Supply.MaxPods == n.Supply.MaxPods && m.Supply.CPUs.Equal(n.Supply.CPUs) &&
		slices.Equal(m.Supply.Totals, n.Supply.Totals) && slices.Equal(m.Supply.Usable, n.Supply.Usable) &&
		!slices.ContainsFunc(b.order, func(g *groupState) bool { return g.room(x) != g.room(y) }) &&
		!slices.ContainsFunc(b.keys, func(key string) bool { return b.x.Pods.Domains(key).Of(x) != b.x.Pods.Domains(key).Of(y) })
}

// preferences lists the ways to steer a member on a node: best fit, then each
// NUMA node with each amount that a device has free.
func preferences(n *fleet.NodeState, s *fleet.Shape) []fit.Preference {
	all := []fit.Preference{{}}
	if n.Kind != fleet.KindDirect {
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
