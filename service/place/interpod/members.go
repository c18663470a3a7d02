package interpod

import (
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// A labelGroup is the members that no selector can tell apart.
type labelGroup struct {
	namespace   string
	labels      map[string]string
	terminating bool
	onSlot      map[int32]int32
	countedBy   []*selectorCount
}

// A selectorCount counts, by domain, the members that all of its terms match.
type selectorCount struct {
	terms []fleet.PodTerm
	// spread is set where the count serves a spread constraint, which counts
	// only some nodes, and no member that is terminating.
	spread *spreadNodes
	domainCounts
}

// memberIndex holds every member by its labels, and the counts that newcomers' rules have asked for.
type memberIndex struct {
	groups        map[string]*labelGroup
	groupsByLabel byLabel[*labelGroup]

	counts        map[string]*selectorCount
	countsByLabel byLabel[*selectorCount]
	// spreadDomains caches how many domains a spread constraint has.
	spreadDomains map[string]int
	// scratch saves count an allocation for each member.
	scratch fleet.Identity
}

func (x *Index) memberIndex() *memberIndex {
	if x.members == nil {
		x.members = &memberIndex{
			groups: map[string]*labelGroup{}, groupsByLabel: byLabel[*labelGroup]{},
			counts: map[string]*selectorCount{}, countsByLabel: byLabel[*selectorCount]{}, spreadDomains: map[string]int{},
		}
		x.eachMember(func(slot int, m *fleet.Member) { x.members.count(x, slot, m, +1) })
	}
	return x.members
}

func (mi *memberIndex) forgetCounts() {
	if len(mi.counts) == 0 {
		return
	}
	clear(mi.counts)
	clear(mi.countsByLabel)
	clear(mi.spreadDomains)
	for _, g := range mi.groups {
		g.countedBy = nil
	}
}

// count adds a member, or with a delta of -1 removes it.
func (mi *memberIndex) count(x *Index, slot int, m *fleet.Member, delta int32) {
	labels := m.Spec().Labels
	id := &mi.scratch
	*id = (*id)[:0]
	id.Text(m.Workload.Namespace)
	id.Bool(m.Terminating)
	if len(labels) > 0 {
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			id.Text(key, labels[key])
		}
	}
	g := mi.groups[string(*id)]
	if g == nil {
		g = &labelGroup{namespace: m.Workload.Namespace, labels: labels, terminating: m.Terminating, onSlot: map[int32]int32{}}
		mi.groups[string(*id)] = g
		mi.addGroup(x, g)
	}
	for _, c := range g.countedBy {
		c.count(x, slot, delta)
	}
	g.onSlot[int32(slot)] += delta
	if g.onSlot[int32(slot)] == 0 {
		delete(g.onSlot, int32(slot))
	}
	if len(g.onSlot) == 0 {
		delete(mi.groups, string(*id))
		mi.groupsByLabel.remove(anyLabel, g)
		for key, value := range labels {
			mi.groupsByLabel.remove(label{key, value}, g)
		}
	}
}

func (mi *memberIndex) addGroup(x *Index, g *labelGroup) {
	mi.groupsByLabel.add(anyLabel, g)
	for key, value := range g.labels {
		mi.groupsByLabel.add(label{key, value}, g)
	}
	for c := range mi.countsByLabel.mayMatch(g.labels) {
		if c.matches(x, g) {
			g.countedBy = append(g.countedBy, c)
		}
	}
}

// countMatching returns the counts, by the domains of key, of the members that all terms match.
func (x *Index) countMatching(terms []fleet.PodTerm, key string, spread *spreadNodes) *domainCounts {
	mi := x.memberIndex()
	id := make(fleet.Identity, 0, 256)
	id.Text(key)
	id.Int(int64(len(terms)))
	for i := range terms {
		identifyTerm(&id, &terms[i])
	}
	if spread != nil {
		id.Text(spread.identity)
	}
	if c := mi.counts[string(id)]; c != nil {
		return &c.domainCounts
	}
	c := &selectorCount{terms: terms, spread: spread, domainCounts: domainCounts{domains: x.Domains(key)}}
	mi.counts[string(id)] = c
	mi.countsByLabel.file(terms[0].Selector, c)
	for _, l := range mi.groupsByLabel.rarest(terms[0].Selector) {
		for g := range mi.groupsByLabel[l] {
			if !c.matches(x, g) {
				continue
			}
			g.countedBy = append(g.countedBy, c)
			for slot, members := range g.onSlot {
				c.count(x, int(slot), members)
			}
		}
	}
	return &c.domainCounts
}

// countTerm counts the members that one term matches.
func (x *Index) countTerm(t *fleet.PodTerm) (c netCounts) {
	for i, part := range expand(t) {
		counts := x.countMatching([]fleet.PodTerm{part.PodTerm}, t.TopologyKey, nil)
		if i == 0 {
			c.domainCounts = counts
		} else {
			c.corrections = append(c.corrections, correction{counts, part.sign})
		}
	}
	return c
}

func (c *selectorCount) matches(x *Index, g *labelGroup) bool {
	return (c.spread == nil || !g.terminating) && x.AllMatch(c.terms, g.namespace, g.labels)
}

func (c *selectorCount) count(x *Index, slot int, delta int32) {
	if c.spread == nil || c.spread.includes(x.nodes[slot].Node) {
		c.add(slot, delta)
	}
}
