package pods

import (
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// expectation is what a bound pod counts as until it is seen.
func expectation(n *fleet.NodeState, s *fleet.Shape) fleet.Allocation {
	switch {
	case n == nil:
		return fit.Observed(&fleet.NodeState{Node: &fleet.Node{}}, s, nil)
	case n.Kubelet == nil || n.Unobserved():
		return fit.Observed(n, s, nil)
	case !kubelet.Pins(n.Node, s):
		return fit.Observed(n, s, s.BareContainers())
	}
	predicted, refusal := forecast(n, s)
	if refusal == nil {
		return predicted
	}
	totals := fit.Observed(n, s, nil)
	if refusal.KubeletReason != "" {
		totals.Caveats = []fleet.Reason{{Code: fleet.ReasonKubeletRejects, Args: []string{refusal.KubeletReason, refusal.Message}, Other: refusal.Other}}
	}
	return totals
}

// forecast predicts for a pod whose place is decided. It arrives after the
// node's other members, so no other order matters, and those that the kubelet
// rejects take up nothing. Its claims have their devices already, so those are the caller's to keep.
func forecast(n *fleet.NodeState, s *fleet.Shape) (fleet.Allocation, *fleet.Refusal) {
	var arrived []*fleet.Member
	for _, m := range n.Members {
		if m.Origin == fleet.Predicted {
			m = new(*m)
			m.Origin = fleet.Observed
		}
		if rejectionForeseen(m) == "" {
			arrived = append(arrived, m)
		}
	}
	return fit.Member(fleet.NewNodeState(n.Node, arrived, n.MemoryGroups), s.WithoutClaims(), fit.Preference{})
}

// rejectionForeseen returns why the kubelet should reject a member, or nothing.
func rejectionForeseen(m *fleet.Member) string {
	for _, caveat := range m.Caveats {
		if caveat.Code == fleet.ReasonKubeletRejects {
			return strings.Join(caveat.Args, ", ")
		}
	}
	return ""
}
