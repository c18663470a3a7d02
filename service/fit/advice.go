package fit

import (
	"fmt"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// Advice warns of usual mistakes in a shape, for the node that it is placed on.
func Advice(n *fleet.Node, s *fleet.Shape) []string {
	if n.Kind == fleet.KindKubelet {
		return kubelet.Advice(n, s)
	}
	var advice []string
	if s.WholeCores && s.ExclusiveCPUs == 0 {
		advice = append(advice, "wholeCores has no effect: only a Guaranteed member with whole CPUs gets CPUs of its own")
	}
	if n.Kind != fleet.KindDirect {
		return advice
	}
	if s.Alignment.Strict() && s.ExclusiveCPUs == 0 && s.SharedMilliCPU > 0 {
		advice = append(advice, "the member shares the CPUs of its NUMA nodes; for its own, set requests equal to limits and ask for whole CPUs")
	}
	threads := len(n.Machine.CPUs) / len(n.Machine.Cores)
	if threads > 1 && s.ExclusiveCPUs%threads != 0 && s.WholeCores {
		advice = append(advice, fmt.Sprintf("cores have %d threads here, so wholeCores holds %s idle", threads,
			fleet.Describe(fleet.ResourceCPU, int64(threads-s.ExclusiveCPUs%threads)*fleet.Whole)))
	}
	return advice
}
