package kubelet

import "github.com/topoplace/topoplace/service/fleet"

// AfterRejection returns the memory groups once a rejected pod is cleaned up.
// What its first containers were given comes back from the lowest NUMA node
// first, and a group that they broke stays broken.
func AfterRejection(n *fleet.NodeState, s *fleet.Shape) fleet.MemoryGroups {
	a, _ := admit(n, managersOf(n), s, newBudget())
	m := &fleet.Member{Held: true, Workload: &fleet.Workload{Groups: []fleet.Group{{Shape: s}}}}
	m.Containers = a.containers
	return Release(n.With(m, a.memory.stored(n.Machine)), m)
}
