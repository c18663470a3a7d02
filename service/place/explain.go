package place

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// Verdict is one node's answer for one member.
type Verdict struct {
	Node string
	// Refusal is nil where the member fits.
	Refusal *fleet.Refusal
}

// firstPicker returns a picker for a workload's first member, looking at a scope.
func (f *Fleet) firstPicker(request *Request, in scope) *picker {
	f.pods.Trim()
	groups := request.Workload.Groups
	p := f.newPicker(request, max(0, slices.IndexFunc(groups, func(g fleet.Group) bool { return g.Count > 0 })))
	p.look(in)
	return p
}

// Explain returns every node's verdict on the first member, by name. It solves
// every node, so on a large fleet call it on a fork. If ctx ends it returns nil.
func (f *Fleet) Explain(ctx context.Context, request Request) []Verdict {
	defer f.without(request.Without).undoTo(0)
	slots := slices.Clone(f.listed(f.scopeOf(&request)))
	p := f.firstPicker(&request, scope{})
	slices.SortFunc(slots, func(a, b int) int { return cmp.Compare(f.rank[a], f.rank[b]) })
	verdicts := make([]Verdict, len(slots))
	for i, slot := range slots {
		if ctx.Err() != nil {
			return nil
		}
		verdicts[i] = p.verdict(slot)
	}
	return verdicts
}

func (p *picker) verdict(slot int) Verdict {
	state, rules := p.f.states[slot], &p.spec.NodeRules
	v := Verdict{Node: state.Name}
	if cause := ruleCause(rules, state.Node); cause != "" {
		v.Refusal = &fleet.Refusal{Cause: cause, Message: ruleMessage(cause, rules, state.Node)}
		return v
	}
	k := p.estimate(slot).key
	if _, v.Refusal = fit.Member(state, p.spec.Shape, fit.Preference{}); v.Refusal != nil {
		// The solver stops at the first resource that fails, but the node is counted under the shortest.
		if k.refused() && k.stage() == stageTotals && v.Refusal.Resource != "" {
			if shortest := p.totalsRefusal(state, k); shortest.Resource != "" && shortest.Resource != v.Refusal.Resource {
				v.Refusal.Message += "; it also " + shortest.Message
			}
		}
		return v
	}
	if k.refused() {
		// A kubelet admits a pod that asks for a resource which the node lacks
		// altogether, but no scheduler would send it there.
		v.Refusal = p.totalsRefusal(state, k)
	} else if cause := p.view.Cause(slot); cause != "" {
		v.Refusal = &fleet.Refusal{Cause: cause, Message: p.view.Message(slot)}
	}
	return v
}

func (p *picker) totalsRefusal(state *fleet.NodeState, k key) *fleet.Refusal {
	r := &fleet.Refusal{Cause: k.cause(), Message: causePhrases[k.cause()]}
	if peak := p.spec.Shape.Peak; k.resource() < min(noResource, len(peak)) {
		r.Resource, r.Need = peak[k.resource()].Resource, peak[k.resource()].Value
		r.Free = state.Free(r.Resource)
		r.Message = "needs " + fleet.Describe(r.Resource, r.Need) + " but " + fleet.RoundQuantity(r.Resource, r.Free) + " free"
	}
	return r
}

// Candidate is a node that takes a member, with its scores.
type Candidate struct {
	Member *fleet.Member
	// Penalty is the weighted sum of the preferences. The strategy's scores, which come last, break ties.
	Penalty int
	Scores  []Score
}

// Candidates returns up to count of the best nodes for the first member, best first.
func (f *Fleet) Candidates(ctx context.Context, request Request, count int) []Candidate {
	if count <= 0 {
		return nil
	}
	defer f.without(request.Without).undoTo(0)
	in := f.scopeOf(&request)
	p := f.firstPicker(&request, in)
	var candidates []Candidate
	for _, s := range p.bestOf(ctx, f.listed(in), count) {
		candidates = append(candidates, Candidate{
			Member: p.member(s.slot, 0, s.allocation), Penalty: s.key.penalty(), Scores: p.scores(s),
		})
	}
	return candidates
}

func (p *picker) scores(s solved) []Score {
	r, rules := &p.f.rooms[s.slot], &p.spec.NodeRules
	affinity, spread := p.view.Penalties(s.slot)
	scores := []Score{
		{"taints", int64(taintPenalty(rules, r.state.Node)), weightTaints},
		{"node-affinity", int64(nodeAffinityPenalty(rules, r.state.Node)), weightNodeAffinity},
		{"pod-affinity", int64(affinity), weightPodAffinity},
		{"topology-spread", int64(spread), weightSpread},
		{"alignment", int64(max(p.estimate(s.slot).alignment, alignmentPenalty(p.need, &s.allocation))), weightAlignment},
		{"pairing", int64(pairingPenalty(p.spec.Shape, &s.allocation)), weightPairing},
		{"certainty", int64(certaintyPenalty(&s.allocation)), weightCertainty},
	}
	if !p.need.spread {
		return append(scores, Score{"packing", packingLoss(s.key), 1})
	}
	lead, _ := r.checkTotals(p.need)
	leastAllocated, balanced := r.spreadScores(p.need, lead.amount)
	return append(scores, Score{"least-allocated", leastAllocated, 1}, Score{"balanced-allocation", balanced, 1})
}
