package place

import (
	"context"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// Request asks where a workload would go.
type Request struct {
	Workload *fleet.Workload
	// Owner and Held are copied to the members.
	Owner fleet.Key
	Held  bool
	// Nodes limits the choice. Empty is every node.
	Nodes []string
	// Without are members to treat as gone.
	Without []*fleet.Member
	// Assignments name the exact place of every member, so that nothing is chosen.
	Assignments []fleet.Assignment
	// Running says that the assigned members already run, so that only their
	// resources are checked: rules, cordons, taints and staleness have no say.
	Running bool
	// Limit is the most that the new members together may request of each listed
	// resource. Elastic groups grow only as far as it allows.
	Limit map[string]int64
	// Budget is shared by all calls for one request. Nil is a fresh one.
	Budget *Budget
}

// Answer is the members of a workload, by group and rank, or why there are none.
type Answer struct {
	Members []*fleet.Member
	// Removed are the members that a Resize takes away. Remove them before adding Members.
	Removed []*fleet.Member
	// NoFit is nil where the workload fits.
	NoFit    *NoFit
	Warnings []string
	// plan is nil where the workload does not fit.
	plan *plan
}

// Place finds the members of a workload and leaves the fleet as it was. To
// grant them, Add each in order. If ctx ends first, the answer is that it gave up.
func (f *Fleet) Place(ctx context.Context, request Request) Answer {
	f.begin(&request)
	placed, noFit := f.solve(ctx, &request)
	return f.answer(plan{request: request, placed: placed}, nil, noFit)
}

// begin prepares the fleet and a request for a call.
func (f *Fleet) begin(request *Request) {
	f.pods.Trim()
	request.Running = request.Running && len(request.Assignments) > 0
	if request.Budget == nil {
		request.Budget = NewBudget()
	}
}

// solve returns a request's members in the order of placing.
func (f *Fleet) solve(ctx context.Context, request *Request) ([]*fleet.Member, *NoFit) {
	w := request.Workload
	least := make([]int, len(w.Groups))
	for _, a := range request.Assignments {
		least[a.Group]++
	}
	for i := 0; i < len(least) && len(request.Assignments) == 0; i++ {
		least[i] = w.Groups[i].Least()
	}
	if noFit := request.checkLimit(least); noFit != nil {
		return nil, noFit
	}
	gone := f.without(request.Without)
	defer gone.undoTo(0)
	switch {
	case len(request.Assignments) > 0:
		return f.assign(ctx, request)
	case isLone(w):
		return f.placeLone(ctx, request)
	}
	return f.placeGang(ctx, request)
}

// answer completes a plan. The fleet must be as the request found it.
func (f *Fleet) answer(p plan, removed []*fleet.Member, noFit *NoFit) Answer {
	w := p.request.Workload
	if noFit != nil {
		return Answer{NoFit: noFit, Warnings: f.warnings(w, nil)}
	}
	p.basis = map[string]*fleet.NodeState{}
	for _, m := range slices.Concat(p.kept, p.placed) {
		p.basis[m.Node] = f.Node(m.Node)
	}
	a := Answer{Members: slices.SortedFunc(slices.Values(p.placed), byRank), Removed: removed, plan: &p}
	if !p.request.Running {
		a.Warnings = f.warnings(w, a.Members)
	}
	return a
}

// checkLimit refuses so many members of each group if they request more than the limit.
func (r *Request) checkLimit(counts []int) *NoFit {
	if len(r.Limit) == 0 {
		return nil
	}
	var sum fleet.Resources
	for group, count := range counts {
		sum = sum.Plus(r.Workload.Groups[group].Shape.Peak.Times(count))
	}
	for _, amount := range sum {
		if limit, listed := r.Limit[amount.Resource]; listed && amount.Value > max(0, limit) {
			return &NoFit{
				Message: "needs " + fleet.Describe(amount.Resource, amount.Value) + ", which is more than its quota leaves",
				Wanted:  r.Workload.Size(), OverLimit: &amount,
			}
		}
	}
	return nil
}

// isLone reports whether a workload is one member with no domain to choose.
func isLone(w *fleet.Workload) bool {
	return len(w.Groups) == 1 && w.Groups[0].Count == 1 &&
		len(w.Within)+len(w.Groups[0].Within)+w.Groups[0].Slices.Size == 0
}

func (f *Fleet) placeLone(ctx context.Context, request *Request) ([]*fleet.Member, *NoFit) {
	p, in := f.newPicker(request, 0), f.scopeOf(request)
	if m := p.pick(ctx, p.narrow(in), 0); m != nil {
		return []*fleet.Member{m}, nil
	}
	return nil, p.noFit(ctx, in, 0)
}

// warnings names labels that a workload's rules need and some nodes lack, and
// likely mistakes for the nodes that it was given.
func (f *Fleet) warnings(w *fleet.Workload, members []*fleet.Member) []string {
	var warnings []string
	add := func(warning string) {
		if !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	for _, key := range topologyKeys(w) {
		if missing := f.Len() - f.pods.Domains(key).Labelled(); missing > 0 {
			add(fmt.Sprintf("the topology key %q is missing on %d of %d nodes, which are therefore in no domain", key, missing, f.Len()))
		}
	}
	for i, m := range members {
		if i == 0 || m.Group != members[i-1].Group {
			for _, advice := range fit.Advice(f.Node(m.Node).Node, m.Shape()) {
				add(advice)
			}
		}
	}
	return warnings
}

func topologyKeys(w *fleet.Workload) []string {
	var keys []string
	for _, within := range w.Within {
		keys = append(keys, within.TopologyKey)
	}
	for i := range w.Groups {
		g := &w.Groups[i]
		for _, within := range g.Within {
			keys = append(keys, within.TopologyKey)
		}
		if g.Slices.Size > 0 {
			keys = append(keys, g.Slices.TopologyKey)
		}
		r := &g.PodRules
		for _, term := range slices.Concat(r.Affinity, r.AntiAffinity, r.PreferredAffinity, r.PreferredAntiAffinity) {
			keys = append(keys, term.TopologyKey)
		}
		for _, spread := range r.Spread {
			keys = append(keys, spread.TopologyKey)
		}
	}
	return keys
}
