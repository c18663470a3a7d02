package direct

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// maxWeighed is the most free devices whose links are compared pair by pair.
	maxWeighed = 72
	// maxEnumerated is the most candidates for which every combination can be tried.
	maxEnumerated = 14
	// fabricWeight puts any NVLink or XGMI link above all PCIe paths, and
	// two linked pairs above one pair with twice the lanes.
	fabricWeight = 1_000_000
	// laneMBPerSecond stands in where a link's bandwidth is unknown.
	laneMBPerSecond = 25_000
)

// pathWeights rates two devices by their closeness, where no fabric joins them.
var pathWeights = [...]int64{fleet.SamePCIeSwitch: 512, fleet.SameRootComplex: 64, fleet.SameNUMANode: 8, fleet.SameSocket: 1, fleet.SameMachine: 0}

// PathWeight rates two devices by their closeness alone, on the scale of LinkWeight.
func PathWeight(c fleet.Closeness) int64 { return pathWeights[c] }

// LinkWeight rates how well two devices, given by index, are connected.
func LinkWeight(m *fleet.Machine, a, b int) int64 {
	weight := pathWeights[m.Closeness(a, b)]
	var bandwidth int64
	for _, link := range m.LinksBetween(a, b) {
		if !link.Kind.IsFabric() {
			continue
		}
		rate := link.MBPerSecond
		if rate == 0 {
			rate = int64(min(max(link.Lanes, 1), 1024)) * laneMBPerSecond
		}
		bandwidth = max(bandwidth, min(rate, 1<<32))
	}
	if bandwidth > 0 {
		weight += fabricWeight + bandwidth
	}
	return weight
}

// weigh reports whether links can tell a pool's choices within a set of cells
// apart, and if so makes sure that its weights are known.
func (s *solver) weigh(p *pool, set fleet.CellMask) bool {
	n := len(p.candidates)
	if s.idle || p.wholes == 0 || n < 2 || n > maxWeighed || s.machine.Devices[p.candidates[0].device].Kind == fleet.DeviceNIC {
		return false
	}
	if len(s.machine.Links) == 0 && !s.variesIn(p, set) {
		return false
	}
	if len(p.weights) == 0 {
		s.fillWeights(p)
		if n > maxEnumerated && len(p.chosen) == 0 && len(p.best) == 0 {
			p.clusterCandidates()
			s.fillWeights(p)
		}
	}
	return true
}

// variesIn reports whether any candidate in the set has a PCIe path, or lies elsewhere than another.
func (s *solver) variesIn(p *pool, set fleet.CellMask) bool {
	var seen fleet.CellMask
	for i, o := range p.candidates {
		if !p.within(i, set) {
			continue
		}
		if len(s.machine.Devices[o.device].PCIPath) > 0 || seen != 0 && o.cells != seen {
			return true
		}
		seen = o.cells
	}
	return false
}

// fillWeights fills the matrix. The diagonal holds each candidate's links to all other idle devices.
func (s *solver) fillWeights(p *pool) {
	n := len(p.candidates)
	p.weights = slices.Grow(p.weights[:0], n*n)[:n*n]
	clear(p.weights)
	for a := range n {
		for b := range a {
			if p.candidates[a].free == fleet.Whole && p.candidates[b].free == fleet.Whole {
				w := LinkWeight(s.machine, p.candidates[a].device, p.candidates[b].device)
				p.weights[a*n+b], p.weights[b*n+a] = w, w
				p.weights[a*n+a] += w
				p.weights[b*n+b] += w
			}
		}
	}
}

// clusterCandidates moves a well-linked set to the front. With many candidates the
// search sees only the first combinations, so it should start from a good one.
func (p *pool) clusterCandidates() {
	n := len(p.candidates)
	var best []int
	var bestCost deviceCost
	for seed := range n {
		set, cost := p.growFrom(seed)
		if best == nil || cost.compare(bestCost) < 0 {
			best, bestCost = set, cost
		}
	}
	ordered := make([]candidate, 0, n)
	for _, front := range [...]bool{true, false} {
		for i := range n {
			if slices.Contains(best, i) == front {
				ordered = append(ordered, p.candidates[i])
			}
		}
	}
	copy(p.candidates, ordered)
}

// growFrom adds to one candidate those that are best linked to the set so far.
func (p *pool) growFrom(seed int) (set []int, cost deviceCost) {
	n := len(p.candidates)
	attraction := make([]int64, n)
	for next := seed; len(set) < min(p.wholes, n); next = slices.Index(attraction, slices.Max(attraction)) {
		set = append(set, next)
		cost.links -= attraction[next]
		cost.cut += p.weights[next*n+next]
		attraction[next] = -1
		for i := range attraction {
			if attraction[i] >= 0 {
				attraction[i] += p.weights[next*n+i]
			}
		}
	}
	return set, cost
}

// addLinks adds to the cost what choosing one more candidate brings.
func (p *pool) addLinks(candidate int, cost *deviceCost) {
	row := p.weights[candidate*len(p.candidates):]
	for _, other := range p.chosen {
		cost.links -= row[other]
	}
	cost.cut += row[candidate]
}

// findComponents numbers the sets of candidates that links join.
func (p *pool) findComponents(m *fleet.Machine) {
	position := make(map[int]int, len(p.candidates))
	for i, c := range p.candidates {
		position[c.device] = i
	}
	var visit func(device, component int)
	visit = func(device, component int) {
		if i, unseen := position[device]; unseen {
			delete(position, device)
			p.candidates[i].component = component
			for _, peer := range m.Peers[device] {
				visit(peer, component)
			}
		}
	}
	for i, c := range p.candidates {
		visit(c.device, i)
	}
}

// canJoin is a quick test that spares the search the sets of a linked pool that cannot be joined.
func (s *solver) canJoin(p *pool, candidate int) bool {
	if !p.linked || len(p.chosen) == 0 || p.candidates[candidate].component == p.candidates[p.chosen[0]].component {
		return true
	}
	s.cells.unlinked = p.resource
	return false
}

// joined reports whether a pool's chosen devices are linked, if they must be.
func (s *solver) joined(p *pool) bool {
	if !p.linked {
		return true
	}
	var devices []int
	for _, chosen := range p.distinct() {
		devices = append(devices, p.candidates[chosen].device)
	}
	if s.machine.Joined(devices) {
		return true
	}
	s.cells.unlinked = p.resource
	return false
}
