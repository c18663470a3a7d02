package kube

import (
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// settleLimit is how long a pod that the agent has not seen can keep other
	// shapes off its node. After that only the orders of arrival are checked.
	settleLimit = 15 * time.Second
	// maxLeavers bounds how many terminating pods are tried in every mix of gone and not.
	maxLeavers = 4
)

// Why a node is not tried at all, or not yet.
const (
	notObserved = "the node's kubelet has not been observed since its last boot: is the agent running there?"
	stillTaking = "waiting to see where the kubelet puts a pod that it was just sent"
	stillEnding = "waiting for a terminating pod, whose leaving would change where the kubelet puts this one"
)

// steered reports whether a kubelet might pin anything of a pod's.
func steered(snapshot *ledger.Snapshot, s *fleet.Shape, offered []string) bool {
	if s.ExclusiveCPUs > 0 || slices.ContainsFunc(s.Peak, func(a fleet.Amount) bool { return fleet.IsExtended(a.Resource) }) {
		return true
	}
	return s.QoS == fleet.Guaranteed && slices.ContainsFunc(offered, func(name string) bool {
		n := snapshot.Snapshot.Node(name)
		return n != nil && n.Kubelet != nil && n.Kubelet.StaticMemory
	})
}

// screening sorts the offered nodes by whether a prediction can be relied on.
type screening struct {
	open       []string
	unobserved []string
	// settling has the reason for each node that will soon be open, and may have room.
	settling map[string]string
	// full lists those of open that would be settling if they had room. They are there to give their reason.
	full []string
	// lastSent is when a settling or full node was last sent a pod.
	lastSent time.Time
}

func observed(n *fleet.NodeState) bool {
	return n != nil && n.Kind == fleet.KindKubelet && n.Report.Observes && !n.Unobserved()
}

func screen(snapshot *ledger.Snapshot, s *fleet.Shape, offered []string, syncedAt time.Time) screening {
	result := screening{settling: map[string]string{}}
	for _, name := range offered {
		n := snapshot.Snapshot.Node(name)
		if !observed(n) {
			result.unobserved = append(result.unobserved, name)
			continue
		}
		sent := lastUnlike(snapshot, n, s, syncedAt)
		switch unsettled := time.Since(sent) < settleLimit; {
		case unsettled && !mayFit(n, s):
			result.open, result.full = append(result.open, name), append(result.full, name)
			result.lastSent = later(result.lastSent, sent)
		case unsettled:
			result.settling[name], result.lastSent = stillTaking, later(result.lastSent, sent)
		case upsetByLeavers(n, s):
			result.settling[name] = stillEnding
		default:
			result.open = append(result.open, name)
		}
	}
	return result
}

// lastUnlike returns when the node was last sent a pod of another shape that
// its agent has yet to see, or zero.
//
// The prediction tries every order of arrival, but from the pods that are known
// to run. If one of those has just ended, the first newcomer can take a NUMA
// node that was full, and with it the GPU that the second was counting on.
// Equal pods cannot do that to each other: more room only makes more slots.
func lastUnlike(snapshot *ledger.Snapshot, n *fleet.NodeState, s *fleet.Shape, syncedAt time.Time) (sent time.Time) {
	for _, m := range n.Members {
		if m.Certainty == fleet.CertaintyObserved || m.Origin == fleet.Predicted && m.Shape().Key == s.Key || !kubelet.Pins(n.Node, m.Shape()) {
			continue
		}
		if r := snapshot.Reservation(m.Owner); r != nil {
			// The agent needs time to find a restarted server.
			sent = later(sent, later(r.Created, syncedAt))
		}
	}
	return sent
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// mayFit reports whether a pod fits, or is refused only until others have arrived.
func mayFit(n *fleet.NodeState, s *fleet.Shape) bool {
	_, refusal := fit.Member(n, s, fit.Preference{})
	return refusal == nil || refusal.Cause == fleet.CauseHoldOrder || refusal.Cause == fleet.CauseSearchLimit
}

func fits(n *fleet.NodeState, s *fleet.Shape) bool {
	_, refusal := fit.Member(n, s, fit.Preference{})
	return refusal == nil
}

// upsetByLeavers reports whether a pod fits now, but not if terminating pods go
// before it arrives. In container scope more room can draw the first container
// to a NUMA node that does not suit the next.
func upsetByLeavers(n *fleet.NodeState, s *fleet.Shape) bool {
	if len(s.Containers) < 2 || n.Kubelet.Scope != fleet.ScopeContainer {
		return false
	}
	var leavers []*fleet.Member
	for _, m := range n.Members {
		if m.Terminating && kubelet.Pins(n.Node, m.Shape()) {
			leavers = append(leavers, m)
		}
	}
	if len(leavers) == 0 || !fits(n, s) {
		return false
	}
	futures := []*fleet.NodeState{n}
	for i, m := range leavers {
		from := futures
		if i >= maxLeavers {
			from = []*fleet.NodeState{n, futures[len(futures)-1]}
		}
		for _, state := range from {
			futures = append(futures, fit.Remove(state, m))
		}
	}
	return slices.ContainsFunc(futures[1:], func(state *fleet.NodeState) bool { return !fits(state, s) })
}
