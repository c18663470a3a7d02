package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fit/totals"
	"github.com/topoplace/topoplace/service/fleet"
)

// Add returns the node's state with more members, which arrive in the order given.
func Add(n *fleet.NodeState, members ...*fleet.Member) *fleet.NodeState {
	for i, m := range members {
		if i == 0 {
			n = n.With(m, kubelet.Admit(n, m))
		} else {
			n = Append(n, m)
		}
	}
	return n
}

// Append is Add without copying the list of members. Like the built-in append it
// overwrites whatever was appended to n before, so n must be the caller's own:
// the result of its Add or Append.
func Append(n *fleet.NodeState, m *fleet.Member) *fleet.NodeState {
	return n.Append(m, kubelet.Admit(n, m))
}

// Remove returns the node's state without some members. Those that it does not have are ignored.
func Remove(n *fleet.NodeState, members ...*fleet.Member) *fleet.NodeState {
	if len(members) > 1 && n.MemoryGroups == nil {
		gone := make(map[*fleet.Member]bool, len(members))
		for _, m := range members {
			gone[m] = true
		}
		left := slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool { return gone[m] })
		if len(left) == len(n.Members) {
			return n
		}
		return n.WithMembers(left, nil)
	}
	for _, m := range members {
		if slices.Contains(n.Members, m) {
			n = n.Without(m, kubelet.Release(n, m))
		}
	}
	return n
}

// Evict returns the node as it would be once some members had ended. Unlike Remove,
// it also gives back what imported pods hold of zones, which the node would report only later.
func Evict(n *fleet.NodeState, members ...*fleet.Member) *fleet.NodeState {
	next := Remove(n, members...)
	if n.Zones == nil || len(n.Zones.List) > fleet.MaxNUMANodes {
		return next
	}
	zones := totals.ZonesWithout(n, members)
	if zones == n.Zones {
		return next
	}
	node := *n.Node
	node.Zones = zones
	return fleet.NewNodeState(&node, next.Members, nil)
}

// ReplaceAll is Replace for many members, where next is parallel to old.
func ReplaceAll(n *fleet.NodeState, old, next []*fleet.Member) *fleet.NodeState {
	if n.MemoryGroups == nil {
		return Add(Remove(n, old...), next...)
	}
	// A kubelet's memory groups depend on each step, and its pods are few.
	for i := range old {
		n = Replace(n, old[i], next[i])
	}
	return n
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
