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

	// floor is what the gang must leave of the request's budget.
	floor int
	// searchLeft is the part of the budget that backtracking may still use.
	searchLeft int
	gaveUp     bool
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
	g := &gang{f: f, ctx: ctx, request: request, in: in, trial: trial{f: f}, floor: explainSteps, bonds: f.newBonds(w.Within, kept)}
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

func (f *Fleet) placeGang(ctx context.Context, request *Request) ([]*fleet.Member, *NoFit) {
	g := f.newWholeGang(ctx, request)
	defer g.undoTo(0)
	if !g.solve() && (!g.solveLeast(make([]int, len(g.crews))) || !g.grow(func(c *crew) int { return len(c.ranks) })) {
		return nil, g.explain()
	}
	placed := g.take()
	f.renumber(placed)
	f.noteArrivalOrder(placed)
	return placed, nil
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

// solveLeast tries minCount, of which each group has some already, unless that is what has just failed.
func (g *gang) solveLeast(have []int) bool {
	smaller := false
	for _, c := range g.crews {
		least := max(0, c.spec.Least()-have[c.group])
		smaller = smaller || least < c.want
		c.want = least
	}
	return smaller && g.solve()
}

// wanted returns how many members of each group are being tried.
func (g *gang) wanted() []int {
	counts := make([]int, len(g.crews))
	for i, c := range g.crews {
		counts[i] = c.want
	}
	return counts
}

// solve places as many members as each crew wants, or none.
func (g *gang) solve() bool {
	// Half of the steps are kept for what follows a failure: fewer members, or no preferences.
	floor := g.floor
	g.floor += max(0, g.request.Budget.left-floor) / 2
	g.searchLeft = (g.request.Budget.left - g.floor) * 2 / 3
	found := g.try()
	g.floor = floor
	if found || !g.gaveUp || !slices.ContainsFunc(g.bonds, func(b *bond) bool { return !b.required }) {
		return found
	}
	g.searchLeft, g.ignorePreferred = (g.request.Budget.left-g.floor)/3, true
	defer func() { g.ignorePreferred = false }()
	return g.try()
}

// try is solve on what is left of the search's steps.
func (g *gang) try() bool {
	g.undoTo(0)
	g.gaveUp = false
	if g.request.checkLimit(g.wanted()) != nil || !g.spend(len(g.f.listed(g.in))/nodesPerStep) {
		return false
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
		for next := high; low < high && !g.stopped(); next = (low + high + 1) / 2 {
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

// spend takes steps from the budget, and reports whether the search may go on.
func (g *gang) spend(steps int) bool {
	if g.stopped() {
		g.gaveUp = true
		return false
	}
	g.request.Budget.left -= steps
	return true
}

func (g *gang) stopped() bool { return g.request.Budget.left <= g.floor || g.ctx.Err() != nil }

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

// take takes the members off the fleet, and returns them in the order of placing.
func (g *gang) take() []*fleet.Member {
	members := make([]*fleet.Member, len(g.placed))
	for i, p := range g.placed {
		members[i] = p.member
	}
	g.undoTo(0)
	return members
}

func byRank(a, b *fleet.Member) int { return cmp.Or(a.Group-b.Group, a.Index-b.Index) }
