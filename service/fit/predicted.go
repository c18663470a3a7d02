package fit

import (
	"github.com/topoplace/topoplace/service/fleet"
)

func compileKubelet(*fleet.Report) (*fleet.KubeletPolicy, fleet.Supply, error) {
	return nil, fleet.Supply{}, fleet.Invalid("kubelet", "is not supported")
}

func onKubelet(*fleet.NodeState, *fleet.Shape) (fleet.Allocation, *fleet.Refusal) {
	return fleet.Allocation{}, noTopology("a kubelet's choice")
}

func kubeletAdvice(*fleet.Node, *fleet.Shape) []string { return nil }

// Add returns the node's state with one more member.
func Add(n *fleet.NodeState, m *fleet.Member) *fleet.NodeState { return n.With(m, n.MemoryGroups) }

// Remove returns the node's state without one of its members.
func Remove(n *fleet.NodeState, m *fleet.Member) *fleet.NodeState {
	return n.Without(m, n.MemoryGroups)
}

// Replace swaps a member for its next version.
func Replace(n *fleet.NodeState, old, next *fleet.Member) *fleet.NodeState {
	return Add(Remove(n, old), next)
}
