package gang

import (
	"math/rand/v2"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// localSearch completes a gang that is partly placed. In each round it takes the
// members off a few nodes, or out of a domain, and places all that are missing
// again in another order. It keeps the result unless more is missing than before.
// The literature calls this ruin and recreate. It keeps required constraints only.
type localSearch struct {
	*Solver
	in index.Scope
	// random has a fixed seed, so that one problem always gets one answer.
	random *rand.Rand
	// weight is what a missing member of each group counts for. It rises while a
	// group stays short, which lets that group displace the others.
	weight []int
}

// searchLocally reports whether it placed every member before the steps ran out. If not, it leaves none.
func (s *Solver) searchLocally(in index.Scope) bool {
	l := &localSearch{Solver: s, in: in, random: rand.New(rand.NewPCG(uint64(s.effort), uint64(s.searches)))}
	l.weight = slices.Repeat([]int{1}, len(s.groups))
	l.recreate(s.order[0], nil)
	for l.missing() > 0 {
		if !s.spend(1 + len(s.placed)/8) {
			s.undoTo(0)
			return false
		}
		short := slices.DeleteFunc(slices.Clone(s.order), func(g *groupState) bool { return g.left() == 0 })
		g := oneOf(l.random, short)
		l.weight[g.group]++
		before, missing := slices.Clone(s.placed), l.missing()
		l.recreate(g, l.ruin(g))
		if l.missing() > missing {
			s.restore(before)
		}
	}
	return true
}

func oneOf[T any](r *rand.Rand, choices []T) T { return choices[r.IntN(len(choices))] }

func (l *localSearch) missing() (sum int) {
	for _, g := range l.order {
		sum += l.weight[g.group] * g.left()
	}
	return sum
}

// missingRanks returns the ranks of a group that are wanted and not placed.
func (l *localSearch) missingRanks(g *groupState) []int {
	placed := map[int]bool{}
	for _, p := range l.placed {
		if p.member.Group == g.group {
			placed[p.member.Index] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(g.ranks[:g.want]), func(rank int) bool { return placed[rank] })
}

// ruin removes members that may be in the way of a group's next, and returns the nodes that it made room on.
func (l *localSearch) ruin(g *groupState) (target index.Scope) {
	rules := g.rulesOf(l.missingRanks(g)[0])
	// Now and then a constraint leaves its domain, with all the members that it binds.
	var moved *constraint
	if len(rules) > 0 && l.random.IntN(3) == 0 {
		moved = oneOf(l.random, rules)
	}
	usable := l.in.Where(func(slot int) bool {
		return g.rooms[slot].initial > 0 && (moved != nil && len(moved.occupied) == 0 || allAllow(rules, slot))
	})
	if len(usable) == 0 {
		l.undoTo(0)
		return nil
	}
	target = index.Scope{oneOf(l.random, usable)}
	if moved != nil {
		target = usable.Where(func(slot int) bool { return moved.domains.Of(slot) == moved.domains.Of(target[0]) })
	}
	cleared, regrouped := map[int]bool{}, -1
	for _, slot := range target {
		cleared[slot] = moved == nil || l.random.IntN(4) > 0
	}
	for i := l.random.IntN(4); i > 0 && len(l.placed) > 0; i-- {
		cleared[oneOf(l.random, l.placed).slot] = true
	}
	if l.random.IntN(8) == 0 {
		regrouped = oneOf(l.random, l.order).group
	}
	l.removeWhere(func(p placement) bool {
		other := l.groups[p.member.Group]
		return cleared[p.slot] || other.group == regrouped || slices.Contains(other.rulesOf(p.member.Index), moved) ||
			l.repels(g, other, target[0], p.slot) || l.repels(other, g, target[0], p.slot)
	})
	return target
}

// repels reports whether one group's required anti-affinity keeps it off a node while another group has a member on a second node.
func (s *Solver) repels(g, other *groupState, a, b int) bool {
	terms := g.Spec.PodRules.AntiAffinity
	for i := range terms {
		if domains := s.x.Pods.Domains(terms[i].TopologyKey); domains.Of(a) == domains.Of(b) && s.matches(terms[i:i+1], other) {
			return true
		}
	}
	return false
}

// removeWhere takes some members off, and with them those that relied on them:
// later ones on the same node, which a kubelet would now place otherwise, and
// those whose affinity or spread no longer holds.
func (l *localSearch) removeWhere(remove func(placement) bool) {
	first := slices.IndexFunc(l.placed, remove)
	if first < 0 {
		return
	}
	later := slices.Clone(l.placed[first:])
	l.undoTo(first)
	changed, orderMatters := map[int]bool{}, l.orderMatters()
	for _, p := range later {
		if changed[p.slot] || remove(p) || orderMatters && l.x.Pods.View(l.workload.Namespace, p.member.Spec()).Cause(p.slot) != "" {
			changed[p.slot] = true
		} else {
			l.add(p.member)
		}
	}
}

// recreate places as many missing members as it can, starting with one group on some nodes.
func (l *localSearch) recreate(first *groupState, target index.Scope) {
	if target != nil {
		// A follower needs its leader there first.
		if leader := first.leader; leader != nil && leader.left() > 0 {
			l.insert(leader, target, 1)
		}
		l.insert(first, target, first.left())
	}
	order := slices.Clone(l.order)
	l.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	for before := -1; before < len(l.placed); {
		before = len(l.placed)
		for _, g := range order {
			l.insert(g, l.in, g.left())
		}
		if !l.orderMatters() {
			return
		}
	}
}

// insert places up to count missing members of a group: by chance on the best nodes, or on random ones.
func (l *localSearch) insert(g *groupState, in index.Scope, count int) {
	if count == 0 {
		return
	}
	in = in.Where(func(slot int) bool { return g.room(slot) > 0 })
	byScore, last := l.random.IntN(2) == 0, -1
	var full []*constraint
	for _, rank := range l.missingRanks(g) {
		slice := g.sliceConstraint(rank)
		if slices.Contains(full, slice) {
			continue
		}
		if count == 0 || !l.spend(1+len(in)/nodesPerStep) {
			return
		}
		g.Refresh(in)
		rules := g.rulesOf(rank)
		nodes := in.Where(func(slot int) bool { return g.room(slot) > 0 && allAllow(rules, slot) && g.View.Cause(slot) == "" })
		for _, c := range rules {
			if c.members == 0 && len(c.occupied) == 0 && len(nodes) > 0 {
				nodes = l.chooseDomain(g, c, nodes, rank)
			}
		}
		var m *fleet.Member
		if !byScore && len(nodes) > 0 {
			if !slices.Contains(nodes, last) {
				last = oneOf(l.random, nodes)
			}
			m = l.memberOn(g, last, rank)
		}
		if m == nil {
			m = g.Pick(l.ctx, nodes, rank)
		}
		if m == nil {
			full = append(full, slice)
			continue
		}
		l.add(m)
		count--
	}
}

// chooseDomain returns the nodes of a random domain with room for all that a constraint binds of a group, or else of the roomiest.
func (l *localSearch) chooseDomain(g *groupState, c *constraint, in index.Scope, rank int) index.Scope {
	need := g.want
	if c == g.sliceConstraint(rank) {
		size := g.Spec.Slices.Size
		need = min(size, g.ranks[g.want-1]+1-rank/size*size)
	}
	parts := slices.DeleteFunc(l.partition(in, c.domains), func(p part) bool { return g.roomOn(p.nodes) < need })
	if len(parts) == 0 {
		return l.roomiest(g, in, c)
	}
	return oneOf(l.random, parts).nodes
}

// memberOn returns a member on a random NUMA node of a node, or nil.
func (l *localSearch) memberOn(g *groupState, slot, rank int) *fleet.Member {
	state := l.x.At(slot)
	a, refusal := fit.Member(state, g.Spec.Shape, oneOf(l.random, preferences(state, g.Spec.Shape)))
	if refusal != nil {
		return nil
	}
	return g.Member(slot, rank, a)
}
