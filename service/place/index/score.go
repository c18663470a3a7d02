package index

import (
	"math"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/interpod"
	"github.com/topoplace/topoplace/service/place/packing"
)

// Scores are penalties: zero is ideal. The preferences each run from 0 to
// worst and are summed by weight. The strategy's scores only break ties in
// that sum, which is how a workload's own preferences outrank packing.
const worst = interpod.WorstPenalty

// The weights of the preferences. The first four are kube-scheduler's defaults.
const (
	weightTaints       = 3
	weightNodeAffinity = 2
	weightPodAffinity  = 2
	weightSpread       = 2
	weightAlignment    = 1
	weightPairing      = 1
	weightLinks        = 1
	weightCertainty    = 1
	weightClaims       = 2
)

// Score is one named part of a candidate's score.
type Score struct {
	Name    string
	Penalty int64
	Weight  int
}

// taintPenalty grows with the PreferNoSchedule taints that are not tolerated.
func taintPenalty(rules *fleet.NodeRules, n *fleet.Node) int {
	untolerated := 0
	for _, taint := range n.Taints {
		if taint.Effect == fleet.PreferNoSchedule && !rules.Tolerates(taint) {
			untolerated++
		}
	}
	if untolerated == 0 {
		return 0
	}
	// The first taint matters most, and each further one still counts.
	return min(worst, worst*3/4+untolerated*worst/20)
}

// nodeAffinityPenalty is the share of the preferred weight that the node misses.
func nodeAffinityPenalty(rules *fleet.NodeRules, n *fleet.Node) int {
	missed, total := 0, 0
	for i := range rules.Preferred {
		term := &rules.Preferred[i]
		total += term.Weight
		if !term.Matches(n) {
			missed += term.Weight
		}
	}
	if missed == 0 {
		return 0
	}
	return (missed*worst + total - 1) / total
}

// The alignment penalties. oneSocket and severalSockets are for two NUMA nodes, and spanPenalty adds to them for more.
const (
	oneNUMANode    = 0
	oneSocket      = worst / 2
	severalSockets = worst * 3 / 4
	// unaligned is for a member that may end up anywhere on the machine.
	unaligned = worst
)

// spanPenalty grows with the number of NUMA nodes beyond two, and stays below the step from one socket to several.
func spanPenalty(numaNodes int) int {
	return max(0, numaNodes-2) * (severalSockets - oneSocket) / max(1, numaNodes)
}

// alignmentPenalty grows with the distance that an allocation spans.
func alignmentPenalty(n *need, a *fleet.Allocation) int {
	switch {
	case !n.aligns, a.Reached == fleet.AlignSingleNUMANode, !n.pinned && len(a.NUMA) == 1:
		return oneNUMANode
	case a.Reached == fleet.AlignSingleSocket:
		return oneSocket + spanPenalty(len(a.NUMA))
	case len(a.NUMA) > 1:
		return severalSockets + spanPenalty(len(a.NUMA))
	}
	return unaligned
}

// linksPenalty is the share of the pairs among some devices that NVLink or XGMI does not join.
func linksPenalty(devices int64, linkedPairs int) int {
	if devices < 2 {
		return 0
	}
	pairs := float64(devices) * float64(devices-1) / 2
	return max(0, int(math.Ceil(worst*(pairs-float64(linkedPairs))/pairs)))
}

// leastLinksPenalty is a lower bound on linksPenalty here, from the most peers that a main device has.
func (r *summary) leastLinksPenalty(devices int64) int {
	return linksPenalty(devices, int(devices*min(devices-1, int64(r.mostPeers))/2))
}

// linksPenaltyOf rates the main devices of an allocation on the node.
func (r *summary) linksPenaltyOf(devices int64, a *fleet.Allocation) int {
	if devices < 2 {
		return 0
	}
	return linksPenalty(devices, fit.LinkedPairs(r.state.Node, a, r.main.Value()))
}

// lostLinkLoss is the loss of capacity in taking one device away from its idle
// peer. As the least that counts, it decides only between nodes that pack alike.
func (r *summary) lostLinkLoss(main *otherNeed) int64 {
	if r.breaksLink && main.whole == 1 {
		return 2 * packing.LossStep
	}
	return 0
}

// pairingPenalty grows with how far the worst pair falls short of the closeness preferred.
func pairingPenalty(s *fleet.Shape, a *fleet.Allocation) int {
	steps := 0
	for _, pairing := range s.Pairings {
		for _, pair := range a.Pairs {
			if pair.Device.Resource == pairing.Resource && pair.With.Resource == pairing.With {
				steps = max(steps, int(pair.Reached-pairing.Within))
			}
		}
	}
	return steps * worst / int(fleet.SameMachine)
}

// AsGood reports whether an allocation is aligned, paired and linked at least as well as another on the same node.
func AsGood(node *fleet.Node, s *fleet.Shape, a, other *fleet.Allocation) bool {
	for _, amount := range s.Peak {
		if fit.LinkedPairs(node, a, amount.Resource) < fit.LinkedPairs(node, other, amount.Resource) {
			return false
		}
	}
	n := newNeed(s, fleet.StrategyPack)
	return alignmentPenalty(n, a) <= alignmentPenalty(n, other) && pairingPenalty(s, a) <= pairingPenalty(s, other) &&
		claimsPenalty(node, a) <= claimsPenalty(node, other)
}

// unlinkedClaims is the penalty of claimed GPUs of which no two are linked.
const unlinkedClaims = worst / 3

// claimsPenalty grows with each better option that a request had to pass over, and less with claimed GPUs that are not linked.
func claimsPenalty(n *fleet.Node, a *fleet.Allocation) int {
	if len(a.Claims) == 0 {
		return 0
	}
	fallbacks := 0
	for i := range a.Claims {
		fallbacks += a.Claims[i].Fallbacks
	}
	if fallbacks > 0 {
		return worst - worst/2/fallbacks
	}
	pairs, linked := claims.LinkedPairs(n, a)
	return unlinkedClaims * (pairs - linked) / max(1, pairs)
}

// certaintyPenalty steers away from nodes where the kubelet might yet decide otherwise. A granted
// place follows what a device plugin picks, and no pick gets its pod rejected.
func certaintyPenalty(a *fleet.Allocation) int {
	if a.Origin != fleet.Granted && (a.Certainty == fleet.CertaintyTiming || a.Certainty == fleet.CertaintyDeviceChoice) {
		return worst
	}
	return 0
}

// The fields of a packing order, most significant first.
const (
	lossBits        = 15
	devicesLeftBits = 14
	cpuLeftBits     = 14
	memoryLeftBits  = 8
	// CPUs left are compared in about eighths, and memory in steps of 16 GiB.
	cpuLeftShift, memoryLeftShift = 7, 34
)

// packingOrder prefers the least loss of future capacity, then the place that
// is left with the fewest devices, then the fewest CPUs, then the least memory.
func packingOrder(loss, deviceMilliLeft, milliCPULeft, memoryLeft int64) uint64 {
	// The loss is that of the node and of a NUMA node, added up.
	const step = 2 * packing.LossStep
	order := field((loss+step/2)/step, lossBits)<<devicesLeftBits | field(deviceMilliLeft>>2, devicesLeftBits)
	order = order<<cpuLeftBits | field(milliCPULeft>>cpuLeftShift, cpuLeftBits)
	return order<<memoryLeftBits | field(memoryLeft>>memoryLeftShift, memoryLeftBits)
}

// lendingOrder prefers the node with most to spare, whatever the strategy. Ordinary
// work is packed on the others, so that is where reclaimable work is left alone longest.
func (r *summary) lendingOrder() uint64 {
	const mostMilliCPU, mostMemory = 1 << (cpuLeftBits + cpuLeftShift), 1 << (memoryLeftBits + memoryLeftShift)
	return packingOrder(0, 0, mostMilliCPU-r.state.Free(fleet.ResourceReclaimableCPU), mostMemory-r.state.Free(fleet.ResourceReclaimableMemory))
}

func packingLoss(k key) int64 {
	return int64(k.order() >> (devicesLeftBits + cpuLeftBits + memoryLeftBits))
}

func field(value int64, bits int) uint64 { return uint64(min(max(value, 0), 1<<bits-1)) }

// spreadScale is a full node, in the scores of the spread strategy.
const spreadScale = 10000

// spreadScores returns the mean share of the node that would be allocated, and
// half the gap between its fullest and its emptiest resource.
func (r *summary) spreadScores(n *need, deviceMilli int64) (leastAllocated, balanced int64) {
	var sum, count, low, high int64 = 0, 0, spreadScale, 0
	include := func(free, total int64) {
		if total > 0 {
			used := spreadScale - max(0, free)*spreadScale/total
			sum, count, low, high = sum+used, count+1, min(low, used), max(high, used)
		}
	}
	include(r.milliCPU-n.milliCPU, r.totalMilliCPU)
	include((r.memory-n.memory)>>20, r.totalMemory>>20)
	if deviceMilli > 0 {
		include(r.deviceMilli-deviceMilli, r.totalDeviceMilli)
	}
	if count == 0 {
		return 0, 0
	}
	return sum / count, (high - low) / 2
}

// spreadOrder prefers the emptiest and most even node, then the one with the fewest members.
func (r *summary) spreadOrder(n *need, deviceMilli int64) uint64 {
	const memberBits = 16
	leastAllocated, balanced := r.spreadScores(n, deviceMilli)
	return uint64(max(0, leastAllocated+balanced))<<memberBits | field(int64(r.members), memberBits)
}
