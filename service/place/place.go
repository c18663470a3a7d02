package place

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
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
	// Limit is the most that the new members together may hold of each listed
	// resource. Elastic groups grow only as far as it allows.
	Limit map[string]int64
	// MayEvict says which reservations Victims may name. Nil allows those of lower priority.
	MayEvict func(fleet.Key, *fleet.Workload) bool
	// Unexplained saves working out why a gang does not fit, which can cost more than the search.
	Unexplained bool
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
	f.index.Pods.Trim()
	request.Running = request.Running && len(request.Assignments) > 0
	if request.Budget == nil {
		request.Budget = NewBudget()
	}
}

// template returns what all members of a request share.
func (r *Request) template() fleet.Member {
	return fleet.Member{Owner: r.Owner, Workload: r.Workload, Held: r.Held}
}

// problem asks for all of a request's members, on its nodes less those that a change avoids.
func (f *Fleet) problem(request *Request, change *Change) gang.Problem {
	in := f.index.ScopeOf(request.Nodes)
	if change != nil && len(change.Avoid) > 0 {
		avoided := setOf(change.Avoid)
		in = f.index.Listed(in).Where(func(slot int) bool { return !avoided[f.index.At(slot).Name] })
	}
	return gang.Problem{Template: request.template(), Scope: in, Limit: request.Limit, Budget: request.Budget}
}

// without starts a trial in which some members are gone.
func (f *Fleet) without(members ...[]*fleet.Member) *index.Trial {
	t := f.index.Trial()
	t.Remove(slices.Concat(members...))
	return t
}

// solve returns a request's members in the order of placing.
func (f *Fleet) solve(ctx context.Context, request *Request) ([]*fleet.Member, *NoFit) {
	w := request.Workload
	problem := f.problem(request, nil)
	least := problem.Least()
	if len(request.Assignments) > 0 {
		clear(least)
	}
	for _, a := range request.Assignments {
		least[a.Group]++
	}
	if noFit := overLimit(w, problem.OverLimit(least)); noFit != nil {
		return nil, noFit
	}
	gone := f.without(request.Without)
	defer gone.UndoTo(0)
	var placed []*fleet.Member
	var noFit *NoFit
	switch {
	case len(request.Assignments) > 0:
		placed, noFit = f.assign(ctx, request)
	case isLone(w):
		placed, noFit = f.placeLone(ctx, request, problem.Scope)
	default:
		return f.placeGang(ctx, request, problem)
	}
	return placed, cmp.Or(noFit, overLimit(w, problem.HoldsOverLimit(placed)))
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
	a := Answer{Members: slices.SortedFunc(slices.Values(p.placed), gang.ByRank), Removed: removed, plan: &p}
	if !p.request.Running {
		a.Warnings = f.warnings(w, a.Members)
	}
	return a
}

// isLone reports whether a workload is one member with no domain to choose.
func isLone(w *fleet.Workload) bool {
	return len(w.Groups) == 1 && w.Groups[0].Count == 1 &&
		len(w.Within)+len(w.Groups[0].Within)+w.Groups[0].Slices.Size == 0
}

func (f *Fleet) placeLone(ctx context.Context, request *Request, in index.Scope) ([]*fleet.Member, *NoFit) {
	p := f.index.Picker(request.template())
	if m := p.Pick(ctx, p.Narrow(in), 0); m != nil {
		return []*fleet.Member{m}, nil
	}
	if ctx.Err() != nil {
		return nil, gaveUp(ctx, request)
	}
	n := f.refusals(p, in)
	n.Message = n.describe(len(f.index.Listed(in)), request)
	return nil, n
}

func (f *Fleet) placeGang(ctx context.Context, request *Request, problem gang.Problem) ([]*fleet.Member, *NoFit) {
	solver := gang.New(ctx, f.index, problem)
	if !solver.PlaceMost() {
		return nil, f.explainGang(ctx, request, solver)
	}
	placed := solver.Take()
	gang.Renumber(f.index, placed)
	gang.NoteArrivalOrder(f.index, placed)
	return placed, nil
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
	for _, key := range gang.TopologyKeys(w) {
		if missing := f.Len() - f.index.Pods.Domains(key).Labelled(); missing > 0 {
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
