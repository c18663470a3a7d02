package place

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
)

// Change is what to alter in a gang that is on the fleet.
type Change struct {
	// Members are all that the gang has.
	Members []*fleet.Member
	// Counts gives new sizes by group position, which hold after Drop. A group
	// shrinks by its highest ranks, and grows into the lowest that it lacks.
	Counts map[int]int
	// Drop and Replace are among Members. A replacement keeps its rank.
	Drop, Replace []*fleet.Member
	// Avoid names nodes that get no new member.
	Avoid []string
}

// Resize finds places for the members that a change adds or replaces, all or
// none, in the domains that the gang's rules share with the members that stay.
// It moves no other member, and leaves the fleet as it was.
func (f *Fleet) Resize(ctx context.Context, request Request, change Change) Answer {
	f.begin(&request)
	kept, removed, ranks := change.plan(len(request.Workload.Groups))
	gone := f.without(request.Without, removed)
	problem := f.problem(&request, &change)
	problem.Ranks, problem.Kept = ranks, kept
	counts := make([]int, len(ranks))
	for group := range ranks {
		counts[group] = len(ranks[group])
	}
	solver, noFit := gang.New(ctx, f.index, problem), overLimit(request.Workload, problem.OverLimit(counts))
	if noFit == nil && !solver.PlaceAll() {
		noFit = f.explainGang(ctx, &request, solver)
	}
	placed := solver.Take()
	gang.NoteArrivalOrder(f.index, placed)
	gone.UndoTo(0)
	return f.answer(plan{request: request, change: &change, kept: kept, placed: placed}, removed, noFit)
}

// plan sorts the members into those that stay and those that go, and lists each group's ranks to fill.
func (c *Change) plan(groups int) (kept, removed []*fleet.Member, ranks [][]int) {
	dropped, replaced := setOf(c.Drop), setOf(c.Replace)
	ranks = make([][]int, groups)
	taken := make([]map[int]bool, groups)
	for group := range taken {
		taken[group] = map[int]bool{}
	}
	for _, m := range slices.SortedFunc(slices.Values(c.Members), gang.ByRank) {
		if count, resized := c.Counts[m.Group]; dropped[m] || resized && len(taken[m.Group]) >= count {
			removed = append(removed, m)
			continue
		}
		taken[m.Group][m.Index] = true
		if replaced[m] {
			removed, ranks[m.Group] = append(removed, m), append(ranks[m.Group], m.Index)
		} else {
			kept = append(kept, m)
		}
	}
	for group := range ranks {
		for rank := 0; len(taken[group]) < c.Counts[group]; rank++ {
			if !taken[group][rank] {
				taken[group][rank], ranks[group] = true, append(ranks[group], rank)
			}
		}
		slices.Sort(ranks[group])
	}
	return kept, removed, ranks
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
