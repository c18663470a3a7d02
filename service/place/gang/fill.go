package gang

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// fillAll is the attempt to place every group in a scope, which may be nil.
func (s *Solver) fillAll(in index.Scope) bool {
	s.current = in
	order := slices.Clone(s.order)
	for attempt := range min(len(order), 4) {
		if attempt > 0 {
			s.survey()
		}
		if len(order) > 1 && s.open != nil && attempt < 2 && !s.mayFit(s.surveyed(in)) {
			return false
		}
		stuck := slices.Index(order, s.fillGroups(order, s.shared, in))
		if stuck < 0 {
			return true
		}
		g := order[stuck]
		if !s.spend(0) || stuck == 0 && s.fillIsExact(g) {
			return false
		}
		if stuck == 0 {
			order = append(order[1:], g)
			continue
		}
		// The group that found no room goes first, after those that it follows.
		for ; g != nil; g = g.leader {
			order = slices.Insert(slices.DeleteFunc(order, func(other *groupState) bool { return other == g }), 0, g)
		}
	}
	s.survey()
	return s.search(s.surveyed(in))
}

// surveyed returns a scope without the nodes that the survey has ruled out.
func (s *Solver) surveyed(in index.Scope) index.Scope {
	if s.hasDomains() {
		return in
	}
	return s.open
}

// search tries other arrangements than fillAll did. Each domain gets fewer steps than the one before, so that all get some.
func (s *Solver) search(in index.Scope) bool {
	steps := s.effort / (2 + s.searches)
	s.searches++
	defer s.Budget.Cap(steps)()
	// Backtracking can also prove that there is no place, but only for a few members.
	members, share := 0, 2
	for _, g := range s.order {
		members += g.want
	}
	if members > 8 {
		share = 16
	}
	lift := s.Budget.Cap(steps / share)
	found := s.backtrack(in)
	finished := s.spend(0)
	lift()
	return found || !finished && s.searchLocally(in)
}

// fillGroups places groups in order, and those that share a constraint together.
// It returns nil, or else places none and returns a group that did not fit.
func (s *Solver) fillGroups(groups []*groupState, shared []sharedConstraint, in index.Scope) *groupState {
	mark := len(s.placed)
	for _, g := range groups {
		if g.left() == 0 {
			continue
		}
		var fits bool
		if at := slices.IndexFunc(shared, func(c sharedConstraint) bool { return slices.Contains(c.groups, g) }); at < 0 {
			fits = s.fillGroup(g, in)
		} else {
			together := slices.DeleteFunc(slices.Clone(groups), func(other *groupState) bool {
				return other.left() == 0 || !slices.Contains(shared[at].groups, other)
			})
			rest := slices.Delete(slices.Clone(shared), at, at+1)
			fits = s.confine(in, []*constraint{shared[at].constraint}, together, func(in index.Scope) bool {
				return s.mayAllFit(together, in) && s.fillGroups(together, rest, in) == nil
			})
		}
		if !fits {
			s.undoTo(mark)
			return g
		}
	}
	return nil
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
	if g.hasOtherPartner() || len(g.shared)+len(g.followers)+len(rules.SharedClaims) > 0 {
		return false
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

// fillGroup places the rest of one group under the group's own rules, or none of it.
func (s *Solver) fillGroup(g *groupState, in index.Scope) bool {
	if g.done > 0 {
		return s.fillEach(g, in, g.left())
	}
	return s.confine(in, g.constraints, []*groupState{g}, func(in index.Scope) bool {
		if g.sliceConstraints != nil {
			return s.fillSlices(g, in)
		}
		return s.fillRanks(g, in, g.ranks[:g.want])
	})
}

// fillEach places a group's next few members, each in the domains of those before it. It places all or none.
func (s *Solver) fillEach(g *groupState, in index.Scope, count int) bool {
	mark := len(s.placed)
	for _, rank := range g.ranks[g.done:][:count] {
		rules := g.rulesOf(rank)
		if !s.fillRanks(g, in.Where(func(slot int) bool { return allAllow(rules, slot) }), []int{rank}) {
			s.undoTo(mark)
			return false
		}
	}
	return true
}

// fillSlices completes the slices that have a domain, then gives each other the tightest with room.
func (s *Solver) fillSlices(g *groupState, in index.Scope) bool {
	mark := len(s.placed)
	var unbound [][]int
	for _, ranks := range g.cut(g.ranks[:g.want]) {
		if c := g.sliceConstraint(ranks[0]); len(c.occupied) == 0 {
			unbound = append(unbound, ranks)
		} else if !s.fillRanks(g, in.Where(c.allows), ranks) {
			s.undoTo(mark)
			return false
		}
	}
	var parts []rated
	for _, p := range s.partition(in, s.x.Pods.Domains(g.Spec.Slices.TopologyKey)) {
		if room := g.roomOn(p.nodes); room > 0 {
			parts = append(parts, rated{part: p, penalty: g.penaltyIn(p.nodes, g.step()), slack: float64(room)})
		}
	}
	s.sortRated(parts)
	at := 0
	for _, ranks := range unbound {
		if len(ranks) < g.step() && s.workload.Strategy != fleet.StrategySpread {
			at = 0 // A short slice may fit a domain that was too small for the others.
		}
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
	if len(g.followers) > 0 {
		return s.fillWithFollowers(g, in, ranks)
	}
	// Only members and nodes are charged for, since how many nodes are solved for each member depends on the caches.
	next, cost := func(rank int) *fleet.Member { return g.Pick(s.ctx, in, rank) }, pickSteps(in)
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
