// Package totals judges nodes that were imported without hardware: by their
// totals, as kube-scheduler's NodeResourcesFit does, and by the totals of each
// NUMA node where a NodeResourceTopology object gives them.
package totals

import (
	"github.com/topoplace/topoplace/service/fleet"
)

// Predict says whether a member fits, and on which NUMA nodes if that is known.
func Predict(n *fleet.NodeState, s *fleet.Shape) (fleet.Allocation, *fleet.Refusal) {
	if refusal := n.CheckTotals(s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if refusal := checkWithoutHardware(s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if n.Zones != nil {
		return onZones(n, s)
	}
	if s.Alignment.Strict() {
		return fleet.Allocation{}, fleet.NoTopology("the node's NUMA layout is unknown, so " + string(s.Alignment))
	}
	return fleet.Allocation{Containers: s.BareContainers(), Reached: fleet.AlignNone, Origin: fleet.Predicted, Certainty: fleet.CertaintyTotals}, nil
}

// checkWithoutHardware refuses what only an inventory could promise, and shares
// of a device, which Kubernetes has no way to grant.
func checkWithoutHardware(s *fleet.Shape) *fleet.Refusal {
	for i := range s.Containers {
		for _, amount := range s.Containers[i].Requests {
			if amount.Value%fleet.Whole != 0 && fleet.IsExtended(amount.Resource) {
				return &fleet.Refusal{Cause: fleet.CauseDeviceShare, Resource: amount.Resource, Need: amount.Value,
					Message: "needs " + fleet.Describe(amount.Resource, amount.Value) + "; only a direct node grants shares of a device"}
			}
		}
	}
	switch {
	case s.MemoryKind != "":
		return fleet.NoTopology("the node's kinds of memory are unknown, so memoryKind")
	case s.ExclusiveCPUs == 0:
	case s.WholeCores:
		return fleet.NoTopology("the node's cores are unknown, so wholeCores")
	case s.WholeL3:
		return fleet.NoTopology("the node's caches are unknown, so wholeL3")
	case s.CPUKind != "":
		return fleet.NoTopology("the node's kinds of CPU are unknown, so cpuKind")
	}
	return nil
}
