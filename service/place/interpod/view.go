package interpod

import (
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// WorstPenalty is the penalty of the least preferred node.
const WorstPenalty = 100

// View judges nodes for one newcomer. It holds until the fleet next changes.
// A nil View passes every node without penalty.
type View struct {
	rules *fleet.PodRules
	// near and apart are parallel to the newcomer's required terms.
	near, apart []*tally
	// first is set where the newcomer would be the first member that its own affinity picks.
	first bool
	// shunnedBy are the anti-affinities of others that pick the newcomer.
	shunnedBy  []*stance
	hardSpread []spreadCount

	pulls []pull
	// bestPull and worstPull bound the sum of the pulls on any node.
	bestPull, worstPull int
	softSpread          []spreadCount
}

// pull draws the newcomer toward domains, or with a negative weight pushes it away.
type pull struct {
	*tally
	weight int
}

// View returns the rules that bear on a member of g, or nil where none does.
func (x *Index) View(namespace string, g *fleet.Group) *View {
	stances := x.heldStances()
	if g.PodRules.IsEmpty() && len(stances.byIdentity) == 0 {
		return nil
	}
	v := View{rules: &g.PodRules}
	for s := range stances.mayPick(g.Labels) {
		switch {
		case s.occupied == 0 || !x.termPicks(&s.term, namespace, g.Labels):
		case s.pull == 0:
			v.shunnedBy = append(v.shunnedBy, s)
		default:
			v.addPull(&s.tally, s.pull)
		}
	}
	if g.PodRules.IsEmpty() && len(v.shunnedBy)+len(v.pulls) == 0 {
		return nil
	}
	return v.withOwnRules(x, namespace, g)
}

func (v View) withOwnRules(x *Index, namespace string, g *fleet.Group) *View {
	r := v.rules
	for _, t := range r.Affinity {
		// One member must satisfy all the required terms at once.
		v.near = append(v.near, x.census(r.Affinity, t.TopologyKey, nil))
	}
	v.first = !slices.ContainsFunc(v.near, func(t *tally) bool { return t.occupied > 0 }) &&
		x.allPick(r.Affinity, namespace, g.Labels)
	for i, t := range r.AntiAffinity {
		v.apart = append(v.apart, x.census(r.AntiAffinity[i:i+1], t.TopologyKey, nil))
	}
	for i, t := range r.PreferredAffinity {
		v.addPull(x.census(r.PreferredAffinity[i:i+1], t.TopologyKey, nil), t.Weight)
	}
	for i, t := range r.PreferredAntiAffinity {
		v.addPull(x.census(r.PreferredAntiAffinity[i:i+1], t.TopologyKey, nil), -t.Weight)
	}
	for i := range r.Spread {
		if count := x.spreadCount(namespace, g, &r.Spread[i]); count.constraint.Required {
			v.hardSpread = append(v.hardSpread, count)
		} else {
			v.softSpread = append(v.softSpread, count)
		}
	}
	return &v
}

func (v *View) addPull(t *tally, weight int) {
	if t.occupied == 0 {
		return
	}
	v.pulls = append(v.pulls, pull{t, weight})
	v.bestPull += max(0, weight*t.most())
	v.worstPull += min(0, weight*t.most())
}

// CanRefuse reports whether any required rule bears on the newcomer.
func (v *View) CanRefuse() bool {
	return v != nil && len(v.near)+len(v.apart)+len(v.shunnedBy)+len(v.hardSpread) > 0
}

// Cause returns why the node in a slot is ruled out, or "" if it is not.
func (v *View) Cause(slot int) fleet.Cause {
	switch {
	case v == nil:
		return ""
	case v.brokenSpread(slot) >= 0:
		return fleet.CauseSpread
	case v.unmetAffinity(slot) >= 0:
		return fleet.CausePodAffinity
	case v.brokenAntiAffinity(slot) >= 0 || v.shunned(slot):
		return fleet.CauseAntiAffinity
	}
	return ""
}

func (v *View) brokenSpread(slot int) int {
	for i := range v.hardSpread {
		if !v.hardSpread[i].allows(slot) {
			return i
		}
	}
	return -1
}

func (v *View) unmetAffinity(slot int) int {
	for i, t := range v.near {
		if count, inDomain := t.at(slot); !inDomain || count == 0 && !v.first {
			return i
		}
	}
	return -1
}

func (v *View) brokenAntiAffinity(slot int) int {
	for i, t := range v.apart {
		if count, _ := t.at(slot); count > 0 {
			return i
		}
	}
	return -1
}

func (v *View) shunned(slot int) bool {
	for _, s := range v.shunnedBy {
		if count, _ := s.at(slot); count > 0 {
			return true
		}
	}
	return false
}

// Message puts Cause into words, for a node that is ruled out.
func (v *View) Message(slot int) string {
	if i := v.brokenSpread(slot); i >= 0 {
		s := v.hardSpread[i]
		count, inDomain := s.at(slot)
		if !inDomain {
			return fmt.Sprintf("has no %s label, which a spread constraint needs", s.domains.key)
		}
		return fmt.Sprintf("%s already has %d matching %s against %d in the emptiest, and maxSkew is %d",
			s.domainName(slot), count, s.constraint.Selector, s.floor, s.constraint.MaxSkew)
	}
	if i := v.unmetAffinity(slot); i >= 0 {
		if _, inDomain := v.near[i].at(slot); !inDomain {
			return fmt.Sprintf("has no %s label, which pod affinity needs", v.near[i].domains.key)
		}
		return fmt.Sprintf("%s has no pod matching %s", v.near[i].domainName(slot), v.rules.Affinity[i].Selector)
	}
	if i := v.brokenAntiAffinity(slot); i >= 0 {
		return fmt.Sprintf("%s already has a pod matching %s", v.apart[i].domainName(slot), v.rules.AntiAffinity[i].Selector)
	}
	var messages []string
	for _, s := range v.shunnedBy {
		if count, _ := s.at(slot); count > 0 {
			messages = append(messages, fmt.Sprintf("%s has a pod whose anti-affinity keeps out %s", s.domainName(slot), s.term.Selector))
		}
	}
	// shunnedBy is in no order, and the answer must not vary.
	return slices.Min(messages)
}

func (t *tally) domainName(slot int) string {
	return t.domains.key + "=" + t.domains.Value(t.domains.Of(slot))
}

// Penalties returns how far a node is, from 0 to WorstPenalty, from the best
// that preferred affinity and ScheduleAnyway spread could ask for.
func (v *View) Penalties(slot int) (affinity, spread int) {
	if v == nil {
		return 0, 0
	}
	sum := 0
	for _, p := range v.pulls {
		count, _ := p.at(slot)
		sum += p.weight * count
	}
	return scaled(v.bestPull-sum, v.bestPull-v.worstPull), v.spreadPenalty(slot)
}

func (v *View) spreadPenalty(slot int) int {
	excess, worst := 0, 0
	for i := range v.softSpread {
		s := &v.softSpread[i]
		count, inDomain := s.at(slot)
		if !inDomain {
			return WorstPenalty
		}
		excess += max(0, count-s.floor)
		// One more than any domain has, so that a node in no domain comes last.
		worst += s.most() - s.floor + 1
	}
	return scaled(excess, worst)
}

// scaled rounds up, so that any shortfall counts for more than packing does.
func scaled(part, whole int) int {
	if part <= 0 {
		return 0
	}
	return (part*WorstPenalty + whole - 1) / whole
}
