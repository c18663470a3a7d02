package gang

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// fillAll is the attempt to place every group in a scope, which may be nil.
func (s *Solver) fillAll(in index.Scope) bool {
	if len(s.order) > 1 && s.open != nil && in != nil && !s.mayFit(in) {
		return false
	}
	order := slices.Clone(s.order)
	for range min(len(order), 4) {
		stuck := slices.IndexFunc(order, func(g *groupState) bool { return !s.fillGroup(g, in) })
		if stuck < 0 {
			return true
		}
		s.undoTo(0)
		g := order[stuck]
		if !s.spend(0) || stuck == 0 && s.fillIsExact(g) {
			return false
		}
		if stuck == 0 {
			order = append(order[1:], g)
		} else {
			order = slices.Insert(slices.Delete(order, stuck, stuck+1), 0, g)
		}
	}
	if s.survey(); !s.hasDomains() {
		in = s.open
	}
	return s.search(in)
}

// fillIsExact reports whether a group that fails when it goes first cannot fit at all.
//
// Its members are equal, so their order is of no matter unless rules make them
// depend on each other in more than one way, or on members of other groups.
func (s *Solver) fillIsExact(g *groupState) bool {
	rules, keys := &g.Spec.PodRules, []string(nil)
	helped := func(selector fleet.Selector) bool {
		return slices.ContainsFunc(s.order, func(other *groupState) bool { return other != g && selector.Matches(other.Spec.Labels) })
	}
	for _, term := range rules.Affinity {
		if helped(term.Selector) {
			return false
		}
	}
	for _, spread := range rules.Spread {
		if spread.Required && helped(spread.Selector) {
			return false
		}
		if spread.Required && spread.Selector.Matches(g.Spec.Labels) {
			keys = append(keys, spread.TopologyKey)
		}
	}
	for _, term := range rules.AntiAffinity {
		if term.Selector.Matches(g.Spec.Labels) && !s.isPerNode(term.TopologyKey) {
			keys = append(keys, term.TopologyKey)
		}
	}
	if g.sliceConstraints != nil {
		keys = append(keys, "")
	}
	slices.Sort(keys)
	return len(slices.Compact(keys)) <= 1
}

// isPerNode reports whether no two nodes that might be used share a label's value, as with host names.
func (s *Solver) isPerNode(key string) bool {
	s.survey()
	return !slices.ContainsFunc(s.partition(s.open, s.x.Pods.Domains(key)), func(p part) bool { return len(p.nodes) > 1 })
}

// fillGroup places all of one group under the group's own rules, or none of it.
func (s *Solver) fillGroup(g *groupState, in index.Scope) bool {
	if g.want == 0 {
		return true
	}
	fill := func(in index.Scope) bool {
		if g.sliceConstraints != nil {
			return s.fillSlices(g, in)
		}
		return s.fillRanks(g, in, g.ranks[:g.want])
	}
	if s.confine(in, g.constraints, []*groupState{g}, fill) {
		return true
	}
	// Members that must be near each other follow the first, which may have chosen too small a domain.
	constraints := slices.Clone(g.constraints)
	for _, term := range g.Spec.PodRules.Affinity {
		if term.Selector.Matches(g.Spec.Labels) {
			constraints = append(constraints, newConstraint(s.x, fleet.Within{TopologyKey: term.TopologyKey, Required: true}, nil))
		}
	}
	if len(constraints) == len(g.constraints) || s.open == nil && len(s.placed) > 0 {
		return false
	}
	if s.survey(); !s.hasDomains() {
		in = s.open
	}
	return s.confine(in, constraints, []*groupState{g}, fill)
}

// fillSlices completes the slices that have a domain, then gives each other the tightest with room.
func (s *Solver) fillSlices(g *groupState, in index.Scope) bool {
	mark := len(s.placed)
	var unbound [][]int
	for _, ranks := range g.cut(g.ranks[:g.want]) {
		if b := g.sliceConstraint(ranks[0]); len(b.occupied) == 0 {
			unbound = append(unbound, ranks)
		} else if !s.fillRanks(g, in.Where(b.allows), ranks) {
			s.undoTo(mark)
			return false
		}
	}
	var parts []rated
	for _, p := range s.partition(in, s.x.Pods.Domains(g.Spec.Slices.TopologyKey)) {
		if room := g.roomOn(p.nodes); room >= g.step() {
			parts = append(parts, rated{part: p, penalty: g.penaltyIn(p.nodes, g.step()), slack: float64(room)})
		}
	}
	s.sortRated(parts)
	at := 0
	for _, ranks := range unbound {
		for tried := 0; ; tried, at = tried+1, at+1 {
			if tried == len(parts) {
				s.undoTo(mark)
				return false
			}
			if nodes := parts[at%len(parts)].nodes; g.roomOn(nodes) >= len(ranks) && s.fillRanks(g, nodes, ranks) {
				break
			}
		}
		if s.workload.Strategy == fleet.StrategySpread {
			at++
		}
	}
	return true
}

// fillRanks gives each rank in turn the best node in scope. It places all or none.
func (s *Solver) fillRanks(g *groupState, in index.Scope, ranks []int) bool {
	mark := len(s.placed)
	if s.fillSome(g, in, ranks) < len(ranks) {
		s.undoTo(mark)
		return false
	}
	return true
}

// fillSome is fillRanks that keeps, and counts, the members before the first that does not fit.
func (s *Solver) fillSome(g *groupState, in index.Scope, ranks []int) (placed int) {
	in = g.Narrow(in)
	// Only members and nodes are charged for, since how many nodes are solved for each member depends on the caches.
	next, cost := func(rank int) *fleet.Member { return g.Pick(s.ctx, in, rank) }, 1+len(in)/(8*nodesPerStep)
	if in != nil && len(ranks) > 1 && g.Spec.PodRules.IsEmpty() {
		queue := g.Queue(in)
		defer func() { s.gaveUp = s.gaveUp || queue.SolverGaveUp && placed < len(ranks) }()
		next, cost = queue.Next, 1
		s.spend(len(in) / nodesPerStep)
	}
	for ; placed < len(ranks) && s.spend(cost); placed++ {
		m := next(ranks[placed])
		if m == nil {
			s.spend(0) // To notice if the context has ended.
			break
		}
		s.add(m)
	}
	return placed
}
