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
	rules  *fleet.PodRules
	claims sharedClaims
	// affinity and antiAffinity are parallel to the newcomer's required terms.
	affinity     []*domainCounts
	antiAffinity []netCounts
	// first is set where the newcomer would be the first member that its own affinity matches.
	first bool
	// excludedBy are the required anti-affinities of others that match the newcomer.
	excludedBy []matchedTerm
	hardSpread []spreadCount

	preferences []preference
	// bestScore and worstScore bound the weighted sum of the preferences on any node.
	bestScore, worstScore int
	softSpread            []spreadCount
}

// A preference draws the newcomer toward the members counted, or with a negative weight pushes it away.
type preference struct {
	netCounts
	weight int
}

// View returns the rules that bear on a member of g, or nil where none does.
func (x *Index) View(namespace string, g *fleet.Group) *View {
	var existing []matchedTerm
	if terms := x.termIndex(); len(terms.byIdentity) > 0 {
		existing = slices.DeleteFunc(terms.matching(x, namespace, g.Labels), func(m matchedTerm) bool { return m.isEmpty() })
	}
	r := &g.PodRules
	if r.IsEmpty() && len(existing) == 0 {
		return nil
	}
	v := &View{rules: r, claims: x.claims}
	for _, m := range existing {
		if m.term.weight == 0 {
			v.excludedBy = append(v.excludedBy, m)
		} else {
			v.prefer(m.netCounts, m.term.weight)
		}
	}
	for _, t := range r.Affinity {
		// One member must satisfy all the required terms at once.
		v.affinity = append(v.affinity, x.countMatching(r.Affinity, t.TopologyKey, nil))
	}
	v.first = !v.HasAffinityMatch() && x.AllMatch(r.Affinity, namespace, g.Labels)
	for i := range r.AntiAffinity {
		v.antiAffinity = append(v.antiAffinity, x.countTerm(&r.AntiAffinity[i]))
	}
	for i, t := range r.PreferredAffinity {
		v.prefer(x.countTerm(&r.PreferredAffinity[i]), t.Weight)
	}
	for i, t := range r.PreferredAntiAffinity {
		v.prefer(x.countTerm(&r.PreferredAntiAffinity[i]), -t.Weight)
	}
	for i := range r.Spread {
		if count := x.spreadCount(namespace, g, &r.Spread[i]); count.constraint.Required {
			v.hardSpread = append(v.hardSpread, count)
		} else {
			v.softSpread = append(v.softSpread, count)
		}
	}
	return v
}

func (v *View) prefer(counts netCounts, weight int) {
	if counts.isEmpty() {
		return
	}
	v.preferences = append(v.preferences, preference{counts, weight})
	v.bestScore += max(0, weight*counts.most())
	v.worstScore += min(0, weight*counts.most())
}

// HasAffinityMatch reports whether some member in the fleet meets the newcomer's required affinity.
func (v *View) HasAffinityMatch() bool {
	return v != nil && slices.ContainsFunc(v.affinity, func(c *domainCounts) bool { return c.occupied > 0 })
}

// CanRefuse reports whether any required rule bears on the newcomer.
func (v *View) CanRefuse() bool {
	return v != nil && len(v.affinity)+len(v.antiAffinity)+len(v.excludedBy)+len(v.hardSpread)+len(v.rules.SharedClaims) > 0
}

// Cause returns why the node in a slot is ruled out, or "" if it is not.
func (v *View) Cause(slot int) fleet.Cause {
	switch {
	case v == nil:
		return ""
	case v.claimElsewhere(slot) >= 0:
		return fleet.CauseClaim
	case v.brokenSpread(slot) >= 0:
		return fleet.CauseSpread
	case v.unmetAffinity(slot) >= 0:
		return fleet.CausePodAffinity
	case v.brokenAntiAffinity(slot) >= 0 || v.excluded(slot):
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
	for i, t := range v.affinity {
		if count, inDomain := t.at(slot); !inDomain || count == 0 && !v.first {
			return i
		}
	}
	return -1
}

func (v *View) brokenAntiAffinity(slot int) int {
	for i := range v.antiAffinity {
		if v.antiAffinity[i].in(slot) > 0 {
			return i
		}
	}
	return -1
}

func (v *View) excluded(slot int) bool {
	for i := range v.excludedBy {
		if v.excludedBy[i].in(slot) > 0 {
			return true
		}
	}
	return false
}

// Message puts Cause into words, for a node that is ruled out.
func (v *View) Message(slot int) string {
	if i := v.claimElsewhere(slot); i >= 0 {
		return "the shared claim " + v.rules.SharedClaims[i].Name + " is allocated on another node"
	}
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
		if _, inDomain := v.affinity[i].at(slot); !inDomain {
			return fmt.Sprintf("has no %s label, which pod affinity needs", v.affinity[i].domains.key)
		}
		return fmt.Sprintf("%s has no pod matching %s", v.affinity[i].domainName(slot), v.rules.Affinity[i].Selector)
	}
	if i := v.brokenAntiAffinity(slot); i >= 0 {
		return fmt.Sprintf("%s already has a pod matching %s", v.antiAffinity[i].domainName(slot), v.rules.AntiAffinity[i].Selector)
	}
	var messages []string
	for _, m := range v.excludedBy {
		whom := m.term.Selector.String()
		if m.term.partial {
			whom = "this one"
		}
		if m.in(slot) > 0 {
			messages = append(messages, fmt.Sprintf("%s has a pod whose anti-affinity keeps out %s", m.domainName(slot), whom))
		}
	}
	// excludedBy is in no order, and the answer must not vary.
	return slices.Min(messages)
}

func (c *domainCounts) domainName(slot int) string {
	return c.domains.key + "=" + c.domains.Value(c.domains.Of(slot))
}

// Penalties returns how far a node is, from 0 to WorstPenalty, from the best
// that preferred affinity and ScheduleAnyway spread could ask for.
func (v *View) Penalties(slot int) (affinity, spread int) {
	if v == nil {
		return 0, 0
	}
	sum := 0
	for i := range v.preferences {
		sum += v.preferences[i].weight * v.preferences[i].in(slot)
	}
	return scaled(v.bestScore-sum, v.bestScore-v.worstScore), v.spreadPenalty(slot)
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
