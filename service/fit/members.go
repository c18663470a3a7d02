package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// Add returns the node's state with one more member.
func Add(n *fleet.NodeState, m *fleet.Member) *fleet.NodeState {
	return n.With(m, kubelet.Admit(n, m))
}

// Remove returns the node's state without a member. If the node does not have it, nothing changes.
func Remove(n *fleet.NodeState, m *fleet.Member) *fleet.NodeState {
	if !slices.Contains(n.Members, m) {
		return n
	}
	return n.Without(m, kubelet.Release(n, m))
}

// Replace swaps a member for its next version: confirmed, degraded, terminating or observed.
func Replace(n *fleet.NodeState, old, next *fleet.Member) *fleet.NodeState {
	sameMemory := slices.EqualFunc(old.Containers, next.Containers, func(a, b fleet.ContainerAllocation) bool {
		return slices.Equal(a.MemoryNUMA, b.MemoryNUMA)
	})
	if !sameMemory || next.Held && !old.Held || !slices.Contains(n.Members, old) {
		return Add(Remove(n, old), next)
	}
	// Releasing and admitting again would rewrite a history that has not changed.
	groups := n.MemoryGroups
	if old.Held && !next.Held {
		groups = kubelet.Start(n, old)
	}
	return n.Without(old, groups).With(next, groups)
}
