package gang

import (
	"slices"

	"github.com/topoplace/topoplace/service/place/index"
)

// DomainMiss is the best that one topology level offers a gang.
type DomainMiss struct {
	TopologyKey string
	// Best is the domain with the most room. It is empty where no node has the label.
	Best string
	// Need members must share a domain, and Best has Room for so many.
	Need, Room int
}

// Shortfall says what stops a gang.
type Shortfall struct {
	// Next is the picker of the member that has no place, and Scope the nodes that its rules leave it.
	Next  *index.Picker
	Scope index.Scope
	// Wanted members were asked for, and Fitting would fit.
	Wanted, Fitting int
	GaveUp          bool

	// Domain is nil unless a required domain is to blame. The fields below describe it.
	Domain *DomainMiss
	// Fixed is set where the members that stay have chosen the domain.
	Fixed bool
	// Slice and OneGroup are set where the rule binds a slice, or only members of Next's group.
	Slice, OneGroup bool
	// WholeNodes is set where each member takes a node of its own.
	WholeNodes bool
}

// Shortfall says why the counts last tried do not fit. It leaves as many members
// placed as do fit, so that the caller can ask what the nodes have against the next.
func (s *Solver) Shortfall() Shortfall {
	short := Shortfall{GaveUp: s.gaveUp, Scope: s.Scope}
	needed := s.wanted()
	// Explaining may use the steps that were kept back for it, and not many more.
	floor := s.Budget.floor
	defer func() { s.Budget.floor = floor }()
	s.Budget.floor = max(explainSteps/4, s.Budget.left-2*explainSteps)
	s.placeWhatFits(needed)
	g := s.order[0]
	if at := slices.IndexFunc(s.groups, func(g *groupState) bool { return g.done < needed[g.group] }); at >= 0 {
		g = s.groups[at]
	}
	short.Next, short.Fitting = g.Picker, len(s.placed)
	for _, g := range s.groups {
		short.Wanted += len(g.ranks)
	}
	if c, of := s.blame(g, needed); c != nil && s.ctx.Err() == nil {
		short.Domain, short.Scope = s.domainMiss(g, c, of, needed)
		short.Fixed, short.Slice, short.OneGroup = len(c.occupied) > 0, of == nil, len(of) <= 1
		short.WholeNodes = short.OneGroup && short.Domain.Room > 0 && s.onePerNode(g)
	}
	return short
}

// Uses reports whether a member that is placed is on a node.
func (s *Solver) Uses(node string) bool {
	return slices.ContainsFunc(s.placed, func(p placement) bool { return p.member.Node == node })
}

// placeWhatFits leaves as many members placed as it can, up to those needed.
func (s *Solver) placeWhatFits(needed []int) {
	s.undoTo(0)
	s.maxEffort = 0
	if !s.hasDomains() {
		for _, g := range s.order {
			s.fillSome(g, s.Scope, g.ranks[:needed[g.group]])
		}
		return
	}
	for _, g := range s.groups {
		g.want = 0
	}
	s.grow(needed)
}

// blame returns the required constraint that most likely stops a group, and the
// groups that it binds. The latter is nil for a slice's constraint.
func (s *Solver) blame(g *groupState, needed []int) (*constraint, []*groupState) {
	narrowest := func(constraints []*constraint) *constraint {
		constraints = s.widestFirst(requiredOf(constraints), s.x.Listed(s.Scope))
		if len(constraints) > 0 {
			return constraints[len(constraints)-1]
		}
		return nil
	}
	ofGang, ofGroup := narrowest(s.constraints), narrowest(g.constraints)
	if slice := g.sliceConstraint(g.ranks[min(g.done, len(g.ranks)-1)]); slice != nil {
		if len(slice.occupied) > 0 || ofGang == nil && ofGroup == nil || g.done+g.roomOn(s.beside(g)) >= needed[g.group] {
			return slice, nil
		}
	}
	if ofGroup != nil && (ofGang == nil || len(s.order) == 1 || s.roomFor(g, s.open)+g.done < needed[g.group]) {
		return ofGroup, []*groupState{g}
	}
	return ofGang, s.order
}

// beside returns the nodes that keep a group's required constraints together with the
// members placed. With none placed, it is the domain that has most room.
func (s *Solver) beside(g *groupState) index.Scope {
	nodes := s.x.Listed(s.Scope)
	own := slices.IndexFunc(s.placed, func(p placement) bool { return p.member.Group == g.group })
	var loose []*constraint
	for _, c := range requiredOf(slices.Concat(s.constraints, g.constraints)) {
		at := own
		if len(s.placed) > 0 && slices.Contains(s.constraints, c) {
			at = 0
		}
		if at < 0 {
			loose = append(loose, c)
			continue
		}
		nodes = nodes.Where(func(slot int) bool { return c.domains.Of(slot) == c.domains.Of(s.placed[at].slot) })
	}
	return s.roomiest(g, nodes, loose...)
}

// domainMiss describes the best that a constraint's level offers, and returns that domain's nodes.
func (s *Solver) domainMiss(g *groupState, c *constraint, of []*groupState, needed []int) (*DomainMiss, index.Scope) {
	miss := &DomainMiss{TopologyKey: c.key}
	nodes := s.beside(g)
	rest := g.ranks[min(g.done, needed[g.group]):needed[g.group]]
	if of == nil && len(rest) > 0 {
		nodes, rest = s.roomiest(g, nodes, c), g.cut(rest)[0]
		miss.Need = len(rest)
		if g.partial {
			// Part of the slice may be among the members placed.
			miss.Need = len(slices.DeleteFunc(slices.Clone(g.ranks), func(rank int) bool { return g.sliceConstraint(rank) != c }))
			miss.Room = miss.Need - len(rest)
		}
	}
	for _, other := range of {
		miss.Need, miss.Room = miss.Need+needed[other.group], miss.Room+other.done
	}
	s.Budget.floor = 0
	g.followers = nil // Only the group's own room is in question.
	miss.Room += s.fillSome(g, nodes, rest)
	switch {
	case len(c.occupied) > 0:
		miss.Best = c.domains.Value(c.occupied[0])
	case len(nodes) > 0:
		miss.Best = c.domains.Value(c.domains.Of(nodes[0]))
	}
	return miss, nodes
}

// roomiest returns the part of a scope that keeps the constraints and has most room for a group.
func (s *Solver) roomiest(g *groupState, in index.Scope, constraints ...*constraint) index.Scope {
	best, most := part{nodes: index.Scope{}}, -1
	for _, p := range s.split(in, constraints) {
		if room := g.roomOn(p.nodes); room > most || room == most && p.name < best.name {
			best, most = p, room
		}
	}
	return best.nodes
}

func (s *Solver) onePerNode(g *groupState) bool {
	used := map[int]bool{}
	for _, p := range s.placed {
		if p.member.Group == g.group {
			used[p.slot] = true
		}
	}
	return len(used) == g.done && !slices.ContainsFunc(g.rooms, func(r nodeRoom) bool { return r.count > 1 })
}
