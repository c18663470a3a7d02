package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Pins reports whether a node has a kubelet that gives such a pod CPUs, memory or devices of its own.
func Pins(n *fleet.Node, s *fleet.Shape) bool { return n.Kubelet != nil && managed(n, s) }

// Lacks reports whether a pod was seen without some kind of resource that the
// kubelet should have given one of its containers. A kubelet lists a pod from
// before its admission, so that may only mean that it is not done yet.
func Lacks(n *fleet.Node, s *fleet.Shape, seen []fleet.ContainerAllocation) bool {
	if !Pins(n, s) {
		return false
	}
	return slices.ContainsFunc(s.Containers, func(c fleet.Container) bool {
		var got fleet.ContainerAllocation
		if at := slices.IndexFunc(seen, func(a fleet.ContainerAllocation) bool { return a.Name == c.Name }); at >= 0 {
			got = seen[at]
		}
		return exclusiveCPUs(n, s, &c) > 0 && got.CPUs.IsEmpty() ||
			pinsMemory(n, s) && c.Role != fleet.RoleInit && len(got.MemoryNUMA) == 0 ||
			slices.ContainsFunc(c.Requests, func(a fleet.Amount) bool {
				return poolOf(n, a.Resource) != nil && !slices.ContainsFunc(got.Devices, func(g fleet.DeviceGrant) bool { return g.Resource == a.Resource })
			})
	})
}
