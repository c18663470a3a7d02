package queue

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// A cost says how soon some reservations will all have left.
type cost struct {
	// start is when their time limits will have passed. It is zero if one has none.
	start    time.Time
	blockers int
	// age sums how long they have run. Run times have a long tail, so without
	// limits the best guess of how long work will go on is how long it has.
	age time.Duration
}

// leastAge is added to each reservation's age, since even work that has just begun takes time.
const leastAge = 10 * time.Minute

func (c cost) compare(other cost) int {
	return cmp.Or(trueFirst(!c.start.IsZero(), !other.start.IsZero()), c.start.Compare(other.start),
		cmp.Compare(c.age, other.age), cmp.Compare(c.blockers, other.blockers))
}

func (f *finder) costOf(members []*fleet.Member) cost {
	c := cost{start: f.now}
	seen := make(map[fleet.Key]bool, len(members))
	for _, m := range members {
		if !seen[m.Owner] {
			seen[m.Owner] = true
			c = c.with(f.leaverOf(m))
		}
	}
	return c
}

func (c cost) with(l leaver) cost {
	return c.plus(cost{start: l.end, blockers: 1, age: leastAge + l.age})
}

func (c cost) plus(other cost) cost {
	if other.start.IsZero() || !c.start.IsZero() && other.start.After(c.start) {
		c.start = other.start
	}
	c.blockers += min(other.blockers, math.MaxInt-c.blockers)
	c.age += min(other.age, math.MaxInt64-c.age)
	return c
}

// A leaver is a member with its reservation's times.
type leaver struct {
	*fleet.Member
	age time.Duration
	end time.Time
}

func (f *finder) leaverOf(m *fleet.Member) leaver {
	r := f.holdings.Reservation(m.Owner)
	return leaver{m, max(0, f.now.Sub(cmp.Or(r.Started, r.Created))), r.End(f.now)}
}

// leavers returns a node's members in the order in which they are likely to leave.
func (f *finder) leavers(n *fleet.NodeState) []leaver {
	if known, ok := f.leaversOf[unearmarked(n)]; ok {
		return known
	}
	all := make([]leaver, 0, len(n.Members))
	for _, m := range n.Members {
		if !isPlaceholder(m) {
			all = append(all, f.leaverOf(m))
		}
	}
	slices.SortFunc(all, func(a, b leaver) int {
		return cmp.Or(trueFirst(!a.end.IsZero(), !b.end.IsZero()), a.end.Compare(b.end), cmp.Compare(a.age, b.age), fleet.CompareMembers(a.Member, b.Member))
	})
	f.leaversOf[unearmarked(n)] = all
	return all
}

// leaveUntil returns the first of some members that must leave a node before it
// has enough, less those that can stay after all. It reports false if all of them are too few.
func leaveUntil(n *fleet.NodeState, order []leaver, enough func(*fleet.NodeState) bool) ([]*fleet.Member, bool) {
	var gone []*fleet.Member
	for state := n; !enough(state); state = fit.Evict(state, gone[len(gone)-1]) {
		if len(gone) == len(order) {
			return nil, false
		}
		gone = append(gone, order[len(gone)].Member)
	}
	for i := len(gone) - 2; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(gone), i, i+1); enough(fit.Evict(n, fewer...)) {
			gone = fewer
		}
	}
	return gone, true
}

// An assessment is an earmark with what is in its way.
type assessment struct {
	*Earmark
	cost
	// stalled is set on a waiter's own earmark once it has been kept for long.
	stalled bool
}

// assess returns nil for an earmark that is nil, or that can no longer be had.
func (f *finder) assess(c *class, e *Earmark) *assessment {
	if e == nil {
		return nil
	}
	var inTheWay []*fleet.Member
	for node, planned := range e.nodes {
		n := f.fleet.Node(node)
		if n == nil || slices.ContainsFunc(planned, func(m *fleet.Member) bool {
			return !c.mayUse(m.Spec(), n.Node) || len(fit.Losses(emptied(n), m)) > 0
		}) {
			return nil
		}
		holders := overlapping(n, planned)
		if slices.ContainsFunc(holders, isPlaceholder) {
			return nil // A waiter ahead has taken it.
		}
		n = fit.Evict(n, holders...)
		others, possible := leaveUntil(n, f.leavers(n), func(n *fleet.NodeState) bool { return hasRoomFor(n, planned) })
		if !possible {
			return nil
		}
		inTheWay = append(append(inTheWay, holders...), others...)
	}
	found := &assessment{Earmark: e, cost: f.costOf(inTheWay)}
	if found.blockers == 0 {
		found.start = time.Time{} // It does not fit although its nodes are ready, so a rule between pods is in the way.
	}
	return found
}

// hasRoomFor reports whether planned members, whose CPUs and devices are free, have all else that they need.
func hasRoomFor(n *fleet.NodeState, planned []*fleet.Member) bool {
	if !n.Steerable {
		for _, m := range planned {
			allocation, refusal := fit.Member(n, m.Shape(), fit.Preference{})
			if refusal != nil {
				return false
			}
			placed := *m
			placed.Allocation = allocation
			n = fit.Add(n, &placed)
		}
		return true
	}
	for _, m := range planned {
		if fit.RoomByTotals(n, m.Shape()) == 0 || len(m.CacheWays) > 0 && n.FreeCacheClasses() == 0 {
			return false
		}
		if !fit.HasBooked(n, m) {
			return false
		}
		n = fit.Add(n, m)
	}
	return true
}

// better keeps an earmark unless another place will be free sooner or, without time limits, has
// strictly fewer and younger reservations in the way. For a stalled one, younger will do: one job that runs for weeks must not hold up the line.
func better(current, candidate *assessment) *assessment {
	switch {
	case current == nil || candidate == nil:
		return cmp.Or(current, candidate)
	case current.blockers == 0 && candidate.blockers > 0,
		current.start.IsZero() && candidate.start.IsZero() && (current.stalled || candidate.blockers < current.blockers) && candidate.age < current.age,
		!candidate.start.IsZero() && (current.start.IsZero() || candidate.start.Before(current.start)):
		return candidate
	}
	return current
}

// mayLoseTo reports whether a place of which one part costs so much could be better than this one, which may be nil.
func (a *assessment) mayLoseTo(part cost) bool {
	switch {
	case a == nil || a.blockers == 0:
		return true
	case a.start.IsZero():
		return !part.start.IsZero() || (a.stalled || part.blockers < a.blockers) && part.age < a.age
	}
	return !part.start.IsZero() && part.start.Before(a.start)
}

// A clearing is members whose leaving would give one node room for more of a class.
type clearing struct {
	members []*fleet.Member
	cost
}

// findEarmark returns the place that will be free soonest, or nil. It keeps the current one, if any, unless that is better.
func (f *finder) findEarmark(owner fleet.Key, c *class, current *assessment) *assessment {
	nodes := f.fleet.Snapshot().Nodes
	request := place.Request{Workload: c.smallest, Owner: owner, Unexplained: true, Budget: place.NewBudget()}
	for _, s := range f.scopes(c, nodes, f.prospects(c, nodes)) {
		request.Nodes = s.nodes
		prospects := slices.DeleteFunc(s.prospects, func(p prospect) bool { return !current.mayLoseTo(p.cost) })
		if found := better(current, f.searchAmong(c, request, prospects, current)); found != nil {
			return found
		}
	}
	return current
}

// searchAmong takes some nodes' clearings, cheapest first, until the workload fits.
// Clearings are dear to work out, so it starts with the nodes that look best by
// their totals, and takes more only while one of those could beat what it has found.
func (f *finder) searchAmong(c *class, request place.Request, prospects []prospect, current *assessment) *assessment {
	var clearings []clearing
	var found *assessment
	for batch := 4*c.smallest.Size() + 32; len(prospects) > 0 && !request.Budget.Spent() && f.ctx.Err() == nil; batch *= 4 {
		batch = min(batch, len(prospects))
		for _, p := range prospects[:batch] {
			clearings = append(clearings, f.clearings(c, p.node)...)
		}
		prospects = prospects[batch:]
		clearings = slices.DeleteFunc(clearings, func(c clearing) bool { return !current.mayLoseTo(c.cost) })
		slices.SortStableFunc(clearings, func(a, b clearing) int { return a.compare(b.cost) })
		if members := f.placeAfterFewest(request, clearings); members != nil {
			found = better(found, f.assess(c, newEarmark(request.Owner, members)))
		}
		if found != nil && (len(prospects) == 0 || prospects[0].start.IsZero() || !found.start.IsZero() && !prospects[0].start.Before(found.start)) {
			break
		}
	}
	return found
}

// A prospect is a node with the least that room for one more member would cost by its totals.
type prospect struct {
	node *fleet.NodeState
	cost
}

func (f *finder) prospects(c *class, nodes []*fleet.NodeState) (all []prospect) {
	for _, n := range nodes {
		if len(unearmarked(n).Members) == 0 {
			continue
		}
		order := f.leavers(n)
		best := prospect{n, cost{age: math.MaxInt64, blockers: math.MaxInt}}
		for i := range c.smallest.Groups {
			if g := &c.smallest.Groups[i]; c.mayUse(g, n.Node) {
				if own := f.costByTotals(n, g.Shape, order); own.compare(best.cost) < 0 {
					best.cost = own
				}
			}
		}
		// A node that the class cannot use may still have a member whose anti-affinity is in the way.
		all = append(all, best)
	}
	slices.SortStableFunc(all, func(a, b prospect) int { return a.compare(b.cost) })
	return all
}

func (f *finder) costByTotals(n *fleet.NodeState, shape *fleet.Shape, order []leaver) cost {
	worst := cost{start: f.now}
	for _, amount := range shape.Peak {
		c, free := cost{start: f.now}, n.Free(amount.Resource)
		for _, l := range order {
			if free >= amount.Value || !n.Counts(amount.Resource) {
				break
			}
			if held := l.Holds().Get(amount.Resource); held > 0 {
				free += held
				c = c.with(l)
			}
		}
		if c.compare(worst) > 0 {
			worst = c
		}
	}
	return worst
}

// clearings returns the cheapest ways to give a node room for one more member of each group, for more, and to empty it.
func (f *finder) clearings(c *class, n *fleet.NodeState) (all []clearing) {
	order := f.leavers(n)
	for i := range c.smallest.Groups {
		g := &c.smallest.Groups[i]
		had := c.room(g, n)
		for more := 1; more <= g.Count && c.mayUse(g, n.Node); more += 1 + more/4 {
			next, possible := f.cheapestClearing(n, order, func(n *fleet.NodeState) bool {
				if fit.Room(n, g.Shape) < had+more {
					return false
				}
				_, refusal := fit.Member(n, g.Shape, fit.Preference{})
				return refusal == nil
			})
			if !possible {
				break
			}
			all = append(all, next)
		}
	}
	everyone := unearmarked(n).Members
	if n.Used.Reclaimable > 0 {
		// Reclaimable work is seldom in the way, so the node must not seem dearer to empty for it.
		ordinary := slices.DeleteFunc(slices.Clone(everyone), isReclaimable)
		all = append(all, clearing{ordinary, f.costOf(ordinary)})
	}
	return append(all, clearing{everyone, f.costOf(everyone)})
}

// cheapestClearing lets members leave in order. Without time limits that may not be the fewest, so it also tries each NUMA node's members first.
func (f *finder) cheapestClearing(n *fleet.NodeState, order []leaver, enough func(*fleet.NodeState) bool) (clearing, bool) {
	members, possible := leaveUntil(n, order, enough)
	best := clearing{members, f.costOf(members)}
	if !possible || !best.start.IsZero() || n.Machine == nil {
		return best, possible
	}
	for _, numa := range n.Machine.NUMANodes {
		local := slices.DeleteFunc(slices.Clone(order), func(l leaver) bool { return !slices.Contains(l.NUMA, numa.ID) })
		if members, possible := leaveUntil(n, local, enough); possible {
			if own := f.costOf(members); own.compare(best.cost) < 0 {
				best = clearing{members, own}
			}
		}
	}
	return best, true
}

// placeAfterFewest returns where a request goes after the shortest run of clearings that makes it fit, or nil.
func (f *finder) placeAfterFewest(request place.Request, clearings []clearing) (members []*fleet.Member) {
	fitsAfter := func(count int) bool {
		request.Without = nil
		gone := map[fleet.Key]bool{}
		for _, c := range clearings[:count] {
			for _, m := range c.members {
				if !gone[m.Owner] {
					gone[m.Owner] = true
					request.Without = append(request.Without, f.holdings.Reservation(m.Owner).Members...)
				}
			}
		}
		answer := f.fleet.Place(f.ctx, request)
		if answer.NoFit == nil {
			members = answer.Members
		}
		return answer.NoFit == nil
	}
	low, high := 0, min(1, len(clearings))
	for !fitsAfter(high) {
		if high == len(clearings) {
			return nil
		}
		low, high = high, min(2*high, len(clearings))
	}
	for low+1 < high {
		if middle := (low + high) / 2; fitsAfter(middle) {
			high = middle
		} else {
			low = middle
		}
	}
	return members
}
