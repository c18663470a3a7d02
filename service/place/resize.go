package place

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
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
	// Destinations are places that have been kept for some of Replace, each with that member's rank.
	Destinations []*fleet.Member
	// MoveSlices replaces a whole slice where its domain has no room for the members of it that are replaced.
	MoveSlices bool
	// NoNewSpares leaves the gang without the spares that it lacks.
	NoNewSpares bool
}

// Resize finds places for the members that a change adds or replaces, all or none, in the domains that
// the gang's rules share with the members that stay. It moves no other member, unless the change has
// MoveSlices. A replacement takes its destination or a spare first. It leaves the fleet as it was.
func (f *Fleet) Resize(ctx context.Context, request Request, change Change) Answer {
	f.begin(&request)
	inPlace := f.resize(ctx, request, change)
	if inPlace.NoFit == nil || inPlace.NoFit.OverLimit != nil || !slices.ContainsFunc(change.Replace, isSliced) {
		return inPlace
	}
	moved := f.resizeMovingSlices(ctx, request, change)
	if change.MoveSlices {
		return moved
	}
	if moved.NoFit == nil {
		inPlace.NoFit.FitsWithMoveSlices = true
		inPlace.NoFit.Message = "a slice cannot be repaired where it is, but moveSlices (--move-slices) would move it whole. Without that: " + inPlace.NoFit.Message
	}
	return inPlace
}

func isSliced(m *fleet.Member) bool { return m.Spec().Slices.Size > 0 && !m.Spare() }

// A run is one slice of a group, or all of a group that has none.
type run struct{ group, number int }

func runOf(m *fleet.Member) run { return run{m.Group, m.Spec().RunOf(m.Index)} }

// resizeMovingSlices repairs in place the slices that can be, one after another, and replaces the others whole.
func (f *Fleet) resizeMovingSlices(ctx context.Context, request Request, change Change) Answer {
	broken, stuck := map[run]bool{}, map[run]bool{}
	trial, quiet := change, request
	trial.Replace, trial.Counts, trial.NoNewSpares, quiet.Unexplained = nil, nil, true, true
	for _, m := range change.Replace {
		if !isSliced(m) || broken[runOf(m)] {
			continue
		}
		broken[runOf(m)] = true
		repaired := trial.Replace
		trial.Replace = slices.Concat(repaired, slices.DeleteFunc(slices.Clone(change.Replace), func(other *fleet.Member) bool { return runOf(other) != runOf(m) }))
		if f.resize(ctx, quiet, trial).NoFit != nil {
			stuck[runOf(m)], trial.Replace = true, repaired
		}
	}
	moving := func(runs map[run]bool) Answer {
		wider, replaced := change, setOf(change.Replace)
		wider.Replace = slices.DeleteFunc(slices.Clone(change.Members), func(m *fleet.Member) bool { return !replaced[m] && !runs[runOf(m)] })
		return f.resize(ctx, request, wider)
	}
	answer := moving(stuck)
	if answer.NoFit != nil && len(stuck) < len(broken) {
		// A repair in place may have taken the room that another slice needs.
		return moving(broken)
	}
	return answer
}

func (f *Fleet) resize(ctx context.Context, request Request, change Change) Answer {
	w := request.Workload
	kept, removed, ranks := change.plan(w)
	placed, usedSpares := f.readyPlaces(&request, &change, kept, removed, ranks)
	for _, spare := range usedSpares {
		kept, removed = slices.DeleteFunc(kept, func(m *fleet.Member) bool { return m == spare }), append(removed, spare)
	}
	slices.SortFunc(removed, gang.ByRank)
	workers, spares := sortRanks(w, ranks, slices.Concat(kept, placed))

	t := f.without(request.Without, removed)
	mark := t.Len()
	// fill places some ranks beside all members so far, or else explains for a request why it cannot.
	fill := func(ranks [][]int, explain *Request) *NoFit {
		problem := f.problem(&request, &change)
		problem.Ranks, problem.Kept = ranks, slices.Concat(kept, placed)
		counts := make([]int, len(ranks))
		for group := range ranks {
			counts[group] = len(ranks[group])
		}
		solver, noFit := gang.New(ctx, f.index, problem), overLimit(w, problem.OverLimit(counts))
		if noFit == nil && !solver.PlaceAll() {
			noFit = f.explainGang(ctx, explain, solver)
		}
		for _, m := range solver.Take() {
			placed = append(placed, m)
			t.Add(m)
		}
		return noFit
	}
	for _, m := range placed {
		t.Add(m)
	}
	// Spares are wanted, and not needed. They are tried with the rest first, so that a slice that moves goes where they fit too.
	var noFit *NoFit
	quiet, lacking := &Request{Workload: w, Unexplained: true}, 0
	if len(spares) == 0 || change.NoNewSpares || fill(withRanks(workers, spares...), quiet) != nil {
		noFit = fill(workers, &request)
		for _, spare := range spares {
			if noFit != nil || change.NoNewSpares || fill(withRanks(make([][]int, len(w.Groups)), spare), quiet) != nil {
				lacking++
			}
		}
	}
	t.UndoTo(mark)
	gang.NoteArrivalOrder(f.index, placed)
	t.UndoTo(0)
	answer := f.answer(plan{request: request, change: &change, kept: kept, placed: placed}, removed, noFit)
	if noFit == nil && lacking > 0 {
		answer.Warnings = append(answer.Warnings, fmt.Sprintf("the gang lacks %s, which a later resize adds if there is room then", counted(lacking, "spare")))
	}
	return answer
}

// plan sorts the members into those that stay and those that go, and lists each group's ranks to fill.
func (c *Change) plan(w *fleet.Workload) (kept, removed []*fleet.Member, ranks [][]int) {
	dropped, replaced := setOf(c.Drop), setOf(c.Replace)
	ranks = make([][]int, len(w.Groups))
	taken := make([]map[int]bool, len(w.Groups))
	for group := range taken {
		taken[group] = map[int]bool{}
	}
	for _, m := range slices.SortedFunc(slices.Values(c.Members), gang.ByRank) {
		count, resized := c.Counts[m.Group]
		// A rank says whether a member is a spare, so in a group with spares none lies beyond the count.
		if dropped[m] || resized && (len(taken[m.Group]) >= count || m.Spec().Spares > 0 && m.Index >= count) {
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

// readyPlaces gives some of the ranks to fill the destinations that are kept for them, or else
// spares of their own slice. These places are the gang's already, so earmarks have no say.
func (f *Fleet) readyPlaces(request *Request, change *Change, kept, removed []*fleet.Member, ranks [][]int) (placed, usedSpares []*fleet.Member) {
	w := request.Workload
	spares := slices.DeleteFunc(slices.Clone(kept), func(m *fleet.Member) bool { return !w.Groups[m.Group].IsSpare(m.Index) || len(m.Degraded) > 0 })
	if len(spares)+len(change.Destinations) == 0 {
		return nil, nil
	}
	nodes := map[string]*fleet.NodeState{}
	for _, m := range slices.Concat(spares, change.Destinations) {
		if n := f.Node(m.Node); n != nil && Eligible(&m.Spec().NodeRules, n.Node) && !slices.Contains(change.Avoid, m.Node) {
			nodes[m.Node] = fit.Remove(cmp.Or(n.Unearmarked, n), removed...)
		}
	}
	take := func(place *fleet.Member, rank int) bool {
		planned, n := request.template(), nodes[place.Node]
		if n == nil {
			return false
		}
		planned.Group, planned.Index, planned.Node, planned.Allocation = place.Group, rank, place.Node, place.Allocation
		n = fit.Remove(n, place)
		m := fit.AsPlanned(n, &planned)
		if m != nil {
			placed, nodes[m.Node] = append(placed, m), fit.Add(n, m)
		}
		return m != nil
	}
	gone := f.without(request.Without, removed)
	defer gone.UndoTo(0)
	for _, to := range change.Destinations {
		slot, known := f.index.Slot(to.Node)
		if known && slices.Contains(ranks[to.Group], to.Index) && f.index.Pods.View(w.Namespace, &w.Groups[to.Group]).Cause(slot) == "" {
			take(to, to.Index)
		}
	}
	for _, spare := range spares {
		g := &w.Groups[spare.Group]
		at := slices.IndexFunc(ranks[spare.Group], func(rank int) bool {
			filled := slices.ContainsFunc(placed, func(m *fleet.Member) bool { return m.Group == spare.Group && m.Index == rank })
			return !filled && !g.IsSpare(rank) && g.RunOf(rank) == g.RunOf(spare.Index)
		})
		if at >= 0 && take(spare, ranks[spare.Group][at]) {
			usedSpares = append(usedSpares, spare)
		}
	}
	return placed, usedSpares
}

// sortRanks returns the workers' ranks that are still to fill beside some members, and the spares that those lack.
func sortRanks(w *fleet.Workload, ranks [][]int, members []*fleet.Member) (workers [][]int, spares []fleet.Rank) {
	present := map[fleet.Rank]bool{}
	for _, m := range members {
		present[fleet.RankOf(m)] = true
	}
	for group := range w.Groups {
		g := &w.Groups[group]
		workers = append(workers, slices.DeleteFunc(ranks[group], func(index int) bool { return g.IsSpare(index) || present[fleet.Rank{Group: group, Index: index}] }))
		for index := range g.Count {
			if rank := (fleet.Rank{Group: group, Index: index}); g.IsSpare(index) && !present[rank] {
				spares = append(spares, rank)
			}
		}
	}
	return workers, spares
}

// withRanks returns each group's ranks with some more, in order.
func withRanks(ranks [][]int, more ...fleet.Rank) [][]int {
	all := slices.Clone(ranks)
	for _, rank := range more {
		all[rank.Group] = append(slices.Clip(all[rank.Group]), rank.Index)
		slices.Sort(all[rank.Group])
	}
	return all
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
