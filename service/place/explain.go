package place

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// Verdict is one node's answer for one member.
type Verdict struct {
	Node string
	// Refusal is nil where the member fits.
	Refusal *fleet.Refusal
}

// firstPicker returns a picker for a workload's first member.
func (f *Fleet) firstPicker(request *Request) *index.Picker {
	f.index.Pods.Trim()
	template := request.template()
	template.Group = max(0, slices.IndexFunc(request.Workload.Groups, func(g fleet.Group) bool { return g.Count > 0 }))
	return f.index.Picker(template)
}

// Explain returns every node's verdict on the first member, by name. It solves
// every node, so it must not run under a lock. If ctx ends it returns nil.
func (f *Fleet) Explain(ctx context.Context, request Request) []Verdict {
	defer f.without(request.Without).UndoTo(0)
	slots := f.index.Listed(f.index.ScopeOf(request.Nodes))
	p := f.firstPicker(&request)
	p.Refresh(index.Scope{})
	verdicts := make([]Verdict, len(slots))
	for i, slot := range slots {
		if ctx.Err() != nil {
			return nil
		}
		verdicts[i] = Verdict{Node: f.index.At(slot).Name, Refusal: p.Refusal(slot)}
	}
	return verdicts
}

// Candidates returns up to count of the best nodes for the first member, best first.
func (f *Fleet) Candidates(ctx context.Context, request Request, count int) []Candidate {
	if count <= 0 {
		return nil
	}
	defer f.without(request.Without).UndoTo(0)
	return f.firstPicker(&request).Candidates(ctx, f.index.ScopeOf(request.Nodes), count)
}
