package gang

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// Required affinity that only the gang's own members can meet is planned for in one of two ways.
//
// Where it forces some groups into a single domain, as when all of them must be
// near each other, it becomes a constraint like within. Otherwise a group is the
// follower of the one that it must be near, and each member of that leader is
// placed together with its share of followers.

// A sharedConstraint binds some groups of the gang, but not all.
type sharedConstraint struct {
	*constraint
	groups []*groupState
}

// planAffinity finds the constraints and followers that the groups' required affinities imply.
func (s *Solver) planAffinity() {
	var keys []string
	for _, g := range s.order {
		terms := g.Spec.PodRules.Affinity
		if len(terms) == 0 {
			continue
		}
		g.partners = slices.DeleteFunc(slices.Clone(s.order), func(other *groupState) bool { return !s.matches(terms, other) })
		if s.x.Pods.View(s.workload.Namespace, g.Spec).HasAffinityMatch() {
			continue
		}
		for _, term := range terms {
			g.affinityKeys = append(g.affinityKeys, term.TopologyKey)
		}
		keys = append(keys, g.affinityKeys...)
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		for _, g := range s.order {
			s.bindToOneDomain(key, s.sameDomainAs(g, key))
		}
	}
	for _, g := range s.order {
		// A leader that follows this group in turn would never come first.
		at := slices.IndexFunc(g.partners, func(p *groupState) bool { return !p.follows(g) })
		if len(g.affinityKeys) > 0 && at >= 0 {
			g.leader = g.partners[at]
			g.leader.followers = append(g.leader.followers, g)
		}
	}
}

// follows reports whether a group is another, or follows it directly or not.
func (g *groupState) follows(other *groupState) bool {
	return g != nil && (g == other || g.leader.follows(other))
}

// hasOtherPartner reports whether another group of the gang can meet this one's affinity.
func (g *groupState) hasOtherPartner() bool {
	return slices.ContainsFunc(g.partners, func(p *groupState) bool { return p != g })
}

// sameDomainAs returns the groups that must all lie in one domain with a given one, which it includes, or nil.
func (s *Solver) sameDomainAs(root *groupState, key string) []*groupState {
	needsKey := func(g *groupState) bool { return slices.Contains(g.affinityKeys, key) }
	var together []*groupState
	switch {
	case slices.Contains(root.partners, root) &&
		!slices.ContainsFunc(root.partners, func(p *groupState) bool { return !needsKey(p) || !slices.Equal(p.partners, root.partners) }):
		// These groups are each other's only partners, so all join the domain of the first member.
		together = slices.Clone(root.partners)
	case len(root.ranks) == 1 || hasRequired(root.constraints, key) || hasRequired(s.constraints, key):
		together = []*groupState{root}
	default:
		return nil
	}
	outside := func(g *groupState) bool { return !slices.Contains(together, g) }
	for {
		at := slices.IndexFunc(s.order, func(g *groupState) bool {
			return outside(g) && needsKey(g) && len(g.partners) > 0 && !slices.ContainsFunc(g.partners, outside)
		})
		if at < 0 {
			break
		}
		together = append(together, s.order[at])
	}
	if !slices.ContainsFunc(together, needsKey) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.order), outside)
}

func hasRequired(constraints []*constraint, key string) bool {
	return slices.ContainsFunc(constraints, func(c *constraint) bool { return c.required && c.key == key })
}

// bindToOneDomain adds the constraint that keeps some groups in one domain. Their affinity by that key is then taken care of.
func (s *Solver) bindToOneDomain(key string, groups []*groupState) {
	for _, g := range groups {
		g.affinityKeys = slices.DeleteFunc(g.affinityKeys, func(other string) bool { return other == key })
	}
	c := newConstraint(s.x, fleet.Within{TopologyKey: key, Required: true}, nil)
	switch {
	case len(groups) == 0 || hasRequired(s.constraints, key):
	case len(groups) == len(s.order):
		s.constraints = append(s.constraints, c)
	case len(groups) == 1:
		groups[0].constraints = append(groups[0].constraints, c)
	default:
		s.shared = append(s.shared, sharedConstraint{c, groups})
	}
}

// fillWithFollowers is fillSome for a leader. It gives each member a node where
// its share of followers fits beside it, and places those too. Where no node is
// left that has room for the share, it makes do with a smaller one.
func (s *Solver) fillWithFollowers(g *groupState, in index.Scope, ranks []int) (placed int) {
	most := fleet.MaxMembers
	var nodes index.Scope
	for placed < len(ranks) && s.spend(pickSteps(in)) {
		shares := g.followerShares(most)
		largest := slices.Max(shares)
		if nodes == nil {
			nodes = s.withRoomFor(g.followers, shares, in)
		}
		choice := nodes
		if largest == 0 {
			choice = in
		}
		m := g.Pick(s.ctx, choice, ranks[placed])
		switch {
		case m == nil && largest == 0:
			return placed
		case m == nil:
			most, nodes = largest/2, nil
			continue
		}
		mark := len(s.placed)
		slot := s.add(m)
		if stuck := s.fillBeside(slot, g.followers, shares); stuck != nil {
			s.undoTo(mark)
			nodes = nodes.Where(func(other int) bool { return !s.near(stuck, slot, other) })
		} else {
			placed++
		}
	}
	return placed
}

// followerShares returns how many members of each follower should go with a leader's next member.
func (g *groupState) followerShares(most int) []int {
	shares := make([]int, len(g.followers))
	for i, f := range g.followers {
		shares[i] = min(most, (f.left()+g.left()-1)/g.left())
	}
	return shares
}

// withRoomFor returns the nodes of a scope near which each follower may have room for its share.
func (s *Solver) withRoomFor(followers []*groupState, shares []int, in index.Scope) index.Scope {
	for i, f := range followers {
		for _, key := range f.affinityKeys {
			domains, room := s.x.Pods.Domains(key), map[int]int{}
			for _, slot := range s.current {
				room[domains.Of(slot)] += f.room(slot)
			}
			in = in.Where(func(slot int) bool { return room[domains.Of(slot)] >= shares[i] })
		}
	}
	return in
}

// near reports whether two nodes share the domains that a follower's affinity goes by.
func (s *Solver) near(follower *groupState, a, b int) bool {
	for _, key := range follower.affinityKeys {
		if domains := s.x.Pods.Domains(key); domains.Of(a) != domains.Of(b) {
			return false
		}
	}
	return true
}

// fillBeside places followers near a node, and returns the first whose share does not fit.
func (s *Solver) fillBeside(slot int, followers []*groupState, shares []int) *groupState {
	for i, f := range followers {
		if shares[i] > 0 && !s.fillEach(f, s.current.Where(func(other int) bool { return s.near(f, slot, other) }), shares[i]) {
			return f
		}
	}
	return nil
}
