package ledger

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	podUIDAnnotation    = "topoplace/pod-uid"
	staticUIDAnnotation = "topoplace/static-pod-uid"
	// podMark, which no pod's name has, starts what a reservation's name adds to it.
	podMark = "@"
)

// Pod is what a cluster says about one pod.
type Pod struct {
	fleet.Key
	UID string
	// StaticUID is the UID by which its kubelet knows a static pod.
	StaticUID string
	// Workload has one member. A pod that has ended needs none.
	Workload    *fleet.Workload
	Node        string
	Terminating bool
	// Ended is set once the pod has finished or is gone.
	Ended bool
	// Rejection is the kubelet's reason, if that is how the pod ended.
	Rejection string
}

func (p *Pod) annotations() map[string]string {
	annotations := map[string]string{podUIDAnnotation: p.UID}
	if p.StaticUID != "" {
		annotations[staticUIDAnnotation] = p.StaticUID
	}
	return annotations
}

// PodKey names the pod that a reservation stands for.
func PodKey(r *fleet.Reservation) fleet.Key {
	name, _, _ := strings.Cut(r.Name, podMark)
	return fleet.Key{Namespace: r.Namespace, Name: name}
}

// PodUID is empty unless the reservation's source is SourceKubernetes.
func PodUID(r *fleet.Reservation) string {
	if r.Manager != fleet.ManagerKubernetes {
		return ""
	}
	return r.Annotations[podUIDAnnotation]
}

func kubeletUID(r *fleet.Reservation) string {
	return cmp.Or(r.Annotations[staticUIDAnnotation], PodUID(r))
}

// spareKey serves a pod whose own name some other reservation has.
func spareKey(pod fleet.Key) fleet.Key {
	return fleet.Key{Namespace: pod.Namespace, Name: pod.Name + podMark + fleet.ManagerKubernetes}
}

func reservationOfPod(live func(fleet.Key) *fleet.Reservation, pod fleet.Key) *fleet.Reservation {
	for _, key := range []fleet.Key{pod, spareKey(pod)} {
		if r := live(key); r != nil && r.Manager == fleet.ManagerKubernetes {
			return r
		}
	}
	return nil
}

// ReservationOfPod returns the cluster's live reservation for a pod's name, or nil.
func (s *Snapshot) ReservationOfPod(pod fleet.Key) *fleet.Reservation {
	return reservationOfPod(s.Reservation, pod)
}

// keyForPod returns a free name. A fact must be recorded, whatever names callers have taken.
func (s *state) keyForPod(pod fleet.Key) (fleet.Key, bool) {
	for _, key := range []fleet.Key{pod, spareKey(pod)} {
		if s.live(key) == nil {
			return key, true
		}
	}
	return spareKey(pod), false
}

// Namespaces returns the names of the namespaces that a source has recorded.
func (l *Ledger) Namespaces(ctx context.Context, source string) (names []string, err error) {
	err = l.read(ctx, func(s *state) error {
		for name, ns := range s.namespaces {
			if ns.source == source {
				names = append(names, name)
			}
		}
		return nil
	})
	slices.Sort(names)
	return names, err
}

// HoldPod reserves a place on one of the nodes for a pod that has no reservation.
func (l *Ledger) HoldPod(ctx context.Context, by Caller, p Pod, nodes []string, ttl time.Duration) (*fleet.Reservation, error) {
	request := ReserveRequest{Workload: p.Workload, TTL: ttl, Nodes: nodes, Annotations: p.annotations(), Manager: fleet.ManagerKubernetes}
	if err := l.read(ctx, func(s *state) error {
		request.Key, _ = s.keyForPod(p.Key)
		return nil
	}); err != nil {
		return nil, err
	}
	r, _, err := l.Reserve(ctx, by, request)
	return r, err
}

// SyncPods records, in order and in one commit, pods that are bound or have
// ended. They are facts, so none is refused. What is unchanged writes nothing.
func (l *Ledger) SyncPods(ctx context.Context, by Caller, pods []Pod) error {
	return l.write(ctx, by, func(t *txn) error {
		w := podWriter{t, &l.scorecard, l.options.Logger}
		for i := range pods {
			w.sync(&pods[i])
		}
		return nil
	})
}

// podWriter is a turn that may compare predictions with facts.
type podWriter struct {
	*txn
	scorecard *scorecard
	logger    *slog.Logger
}

func (w podWriter) sync(p *Pod) {
	r := reservationOfPod(w.live, p.Key)
	switch {
	case p.Ended:
		if r != nil && PodUID(r) == p.UID {
			w.scoreRejection(r, p.Rejection)
			w.endPod(r, fleet.Released, CauseReleased)
		}
	case r == nil:
		w.addPod(p)
	case PodUID(r) != p.UID || r.Members[0].Node != p.Node:
		w.endPod(r, fleet.Replaced, CauseReplaced)
		w.addPod(p)
	default:
		w.updatePod(r, p)
	}
}

func (w podWriter) endPod(r *fleet.Reservation, as fleet.State, cause Cause) {
	if v := w.vitals[r.Members[0].Node]; v != nil && r.State == fleet.Active {
		v.seen.forget(PodKey(r), kubeletUID(r))
	}
	w.end(r, as, cause)
}

// updatePod confirms a hold, and follows a pod's labels, size and deletion. The pod keeps its place.
func (w podWriter) updatePod(r *fleet.Reservation, p *Pod) {
	if r.State == fleet.Active && r.Members[0].Terminating == p.Terminating && r.Workload.Encoded == p.Workload.Encoded {
		return
	}
	before := w.fleet.Node(p.Node)
	next := w.editMembers(r, func(m *fleet.Member) { m.Held, m.Terminating, m.Workload = false, p.Terminating, p.Workload })
	if before != nil && r.Members[0].Certainty == fleet.CertaintyObserved {
		// Whether its init containers still have memory is known, not presumed.
		w.setGroups(p.Node, before.MemoryGroups)
	}
	next.Workload = p.Workload
	activate(next)
	cause := CauseSynced
	if r.State == fleet.Held {
		cause = CauseConfirmed
	}
	w.suspect(p.Node)
	w.save(r, next, cause)
}

// addPod records a pod that was bound without a hold, in place of whatever stood for it.
func (w podWriter) addPod(p *Pod) {
	if r := w.live(p.Key); r != nil && strings.HasPrefix(r.Manager, fleet.ManagerImport) {
		w.end(r, fleet.Replaced, CauseReplaced)
	}
	key, free := w.keyForPod(p.Key)
	if !free {
		w.end(w.live(key), fleet.Replaced, CauseReplaced)
	}
	r := &fleet.Reservation{Key: key, State: fleet.Active, Workload: p.Workload, Annotations: p.annotations(), Manager: fleet.ManagerKubernetes}
	m := &fleet.Member{Owner: key, Workload: p.Workload, Node: p.Node, Terminating: p.Terminating}
	r.Members = []*fleet.Member{m}

	containers, seen := w.seenWhole(r)
	if stray := w.live(strayKey(p.Key, p.Node)); seen && stray != nil && stray.Manager == fleet.ManagerKubelet {
		w.end(stray, fleet.Replaced, CauseReplaced)
	}
	n := w.fleet.Node(p.Node)
	if seen {
		m.Allocation = fit.Observed(n, m.Shape(), containers)
	} else {
		m.Allocation = expectation(n, m.Shape())
	}
	w.addMember(m)
	if seen {
		// The observation that showed the pod had its memory too.
		w.setGroups(p.Node, n.MemoryGroups)
	}
	w.save(nil, r, CauseSynced)
}

// seenWhole returns what the agent last saw of a reservation's pod, unless that was not yet everything.
func (w podWriter) seenWhole(r *fleet.Reservation) ([]fleet.ContainerAllocation, bool) {
	m := r.Members[0]
	n := w.fleet.Node(m.Node)
	if n == nil || n.Unobserved() {
		return nil, false
	}
	containers, seen := w.vitals[m.Node].seen.find(PodKey(r), kubeletUID(r))
	return containers, seen && !kubelet.Lacks(n.Node, m.Shape(), containers)
}

// expectation is what a bound pod counts as until it is seen.
func expectation(n *fleet.NodeState, s *fleet.Shape) fleet.Allocation {
	switch {
	case n == nil:
		return fit.Observed(&fleet.NodeState{Node: &fleet.Node{}}, s, nil)
	case n.Kind != fleet.KindKubelet || n.Unobserved():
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
// rejects take up nothing.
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
	return fit.Member(fleet.NewNodeState(n.Node, arrived, n.MemoryGroups), s, fit.Preference{})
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

// setGroups is a move that changes only a node's memory groups.
func (t *txn) setGroups(node string, groups fleet.MemoryGroups) {
	next := *t.beginMove(node)
	next.MemoryGroups = groups
	t.fleet.Put(&next)
}
