package interpod

import "github.com/topoplace/topoplace/service/fleet"

// A stance is a term that members already in the fleet hold toward newcomers,
// with the domains that its holders are in.
type stance struct {
	term fleet.PodTerm
	// pull is added to a picked newcomer's score for each holder nearby. Zero forbids the domain.
	pull    int
	holders int32
	tally
}

// requiredAffinityPull is kube-scheduler's default hardPodAffinityWeight.
const requiredAffinityPull = 1

type stances struct {
	byIdentity map[string]*stance
	selectors[*stance]
}

func (x *Index) heldStances() *stances {
	if x.stances == nil {
		keysBefore := len(x.domains)
		x.stances = &stances{byIdentity: map[string]*stance{}}
		x.eachMember(func(slot int, m *fleet.Member) { x.stances.count(x, slot, m, +1) })
		x.keyLimit += len(x.domains) - keysBefore
	}
	return x.stances
}

func (s *stances) count(x *Index, slot int, m *fleet.Member, delta int32) {
	rules := &m.Spec().PodRules
	for i := range rules.AntiAffinity {
		s.countTerm(x, slot, &rules.AntiAffinity[i], 0, delta)
	}
	for i := range rules.Affinity {
		s.countTerm(x, slot, &rules.Affinity[i], requiredAffinityPull, delta)
	}
	for i, t := range rules.PreferredAffinity {
		s.countTerm(x, slot, &rules.PreferredAffinity[i], max(1, t.Weight), delta)
	}
	for i, t := range rules.PreferredAntiAffinity {
		s.countTerm(x, slot, &rules.PreferredAntiAffinity[i], -max(1, t.Weight), delta)
	}
}

func (s *stances) countTerm(x *Index, slot int, t *fleet.PodTerm, pull int, delta int32) {
	k := make(fleet.Identity, 0, 128)
	identifyTerm(&k, t)
	k.Text(t.TopologyKey)
	k.Int(int64(pull))
	held := s.byIdentity[string(k)]
	if held == nil {
		held = &stance{term: *t, pull: pull, tally: tally{domains: x.Domains(t.TopologyKey)}}
		s.byIdentity[string(k)] = held
		s.add(t.Selector, held)
	}
	held.add(slot, delta)
	if held.holders += delta; held.holders == 0 {
		delete(s.byIdentity, string(k))
		s.remove(t.Selector, held)
	}
}
