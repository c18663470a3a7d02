package place

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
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
	g := f.newGang(ctx, &request, f.scopeFor(&request, &change), ranks, kept)
	noFit := request.checkLimit(g.wanted())
	if noFit == nil && !g.solve() {
		noFit = g.explain()
	}
	placed := g.take()
	f.noteArrivalOrder(placed)
	gone.undoTo(0)
	return f.answer(plan{request: request, change: &change, kept: kept, placed: placed}, removed, noFit)
}

// scopeFor returns the nodes that a request may use, less those that a change avoids.
func (f *Fleet) scopeFor(request *Request, change *Change) scope {
	in := f.scopeOf(request)
	if change == nil || len(change.Avoid) == 0 {
		return in
	}
	return where(f.listed(in), func(slot int) bool { return !slices.Contains(change.Avoid, f.states[slot].Name) })
}

// plan sorts the members into those that stay and those that go, and lists each group's ranks to fill.
func (c *Change) plan(groups int) (kept, removed []*fleet.Member, ranks [][]int) {
	dropped, replaced := setOf(c.Drop), setOf(c.Replace)
	ranks = make([][]int, groups)
	taken := make([]map[int]bool, groups)
	for group := range taken {
		taken[group] = map[int]bool{}
	}
	for _, m := range slices.SortedFunc(slices.Values(c.Members), byRank) {
		if count, resized := c.Counts[m.Group]; dropped[m] || resized && len(taken[m.Group]) >= count {
			removed = append(removed, m)
			continue
		}
		if taken[m.Group][m.Index] = true; replaced[m] {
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

func setOf(members []*fleet.Member) map[*fleet.Member]bool {
	set := make(map[*fleet.Member]bool, len(members))
	for _, m := range members {
		set[m] = true
	}
	return set
}
