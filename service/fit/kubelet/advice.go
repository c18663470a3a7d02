package kubelet

import (
	"fmt"

	"github.com/topoplace/topoplace/service/fleet"
)

// Advice warns where a pod will get less from this kubelet than its author may expect.
func Advice(n *fleet.Node, s *fleet.Shape) []string {
	advice := cpuAdvice(n, s)
	policy := n.Kubelet
	switch {
	case len(n.Machine.Cells) == 1 || !managed(n, s):
	case policy.Topology == fleet.TopologyNone:
		advice = append(advice, "the node's topologyManagerPolicy is none, so the kubelet aligns nothing: CPUs, memory and devices can land on different NUMA nodes")
	case pinsCPUs(n, s) && !policy.StaticMemory:
		advice = append(advice, "the node's memoryManagerPolicy is None, so memory is not pinned to the CPUs' NUMA nodes")
	}
	return advice
}

func cpuAdvice(n *fleet.Node, s *fleet.Shape) []string {
	switch static := n.Kubelet.StaticCPU; {
	case !static && s.ExclusiveCPUs > 0:
		return []string{"the node's cpuManagerPolicy is none, so the pod gets no exclusive CPUs"}
	case !static || s.Peak.Get(fleet.ResourceCPU) == 0 && !takesDevices(n, s):
		return nil
	case len(s.PodRequests) > 0:
		return []string{"the pod has pod-level resources, so it gets no exclusive CPUs"}
	case s.QoS != fleet.Guaranteed:
		return []string{fmt.Sprintf("the pod is %s, not Guaranteed, so it gets no exclusive CPUs: "+
			"give every container, init containers too, CPU and memory limits equal to its requests", s.QoS)}
	}
	var advice []string
	for i := range s.Containers {
		c := &s.Containers[i]
		switch cpu := c.Requests.Get(fleet.ResourceCPU); {
		case c.Role != fleet.RoleApp || s.ExclusiveCPUsOf(c) > 0:
		case cpu == 0:
			advice = append(advice, fmt.Sprintf("container %s asks for no CPUs, so it runs on the shared ones, which may be far from its devices", c.Name))
		default:
			advice = append(advice, fmt.Sprintf("container %s asks for %s, not a whole number, so it gets no exclusive CPUs",
				c.Name, fleet.Describe(fleet.ResourceCPU, cpu)))
		}
	}
	return advice
}
