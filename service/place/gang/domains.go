package gang

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// An attempt places members in a scope, all of them or none.
type attempt func(in index.Scope) bool

// confine makes an attempt in ever looser parts of a scope, until one succeeds.
// It first keeps every constraint, then gives up the preferred ones from the
// narrowest on, using as few of their domains as it can.
func (s *Solver) confine(in index.Scope, constraints []*constraint, groups []*groupState, try attempt) bool {
	if len(constraints) == 0 {
		return try(in)
	}
	var preferred []*constraint
	if !s.ignorePreferred {
		preferred = s.widestFirst(slices.DeleteFunc(slices.Clone(constraints), func(c *constraint) bool { return c.required }), in)
	}
	for kept := len(preferred); kept >= 0; kept-- {
		parts := s.split(in, append(requiredOf(constraints), preferred[:kept]...))
		for _, p := range s.tightestFirst(parts, groups, preferred[kept:]) {
			if s.inFewest(p.nodes, preferred[kept:], groups, try) {
				return true
			}
			if !s.spend(len(p.nodes) / nodesPerStep) {
				return false
			}
		}
	}
	return false
}

// rated is a part with what ranks it. Lower is better, field by field.
type rated struct {
	part
	// domains counts those that the members would need of the next preferred level.
	domains int
	penalty int
	slack   float64
}

func (s *Solver) sortRated(parts []rated) {
	sign := 1
	if s.workload.Strategy == fleet.StrategySpread {
		sign = -1
	}
	slices.SortFunc(parts, func(a, b rated) int {
		return cmp.Or(a.domains-b.domains, a.penalty-b.penalty, sign*cmp.Compare(a.slack, b.slack), cmp.Compare(a.name, b.name))
	})
}

// tightestFirst returns the parts that may have room. The workload's own preferences outrank tightness.
func (s *Solver) tightestFirst(parts []part, groups []*groupState, next []*constraint) []rated {
	var roomy []rated
	for _, p := range parts {
		r := rated{part: p, slack: s.slack(groups, p.nodes)}
		if r.slack < 1 {
			continue
		}
		for _, g := range groups {
			r.penalty += g.penaltyIn(p.nodes, g.want)
		}
		if len(next) > 0 && len(parts) > 1 {
			_, r.domains = s.cover(p.nodes, next[0], groups)
		}
		roomy = append(roomy, r)
	}
	s.sortRated(roomy)
	return roomy
}

// inFewest makes an attempt in as few domains of each constraint as it can, and at last in the whole scope.
func (s *Solver) inFewest(in index.Scope, constraints []*constraint, groups []*groupState, try attempt) bool {
	if len(constraints) == 0 {
		return try(in)
	}
	inner := func(in index.Scope) bool { return s.inFewest(in, constraints[1:], groups, try) }
	if near := s.nearest(in, constraints[0], groups); near != nil && s.inCover(near, constraints[0], groups, inner) {
		return true
	}
	return s.inCover(in, constraints[0], groups, inner) || inner(in)
}

// nearest returns the tightest domain of the lowest level above a constraint's that
// needs no more of the constraint's domains than the whole scope does, or nil.
func (s *Solver) nearest(in index.Scope, c *constraint, groups []*groupState) index.Scope {
	above := s.x.Levels[:max(0, slices.Index(s.x.Levels, c.key))]
	if len(above) == 0 || len(c.occupied) > 0 {
		return nil
	}
	_, fewest := s.cover(in, c, groups)
	for _, level := range slices.Backward(above) {
		parts := s.partition(in, s.x.Pods.Domains(level))
		if len(parts) < 2 {
			continue
		}
		if best := s.tightestFirst(parts, groups, []*constraint{c}); len(best) > 0 && best[0].domains <= fewest {
			return best[0].nodes
		}
	}
	return nil
}

// inCover makes an attempt in the fewest domains that have room, and then in more.
func (s *Solver) inCover(in index.Scope, c *constraint, groups []*groupState, try attempt) bool {
	parts, count := s.cover(in, c, groups)
	for failures := 0; count <= len(parts) && s.spend(len(in)/nodesPerStep); {
		var nodes index.Scope
		for _, p := range parts[:count] {
			nodes = append(nodes, p.nodes...)
		}
		switch {
		case len(nodes) > 0 && try(nodes):
			return true
		case len(s.order) == 1 && s.recount(groups[0], nodes):
			parts, count = s.cover(in, c, groups)
		case count == len(parts):
			return false
		default:
			// One more at a time at first, to find the fewest, then faster.
			failures++
			count = min(len(parts), count+max(1, failures*failures/16))
		}
	}
	return false
}

// cover orders a constraint's domains so that the first count of them are the fewest
// with room for the groups: those already in use, then the largest, and last the
// tightest that takes the rest. If all are too few, count is beyond them.
func (s *Solver) cover(in index.Scope, c *constraint, groups []*groupState) (parts []part, count int) {
	offers := s.domainOffers(s.partition(in, c.domains), groups)
	missing := make([]int, len(groups))
	for i, g := range groups {
		missing[i] = g.want
	}
	away := func(o domainOffer) int {
		if slices.Contains(c.occupied, o.domain) {
			return 0
		}
		return 1
	}
	slices.SortFunc(offers, func(x, y domainOffer) int {
		return cmp.Or(away(x)-away(y), y.gain(missing)-x.gain(missing), cmp.Compare(x.name, y.name))
	})
	for ; slices.Max(missing) > 0 && count < len(offers); count++ {
		rest := offers[count:]
		if away(rest[0]) == 1 {
			next := nextOffer(rest, missing)
			chosen := rest[next]
			copy(rest[1:next+1], rest[:next])
			rest[0] = chosen
		}
		for i, room := range rest[0].rooms {
			missing[i] = max(0, missing[i]-room)
		}
	}
	for _, o := range offers {
		parts = append(parts, o.part)
	}
	if slices.Max(missing) > 0 {
		count = len(in) + 1
	}
	return parts, count
}

// domainOffer is a domain's room for each group.
type domainOffer struct {
	part
	rooms []int
}

func (s *Solver) domainOffers(parts []part, groups []*groupState) []domainOffer {
	offers, rooms := make([]domainOffer, len(parts)), make([]int, len(parts)*len(groups))
	for i, p := range parts {
		offers[i] = domainOffer{p, rooms[i*len(groups):][:len(groups)]}
	}
	for at, g := range groups {
		sum := 0
		for _, o := range offers {
			o.rooms[at] = s.slicedRoom(g, o.nodes)
			sum += o.rooms[at]
		}
		// Too few whole slices may mean that a slice spans several of these domains.
		for i := 0; sum < g.want && i < len(offers); i++ {
			offers[i].rooms[at] = g.roomOn(offers[i].nodes)
		}
	}
	return offers
}

// gain is how many of the missing members the domain has room for.
func (o *domainOffer) gain(missing []int) (sum int) {
	for i, room := range o.rooms {
		sum += min(room, missing[i])
	}
	return sum
}

// nextOffer picks from offers that are sorted largest first: the one with most gain, and of those the tightest.
func nextOffer(offers []domainOffer, missing []int) (best int) {
	if len(missing) == 1 && offers[0].rooms[0] < missing[0] {
		return 0
	}
	for i := range offers {
		if cmp.Or(offers[best].gain(missing)-offers[i].gain(missing), slices.Compare(offers[i].rooms, offers[best].rooms)) < 0 {
			best = i
		}
	}
	return best
}
