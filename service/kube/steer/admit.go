package steer

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
)

const (
	// observationLimit is how long a pod that the agent has not reported keeps pods of other shapes off its node.
	observationLimit = 15 * time.Second
	// deferPeriod is how often a pod that has its place is looked at until it can be sent.
	deferPeriod = 50 * time.Millisecond
	// maxTerminating bounds how many terminating pods are tried in every mix of gone and not.
	maxTerminating = 4
)

// Why a pod that has its place is not sent there yet.
const (
	awaitingArrival     = "waiting to see where the kubelet puts a pod that it was just sent"
	awaitingTermination = "waiting for a terminating pod, whose leaving would change where the kubelet puts this one"
	awaitingNominee     = "the aligned room is kept for a nominated pod of the same or higher priority"
)

// A placedPod is a pending pod with its member.
type placedPod struct {
	pod    *corev1.Pod
	member *fleet.Member
}

func (p placedPod) isSent(s podState) bool {
	return s.sent != nil && s.sent.Node == p.member.Node && s.sent.Owner == p.member.Owner && fleet.CompareRanks(s.sent, p.member) == 0
}

// lostPlaces returns the members whose nodes would no longer take their pods.
func (j *job) lostPlaces(ctx context.Context, placed []placedPod) (lost []*fleet.Member, err error) {
	nodes := make([]*fleet.NodeState, len(placed))
	if err := j.peek(ctx, func(s *ledger.State) {
		for i, p := range placed {
			nodes[i] = s.Node(p.member.Node)
		}
	}); err != nil {
		return nil, err
	}
	for i, p := range placed {
		m, n := p.member, nodes[i]
		if n == nil || len(m.Degraded) > 0 || !place.Eligible(&m.Spec().NodeRules, n.Node) || j.syncer.Devices.Lost(p.pod, m, n) ||
			n.Kubelet != nil && !p.isSent(j.stateOf(p.pod.UID)) && isRejected(j.asKubeletSees(n, m), m.Shape()) {
			lost = append(lost, m)
		}
	}
	return lost, nil
}

// isRejected is false for a pod that is refused only until others have arrived.
func isRejected(n *fleet.NodeState, s *fleet.Shape) bool {
	_, refusal := fit.Member(without(n, (*fleet.Member).Nominated), s, fit.Preference{})
	return refusal != nil && refusal.Cause != fleet.CauseHoldOrder && refusal.Cause != fleet.CauseSearchLimit
}

// asKubeletSees returns a node without a member, and without the others that will not reach the kubelet before it.
func (j *job) asKubeletSees(n *fleet.NodeState, own *fleet.Member) *fleet.NodeState {
	return without(n, func(m *fleet.Member) bool {
		unsent := m.Held && m.Origin == fleet.Predicted && (m.Pod == nil || j.stateOf(types.UID(m.Pod.UID)).sent == nil)
		return unsent || m.Owner == own.Owner && fleet.CompareRanks(m, own) == 0 || m.YieldsTo(own.Owner, own.Workload)
	})
}

// send lets pods through to their places, each as soon as its kubelet is sure to admit it.
func (j *job) send(ctx context.Context, r *fleet.Reservation, placed []placedPod) error {
	if r.State == fleet.Held {
		j.hold, j.wantedAgain = r.UID, true
	}
	var pause time.Duration
	for _, p := range placed {
		if !p.isSent(j.stateOf(p.pod.UID)) {
			why, err := j.trySend(ctx, p)
			if err != nil {
				return err
			}
			if why != "" {
				j.unsend([]*corev1.Pod{p.pod}, why)
				pause = cmp.Or(pause, time.Second)
				if why == awaitingArrival {
					pause = deferPeriod
				}
				continue
			}
		}
		j.patchQueue.Add(kubesync.KeyOf(p.pod))
	}
	if pause == 0 {
		return nil
	}
	j.again(pause)
	return j.renew(ctx, r, 0)
}

// renew keeps a hold from running out while its pods are on their way, but not for ever. A ttl of zero keeps the one that it has.
func (c *Controller) renew(ctx context.Context, r *fleet.Reservation, ttl time.Duration) error {
	if r.State != fleet.Held || time.Since(r.Started) > volumeTimeout || ttl <= r.TTL && time.Until(r.Expires) > r.TTL/2 {
		return nil
	}
	_, err := c.ledger.Renew(ctx, kubesync.Caller, refOf(r), max(ttl, r.TTL))
	return err
}

// trySend marks a pod as sent, or says why it must wait.
func (j *job) trySend(ctx context.Context, p placedPod) (why string, err error) {
	syncedAt, err := j.syncer.SyncedAt()
	if err != nil {
		return "", err
	}
	j.sending.Lock()
	defer j.sending.Unlock()
	var n *fleet.NodeState
	created := map[fleet.Key]time.Time{}
	if err := j.peek(ctx, func(s *ledger.State) {
		n = s.Node(p.member.Node)
		for _, m := range s.MembersOn(p.member.Node) {
			if m.Certainty != fleet.CertaintyObserved {
				created[m.Owner] = s.Reservation(m.Owner).Created
			}
		}
	}); err != nil {
		return "", err
	}
	if n != nil && n.Kubelet != nil && kubelet.Pins(n.Node, p.member.Shape()) {
		n = j.asKubeletSees(n, p.member)
		switch {
		case j.awaitsOtherShape(n, p.member.Shape(), created, syncedAt):
			return awaitingArrival, nil
		case rejectedAfterTerminations(n, p.member.Shape()):
			return awaitingTermination, nil
		case displacesNominee(n, p.member):
			return awaitingNominee, nil
		}
	}
	j.edit(p.pod, func(s *podState) { s.sent, s.sentAt, s.why = p.member, time.Now(), "" })
	return "", nil
}

// awaitsOtherShape reports whether the node was lately sent a pod of another shape that its agent has yet to see.
//
// The prediction tries every order of arrival, but from the pods that are known
// to run. If one of those has just ended, the first newcomer can take a NUMA
// node that was full, and with it the GPU that the second was counting on.
// Equal pods cannot do that to each other: more room only makes more slots.
func (j *job) awaitsOtherShape(n *fleet.NodeState, s *fleet.Shape, created map[fleet.Key]time.Time, syncedAt time.Time) bool {
	return slices.ContainsFunc(n.Members, func(m *fleet.Member) bool {
		if m.Certainty == fleet.CertaintyObserved || m.Nominated() || m.Origin == fleet.Predicted && m.Shape().Key == s.Key || !kubelet.Pins(n.Node, m.Shape()) {
			return false
		}
		sent := created[m.Owner]
		if m.Pod != nil {
			sent = cmp.Or(j.stateOf(types.UID(m.Pod.UID)).sentAt, sent)
		}
		// The agent needs time to find a restarted server.
		return min(time.Since(sent), time.Since(syncedAt)) < observationLimit
	})
}

// unsend notes that pods have no place to go to now. An empty reason keeps the last one.
func (j *job) unsend(pending []*corev1.Pod, why string) {
	for _, pod := range pending {
		j.edit(pod, func(s *podState) {
			s.sent, s.why = nil, cmp.Or(why, s.why, "the scheduler did not bind it while its place was held; another will be held later")
			if s.nominated != "" {
				j.patchQueue.Add(s.key)
			}
			if s.why != s.told || time.Since(s.toldAt) > eventRefresh {
				j.eventQueue.AddAfter(s.key, eventDelay)
			}
		})
	}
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
func displacesNominee(n *fleet.NodeState, pod *fleet.Member) bool {
	if !slices.ContainsFunc(n.Members, (*fleet.Member).Nominated) || !fits(n, pod.Shape()) {
		return false
	}
	vacated := without(n, func(m *fleet.Member) bool { return m.Terminating || m.Nominated() })
	// The pod may arrive before the victims leave, or after.
	for _, atArrival := range []*fleet.NodeState{n, vacated} {
		allocation, refusal := fit.Member(atArrival, pod.Shape(), fit.Preference{})
		if refusal != nil {
			continue
		}
		after := fit.Add(vacated, &fleet.Member{Owner: pod.Owner, Workload: pod.Workload, Node: n.Name, Allocation: allocation})
		if slices.ContainsFunc(n.Members, func(m *fleet.Member) bool {
			return m.Nominated() && fits(vacated, m.Shape()) && !fits(after, m.Shape())
		}) {
			return true
		}
	}
	return false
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
