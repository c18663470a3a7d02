package place

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// An attempt places members in a scope, all of them or none.
type attempt func(in scope) bool

// confine makes an attempt in ever looser parts of a scope, until one succeeds.
// It first keeps every bond, then gives up the preferred ones from the
// narrowest on, using as few of their domains as it can.
func (g *gang) confine(in scope, bonds []*bond, crews []*crew, try attempt) bool {
	if len(bonds) == 0 {
		return try(in)
	}
	var preferred []*bond
	if !g.ignorePreferred {
		preferred = g.widestFirst(slices.DeleteFunc(slices.Clone(bonds), func(b *bond) bool { return b.required }), in)
	}
	for kept := len(preferred); kept >= 0; kept-- {
		parts := g.split(in, append(requiredOf(bonds), preferred[:kept]...))
		for _, p := range g.tightestFirst(parts, crews, preferred[kept:]) {
			if g.inFewest(p.nodes, preferred[kept:], crews, try) {
				return true
			}
			if !g.spend(len(p.nodes) / nodesPerStep) {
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

func (g *gang) sortRated(parts []rated) {
	sign := 1
	if g.request.Workload.Strategy == fleet.StrategySpread {
		sign = -1
	}
	slices.SortFunc(parts, func(a, b rated) int {
		return cmp.Or(a.domains-b.domains, a.penalty-b.penalty, sign*cmp.Compare(a.slack, b.slack), cmp.Compare(a.name, b.name))
	})
}

// tightestFirst returns the parts that may have room. The workload's own preferences outrank tightness.
func (g *gang) tightestFirst(parts []part, crews []*crew, next []*bond) []rated {
	var roomy []rated
	for _, p := range parts {
		r := rated{part: p, slack: g.slack(crews, p.nodes)}
		if r.slack < 1 {
			continue
		}
		for _, c := range crews {
			r.penalty += c.penaltyIn(p.nodes, c.want)
		}
		if len(next) > 0 && len(parts) > 1 {
			_, r.domains = g.cover(p.nodes, next[0], crews)
		}
		roomy = append(roomy, r)
	}
	g.sortRated(roomy)
	return roomy
}

// inFewest makes an attempt in as few domains of each bond as it can, and at last in the whole scope.
func (g *gang) inFewest(in scope, bonds []*bond, crews []*crew, try attempt) bool {
	if len(bonds) == 0 {
		return try(in)
	}
	inner := func(in scope) bool { return g.inFewest(in, bonds[1:], crews, try) }
	if near := g.nearest(in, bonds[0], crews); near != nil && g.inCover(near, bonds[0], crews, inner) {
		return true
	}
	return g.inCover(in, bonds[0], crews, inner) || inner(in)
}

// nearest returns the tightest domain of the lowest level above a bond's that
// needs no more of the bond's domains than the whole scope does, or nil.
func (g *gang) nearest(in scope, b *bond, crews []*crew) scope {
	above := g.f.levels[:max(0, slices.Index(g.f.levels, b.key))]
	if len(above) == 0 || len(b.home) > 0 {
		return nil
	}
	_, fewest := g.cover(in, b, crews)
	for _, level := range slices.Backward(above) {
		parts := g.partition(in, g.f.pods.Domains(level))
		if len(parts) < 2 {
			continue
		}
		if best := g.tightestFirst(parts, crews, []*bond{b}); len(best) > 0 && best[0].domains <= fewest {
			return best[0].nodes
		}
	}
	return nil
}

// inCover makes an attempt in the fewest domains that have room, and then in more.
func (g *gang) inCover(in scope, b *bond, crews []*crew, try attempt) bool {
	parts, count := g.cover(in, b, crews)
	for failures := 0; count <= len(parts) && g.spend(len(in)/nodesPerStep); {
		var nodes scope
		for _, p := range parts[:count] {
			nodes = append(nodes, p.nodes...)
		}
		switch {
		case len(nodes) > 0 && try(nodes):
			return true
		case len(g.order) == 1 && g.recount(crews[0], nodes):
			parts, count = g.cover(in, b, crews)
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

// cover orders a bond's domains so that the first count of them are the fewest
// with room for the crews: those already in use, then the largest, and last the
// tightest that takes the rest. If all are too few, count is beyond them.
func (g *gang) cover(in scope, b *bond, crews []*crew) (parts []part, count int) {
	offers := g.domainOffers(g.partition(in, b.domains), crews)
	missing := make([]int, len(crews))
	for i, c := range crews {
		missing[i] = c.want
	}
	away := func(o domainOffer) int {
		if slices.Contains(b.home, o.domain) {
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

// domainOffer is a domain's room for each crew.
type domainOffer struct {
	part
	rooms []int
}

func (g *gang) domainOffers(parts []part, crews []*crew) []domainOffer {
	offers, rooms := make([]domainOffer, len(parts)), make([]int, len(parts)*len(crews))
	for i, p := range parts {
		offers[i] = domainOffer{p, rooms[i*len(crews):][:len(crews)]}
	}
	for at, c := range crews {
		sum := 0
		for _, o := range offers {
			o.rooms[at] = g.slicedRoom(c, o.nodes)
			sum += o.rooms[at]
		}
		// Too few whole slices may mean that a slice spans several of these domains.
		for i := 0; sum < c.want && i < len(offers); i++ {
			offers[i].rooms[at] = c.roomOn(offers[i].nodes)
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
