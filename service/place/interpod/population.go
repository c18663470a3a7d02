package interpod

import (
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// A cohort is the members that no selector can tell apart.
type cohort struct {
	namespace   string
	labels      map[string]string
	terminating bool
	onSlot      map[int32]int32
	countedBy   []*census
}

// A census counts, by domain, the members that all of its terms pick.
type census struct {
	terms []fleet.PodTerm
	// spread is set where the census serves a spread constraint, which counts
	// only some nodes, and no member that is terminating.
	spread *spreadNodes
	tally
}

// population holds every member by cohort, and the censuses taken of them.
type population struct {
	cohorts  map[string]*cohort
	labelled byLabel[*cohort]

	censuses map[string]*census
	selectors[*census]
	// domainCounts caches how many domains a spread constraint has.
	domainCounts map[string]int
}

func (x *Index) members() *population {
	if x.population == nil {
		x.population = &population{
			cohorts: map[string]*cohort{}, labelled: byLabel[*cohort]{},
			censuses: map[string]*census{}, domainCounts: map[string]int{},
		}
		x.eachMember(func(slot int, m *fleet.Member) { x.population.count(x, slot, m, +1) })
	}
	return x.population
}

func (p *population) forgetCensuses() {
	if len(p.censuses) == 0 {
		return
	}
	clear(p.censuses)
	clear(p.domainCounts)
	p.selectors = selectors[*census]{}
	for _, c := range p.cohorts {
		c.countedBy = nil
	}
}

func (p *population) count(x *Index, slot int, m *fleet.Member, delta int32) {
	labels := m.Spec().Labels
	k := make(fleet.Identity, 0, 128)
	k.Text(m.Workload.Namespace)
	k.Bool(m.Terminating)
	if len(labels) > 0 {
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			k.Text(key, labels[key])
		}
	}
	c := p.cohorts[string(k)]
	if c == nil {
		c = &cohort{namespace: m.Workload.Namespace, labels: labels, terminating: m.Terminating, onSlot: map[int32]int32{}}
		p.cohorts[string(k)] = c
		p.enrol(x, c)
	}
	for _, census := range c.countedBy {
		census.count(x, slot, delta)
	}
	if c.onSlot[int32(slot)] += delta; c.onSlot[int32(slot)] == 0 {
		delete(c.onSlot, int32(slot))
	}
	if len(c.onSlot) == 0 {
		delete(p.cohorts, string(k))
		for key, value := range labels {
			p.labelled.remove(label{key, value}, c)
		}
	}
}

func (p *population) enrol(x *Index, c *cohort) {
	for key, value := range c.labels {
		p.labelled.add(label{key, value}, c)
	}
	for census := range p.mayPick(c.labels) {
		if census.picks(x, c) {
			c.countedBy = append(c.countedBy, census)
		}
	}
}

// census returns the counts, by the domains of key, of the members that all terms pick.
func (x *Index) census(terms []fleet.PodTerm, key string, spread *spreadNodes) *tally {
	p := x.members()
	k := make(fleet.Identity, 0, 256)
	k.Text(key)
	k.Int(int64(len(terms)))
	for i := range terms {
		identifyTerm(&k, &terms[i])
	}
	if spread != nil {
		k.Text(spread.identity)
	}
	c := p.censuses[string(k)]
	if c == nil {
		c = &census{terms: terms, spread: spread, tally: tally{domains: x.Domains(key)}}
		p.censuses[string(k)] = c
		p.add(terms[0].Selector, c)
		p.take(x, c)
	}
	return &c.tally
}

// take counts the members that are already there into a new census.
func (p *population) take(x *Index, census *census) {
	visit := func(c *cohort) {
		if census.picks(x, c) {
			c.countedBy = append(c.countedBy, census)
			for slot, n := range c.onSlot {
				census.count(x, int(slot), n)
			}
		}
	}
	anchors, anchored := anchorsOf(census.terms[0].Selector)
	for _, l := range anchors {
		for c := range p.labelled[l] {
			visit(c)
		}
	}
	if !anchored {
		for _, c := range p.cohorts {
			visit(c)
		}
	}
}

func (c *census) picks(x *Index, who *cohort) bool {
	return (c.spread == nil || !who.terminating) && x.allPick(c.terms, who.namespace, who.labels)
}

func (x *Index) allPick(terms []fleet.PodTerm, namespace string, labels map[string]string) bool {
	for i := range terms {
		if !x.termPicks(&terms[i], namespace, labels) {
			return false
		}
	}
	return true
}

func (c *census) count(x *Index, slot int, delta int32) {
	if c.spread == nil || c.spread.includes(x.nodes[slot].Node) {
		c.add(slot, delta)
	}
}
