// Package gang places several members at once, under rules that bind them to each other.
//
// It works in three layers:
//
//   - confine chooses domains, tightest first, from quick counts of room that may be too high but never too low;
//   - fillAll places members in them one after another, each on the best node, each seeing those before it;
//   - search takes over where fillAll failed and its order might be to blame. It backtracks, which is conclusive for a small gang. If that runs out of steps, it tries a local search.
//
// A gang without domains that fits at the first try needs no counts, and costs one pick of a node for each member.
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
	// Limit is the most that the new members together may hold of each listed resource.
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
		sum = sum.Plus(p.Template.Workload.Groups[group].Shape.Asks().Times(count))
	}
	return p.excess(sum)
}

// HoldsOverLimit is OverLimit for members that have their places, where they may hold more than they request.
func (p *Problem) HoldsOverLimit(members []*fleet.Member) *fleet.Amount {
	if len(p.Limit) == 0 {
		return nil
	}
	var sum fleet.Resources
	for _, m := range members {
		sum = sum.Plus(m.Holds())
	}
	return p.excess(sum)
}

func (p *Problem) excess(sum fleet.Resources) *fleet.Amount {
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
	// Excess is set where the last try found places, but its members would hold more than the limit.
	Excess *fleet.Amount

	x        *index.Index
	ctx      context.Context
	workload *fleet.Workload
	// groups is parallel to the workload's, and order has those with ranks to fill, the hardest first.
	groups, order []*groupState
	// constraints bind the whole gang, and shared ones some of its groups.
	constraints []*constraint
	shared      []sharedConstraint

	trial  *index.Trial
	placed []placement

	// open lists the nodes that might take some member, by name. It is nil until survey.
	open index.Scope
	// current is the nodes that the whole gang is being tried on.
	current index.Scope
	// partOf is scratch space for partition, all zero between calls.
	partOf []int32

	// effort sets the steps of each search in this try, and searches counts those so far.
	effort, maxEffort, searches int
	// gaveUp is set where a try left something untried, and cutShort where more effort would try it.
	gaveUp, cutShort bool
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
	// shared are the constraints that the group shares with some others.
	shared []*constraint
	// partial is set where some slice has members already, or has gaps in its ranks.
	partial bool

	// partners are the gang's groups that meet this one's required affinity.
	partners []*groupState
	// affinityKeys are the keys of that affinity which only partners can meet, and no constraint sees to.
	affinityKeys []string
	leader       *groupState
	followers    []*groupState

	rooms []nodeRoom
}

type placement struct {
	member *fleet.Member
	slot   int
}

// New prepares to solve a problem.
func New(ctx context.Context, x *index.Index, p Problem) *Solver {
	w := p.Template.Workload
	s := &Solver{Problem: p, x: x, ctx: ctx, workload: w, trial: x.Trial(), maxEffort: budgetSteps, constraints: newConstraints(x, w.Within, p.Kept)}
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
	s.planAffinity()
	slices.SortStableFunc(s.order, func(a, b *groupState) int { return a.waits() - b.waits() })
	for _, shared := range s.shared {
		for _, g := range shared.groups {
			g.shared = append(g.shared, shared.constraint)
		}
	}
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

// hardness ranks a group for going first.
func (g *groupState) hardness() (h [4]int64) {
	if g.Spec.Shape.Alignment.Strict() {
		h[0] = 1
	}
	for _, amount := range g.Spec.Shape.Peak {
		switch {
		case fleet.IsExtended(amount.Resource):
			h[1] += amount.Value
		case amount.Resource == fleet.ResourceCPU:
			h[2] = amount.Value
		default:
			h[3] += amount.Value
		}
	}
	return h
}

// waits is zero for a group that can be placed first, and otherwise more than for those that it must be near.
func (g *groupState) waits() int {
	switch {
	case g.leader != nil:
		return g.leader.waits() + 2
	case g.hasOtherPartner() && !slices.Contains(g.partners, g):
		return 1
	}
	return 0
}

func (g *groupState) left() int { return g.want - g.done }

// step is the number of members by which the group can grow or shrink.
func (g *groupState) step() int {
	if g.partial {
		return 1
	}
	return max(1, g.Spec.Slices.Size)
}

// PlaceAll places every rank, or nothing. It leaves half of the budget for whatever the request does next.
func (s *Solver) PlaceAll() bool {
	defer s.Budget.Cap(s.Budget.Available() / 2)()
	// Most gangs are found with little effort, and some domain may need less than the first.
	effort := s.firstEffort()
	lift := func() {}
	if s.hasPreferred() {
		// A preference must not use up the steps that finding any place at all would take.
		lift = s.Budget.Cap(s.Budget.Available() / 2)
	}
	found := s.try(min(effort, s.maxEffort))
	lift()
	s.ignorePreferred = true
	for !found && s.cutShort && !s.stopped() && effort < s.maxEffort {
		effort *= 6
		found = s.try(effort)
	}
	s.ignorePreferred = false
	return found
}

func (s *Solver) firstEffort() int {
	effort := 4000
	for _, g := range s.order {
		effort += 50 * g.want
	}
	return effort
}

// placeLeast places each group's minCount, or nothing.
func (s *Solver) placeLeast() bool {
	for _, g := range s.groups {
		g.want = g.least
	}
	return s.PlaceAll()
}

// PlaceMost places every rank, or else as many as fit from minCount up, or nothing.
func (s *Solver) PlaceMost() bool {
	counts := s.wanted()
	if !slices.ContainsFunc(s.groups, func(g *groupState) bool { return g.least < g.want }) {
		return s.PlaceAll()
	}
	lift := s.Budget.Cap(s.Budget.Available() / 4)
	found := s.try(s.firstEffort())
	lift()
	if !found && s.placeLeast() {
		s.grow(counts)
		return s.ctx.Err() == nil
	}
	return found
}

// wanted returns how many members of each group are being tried.
func (s *Solver) wanted() []int {
	counts := make([]int, len(s.groups))
	for i, g := range s.groups {
		counts[i] = g.want
	}
	return counts
}

// try places as many members as each group wants, or none.
func (s *Solver) try(effort int) bool {
	s.undoTo(0)
	s.effort, s.searches, s.gaveUp, s.cutShort, s.Excess = effort, 0, false, false, nil
	if s.OverLimit(s.wanted()) != nil || !s.spend(len(s.x.Listed(s.Scope))/nodesPerStep) {
		return false
	}
	if len(s.order) == 0 {
		return true
	}
	var found bool
	if s.hasDomains() {
		s.survey()
		found = s.confine(s.open, s.constraints, s.order, s.fillAll)
	} else {
		found = s.fillAll(s.Scope)
	}
	s.Excess = s.HoldsOverLimit(s.members())
	if s.Excess != nil {
		s.undoTo(0)
	}
	return found && s.Excess == nil
}

// hasDomains reports whether domains are to be chosen, which takes a survey first.
func (s *Solver) hasDomains() bool {
	return len(s.constraints)+len(s.shared) > 0 || slices.ContainsFunc(s.order, func(g *groupState) bool {
		return len(g.constraints)+len(g.sliceConstraints)+len(g.followers) > 0
	})
}

func (s *Solver) hasPreferred() bool {
	preferred := func(c *constraint) bool { return !c.required }
	return slices.ContainsFunc(s.constraints, preferred) ||
		slices.ContainsFunc(s.order, func(g *groupState) bool { return slices.ContainsFunc(g.constraints, preferred) })
}

// spend takes steps from the budget, and reports whether the search may go on.
func (s *Solver) spend(steps int) bool {
	if s.ctx.Err() == nil && s.Budget.Spend(steps) {
		return true
	}
	s.gaveUp, s.cutShort = true, true
	return false
}

func (s *Solver) stopped() bool { return s.Budget.Spent() || s.ctx.Err() != nil }

// add places a member, and returns its slot.
func (s *Solver) add(m *fleet.Member) int {
	slot, _ := s.x.Slot(m.Node)
	s.trial.Add(m)
	s.placed = append(s.placed, placement{m, slot})
	g := s.groups[m.Group]
	g.done++
	for _, c := range g.rulesOf(m.Index) {
		c.members++
		c.domain = c.domains.Of(slot)
	}
	return slot
}

// restore places just the members of an earlier state.
func (s *Solver) restore(placed []placement) {
	same := 0
	for same < min(len(placed), len(s.placed)) && placed[same] == s.placed[same] {
		same++
	}
	s.undoTo(same)
	for _, p := range placed[same:] {
		s.add(p.member)
	}
}

// setAside takes all members off, and returns them for restore.
func (s *Solver) setAside() []placement {
	placed := slices.Clone(s.placed)
	s.undoTo(0)
	return placed
}

// undoTo keeps the first so many members.
func (s *Solver) undoTo(count int) {
	for _, p := range s.placed[count:] {
		g := s.groups[p.member.Group]
		g.done--
		for _, c := range g.rulesOf(p.member.Index) {
			c.members--
		}
	}
	s.placed = s.placed[:count]
	s.trial.UndoTo(count)
}

// Take takes the members off the fleet, and returns them in the order of placing.
func (s *Solver) Take() []*fleet.Member {
	defer s.undoTo(0)
	return s.members()
}

func (s *Solver) members() []*fleet.Member {
	members := make([]*fleet.Member, len(s.placed))
	for i, p := range s.placed {
		members[i] = p.member
	}
	return members
}

// ByRank orders members by group and rank.
func ByRank(a, b *fleet.Member) int { return cmp.Or(a.Group-b.Group, a.Index-b.Index) }

// GaveUp reports whether the last search ended early.
func (s *Solver) GaveUp() bool { return s.gaveUp }
