package place

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
)

// Replan repairs an answer that Recheck has refused. It keeps the members that
// still have their place and finds new places for the others, or lets an elastic
// gang do without them. Only if that fails does it solve the request afresh.
//
// Every call spends some of the request's budget, and once that is spent the
// answer is that the search gave up.
func (f *Fleet) Replan(ctx context.Context, lost Answer) Answer {
	p := lost.plan
	if p == nil {
		return lost
	}
	request := p.request
	if !request.Budget.Retry() {
		return Answer{NoFit: gaveUp(ctx, &request)}
	}
	f.index.Pods.Trim()
	if len(p.placed) > 1 && len(request.Assignments) == 0 && !f.keptMoved(p) {
		if placed := f.repair(ctx, p, lost.Removed); placed != nil {
			return f.answer(plan{request: request, change: p.change, kept: p.kept, placed: placed}, lost.Removed, nil)
		}
	}
	if p.change != nil {
		return f.Resize(ctx, request, *p.change)
	}
	return f.Place(ctx, request)
}

// repair returns a plan's members, in the order of placing, with new places for those displaced. It returns nil if it finds none.
func (f *Fleet) repair(ctx context.Context, p *plan, removed []*fleet.Member) []*fleet.Member {
	holding, displaced := f.replay(p, removed)
	if len(holding) == 0 {
		return nil
	}
	if placed := f.complete(ctx, p, removed, holding, displaced, false); placed != nil {
		return placed
	}
	// A slice that has no room left in its domain may find some in another.
	type slice struct{ group, number int }
	sliceOf := func(m *fleet.Member) slice { return slice{m.Group, m.Index / max(1, m.Spec().Slices.Size)} }
	broken := map[slice]bool{}
	for _, m := range displaced {
		broken[sliceOf(m)] = true
	}
	whole := *p
	whole.placed = nil
	displaced = nil
	for _, m := range p.placed {
		if broken[sliceOf(m)] {
			displaced = append(displaced, m)
		} else {
			whole.placed = append(whole.placed, m)
		}
	}
	holding, dependent := f.replay(&whole, removed)
	if len(holding) == 0 || len(dependent) > 0 {
		return nil
	}
	return f.complete(ctx, p, removed, holding, displaced, p.change == nil)
}

// complete places the displaced members beside those that hold.
func (f *Fleet) complete(ctx context.Context, p *plan, removed, holding, displaced []*fleet.Member, mayShrink bool) []*fleet.Member {
	w := p.request.Workload
	t := f.without(p.request.Without, removed)
	defer t.UndoTo(0)
	mark := t.Len()
	placed := make([]*fleet.Member, len(holding))
	for i, m := range holding {
		placed[i] = new(*m) // Ranks may change, and the lost answer keeps its own.
		t.Add(placed[i])
	}
	ranks := make([][]int, len(w.Groups))
	for _, m := range slices.SortedFunc(slices.Values(displaced), gang.ByRank) {
		ranks[m.Group] = append(ranks[m.Group], m.Index)
	}
	problem := f.problem(&p.request, p.change)
	problem.Ranks, problem.Kept = ranks, slices.Concat(p.kept, placed)
	solver := gang.New(ctx, f.index, problem)
	solve := solver.PlaceAll
	if mayShrink {
		solve = solver.PlaceMost
	}
	found := solve()
	placed = append(placed, solver.Take()...)
	if !found {
		return nil
	}
	t.UndoTo(mark)
	if p.change == nil {
		gang.Renumber(f.index, placed)
	}
	gang.NoteArrivalOrder(f.index, placed)
	return placed
}
