package fit

import (
	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// onKubelet predicts what the kubelet would choose. It cannot be asked for an
// alignment or for pairs, so those are tests on the prediction.
func onKubelet(n *fleet.NodeState, s *fleet.Shape) (fleet.Allocation, *fleet.Refusal) {
	a, refusal := kubelet.Predict(n, s)
	if refusal != nil {
		return a, refusal
	}
	cells, loose := describePlace(n, s, &a)
	switch {
	case !s.Alignment.Strict():
	case loose != "":
		return fleet.Allocation{}, unaligned(s, loose)
	case !direct.Meets(n, s, cells, a.CPUs, s.Alignment):
		return fleet.Allocation{}, unaligned(s, "the kubelet would use CPUs "+a.CPUs.String()+" and NUMA nodes "+fleet.NewCPUSet(a.NUMA...).String())
	}
	if len(s.Pairings) > 0 {
		var paired bool
		if a.Pairs, paired = direct.Pair(n, s, a.Devices); !paired {
			return fleet.Allocation{}, direct.Unpaired(s)
		}
	}
	return a, nil
}
