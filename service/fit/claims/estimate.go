package claims

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// An Estimate is what counting alone tells of a shape's claims on a node. It is far cheaper than Fit.
type Estimate struct {
	node     *fleet.NodeState
	requests []fleet.DeviceRequest
	// joins is set where the node has one of the shape's shared claims already.
	joins bool
}

// EstimateOf reports false where the node's devices cannot meet the claims.
func EstimateOf(n *fleet.NodeState, s *fleet.Shape) (Estimate, bool) {
	if n.DRA == nil {
		return Estimate{}, false
	}
	d, refusal := demandOn(n, s)
	return Estimate{n, d.requests, len(d.joined) > 0}, refusal == nil && d.room > 0
}

// MayLieIn reports false if some request has too few open devices in these cells.
func (e Estimate) MayLieIn(cells fleet.CellMask) bool {
	enough := func(o fleet.DeviceOption) bool {
		count := 0
		for _, device := range o.Devices {
			if (o.Admin || e.node.Used.Claims.Open[device]) && e.node.Supply.Published[device].Cells&cells != 0 {
				count++
			}
		}
		return count >= o.Count
	}
	return !slices.ContainsFunc(e.requests, func(r fleet.DeviceRequest) bool { return !slices.ContainsFunc(r.Options, enough) })
}

// SurelyUnlinked reports that whatever the claims get has a pair of GPUs, and no pair that is linked.
// Where it cannot tell at a glance, it reports false.
func (e Estimate) SurelyUnlinked() bool {
	const mostCompared = 16
	n := e.node
	if e.joins {
		return false
	}
	gpuOf := func(device int) (int, bool) {
		same := n.Supply.Published[device].Same
		if len(same) == 0 {
			return 0, false
		}
		return same[0], n.Machine.Devices[same[0]].Kind == fleet.DeviceGPU
	}
	seen, gpus := make([]int, 0, mostCompared), make([]int, 0, mostCompared)
	hasPair := false
	for _, r := range e.requests {
		needsPair := true
		for _, o := range r.Options {
			needsPair = needsPair && o.Count >= 2
			for _, device := range o.Devices {
				gpu, isGPU := gpuOf(device)
				needsPair = needsPair && isGPU
				if o.Admin || n.DRA.Devices[device].Shareable || len(gpus) == mostCompared {
					return false
				}
				if !isGPU || !n.Used.Claims.Open[device] || slices.Contains(seen, device) {
					continue
				}
				if slices.ContainsFunc(gpus, func(other int) bool { return gpu == other || n.Machine.Linked(gpu, other) }) {
					return false
				}
				seen, gpus = append(seen, device), append(gpus, gpu)
			}
		}
		hasPair = hasPair || needsPair
	}
	return hasPair
}
