// Package gang places several members at once, under rules that bind them to each other.
//
// It works in three layers:
//
//   - confine chooses domains, tightest first, from counts of room that are arithmetic and never too low;
//   - fill places members in them one after another, each on the best node, each seeing those before it;
//   - search backtracks over nodes and NUMA nodes, where fill failed and its order might be to blame.
//
// A gang without domains that fits at the first try counts nothing, and costs only its members' picks.
package gang

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// Problem is the members to place.
type Problem struct {
	// Template is what all members share: their owner, their workload and whether they are held.
	Template fleet.Member
	Scope    index.Scope
	// Ranks lists the ranks to fill, ascending, for each group. Nil is all of them.
	Ranks [][]int
	// Kept are members of the gang that are in the index already and stay where they are.
	Kept []*fleet.Member
	// Limit is the most that the new members together may request of each listed resource.
	Limit  map[string]int64
	Budget *Budget
}

// OverLimit returns what so many members of each group request of a resource, if that is more than the limit.
func (p *Problem) OverLimit(counts []int) *fleet.Amount {
	if len(p.Limit) == 0 {
		return nil
	}
	var sum fleet.Resources
	for group, count := range counts {
		sum = sum.Plus(p.Template.Workload.Groups[group].Shape.Peak.Times(count))
	}
	for _, amount := range sum {
		if limit, listed := p.Limit[amount.Resource]; listed && amount.Value > max(0, limit) {
			return &amount
		}
	}
	return nil
}

// Solver is the state of placing a gang. Its members stay in the index until Take.
type Solver struct {
	Problem
	x        *index.Index
	ctx      context.Context
	workload *fleet.Workload
	// groups is parallel to the workload's, and order has those with ranks to fill, the hardest first.
	groups, order []*groupState
	constraints   []*constraint

	trial  *index.Trial
	placed []placement

	// open lists the nodes that might take some member, by name. It is nil until survey.
	open index.Scope
	// partOf is scratch space for partition, all zero between calls.
	partOf []int32

	// floor is what the solver must leave of the budget.
	floor int
	// searchLeft is the part of the budget that backtracking may still use.
	searchLeft int
	gaveUp     bool
	// ignorePreferred places as if no preferred domain had been asked for.
	ignorePreferred bool
}

// A groupState is the members of one group that are to be placed.
type groupState struct {
	*index.Picker
	x *index.Index
	// group is the position in the workload.
	group int
	// ranks are those to fill. The first want of them are being tried, and done of those are placed.
	ranks      []int
	want, done int
	// least is the fewest of them that make the group's minCount.
	least       int
	constraints []*constraint
	// sliceConstraints is by slice number, where the group has slices.
	sliceConstraints map[int]*constraint
	// partial is set where some slice has members already, or is not to be filled whole.
	partial bool
	rooms   []nodeRoom
}

type placement struct {
	member *fleet.Member
	slot   int
}

// New prepares to solve a problem.
func New(ctx context.Context, x *index.Index, p Problem) *Solver {
	w := p.Template.Workload
	s := &Solver{Problem: p, x: x, ctx: ctx, workload: w, trial: x.Trial(), floor: explainSteps, constraints: newConstraints(x, w.Within, p.Kept)}
	for group := range w.Groups {
		template := p.Template
		template.Group = group
		g := &groupState{Picker: x.Picker(template), x: x, group: group, ranks: p.ranksOf(group)}
		kept := slices.DeleteFunc(slices.Clone(p.Kept), func(m *fleet.Member) bool { return m.Group != group })
		g.want, g.least = len(g.ranks), min(len(g.ranks), max(0, g.Spec.Least()-len(kept)))
		g.constraints = newConstraints(x, g.Spec.Within, kept)
		g.cutSlices(kept)
		s.groups = append(s.groups, g)
		if len(g.ranks) > 0 {
			s.order = append(s.order, g)
		}
	}
	slices.SortStableFunc(s.order, func(a, b *groupState) int {
		hardA, hardB := a.hardness(), b.hardness()
		return slices.Compare(hardB[:], hardA[:])
	})
	return s
}

func (p *Problem) ranksOf(group int) []int {
	if p.Ranks != nil {
		return p.Ranks[group]
	}
	ranks := make([]int, p.Template.Workload.Groups[group].Count)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

// hardness ranks a group for going first. One that must be near others waits for them.
func (g *groupState) hardness() (h [5]int64) {
	if len(g.Spec.PodRules.Affinity) > 0 {
		h[0] = -1
	}
	if g.Spec.Shape.Alignment.Strict() {
		h[1] = 1
	}
	for _, amount := range g.Spec.Shape.Peak {
		switch {
		case fleet.IsExtended(amount.Resource):
			h[2] += amount.Value
		case amount.Resource == fleet.ResourceCPU:
			h[3] = amount.Value
		default:
			h[4] += amount.Value
		}
	}
	return h
}

func (g *groupState) left() int { return g.want - g.done }

// step is the number of members by which the group can grow or shrink.
func (g *groupState) step() int {
	if g.partial {
		return 1
	}
	return max(1, g.Spec.Slices.Size)
}

// PlaceLeast places each group's minCount, or nothing.
func (s *Solver) PlaceLeast() bool {
	for _, g := range s.groups {
		g.want = g.least
	}
	return s.PlaceAll()
}

// PlaceMost places every rank, or else as many as fit from minCount up, or nothing.
func (s *Solver) PlaceMost() bool {
	if s.PlaceAll() {
		return true
	}
	elastic := slices.ContainsFunc(s.groups, func(g *groupState) bool { return g.least < g.want })
	return elastic && s.PlaceLeast() && s.grow(func(g *groupState) int { return len(g.ranks) })
}

// Hardest returns the group that is placed first.
func (s *Solver) Hardest() *fleet.Group { return s.order[0].Spec }

// wanted returns how many members of each group are being tried.
func (s *Solver) wanted() []int {
	counts := make([]int, len(s.groups))
	for i, g := range s.groups {
		counts[i] = g.want
	}
	return counts
}

// PlaceAll places every rank, or nothing.
func (s *Solver) PlaceAll() bool {
	// Half of the steps are kept for what follows a failure: fewer members, or no preferences.
	floor := s.floor
	s.floor += max(0, s.Budget.left-floor) / 2
	s.searchLeft = (s.Budget.left - s.floor) * 2 / 3
	found := s.try()
	s.floor = floor
	if found || !s.gaveUp || !slices.ContainsFunc(s.constraints, func(b *constraint) bool { return !b.required }) {
		return found
	}
	s.searchLeft, s.ignorePreferred = (s.Budget.left-s.floor)/3, true
	defer func() { s.ignorePreferred = false }()
	return s.try()
}

// try is PlaceAll on what is left of the search's steps.
func (s *Solver) try() bool {
	s.undoTo(0)
	s.gaveUp = false
	if s.OverLimit(s.wanted()) != nil || !s.spend(len(s.x.Listed(s.Scope))/nodesPerStep) {
		return false
	}
	if len(s.order) == 0 {
		return true
	}
	if !s.hasDomains() {
		return s.fillAll(s.Scope)
	}
	s.survey()
	return s.confine(s.open, s.constraints, s.order, s.fillAll)
}

func (s *Solver) hasDomains() bool {
	return len(s.constraints) > 0 || slices.ContainsFunc(s.order, func(g *groupState) bool { return len(g.constraints)+len(g.sliceConstraints) > 0 })
}

// grow starts from counts that are placed, and gives each group in turn as
// many members as fit, up to a limit. It fails only if the context ends.
func (s *Solver) grow(limit func(*groupState) int) bool {
	best := slices.Clone(s.placed)
	s.undoTo(0)
	s.survey()
	for _, g := range s.groups {
		step := g.step()
		low, high := g.want/step, min(limit(g), s.mostFor(g))/step
		// The count of room is usually exact, so the highest is the likeliest.
		for next := high; low < high && !s.stopped(); next = (low + high + 1) / 2 {
			if g.want = next * step; s.try() {
				low, best = next, slices.Clone(s.placed)
			} else {
				high = next - 1
			}
		}
		g.want = low * step
		s.undoTo(0)
	}
	for _, p := range best {
		s.add(p.member)
	}
	return s.ctx.Err() == nil
}

// spend takes steps from the budget, and reports whether the search may go on.
func (s *Solver) spend(steps int) bool {
	if s.stopped() {
		s.gaveUp = true
		return false
	}
	s.Budget.left -= steps
	return true
}

func (s *Solver) stopped() bool { return s.Budget.left <= s.floor || s.ctx.Err() != nil }

func (s *Solver) add(m *fleet.Member) {
	slot, _ := s.x.Slot(m.Node)
	s.trial.Add(m)
	s.placed = append(s.placed, placement{m, slot})
	s.groups[m.Group].done++
}

// undoTo keeps the first so many members.
func (s *Solver) undoTo(count int) {
	for _, p := range s.placed[count:] {
		s.groups[p.member.Group].done--
	}
	s.placed = s.placed[:count]
	s.trial.UndoTo(count)
}

// Take takes the members off the fleet, and returns them in the order of placing.
func (s *Solver) Take() []*fleet.Member {
	members := make([]*fleet.Member, len(s.placed))
	for i, p := range s.placed {
		members[i] = p.member
	}
	s.undoTo(0)
	return members
}

// ByRank orders members by group and rank.
func ByRank(a, b *fleet.Member) int { return cmp.Or(a.Group-b.Group, a.Index-b.Index) }
