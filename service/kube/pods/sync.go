package pods

import (
	"cmp"
	"context"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// Pod is what a cluster says about one pod.
type Pod struct {
	fleet.Key
	UID string
	// StaticUID is the UID by which its kubelet knows a static pod.
	StaticUID string
	// Workload has one member. It is nil for a pod that is gone, or waits without a nomination.
	Workload    *fleet.Workload
	Node        string
	Terminating bool
	// Steered is set on a pod of our own scheduler, which may be asked to leave, and Bare on one without a controller.
	Steered, Bare bool
	// Exempt is set on a pod that belongs to its node, and so leaves only for a time limit of its own.
	Exempt bool
	// Pending is set on a pod that is not bound. Its Node is the one that it is nominated to, if any.
	Pending bool
	// Ended is set once the pod has finished or is gone.
	Ended bool
	// Rejection is the kubelet's reason, if that is how the pod ended.
	Rejection string
}

func (p *Pod) steered() *fleet.Steered {
	if p.Steered {
		return &fleet.Steered{ID: p.UID, Bare: p.Bare}
	}
	return nil
}

func (p *Pod) identity() *fleet.Pod {
	return &fleet.Pod{Name: p.Name, UID: p.UID, StaticUID: p.StaticUID}
}

// SyncPods records, in order and in one commit, pods that are nominated, bound
// or have ended. They are facts, so none is refused. What is unchanged writes nothing.
func (p *Tracker) SyncPods(ctx context.Context, by ledger.Caller, pods []Pod) error {
	return p.write(ctx, by, func(t podTxn) error {
		for i := range pods {
			t.sync(&pods[i])
		}
		return nil
	})
}

// DropNode removes a node that has left its cluster, and ends the reservations
// of its pods. It does nothing to a node that no cluster knows.
func (p *Tracker) DropNode(ctx context.Context, by ledger.Caller, name string) error {
	return p.write(ctx, by, func(t podTxn) error {
		n := t.Node(name)
		if n == nil || n.Cluster == nil {
			return nil
		}
		for _, m := range t.sortedMembersOn(name) {
			switch r := t.Reservation(m.Owner); {
			case r == nil:
			case r.IsPodGang():
				t.vacate(t.current(m))
			case r.Manager == n.Cluster.Manager || r.Manager == fleet.ManagerKubelet:
				t.End(r, fleet.Released, journal.CauseVanished)
			}
		}
		t.DepartNode(name)
		delete(p.observations, name)
		return nil
	})
}

func (t podTxn) sync(p *Pod) {
	t.tracker.noteFinished(p)
	r := ReservationOf(t, p.Key)
	if m := t.gangMemberOf(p); m != nil {
		t.syncMember(m, p)
		return
	}
	if r != nil && r.Nominated() {
		if p.Ended && UIDOf(r) != p.UID || p.Pending && UIDOf(r) == p.UID && r.On(p.Node) && r.Workload.Equal(p.Workload) {
			return
		}
		t.End(r, fleet.Released, journal.CauseSynced)
		r = nil
	}
	switch {
	case p.Pending:
		// A hold keeps the pod's room already.
		if r == nil && p.Node != "" {
			t.addNominee(p)
		}
	case p.Ended:
		if r != nil && UIDOf(r) == p.UID {
			for _, m := range r.Members {
				t.scoreRejection(m, p.Rejection)
			}
			t.endPod(r, fleet.Released, journal.CauseReleased)
		}
	case r == nil:
		t.addPod(p)
	case UIDOf(r) != p.UID || !r.On(p.Node):
		t.endPod(r, fleet.Replaced, journal.CauseReplaced)
		t.addPod(p)
	default:
		t.updatePod(r, p)
	}
}

func (t podTxn) endPod(r *fleet.Reservation, as fleet.State, cause journal.Cause) {
	for _, m := range r.Members {
		t.forget(m)
	}
	t.End(r, as, cause)
}

func (t podTxn) forget(m *fleet.Member) {
	if last := t.tracker.observations[m.Node]; last != nil && !m.Held {
		last.forget(KeyOf(m), kubeletUID(m))
	}
}

// updatePod confirms a hold, and follows a pod's labels, size and deletion. The pod keeps its place.
func (t podTxn) updatePod(r *fleet.Reservation, p *Pod) {
	if r.State == fleet.Active && r.Members[0].Terminating == p.Terminating && r.Workload.Equal(p.Workload) && (r.Steered != nil || !p.Steered) {
		return
	}
	before := t.Node(p.Node)
	next := r.Activated()
	next.Workload, next.Members[0].Workload, next.Members[0].Terminating = p.Workload, p.Workload, p.Terminating
	next.Steered, next.Members[0].Pod = cmp.Or(r.Steered, p.steered()), p.identity()
	if p.Exempt && r.TimeLimit == 0 {
		next.Steered = nil
	}
	cause := journal.CauseSynced
	if r.State == fleet.Held {
		cause = journal.CauseConfirmed
	}
	t.Save(r, next, cause)
	t.MarkNodeDirty(p.Node)
	if before != nil && r.Members[0].Certainty == fleet.CertaintyObserved {
		// The agent has shown which memory the pod has, so nothing is presumed from its start.
		t.SetMemoryGroups(p.Node, before.MemoryGroups)
	}
}

func (t podTxn) addNominee(p *Pod) {
	n, key := t.Node(p.Node), KeyFor(t, p.Key)
	if n == nil || t.Reservation(key) != nil {
		return
	}
	m := &fleet.Member{Owner: key, Workload: p.Workload, Node: p.Node, Pod: p.identity()}
	m.Allocation = fit.Nominated(n, m.Shape())
	r := &fleet.Reservation{Key: key, State: fleet.Active, Workload: p.Workload, Members: []*fleet.Member{m}, Manager: fleet.ManagerKubernetes}
	t.Save(nil, r, journal.CauseSynced)
}

// addPod records a pod that was bound without a hold, in place of whatever stood for it.
func (t podTxn) addPod(p *Pod) {
	if r := t.Reservation(p.Key); r != nil && strings.HasPrefix(r.Manager, fleet.ManagerImport) {
		t.End(r, fleet.Replaced, journal.CauseReplaced)
	}
	key := KeyFor(t, p.Key)
	if taken := t.Reservation(key); taken != nil {
		t.End(taken, fleet.Replaced, journal.CauseReplaced)
	}
	m := &fleet.Member{Owner: key, Workload: p.Workload, Node: p.Node, Terminating: p.Terminating, Pod: p.identity()}
	r := &fleet.Reservation{Key: key, State: fleet.Active, Workload: p.Workload, Members: []*fleet.Member{m}, Manager: fleet.ManagerKubernetes}
	r.Steered = p.steered()

	if n := t.Node(p.Node); n != nil && n.NRI() {
		t.addToNRINode(r)
		return
	}
	containers, seen := t.seenWhole(m)
	if !seen {
		m.Allocation = expectation(t.Node(p.Node), m.Shape())
		t.Save(nil, r, journal.CauseSynced)
		return
	}
	// The observation that showed the pod had its memory too, so the groups stay as they are.
	t.endUntracked(m)
	n := t.Node(p.Node)
	m.Allocation = fit.Observed(n, m.Shape(), containers)
	t.Save(nil, r, journal.CauseSynced)
	t.SetMemoryGroups(p.Node, n.MemoryGroups)
}

// endUntracked ends the reservation that stood for a member's pod while only its agent had told of it.
func (t podTxn) endUntracked(m *fleet.Member) {
	if untracked := t.Reservation(suffixed(KeyOf(m), m.Node)); untracked != nil && untracked.Manager == fleet.ManagerKubelet {
		t.End(untracked, fleet.Replaced, journal.CauseReplaced)
	}
}

// seenWhole returns what the agent last saw of a member's pod, unless that was not yet everything.
func (t podTxn) seenWhole(m *fleet.Member) ([]fleet.ContainerAllocation, bool) {
	n, last := t.Node(m.Node), t.tracker.observations[m.Node]
	if n == nil || n.Unobserved() || last == nil || last.bootID != n.Status.ObservedBootID {
		return nil, false
	}
	containers, seen := last.find(KeyOf(m), kubeletUID(m))
	return containers, seen && !kubelet.Lacks(n.Node, m.Shape(), containers)
}
