// Package pods records each pod of a live cluster, as a reservation or as a member of its gang's reservation.
//
// Two sources tell of a pod, in either order. The cluster says where it is bound
// and when it ends, and the node's agent says which CPUs, memory and devices its
// kubelet gave it. Until the agent has, the reservation holds a prediction.
package pods

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// Tracker is safe for concurrent use.
type Tracker struct {
	ledger    *ledger.Ledger
	logger    *slog.Logger
	scorecard scorecard
	pinGaps   atomic.Int64
	// observations is by node. It is used only inside the ledger's transactions, which take turns.
	observations map[string]*lastObservation
	// finished has the pods that have finished and are not yet deleted. It too is used only in transactions.
	finished map[fleet.Key]Pod
}

// NewTracker returns a tracker of the pods in a ledger.
func NewTracker(l *ledger.Ledger, logger *slog.Logger) *Tracker {
	return &Tracker{ledger: l, logger: logger, observations: map[string]*lastObservation{}, finished: map[fleet.Key]Pod{}}
}

// podTxn is a transaction on pods.
type podTxn struct {
	*ledger.Txn
	tracker *Tracker
}

func (p *Tracker) write(ctx context.Context, by ledger.Caller, change func(podTxn) error) error {
	return p.ledger.Write(ctx, by, func(t *ledger.Txn) error { return change(podTxn{t, p}) })
}

// sortedMembersOn returns a node's members in an order that does not depend on how they came.
func (t podTxn) sortedMembersOn(node string) []*fleet.Member {
	return slices.SortedFunc(slices.Values(t.MembersOn(node)), fleet.CompareMembers)
}

// KeyOf names the pod that a member stands for. Without a pod of its own, that is any pod of its reservation's name.
func KeyOf(m *fleet.Member) fleet.Key {
	if m.Pod != nil {
		return fleet.Key{Namespace: m.Owner.Namespace, Name: m.Pod.Name}
	}
	return m.Owner
}

// NameOf names the pod that one of the cluster's reservations is for, or its gang.
func NameOf(r *fleet.Reservation) fleet.Key {
	return fleet.Key{Namespace: r.Namespace, Name: strings.TrimSuffix(r.Name, "@"+fleet.ManagerKubernetes)}
}

// UIDOf returns the UID of the one pod that a reservation stands for, if the cluster has told of it.
func UIDOf(r *fleet.Reservation) string {
	switch {
	case r.Steered != nil:
		return r.Steered.ID
	case len(r.Members) == 0 || r.Members[0].Pod == nil:
		return ""
	}
	return r.Members[0].Pod.UID
}

// kubeletUID is the UID by which its kubelet knows a member's pod.
func kubeletUID(m *fleet.Member) string {
	if m.Pod != nil {
		return cmp.Or(m.Pod.StaticUID, m.Pod.UID)
	}
	return ""
}

// A memberID names a member through its versions.
type memberID struct {
	owner        fleet.Key
	group, index int
}

func idOf(m *fleet.Member) memberID { return memberID{m.Owner, m.Group, m.Index} }

// current returns the latest version of a member that is still live.
func (t podTxn) current(m *fleet.Member) *fleet.Member {
	members := t.Reservation(m.Owner).Members
	at, _ := slices.BinarySearchFunc(members, m, fleet.CompareRanks)
	return members[at]
}

// suffixed returns a name for a pod's reservation that no pod has, since their names have no "@".
func suffixed(pod fleet.Key, suffix string) fleet.Key {
	return fleet.Key{Namespace: pod.Namespace, Name: pod.Name + "@" + suffix}
}

// keysFor returns the names that the cluster's reservation for a pod may have.
// The second serves where a caller has taken the first.
func keysFor(pod fleet.Key) [2]fleet.Key {
	return [2]fleet.Key{pod, suffixed(pod, fleet.ManagerKubernetes)}
}

// reservations is a ledger's state or a snapshot of it.
type reservations interface {
	Reservation(fleet.Key) *fleet.Reservation
}

// ReservationOf returns the cluster's live reservation for a pod's name, or nil.
func ReservationOf(in reservations, pod fleet.Key) *fleet.Reservation {
	for _, key := range keysFor(pod) {
		if r := in.Reservation(key); r != nil && r.Manager == fleet.ManagerKubernetes {
			return r
		}
	}
	return nil
}

// KeyFor returns the name for a pod's new reservation. It is free unless callers have taken both.
func KeyFor(in reservations, pod fleet.Key) fleet.Key {
	keys := keysFor(pod)
	if in.Reservation(keys[0]) == nil {
		return keys[0]
	}
	return keys[1]
}
