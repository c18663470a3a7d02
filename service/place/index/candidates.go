package index

import (
	"context"

	"github.com/topoplace/topoplace/service/fleet"
)

// Candidate is a node that takes a member, with its scores.
type Candidate struct {
	Member *fleet.Member
	// Penalty is the weighted sum of the preferences. The strategy's scores, which come last, break ties.
	Penalty int
	Scores  []Score
}

// Candidates returns up to count of the best nodes in a scope, best first.
func (p *Picker) Candidates(ctx context.Context, in Scope, count int) (candidates []Candidate) {
	p.Refresh(in)
	for _, s := range p.bestOf(ctx, p.x.Listed(in), count) {
		candidates = append(candidates, Candidate{Member: p.Member(s.slot, 0, s.allocation), Penalty: s.key.penalty(), Scores: p.scores(s)})
	}
	return candidates
}

func (p *Picker) scores(s solved) []Score {
	r, rules := &p.x.summaries[s.slot], &p.Spec.NodeRules
	affinity, spread := p.View.Penalties(s.slot)
	e := p.estimate(s.slot)
	scores := []Score{
		{"taints", int64(taintPenalty(rules, r.state.Node)), weightTaints},
		{"node-affinity", int64(nodeAffinityPenalty(rules, r.state.Node)), weightNodeAffinity},
		{"pod-affinity", int64(affinity), weightPodAffinity},
		{"topology-spread", int64(spread), weightSpread},
		{"alignment", int64(max(e.alignment, alignmentPenalty(p.need, &s.allocation))), weightAlignment},
		{"pairing", int64(pairingPenalty(p.Spec.Shape, &s.allocation)), weightPairing},
		{"links", int64(max(e.links, r.linksPenaltyOf(e.devices, &s.allocation))), weightLinks},
		{"certainty", int64(certaintyPenalty(&s.allocation)), weightCertainty},
	}
	if len(s.allocation.Claims) > 0 {
		scores = append(scores, Score{"claims", int64(claimsPenalty(r.state.Node, &s.allocation)), weightClaims})
	}
	if !p.need.spread {
		return append(scores, Score{"packing", packingLoss(s.key), 1})
	}
	main, _ := r.checkTotals(p.need)
	leastAllocated, balanced := r.spreadScores(p.need, main.amount)
	return append(scores, Score{"least-allocated", leastAllocated, 1}, Score{"balanced-allocation", balanced, 1})
}
