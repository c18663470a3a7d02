package interpod

import "github.com/topoplace/topoplace/service/fleet"

// An existingTerm is a term of members that are in the fleet already, with the domains that they are in.
type existingTerm struct {
	signedTerm
	// weight is added to a matching newcomer's score for each of those members nearby. Zero forbids the domain.
	weight int
	// corrects is the first term of the expansion that this one is a later part of, or nil.
	corrects *existingTerm
	// partial is set where later parts narrow the term, so its selector is not as it was written.
	partial bool

	members    int32
	filedUnder []label
	domainCounts
}

// requiredAffinityWeight is kube-scheduler's default hardPodAffinityWeight.
const requiredAffinityWeight = 1

// termIndex holds the terms of all members, so that those which bear on a newcomer are found quickly.
type termIndex struct {
	byIdentity map[string]*existingTerm
	byLabel    byLabel[*existingTerm]
}

func (x *Index) termIndex() *termIndex {
	if x.terms == nil {
		keysBefore := len(x.domains)
		x.terms = &termIndex{byIdentity: map[string]*existingTerm{}, byLabel: byLabel[*existingTerm]{}}
		x.eachMember(func(slot int, m *fleet.Member) { x.terms.count(x, slot, m, +1) })
		x.keyLimit += len(x.domains) - keysBefore
	}
	return x.terms
}

// count adds a member's terms, or with a delta of -1 removes them.
func (ti *termIndex) count(x *Index, slot int, m *fleet.Member, delta int32) {
	rules := &m.Spec().PodRules
	for i := range rules.AntiAffinity {
		ti.countTerm(x, slot, &rules.AntiAffinity[i], 0, delta)
	}
	for i := range rules.Affinity {
		ti.countTerm(x, slot, &rules.Affinity[i], requiredAffinityWeight, delta)
	}
	for i, t := range rules.PreferredAffinity {
		ti.countTerm(x, slot, &rules.PreferredAffinity[i], max(1, t.Weight), delta)
	}
	for i, t := range rules.PreferredAntiAffinity {
		ti.countTerm(x, slot, &rules.PreferredAntiAffinity[i], -max(1, t.Weight), delta)
	}
}

func (ti *termIndex) countTerm(x *Index, slot int, t *fleet.PodTerm, weight int, delta int32) {
	parts := expand(t)
	id := make(fleet.Identity, 0, 128)
	id.Text(t.TopologyKey)
	id.Int(int64(weight))
	id.Bool(len(parts) > 1)
	var first *existingTerm
	for i := range parts {
		// The identity of a later part begins with that of the first.
		own := id
		identifyTerm(&own, &parts[i].PodTerm)
		term := ti.byIdentity[string(own)]
		if term == nil {
			term = &existingTerm{signedTerm: parts[i], weight: weight, corrects: first, partial: len(parts) > 1}
			term.domains = x.Domains(t.TopologyKey)
			term.filedUnder = ti.byLabel.file(term.Selector, term)
			ti.byIdentity[string(own)] = term
		}
		if i == 0 {
			first, id = term, own
		}
		term.add(slot, delta)
		term.members += delta
		if term.members == 0 {
			delete(ti.byIdentity, string(own))
			for _, l := range term.filedUnder {
				ti.byLabel.remove(l, term)
			}
		}
	}
}

// matchedTerm is an existing term, with the counts of the members whose version of it matches one newcomer.
type matchedTerm struct {
	term *existingTerm
	netCounts
}

// matching returns the terms that match a newcomer, in no order.
func (ti *termIndex) matching(x *Index, namespace string, labels map[string]string) (matched []matchedTerm) {
	var corrections map[*existingTerm][]correction
	for t := range ti.byLabel.mayMatch(labels) {
		switch {
		case t.occupied == 0 || !x.termMatches(&t.PodTerm, namespace, labels):
		case t.corrects == nil:
			matched = append(matched, matchedTerm{t, netCounts{domainCounts: &t.domainCounts}})
		default:
			if corrections == nil {
				corrections = map[*existingTerm][]correction{}
			}
			corrections[t.corrects] = append(corrections[t.corrects], correction{&t.domainCounts, t.sign})
		}
	}
	for i := range matched {
		matched[i].corrections = corrections[matched[i].term]
	}
	return matched
}
