package place

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// A gang is placed in three layers:
//
//   - confine chooses domains, tightest first, from counts of room that are arithmetic and never too low;
//   - fill places members in them one after another, each on the best node, each seeing those before it;
//   - search backtracks over nodes and NUMA nodes, where fill failed and its order might be to blame.
//
// A gang without domains that fits at the first try counts nothing, and costs its members' picks alone.

const (
	// fillSteps, and fillStepsPerMember for each member, bound the members tried for one set of counts.
	fillSteps          = 200_000
	fillStepsPerMember = 32
	// searchSteps bounds the backtracking. A step is about one call of the solver.
	searchSteps = 120_000
)

// gang is the state of placing several members.
type gang struct {
	f       *Fleet
	ctx     context.Context
	request *Request
	in      scope
	// crews is by group, and order has the hardest to place first.
	crews, order []*crew
	bonds        []*bond

	trial  trial
	placed []placement

	// open lists the nodes that might take some member, by name. It is nil until survey.
	open scope
	// partOf is scratch space for partition, all zero between calls.
	partOf []int32

	fillLeft, searchLeft int
	gaveUp               bool
	// ignorePreferred places as if no preferred domain had been asked for.
	ignorePreferred bool
}

// A crew is the members of one group that are to be placed.
type crew struct {
	*picker
	// ranks are those to fill. The first want of them are being tried, and done of those are placed.
	ranks      []int
	want, done int
	bonds      []*bond
	// sliceBonds is by slice number, where the group is cut.
	sliceBonds map[int]*bond
	// ragged is set where some slice has members already, or is not to be filled whole.
	ragged bool
	rooms  []nodeRoom
}

type placement struct {
	member *fleet.Member
	slot   int
}

// newGang prepares to fill some ranks of each group, beside members that stay where they are.
func (f *Fleet) newGang(ctx context.Context, request *Request, in scope, ranks [][]int, kept []*fleet.Member) *gang {
	w := request.Workload
	g := &gang{f: f, ctx: ctx, request: request, in: in, trial: trial{f: f}, bonds: f.newBonds(w.Within, kept)}
	for group := range w.Groups {
		own := slices.DeleteFunc(slices.Clone(kept), func(m *fleet.Member) bool { return m.Group != group })
		c := &crew{picker: f.newPicker(request, group), ranks: ranks[group], want: len(ranks[group])}
		c.bonds = f.newBonds(c.spec.Within, own)
		c.cutSlices(own)
		g.crews = append(g.crews, c)
		if len(c.ranks) > 0 {
			g.order = append(g.order, c)
		}
	}
	slices.SortStableFunc(g.order, func(a, b *crew) int {
		hardA, hardB := a.hardness(), b.hardness()
		return slices.Compare(hardB[:], hardA[:])
	})
	return g
}

// hardness ranks a crew for going first. One that must be near others waits for them.
func (c *crew) hardness() (h [5]int64) {
	if len(c.spec.PodRules.Affinity) > 0 {
		h[0] = -1
	}
	if c.spec.Shape.Alignment.Strict() {
		h[1] = 1
	}
	for _, amount := range c.spec.Shape.Peak {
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

func (c *crew) left() int { return c.want - c.done }

// step is the number of members by which the crew can grow or shrink.
func (c *crew) step() int {
	if c.ragged {
		return 1
	}
	return max(1, c.spec.Slices.Size)
}

func (f *Fleet) placeGang(ctx context.Context, request *Request) Answer {
	g := f.newWholeGang(ctx, request)
	defer g.undoTo(0)
	if g.solve() || g.solveLeast() && g.grow(func(c *crew) int { return len(c.ranks) }) {
		placed := g.placed
		members := g.ranked()
		f.noteArrivalOrder(placed)
		return Answer{Members: members}
	}
	return Answer{NoFit: g.explain()}
}

func (f *Fleet) newWholeGang(ctx context.Context, request *Request) *gang {
	ranks := make([][]int, len(request.Workload.Groups))
	for group := range ranks {
		ranks[group] = make([]int, request.Workload.Groups[group].Count)
		for i := range ranks[group] {
			ranks[group][i] = i
		}
	}
	return f.newGang(ctx, request, f.scopeOf(request), ranks, nil)
}

// solveLeast tries minCount, unless that is what has just failed.
func (g *gang) solveLeast() bool {
	smaller := false
	for _, c := range g.crews {
		smaller = smaller || c.spec.Least() < c.want
		c.want = c.spec.Least()
	}
	return smaller && g.solve()
}

// solve places as many members as each crew wants, or none.
func (g *gang) solve() bool {
	g.searchLeft = searchSteps
	if g.try() {
		return true
	}
	if !g.gaveUp || !slices.ContainsFunc(g.bonds, func(b *bond) bool { return !b.required }) {
		return false
	}
	// A preference must not use up the steps that finding any place at all would take.
	g.searchLeft, g.ignorePreferred = searchSteps, true
	defer func() { g.ignorePreferred = false }()
	return g.try()
}

// try is solve on what is left of the search's steps.
func (g *gang) try() bool {
	g.undoTo(0)
	g.gaveUp, g.fillLeft = false, fillSteps
	for _, c := range g.order {
		g.fillLeft += fillStepsPerMember * c.want
	}
	if len(g.order) == 0 {
		return true
	}
	if !g.hasDomains() {
		return g.fillAll(g.in)
	}
	g.survey()
	return g.confine(g.open, g.bonds, g.order, g.fillAll)
}

func (g *gang) hasDomains() bool {
	return len(g.bonds) > 0 || slices.ContainsFunc(g.order, func(c *crew) bool { return len(c.bonds)+len(c.sliceBonds) > 0 })
}

// grow starts from counts that are placed, and gives each group in turn as
// many members as fit, up to a limit. It fails only if the context ends.
func (g *gang) grow(limit func(*crew) int) bool {
	best := slices.Clone(g.placed)
	g.undoTo(0)
	g.survey()
	for _, c := range g.crews {
		step := c.step()
		low, high := c.want/step, min(limit(c), g.mostFor(c))/step
		// The count of room is usually exact, so the highest is the likeliest.
		for next := high; low < high && g.ctx.Err() == nil; next = (low + high + 1) / 2 {
			if c.want = next * step; g.try() {
				low, best = next, slices.Clone(g.placed)
			} else {
				high = next - 1
			}
		}
		c.want = low * step
		g.undoTo(0)
	}
	for _, p := range best {
		g.add(p.member, p.slot)
	}
	return g.ctx.Err() == nil
}

// spend takes one step of filling, and reports whether the search may go on.
func (g *gang) spend() bool {
	g.fillLeft--
	if g.fillLeft < 0 || g.ctx.Err() != nil {
		g.gaveUp, g.fillLeft = true, -1
	}
	return g.fillLeft >= 0
}

func (g *gang) add(m *fleet.Member, slot int) {
	g.trial.add(m)
	g.placed = append(g.placed, placement{m, slot})
	g.crews[m.Group].done++
}

// undoTo keeps the first so many members.
func (g *gang) undoTo(count int) {
	for _, p := range g.placed[count:] {
		g.crews[p.member.Group].done--
	}
	g.placed = g.placed[:count]
	g.trial.undoTo(count)
}

// members takes the members off the fleet, and returns them by group and rank.
func (g *gang) members() []*fleet.Member {
	members := make([]*fleet.Member, len(g.placed))
	for i, p := range g.placed {
		members[i] = p.member
	}
	g.undoTo(0)
	slices.SortFunc(members, byRank)
	return members
}

func byRank(a, b *fleet.Member) int { return cmp.Or(a.Group-b.Group, a.Index-b.Index) }
