package extender

import (
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// observationLimit is how long a pod that the agent has not reported keeps
	// pods of other shapes off its node.
	observationLimit = 15 * time.Second
	// maxTerminating bounds how many terminating pods are tried in every mix of gone and not.
	maxTerminating = 4
)

// Why a node is not tried at all, or not yet.
const (
	notObserved         = "the node's kubelet has not been observed since its last boot: is the agent running there?"
	awaitingArrival     = "waiting to see where the kubelet puts a pod that it was just sent"
	awaitingTermination = "waiting for a terminating pod, whose leaving would change where the kubelet puts this one"
	awaitingNominee     = "the aligned room is kept for a nominated pod of the same or higher priority"
)

// steered reports whether a kubelet might pin anything of a pod's.
func steered(snapshot *ledger.Snapshot, s *fleet.Shape, offered []string) bool {
	if s.ExclusiveCPUs > 0 || slices.ContainsFunc(s.Peak, isExtended) {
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
	// deferred has the reason for each node that may have room and will soon be open.
	deferred map[string]string
	// full lists the open nodes that would be deferred if they had room. They are tried so that their refusal is shown.
	full []string
	// lastSent is when a deferred or full node was last sent a pod.
	lastSent time.Time
}

func observed(n *fleet.NodeState) bool {
	return n != nil && n.Kubelet != nil && n.Report.Observes && !n.Unobserved()
}

func screen(snapshot *ledger.Snapshot, pod pods.Pod, offered []string, syncedAt time.Time) screening {
	s := shapeOf(pod)
	result := screening{deferred: map[string]string{}}
	for _, name := range offered {
		n := snapshot.Snapshot.Node(name)
		if !observed(n) {
			result.unobserved = append(result.unobserved, name)
			continue
		}
		n = without(n, func(m *fleet.Member) bool { return m.YieldsTo(pod.Key, pod.Workload) })
		sent := lastOtherShapeSent(snapshot, n, s, syncedAt)
		switch awaited := time.Since(sent) < observationLimit; {
		case awaited && !mayFit(n, s):
			result.open = append(result.open, name)
			result.full = append(result.full, name)
			result.lastSent = later(result.lastSent, sent)
		case awaited:
			result.deferred[name] = awaitingArrival
			result.lastSent = later(result.lastSent, sent)
		case rejectedAfterTerminations(n, s):
			result.deferred[name] = awaitingTermination
		case displacesNominee(n, pod):
			result.deferred[name] = awaitingNominee
		default:
			result.open = append(result.open, name)
		}
	}
	return result
}

// lastOtherShapeSent returns when the node was last sent a pod of another shape that
// its agent has yet to see, or zero.
//
// The prediction tries every order of arrival, but from the pods that are known
// to run. If one of those has just ended, the first newcomer can take a NUMA
// node that was full, and with it the GPU that the second was counting on.
// Equal pods cannot do that to each other: more room only makes more slots.
func lastOtherShapeSent(snapshot *ledger.Snapshot, n *fleet.NodeState, s *fleet.Shape, syncedAt time.Time) (sent time.Time) {
	for _, m := range n.Members {
		if m.Certainty == fleet.CertaintyObserved || m.Nominated() || m.Origin == fleet.Predicted && m.Shape().Key == s.Key || !kubelet.Pins(n.Node, m.Shape()) {
			continue
		}
		if r := snapshot.Reservation(m.Owner); r != nil {
			// The agent needs time to find a restarted server.
			sent = later(sent, later(r.Created, syncedAt))
		}
	}
	return sent
}

func without(n *fleet.NodeState, gone func(*fleet.Member) bool) *fleet.NodeState {
	for _, m := range n.Members {
		if gone(m) {
			n = fit.Remove(n, m)
		}
	}
	return n
}

// displacesNominee reports whether a pod would take the NUMA node that a nominated
// pod needs once its victims have left. Their totals alone do not show that.
func displacesNominee(n *fleet.NodeState, pod pods.Pod) bool {
	if !slices.ContainsFunc(n.Members, (*fleet.Member).Nominated) || !fits(n, shapeOf(pod)) {
		return false
	}
	vacated := without(n, func(m *fleet.Member) bool { return m.Terminating || m.Nominated() })
	// The pod may arrive before the victims leave, or after.
	for _, atArrival := range []*fleet.NodeState{n, vacated} {
		allocation, refusal := fit.Member(atArrival, shapeOf(pod), fit.Preference{})
		if refusal != nil {
			continue
		}
		after := fit.Add(vacated, &fleet.Member{Owner: pod.Key, Workload: pod.Workload, Node: n.Name, Allocation: allocation})
		if slices.ContainsFunc(n.Members, func(m *fleet.Member) bool {
			return m.Nominated() && fits(vacated, m.Shape()) && !fits(after, m.Shape())
		}) {
			return true
		}
	}
	return false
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

// rejectedAfterTerminations reports whether a pod fits now, but not if terminating pods go
// before it arrives. In container scope more room can draw the first container
// to a NUMA node that does not suit the next.
func rejectedAfterTerminations(n *fleet.NodeState, s *fleet.Shape) bool {
	if len(s.Containers) < 2 || n.Kubelet.Scope != fleet.ScopeContainer {
		return false
	}
	var terminating []*fleet.Member
	for _, m := range n.Members {
		if m.Terminating && kubelet.Pins(n.Node, m.Shape()) {
			terminating = append(terminating, m)
		}
	}
	if len(terminating) == 0 || !fits(n, s) {
		return false
	}
	states := []*fleet.NodeState{n}
	for i, m := range terminating {
		from := states
		if i >= maxTerminating {
			from = []*fleet.NodeState{n, states[len(states)-1]}
		}
		for _, state := range from {
			states = append(states, fit.Remove(state, m))
		}
	}
	return slices.ContainsFunc(states[1:], func(state *fleet.NodeState) bool { return !fits(state, s) })
}
