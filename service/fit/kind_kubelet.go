package fit

import (
	"cmp"

	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// kubeletKind is a node whose hardware is known, and whose kubelet chooses from it.
type kubeletKind struct{}

func (kubeletKind) compile(n *fleet.Node) error {
	config := *n.Report.Kubelet
	config.Version = n.KubeletVersion()
	policy, supply, err := kubelet.Compile(n.Machine, &config)
	if err != nil {
		policy = &fleet.KubeletPolicy{Topology: fleet.TopologyNone, Scope: fleet.ScopeContainer}
	}
	n.Kubelet, n.Supply = policy, supply
	n.Traits = fleet.Traits{
		PinsCPU: policy.StaticCPU, PinsMemory: policy.StaticMemory, Policy: fleet.Alignment(policy.Topology), PodScope: policy.Scope == fleet.ScopePod,
	}
	return fleet.Under("kubelet", err)
}

// fit predicts what the kubelet would choose. It cannot be asked for an
// alignment, pairs or kinds of hardware, so those are tests on the prediction.
func (kubeletKind) fit(n *fleet.NodeState, s *fleet.Shape, _ Preference) (fleet.Allocation, *fleet.Refusal) {
	a, refusal := kubelet.Predict(n, s)
	if refusal != nil {
		return a, refusal
	}
	cells, unaligned := describePlace(n, s, &a)
	switch {
	case !s.Alignment.Strict():
	case unaligned != "":
		return fleet.Allocation{}, fleet.Unaligned(s.Alignment, unaligned)
	case !direct.Meets(n, s, cells, a.CPUs, s.Alignment):
		return fleet.Allocation{}, fleet.Unaligned(s.Alignment, "the kubelet would use CPUs "+a.CPUs.String()+" and NUMA nodes "+fleet.NewCPUSet(a.NUMA...).String())
	}
	if refusal := direct.CheckPrediction(n.Machine, s, &a); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	noteLinkChoices(n, s, &a)
	if len(s.Pairings) > 0 {
		var paired bool
		a.Pairs, paired = direct.Pair(n, s, a.Devices)
		if !paired {
			return fleet.Allocation{}, direct.Unpaired(s)
		}
	}
	return a, nil
}

// noteLinkChoices adds a caveat where a device plugin could pick other free devices, which need not be linked.
func noteLinkChoices(n *fleet.NodeState, s *fleet.Shape, a *fleet.Allocation) {
	for _, resource := range s.LinkedDevices {
		pool, need := n.Machine.PoolOf(resource), s.Peak.Get(resource)
		if !pool.PartlyLinked || need <= fleet.Whole || need == n.Free(resource) {
			continue
		}
		a.Caveats = append(a.Caveats, fleet.NewReason(fleet.ReasonPluginDecidesLinks, resource))
		if a.Certainty == fleet.CertaintyExact {
			a.Certainty = fleet.CertaintyDeviceChoice
		}
	}
}

// assign takes the assignment as a report of what the kubelet has already chosen.
func (kubeletKind) assign(n *fleet.NodeState, s *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	if refusal := cmp.Or(direct.CheckAssignment(n, s, a), n.CheckTotals(s)); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	return ObservedAssignment(n, s, a), nil
}

func (kubeletKind) advice(n *fleet.Node, s *fleet.Shape) []string {
	return append(shapeAdvice(s), kubelet.Advice(n, s)...)
}

func (kubeletKind) pins(n *fleet.Node, s *fleet.Shape, resource string) bool {
	return len(s.PodRequests) == 0 && kubeletPins(n, s, resource)
}

// kubeletPins follows the CPU and Memory Managers, which pin only for Guaranteed pods.
func kubeletPins(n *fleet.Node, s *fleet.Shape, resource string) bool {
	if resource == fleet.ResourceCPU {
		return n.PinsCPU && s.ExclusiveCPUs > 0
	}
	return n.PinsMemory && s.QoS == fleet.Guaranteed
}

func (kubeletKind) followsTotals(_ *fleet.NodeState, s *fleet.Shape) bool {
	return asksOnlyAmounts(s) && s.QoS != fleet.Guaranteed
}

func (kubeletKind) dependsOnOrder(*fleet.NodeState, *fleet.Shape) bool { return false }
