package place

import (
	"container/heap"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// fillAll is the attempt to place every crew in a scope, which may be nil.
func (g *gang) fillAll(in scope) bool {
	if len(g.order) > 1 && g.open != nil && in != nil && !g.mayFit(in) {
		return false
	}
	order := slices.Clone(g.order)
	for range min(len(order), 4) {
		stuck := slices.IndexFunc(order, func(c *crew) bool { return !g.fillCrew(c, in) })
		if stuck < 0 {
			return true
		}
		g.undoTo(0)
		c := order[stuck]
		if !g.spend(0) || stuck == 0 && g.fillIsExact(c) {
			return false
		}
		if stuck == 0 {
			order = append(order[1:], c)
		} else {
			order = slices.Insert(slices.Delete(order, stuck, stuck+1), 0, c)
		}
	}
	if g.survey(); !g.hasDomains() {
		in = g.open
	}
	return g.search(in)
}

// fillIsExact reports whether a crew that fails when it goes first cannot fit at all.
//
// Its members are equal, so their order is of no matter unless rules make them
// depend on each other in more than one way, or on members of other groups.
func (g *gang) fillIsExact(c *crew) bool {
	rules, keys := &c.spec.PodRules, []string(nil)
	helped := func(s fleet.Selector) bool {
		return slices.ContainsFunc(g.order, func(other *crew) bool { return other != c && s.Matches(other.spec.Labels) })
	}
	for _, term := range rules.Affinity {
		if helped(term.Selector) {
			return false
		}
	}
	for _, spread := range rules.Spread {
		if spread.Required && helped(spread.Selector) {
			return false
		}
		if spread.Required && spread.Selector.Matches(c.spec.Labels) {
			keys = append(keys, spread.TopologyKey)
		}
	}
	for _, term := range rules.AntiAffinity {
		if term.Selector.Matches(c.spec.Labels) && !g.isPerNode(term.TopologyKey) {
			keys = append(keys, term.TopologyKey)
		}
	}
	if c.sliceBonds != nil {
		keys = append(keys, "")
	}
	slices.Sort(keys)
	return len(slices.Compact(keys)) <= 1
}

// isPerNode reports whether no two nodes that might be used share a label's value, as with host names.
func (g *gang) isPerNode(key string) bool {
	g.survey()
	return !slices.ContainsFunc(g.partition(g.open, g.f.pods.Domains(key)), func(p part) bool { return len(p.nodes) > 1 })
}

// fillCrew places all of one crew under the group's own rules, or none of it.
func (g *gang) fillCrew(c *crew, in scope) bool {
	if c.want == 0 {
		return true
	}
	fill := func(in scope) bool {
		if c.sliceBonds != nil {
			return g.fillSlices(c, in)
		}
		return g.fillRanks(c, in, c.ranks[:c.want])
	}
	if g.confine(in, c.bonds, []*crew{c}, fill) {
		return true
	}
	// Members that must be near each other follow the first, which may have chosen too small a domain.
	bonds := slices.Clone(c.bonds)
	for _, term := range c.spec.PodRules.Affinity {
		if term.Selector.Matches(c.spec.Labels) {
			bonds = append(bonds, g.f.newBond(fleet.Within{TopologyKey: term.TopologyKey, Required: true}, nil))
		}
	}
	if len(bonds) == len(c.bonds) || g.open == nil && len(g.placed) > 0 {
		return false
	}
	if g.survey(); !g.hasDomains() {
		in = g.open
	}
	return g.confine(in, bonds, []*crew{c}, fill)
}

// fillSlices completes the slices that have a domain, then gives each other the tightest with room.
func (g *gang) fillSlices(c *crew, in scope) bool {
	mark := len(g.placed)
	var homeless [][]int
	for _, ranks := range c.cut(c.ranks[:c.want]) {
		if b := c.sliceBond(ranks[0]); len(b.home) == 0 {
			homeless = append(homeless, ranks)
		} else if !g.fillRanks(c, where(in, b.allows), ranks) {
			g.undoTo(mark)
			return false
		}
	}
	var parts []rated
	for _, p := range g.partition(in, g.f.pods.Domains(c.spec.Slices.TopologyKey)) {
		if room := c.roomOn(p.nodes); room >= c.step() {
			parts = append(parts, rated{part: p, penalty: c.penaltyIn(p.nodes, c.step()), slack: float64(room)})
		}
	}
	g.sortRated(parts)
	at := 0
	for _, ranks := range homeless {
		for tried := 0; ; tried, at = tried+1, at+1 {
			if tried == len(parts) {
				g.undoTo(mark)
				return false
			}
			if nodes := parts[at%len(parts)].nodes; c.roomOn(nodes) >= len(ranks) && g.fillRanks(c, nodes, ranks) {
				break
			}
		}
		if g.request.Workload.Strategy == fleet.StrategySpread {
			at++
		}
	}
	return true
}

// fillRanks gives each rank in turn the best node in scope. It places all or none.
func (g *gang) fillRanks(c *crew, in scope, ranks []int) bool {
	mark := len(g.placed)
	if g.fillSome(c, in, ranks) < len(ranks) {
		g.undoTo(mark)
		return false
	}
	return true
}

// fillSome is fillRanks that keeps, and counts, the members before the first that does not fit.
func (g *gang) fillSome(c *crew, in scope, ranks []int) (placed int) {
	if in = c.narrow(in); in != nil && len(ranks) > 1 && c.spec.PodRules.IsEmpty() {
		return g.fillFromQueue(c, in, ranks)
	}
	for ; placed < len(ranks) && g.spend(1+len(in)/(8*nodesPerStep)); placed++ {
		m := c.pick(g.ctx, in, ranks[placed])
		if m == nil {
			g.spend(0) // To notice if the context has ended.
			break
		}
		g.add(m, g.f.slots[m.Node])
	}
	return placed
}

// fillFromQueue picks as pick would, without reading the whole scope for each
// member. It is for members without pod rules, which change only their own node's key.
func (g *gang) fillFromQueue(c *crew, in scope, ranks []int) (placed int) {
	c.look(in)
	q := &nodeQueue{picker: c.picker, nodes: make([]choice, 0, len(in))}
	solverGaveUp := false
	for _, slot := range in {
		if k := c.keyWithRules(slot, c.key(slot)); !k.refused() {
			q.nodes = append(q.nodes, choice{k, slot})
		} else if k.cause() == fleet.CauseSearchLimit && c.view.Cause(slot) == "" {
			solverGaveUp = true
		}
	}
	heap.Init(q)
	// Only members are charged for, since how many nodes must be solved for each depends on the caches.
	for more := g.spend(1 + len(in)/nodesPerStep); more && placed < len(ranks) && q.Len() > 0 && !q.nodes[0].key.refused(); {
		top := &q.nodes[0]
		k, allocation := c.solve(top.slot)
		solverGaveUp = solverGaveUp || k.refused() && k.cause() == fleet.CauseSearchLimit
		if k = c.keyWithRules(top.slot, k); k == top.key {
			g.add(c.member(top.slot, ranks[placed], allocation), top.slot)
			placed++
			more = g.spend(1)
			c.look(in)
			k = c.keyWithRules(top.slot, c.key(top.slot))
		}
		top.key = k
		heap.Fix(q, 0)
	}
	g.gaveUp = g.gaveUp || solverGaveUp && placed < len(ranks)
	return placed
}

func (c *crew) keyWithRules(slot int, k key) key {
	if k.refused() {
		return k
	}
	return c.withPodRules(slot, k)
}

// nodeQueue is a heap with the best node first. Nodes that are full sink rather than leave.
type nodeQueue struct {
	picker *picker
	nodes  []choice
}

func (q *nodeQueue) Len() int           { return len(q.nodes) }
func (q *nodeQueue) Less(i, j int) bool { return q.picker.better(q.nodes[i], q.nodes[j]) }
func (q *nodeQueue) Swap(i, j int)      { q.nodes[i], q.nodes[j] = q.nodes[j], q.nodes[i] }
func (q *nodeQueue) Push(x any)         { q.nodes = append(q.nodes, x.(choice)) }
func (q *nodeQueue) Pop() any {
	last := q.nodes[len(q.nodes)-1]
	q.nodes = q.nodes[:len(q.nodes)-1]
	return last
}
