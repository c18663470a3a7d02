package claims

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// maxSeeds bounds the sets that are grown in one part of the machine, and maxWeighed
	// the devices that are compared pair by pair.
	maxSeeds   = 16
	maxWeighed = 256
	// partnerFactor makes a NIC follow the GPUs that have none yet, rather than the other NICs.
	partnerFactor = 32
)

// A chooser picks the devices of one member on one node.
type chooser struct {
	demand
	node  *fleet.NodeState
	shape *fleet.Shape
	// bases are the choices for all else that the member needs, such as CPUs and memory.
	bases []fleet.Allocation
	// candidates are the open devices that some request accepts. Devices are positions in the inventory.
	candidates []int
	// position is the inverse of candidates, and -1 for other devices.
	position []int
	// weights rates each two candidates. It is nil where there are too many.
	weights [][]int64
	// overlaps and neighbours are by candidate: how many open devices its counters would rule
	// out, and the sum of its weights to the other candidates of its driver.
	overlaps, neighbours []int64
}

// An outcome is a set of devices, with the CPUs and memory that suit it best.
type outcome struct {
	claims  []fleet.ClaimAllocation
	base    *fleet.Allocation
	cells   fleet.CellMask
	reached fleet.Alignment
	cost    cost
}

// A cost ranks outcomes. Lower is better, field by field.
type cost [6]int64

const (
	// costInvalid is 1 for an outcome that breaks the member's alignment.
	costInvalid = iota
	costFallbacks
	costWidth
	costDistance
	// Taking devices that overlap few, and lie near few, leaves the large and the linked ones for later.
	costOverlaps
	costNeighbours
)

func (c cost) compare(other cost) int { return slices.Compare(c[:], other[:]) }

// An ordering is a promising order of the devices in one part of the machine.
type ordering struct {
	part  fleet.CellMask
	order []int
	cost  cost
}

// anywhere is the part that also has the devices of unknown locality.
const anywhere = ^fleet.CellMask(0)

func newChooser(n *fleet.NodeState, s *fleet.Shape, d demand, bases []fleet.Allocation, named []fleet.DeviceGrant) *chooser {
	c := &chooser{demand: d, node: n, shape: s, bases: bases, position: slices.Repeat([]int{-1}, len(n.DRA.Devices))}
	for _, r := range d.requests {
		for _, o := range r.Options {
			for _, device := range o.Devices {
				if c.position[device] < 0 && c.mayTake(device, named) {
					c.position[device], c.candidates = len(c.candidates), append(c.candidates, device)
				}
			}
		}
	}
	c.overlaps, c.neighbours = make([]int64, len(c.candidates)), make([]int64, len(c.candidates))
	if len(c.candidates) <= maxWeighed {
		c.weigh()
	}
	return c
}

func (c *chooser) mayTake(device int, named []fleet.DeviceGrant) bool {
	n, ref := c.node, c.node.DRA.Devices[device].DeviceRef
	if slices.ContainsFunc(named, func(g fleet.DeviceGrant) bool { return g.Resource == ref.Resource }) &&
		!slices.ContainsFunc(named, func(g fleet.DeviceGrant) bool { return g.DeviceRef == ref }) {
		return false
	}
	// A device plugin may pick any device of a resource that the member itself asks for.
	pluginMayPick := func(same int) bool { return !n.Steerable && c.shape.Peak.Get(n.Machine.Devices[same].Resource) > 0 }
	return n.Used.Claims.Open[device] && !isGranted(n.Node, device, c.bases[0].Devices) && !slices.ContainsFunc(n.Supply.Published[device].Same, pluginMayPick)
}

func (c *chooser) weigh() {
	c.weights = make([][]int64, len(c.candidates))
	for a, device := range c.candidates {
		c.weights[a] = make([]int64, len(c.candidates))
		for b, other := range c.candidates[:a] {
			weight := c.weight(device, other)
			c.weights[a][b], c.weights[b][a] = weight, weight
			if c.sameDriver(device, other) {
				c.neighbours[a] += weight
				c.neighbours[b] += weight
			}
		}
		if len(c.node.DRA.Devices[device].Consumes) == 0 {
			continue
		}
		for other, isOpen := range c.node.Used.Claims.Open {
			if isOpen && other != device && c.exclude(device, other) {
				c.overlaps[a]++
			}
		}
	}
}

func (c *chooser) sameDriver(a, b int) bool {
	return c.node.DRA.Devices[a].Resource == c.node.DRA.Devices[b].Resource
}

// weight rates how well two devices are connected, by the agent's hardware or else by what their drivers say.
func (c *chooser) weight(a, b int) int64 {
	x, y := &c.node.Supply.Published[a], &c.node.Supply.Published[b]
	switch {
	case len(x.Same) > 0 && len(y.Same) > 0:
		return direct.LinkWeight(c.node.Machine, x.Same[0], y.Same[0])
	case equal(c.node.DRA.Devices[a].PCIeRoot, c.node.DRA.Devices[b].PCIeRoot):
		return direct.PathWeight(fleet.SameRootComplex)
	case x.Cells&y.Cells != 0:
		return direct.PathWeight(fleet.SameNUMANode)
	}
	return 0
}

// exclude reports whether two devices together need more of some counter than is left.
func (c *chooser) exclude(a, b int) bool {
	x, y := c.node.DRA.Devices[a].Consumes, c.node.DRA.Devices[b].Consumes
	for len(x) > 0 && len(y) > 0 {
		switch {
		case x[0].Counter < y[0].Counter:
			x = x[1:]
		case x[0].Counter > y[0].Counter:
			y = y[1:]
		case x[0].Amount+y[0].Amount > c.node.Used.Claims.Counters[x[0].Counter]:
			return true
		default:
			x, y = x[1:], y[1:]
		}
	}
	return false
}

// choose has the allocator try the orderings, best first, until none promises more than has been found.
func (c *chooser) choose() (*outcome, *fleet.Refusal) {
	var orderings []ordering
	for _, part := range c.parts() {
		orderings = append(orderings, c.orderingsIn(part)...)
	}
	slices.SortStableFunc(orderings, func(a, b ordering) int { return a.cost.compare(b.cost) })
	var best *outcome
	var refusal *fleet.Refusal
	var failed []fleet.CellMask
	for _, p := range orderings {
		if best != nil && best.cost.compare(p.cost) <= 0 {
			break
		}
		if slices.Contains(failed, p.part) {
			continue
		}
		claims, refused := c.node.DRA.Allocator.Allocate(c.fresh, c.node.Used.Claims.Claims, p.order)
		if refused != nil {
			// Another order of the same devices would fail too.
			failed = append(failed, p.part)
			if p.part == anywhere || refused.Cause == fleet.CauseSearchLimit {
				refusal = refused
			}
			continue
		}
		if found := c.rateClaims(claims); best == nil || found.cost.compare(best.cost) < 0 {
			best = found
		}
	}
	if best == nil || best.cost[costInvalid] > 0 {
		return nil, cmp.Or(refusal, fleet.Unaligned(c.shape.Alignment, "the devices that it could claim are not known to lie with its CPUs and memory"))
	}
	return best, nil
}

// parts returns the sets of cells, one of which must have all the member's devices.
func (c *chooser) parts() (parts []fleet.CellMask) {
	switch m := c.node.Machine; {
	case c.shape.Alignment == fleet.AlignSingleNUMANode:
		for i := range c.bases {
			parts = append(parts, c.node.PublishedCells(c.bases[i].NUMA))
		}
	case c.shape.Alignment == fleet.AlignSingleSocket && m != nil:
		for _, socket := range m.Sockets {
			parts = append(parts, socket.Cells)
		}
	default:
		return []fleet.CellMask{anywhere}
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// orderingsIn grows a set from each of some devices of the largest request.
func (c *chooser) orderingsIn(part fleet.CellMask) (orderings []ordering) {
	usable := slices.DeleteFunc(slices.Clone(c.candidates), func(device int) bool {
		return part != anywhere && c.node.Supply.Published[device].Cells&part == 0
	})
	slices.SortFunc(usable, func(a, b int) int {
		x, y := c.position[a], c.position[b]
		return cmp.Or(cmp.Compare(c.overlaps[x], c.overlaps[y]), cmp.Compare(c.node.Used.Claims.FreeMilli[a], c.node.Used.Claims.FreeMilli[b]),
			cmp.Compare(c.neighbours[x], c.neighbours[y]), cmp.Compare(a, b))
	})
	var needs []fleet.DeviceOption
	var fallbacks int
	for _, r := range c.requests {
		for i, o := range r.Options {
			o.Devices = slices.DeleteFunc(slices.Clone(usable), func(device int) bool { return !slices.Contains(o.Devices, device) })
			if !o.Admin && o.Count > 0 && len(o.Devices) >= o.Count {
				needs, fallbacks = append(needs, o), fallbacks+i
				break
			}
		}
	}
	slices.SortStableFunc(needs, func(a, b fleet.DeviceOption) int { return cmp.Compare(b.Count, a.Count) })
	if len(needs) == 0 || c.weights == nil {
		return []ordering{{part: part, order: usable}}
	}
	var seen [][]int
	for i := range min(maxSeeds, len(needs[0].Devices)) {
		// With too many to try, the seeds are spread over them all.
		seed := needs[0].Devices[i*len(needs[0].Devices)/min(maxSeeds, len(needs[0].Devices))]
		set := c.grow(seed, needs)
		sorted := slices.Sorted(slices.Values(set))
		if slices.ContainsFunc(seen, func(other []int) bool { return slices.Equal(other, sorted) }) {
			continue
		}
		seen = append(seen, sorted)
		rest := slices.DeleteFunc(slices.Clone(usable), func(device int) bool { return slices.Contains(set, device) })
		pull := make([]int64, len(c.candidates))
		for _, device := range rest {
			pull[c.position[device]] = c.gain(set, device)
		}
		slices.SortStableFunc(rest, func(a, b int) int { return cmp.Compare(pull[c.position[b]], pull[c.position[a]]) })
		p := ordering{part: part, order: slices.Concat(set, rest), cost: c.rate(set).cost}
		p.cost[costFallbacks] = int64(fallbacks)
		orderings = append(orderings, p)
	}
	return orderings
}

// grow adds to one device, need by need, those that gain the set most. It ignores the claims' constraints.
func (c *chooser) grow(seed int, needs []fleet.DeviceOption) []int {
	set := []int{seed}
	for i, need := range needs {
		if i == 0 {
			need.Count--
		}
		for range need.Count {
			next, most := -1, int64(-1)
			for _, device := range need.Devices {
				if slices.ContainsFunc(set, func(taken int) bool { return taken == device || c.exclude(taken, device) }) {
					continue
				}
				if gain := c.gain(set, device); gain > most {
					next, most = device, gain
				}
			}
			if next >= 0 {
				set = append(set, next)
			}
		}
	}
	return set
}

// gain is a candidate's links to a set's devices of its own driver, and how much closer it brings the others to a partner.
func (c *chooser) gain(set []int, device int) (gain int64) {
	row := c.weights[c.position[device]]
	for _, other := range set {
		weight := row[c.position[other]]
		if c.sameDriver(device, other) {
			gain += weight
		} else {
			gain += partnerFactor * max(0, weight-c.partnerWeight(set, other))
		}
	}
	return gain
}

// partnerWeight rates a candidate's closest device of another driver in a set.
func (c *chooser) partnerWeight(set []int, device int) (best int64) {
	row := c.weights[c.position[device]]
	for _, other := range set {
		if weight := row[c.position[other]]; weight > best && !c.sameDriver(device, other) {
			best = weight
		}
	}
	return best
}

func (c *chooser) rateClaims(claims []fleet.ClaimAllocation) *outcome {
	var set []int
	var fallbacks int
	for _, claim := range claims {
		fallbacks += claim.Fallbacks
		for _, d := range claim.Devices {
			if !d.Admin {
				set = append(set, c.node.DRA.Index[d.DeviceRef])
			}
		}
	}
	o := c.rate(set)
	o.claims, o.cost[costFallbacks] = slices.Concat(claims, c.joined), int64(fallbacks)
	return o
}

// rate finds the best base for some candidates, and the cost of the two.
func (c *chooser) rate(set []int) *outcome {
	all := slices.Clone(set)
	for _, claim := range c.joined {
		for _, d := range claim.Devices {
			if device, known := c.node.DRA.Index[d.DeviceRef]; known && !d.Admin {
				all = append(all, device)
			}
		}
	}
	var best *outcome
	for i := range c.bases {
		if o := c.align(&c.bases[i], all); best == nil || o.cost.compare(best.cost) < 0 {
			best = o
		}
	}
	for i, device := range set {
		at := c.position[device]
		best.cost[costOverlaps] += c.overlaps[at]*fleet.Whole + c.node.Used.Claims.FreeMilli[device]
		best.cost[costNeighbours] += c.neighbours[at]
		if c.weights == nil {
			continue
		}
		best.cost[costDistance] -= partnerFactor * c.partnerWeight(set, device)
		for _, other := range set[:i] {
			if c.sameDriver(device, other) {
				best.cost[costDistance] -= c.weights[at][c.position[other]]
			}
		}
	}
	return best
}

// align works out where a member lies with one base and some devices.
func (c *chooser) align(base *fleet.Allocation, devices []int) *outcome {
	n := c.node
	own := n.PublishedCells(base.NUMA)
	o := &outcome{base: base, cells: own, reached: base.Reached}
	for _, device := range devices {
		switch cells := n.Supply.Published[device].Cells; {
		case cells == 0:
			o.reached = fleet.AlignNone
		case cells&o.cells == 0:
			o.cells |= fleet.OneCell(cells.First())
		}
		if isGranted(n.Node, device, base.Devices) {
			o.cost[costInvalid] = 1
		}
	}
	located := o.reached != fleet.AlignNone
	meets := located && o.cells == own
	switch {
	case !located || meets:
	case n.Machine == nil:
		o.reached = fleet.AlignNone
	default:
		o.reached = direct.Reached(n, c.shape, o.cells, base.CPUs)
		meets = direct.Meets(n, c.shape, o.cells, base.CPUs, c.shape.Alignment)
		if o.cells.Len() <= c.fewestCells(devices) {
			meets = meets || c.shape.Alignment == fleet.AlignRestricted
			if o.reached == fleet.AlignNone {
				o.reached = fleet.AlignRestricted
			}
		}
	}
	if c.shape.Alignment.Strict() && !meets {
		o.cost[costInvalid] = 1
	}
	if c.shape.Alignment != fleet.AlignNone {
		o.cost[costWidth] = int64(o.cells.Len())
	}
	return o
}

// fewestCells returns how many cells as many devices of each driver would need on the empty machine.
func (c *chooser) fewestCells(devices []int) (fewest int) {
	counts := map[string]int64{}
	for _, device := range devices {
		counts[c.node.DRA.Devices[device].Resource] += fleet.Whole
	}
	for driver, count := range counts {
		most := int64(fleet.Whole)
		for cell := range c.node.Machine.Cells {
			most = max(most, c.node.CellSpace(cell, driver).Supply)
		}
		fewest = max(fewest, int((count+most-1)/most))
	}
	return fewest
}
