package capacity

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// Count is how many more copies of a workload fit.
type Count struct {
	Slots
	// InFleet is what Now would be without a quota.
	InFleet int
	// Exact promises that Now Reserves succeed and the next fails. Otherwise Caveat says why not.
	Exact  bool
	Caveat Caveat
	// Nodes lists the nodes that the workload may use, by name. A copy that
	// spans nodes is counted on none of them.
	Nodes []NodeSlots

	workload *fleet.Workload
	// allowed is the most copies that the quota has room for.
	allowed int
	// spanning lists the nodes of each copy that has several.
	spanning [][]*fleet.NodeState
}

// Caveat says why a count may not be exact.
type Caveat int

// The caveats. String explains each.
const (
	NoCaveat Caveat = iota
	Uncountable
	Simulated
	SimulationStopped
	SearchGaveUp
	NodeCountStopped
	OrderDependent
)

func (c Caveat) String() string {
	return [...]string{
		Uncountable:       "there is room for more than can be counted",
		Simulated:         "the count comes from a simulation: with gangs or rules between pods it depends on the order of choices",
		SimulationStopped: "the simulation stopped at its limit, so more may fit",
		SearchGaveUp:      "the search gave up, so more may fit",
		NodeCountStopped:  "counting stopped early on a node that has room for very many, so more may fit",
		OrderDependent:    "on some nodes the copies compete for parts that serve several NUMA nodes or sockets, so the count depends on the order of choices",
	}[c]
}

// Query says what to count.
type Query struct {
	Workload *fleet.Workload
	// Selector limits the nodes.
	Selector fleet.Selector
	// Quota is the account of the workload's namespace. The zero value has no caps.
	Quota quota.Account
}

// nodes returns the nodes that the workload may use.
func (q Query) nodes(snap *place.Snapshot) []*fleet.NodeState {
	return slices.DeleteFunc(slices.Clone(snap.Nodes), func(n *fleet.NodeState) bool {
		return !q.Selector.Matches(n.Labels) || !suits(q.Workload, n.Node)
	})
}

// Slots counts the copies of a workload that can be reserved. Its only error is that of ctx.
func (a *Analyzer) Slots(ctx context.Context, snap *place.Snapshot, q Query) (*Count, error) {
	count := &Count{workload: q.Workload}
	if isIndependent(q.Workload) {
		a.sum(ctx, count, snap, q.nodes(snap))
	} else {
		count.simulate(ctx, snap, Query{Workload: q.Workload, Selector: q.Selector}, a.Pause)
	}
	count.applyQuota(ctx, snap, q)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if count.Now == mostSlots {
		count.Caveat = Uncountable
	}
	count.Exact = count.Caveat == NoCaveat
	return count, nil
}

// suits reports whether the node rules of any of a workload's groups admit a node.
func suits(w *fleet.Workload, n *fleet.Node) bool {
	return slices.ContainsFunc(w.Groups, func(g fleet.Group) bool { return place.Eligible(&g.NodeRules, n) })
}

// isIndependent reports whether a copy on one node has no bearing on any other node.
func isIndependent(w *fleet.Workload) bool {
	g := &w.Groups[0]
	rules := &g.PodRules
	return len(w.Groups) == 1 && g.Count == 1 && len(bindingKeys(w, g))+len(rules.Affinity)+len(rules.AntiAffinity)+len(rules.SharedClaims) == 0 &&
		!requiresSpread(g)
}

func requiresSpread(g *fleet.Group) bool {
	return slices.ContainsFunc(g.PodRules.Spread, func(s fleet.Spread) bool { return s.Required })
}

// bindingKeys returns the labels whose value a group's members must share with others.
func bindingKeys(w *fleet.Workload, g *fleet.Group) []string {
	keys := requiredKeys(slices.Concat(w.Within, g.Within))
	if g.Slices.Size > 0 {
		keys = append(keys, g.Slices.TopologyKey)
	}
	return keys
}

func requiredKeys(rules []fleet.Within) []string {
	var keys []string
	for _, within := range rules {
		if within.Required {
			keys = append(keys, within.TopologyKey)
		}
	}
	return keys
}

// sum counts each node by itself, reusing the counts of nodes that have not changed.
func (a *Analyzer) sum(ctx context.Context, count *Count, snap *place.Snapshot, nodes []*fleet.NodeState) {
	shape := count.workload.Groups[0].Shape
	repelled := repelledFrom(ctx, snap, count.workload)
	digest := fleet.DigestOf(shape.Key)
	count.Nodes = make([]NodeSlots, 0, len(nodes))
	for _, n := range nodes {
		if ctx.Err() != nil {
			return
		}
		if repelled[n.Name] {
			continue
		}
		onNode := a.nodeCount(n, shape, digest)
		count.Nodes = append(count.Nodes, onNode.NodeSlots)
		count.add(onNode.Slots)
		count.Caveat = cmp.Or(count.Caveat, onNode.caveat)
	}
}

// repelledFrom returns the nodes that other members' anti-affinity closes to a workload.
func repelledFrom(ctx context.Context, snap *place.Snapshot, w *fleet.Workload) map[string]bool {
	selects := func(term fleet.PodTerm) bool { return term.Selector.Matches(w.Groups[0].Labels) }
	repels := func(m *fleet.Member) bool { return slices.ContainsFunc(m.Spec().PodRules.AntiAffinity, selects) }
	if !slices.ContainsFunc(snap.Nodes, func(n *fleet.NodeState) bool { return slices.ContainsFunc(n.Members, repels) }) {
		return nil
	}
	// A member that asks for nothing is refused for the rules alone.
	probe := loneMember(w, 0)
	probe.Groups[0].Shape = fleet.NewShape(fleet.ShapeSpec{Containers: []fleet.Container{{}}, Alignment: fleet.AlignNone})
	repelled := map[string]bool{}
	for _, verdict := range snap.Fork().Explain(ctx, place.Request{Workload: probe}) {
		if verdict.Refusal != nil && verdict.Refusal.Cause == fleet.CauseAntiAffinity {
			repelled[verdict.Node] = true
		}
	}
	return repelled
}

// loneMember returns a workload of one member of a group, free of the gang's domains.
func loneMember(w *fleet.Workload, group int) *fleet.Workload {
	g := w.Groups[group]
	g.Count, g.MinCount, g.Within, g.Slices = 1, 0, nil, fleet.Slices{}
	return &fleet.Workload{Namespace: w.Namespace, Groups: []fleet.Group{g}, Strategy: w.Strategy}
}

// The bounds of a simulation.
const (
	mostCopiesSimulated  = 2000
	mostMembersSimulated = 50_000
)

// simulation is how a run of placements ended.
type simulation struct {
	copies int
	// noFit refused the next copy. It is nil where a bound ended the run.
	noFit     *place.NoFit
	overQuota bool
}

// placeCopies places up to so many copies, one after another, on a fork. It shows each to placed, if that is given.
func placeCopies(ctx context.Context, snap *place.Snapshot, q Query, most int, placed func([]*fleet.Member)) (run simulation) {
	request, fork := place.Request{Workload: q.Workload}, snap.Fork()
	if !q.Selector.IsEverything() {
		for _, n := range q.nodes(snap) {
			request.Nodes = append(request.Nodes, n.Name)
		}
	}
	for members := 0; run.copies < most && members < mostMembersSimulated; run.copies++ {
		answer, over := PlaceWithinQuota(ctx, fork, request, q.Quota, nil)
		if answer.NoFit != nil {
			return simulation{run.copies, answer.NoFit, over != nil}
		}
		for _, m := range answer.Members {
			fork.Add(m)
		}
		if placed != nil {
			placed(answer.Members)
		}
		q.Quota.Held = q.Quota.Held.Plus(quota.Held(answer.Members))
		members += len(answer.Members)
	}
	return run
}

func (s simulation) caveat() Caveat {
	switch {
	case s.noFit == nil:
		return SimulationStopped
	case s.noFit.GaveUp:
		return SearchGaveUp
	case s.copies == 0:
		return NoCaveat
	}
	return Simulated
}

func (c *Count) simulate(ctx context.Context, snap *place.Snapshot, q Query, pause func()) {
	nodes, position := q.nodes(snap), map[string]int{}
	if len(nodes) == 0 {
		return
	}
	for i, n := range nodes {
		position[n.Name] = i
		c.Nodes = append(c.Nodes, newNodeSlots(n, copiesByTotals(c.workload, nodes[i:i+1])))
	}
	c.ByTotals = copiesByTotals(c.workload, nodes)
	c.Caveat = placeCopies(ctx, snap, q, mostCopiesSimulated, func(members []*fleet.Member) {
		c.countCopy(members, position)
		pause()
	}).caveat()
	if c.Caveat == SimulationStopped {
		c.ByTotals = c.Now
		for i := range c.Nodes {
			c.Nodes[i].cutShort()
		}
	}
}

func (c *Count) countCopy(members []*fleet.Member, position map[string]int) {
	c.Now++
	var nodes []*fleet.NodeState
	for _, m := range members {
		nodes = append(nodes, c.Nodes[position[m.Node]].Node)
	}
	if nodes = slices.Compact(nodes); len(nodes) == 1 {
		c.Nodes[position[nodes[0].Name]].count(members...)
	} else {
		c.spanning = append(c.spanning, nodes)
	}
}

// copiesByTotals counts gangs by free totals, ignoring domains and rules between
// pods. Each group is bounded by its own members' room, and all by the sums.
func copiesByTotals(w *fleet.Workload, nodes []*fleet.NodeState) int {
	most := mostSlots
	for i := range w.Groups {
		g := &w.Groups[i]
		if g.Least() == 0 {
			continue
		}
		var members int
		for _, n := range nodes {
			if place.Eligible(&g.NodeRules, n.Node) {
				members += fit.RoomByTotals(n, g.Shape)
			}
		}
		most = min(most, members/g.Least())
	}
	for _, need := range quota.Least(w) {
		if free, limited := freeInAll(nodes, need.Resource); limited {
			most = min(most, int(free/need.Value))
		}
	}
	return most
}

// freeInAll sums what some nodes have free of a resource, if every one of them limits it.
func freeInAll(nodes []*fleet.NodeState, resource string) (free int64, limited bool) {
	for _, n := range nodes {
		if !n.Counts(resource) {
			return 0, false
		}
		free += n.Free(resource)
	}
	return free, true
}
