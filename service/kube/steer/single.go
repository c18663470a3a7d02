package steer

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// reconcilePod works on a pod that belongs to no gang. r is the reservation of its name, or nil.
func (j *job) reconcilePod(ctx context.Context, r *fleet.Reservation) error {
	pod := j.syncer.Pod(j.key)
	own := r != nil && pod != nil && pods.UIDOf(r) == string(pod.UID)
	switch {
	case r != nil && r.State == fleet.Active && r.Steered != nil && r.Eviction != nil && own:
		_, err := j.evict(ctx, r, []*corev1.Pod{pod})
		return err
	case own && pod.Spec.NodeName != "":
		return nil // The syncer is about to confirm it.
	case r != nil && r.State != fleet.Active && (!own || !isSchedulable(pod)):
		return j.release(ctx, r)
	case r != nil && r.State != fleet.Active && r.Eviction != nil:
		return j.giveUp(ctx, r, []*corev1.Pod{pod})
	case pod == nil || !isSchedulable(pod) || !j.IsOurs(pod) || j.jobOf(pod) != j.key:
		return nil
	}
	pending := []*corev1.Pod{pod}
	ask, err := j.requestFor(ctx, pod)
	switch {
	case err != nil:
		j.refuse(pending, "cannot read the pod: "+err.Error())
		return nil //nolint:nilerr // The pod has been told, and trying again would not help.
	case ask == nil:
		return j.wakeIfFreed(ctx, pod)
	case r != nil && r.State == fleet.Active && !r.Nominated():
		j.unsend(pending, "a pod of this name is still recorded on "+r.Members[0].Node)
		return nil
	case r != nil && (r.Nominated() || !r.Workload.Equal(ask.Workload)):
		if err := j.release(ctx, r); err != nil {
			return err
		}
		r, ask.Key = nil, r.Key
	}
	if r == nil {
		r, err = j.join(ctx, *ask, pending)
	}
	switch {
	case r == nil:
		return err
	case r.State == fleet.Waiting:
		j.wait(r, pending)
		return nil
	}
	return j.sendPod(ctx, r, pod)
}

func (j *job) sendPod(ctx context.Context, r *fleet.Reservation, pod *corev1.Pod) (err error) {
	if r.Members[0].Pod == nil {
		r, err = j.tracker.Assign(ctx, kubesync.Caller, refOf(r), map[*fleet.Member]*fleet.Pod{r.Members[0]: identityOf(pod)})
	}
	if err != nil || r.State != fleet.Held {
		return err
	}
	placed := []placedPod{{pod, r.Members[0]}}
	lost, err := j.lostPlaces(ctx, placed)
	if len(lost) > 0 {
		j.refuse([]*corev1.Pod{pod}, "its place has been lost, and another will be sought")
		return j.release(ctx, r)
	}
	return cmp.Or(err, j.send(ctx, r, placed))
}

func identityOf(pod *corev1.Pod) *fleet.Pod { return &fleet.Pod{Name: pod.Name, UID: string(pod.UID)} }

// requestFor returns what is to be reserved for a single pod, or nil if it can do without.
func (j *job) requestFor(ctx context.Context, pod *corev1.Pod) (*scheduler.ReserveRequest, error) {
	state := j.stateOf(pod.UID)
	w, errWorkload := j.syncer.Request(withClaimFor(pod, state.served))
	timeLimit, errLimit := manifest.TimeLimit(pod.Annotations)
	timeLimit = cmp.Or(timeLimit, state.inherited)
	if err := cmp.Or(errWorkload, errLimit); err != nil || !j.needsPlace(w, timeLimit) && !j.hasPlannedPlace(ctx, pod, w) {
		return nil, err
	}
	ask, err := j.request(ctx, string(pod.UID), w, timeLimit)
	ask.Pod, ask.Steered.Bare = identityOf(pod), kubesync.IsBare(pod)
	if err != nil || len(state.excluded) == 0 {
		return &ask, err
	}
	snapshot, err := j.ledger.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	for _, n := range snapshot.Nodes {
		if !state.excluded[n.Name] {
			ask.Nodes = append(ask.Nodes, n.Name)
		}
	}
	return &ask, nil
}

// hasPlannedPlace reports whether a repacking plan keeps a place for a pod, or the pod has taken that up. Only a reservation gets it there.
func (c *Controller) hasPlannedPlace(ctx context.Context, pod *corev1.Pod, w *fleet.Workload) (has bool) {
	key := kubesync.KeyOf(pod)
	// While the ledger is unavailable, the caller's next step fails anyway.
	_ = c.peek(ctx, func(s *ledger.State) {
		r := pods.ReservationOf(s, key)
		has = s.Kept().AllotmentFor(key, kubesync.Caller.Name, w) != nil || r != nil && r.State == fleet.Held && pods.UIDOf(r) == string(pod.UID) && r.Workload.Equal(w)
	})
	return has
}

// movePod looks for a place among the nodes that the scheduler offers, which lack the one that the pod holds.
// The scheduler has filters of its own, for volumes above all.
func (j *job) movePod(ctx context.Context, pod *corev1.Pod, r *fleet.Reservation, offered []string) error {
	ask, err := j.requestFor(ctx, pod)
	if ask == nil || err != nil {
		return err
	}
	ask.Key, ask.Nodes, ask.Replace = r.Key, offered, []ledger.Ref{refOf(r)}
	_, _, err = j.scheduler.Reserve(ctx, kubesync.Caller, *ask)
	if !isRefusal(err) {
		return err
	}
	// Only if it has tried the nominated node is it sure that the scheduler did not just take a sample.
	if pod.Status.NominatedNodeName != r.Members[0].Node {
		return nil
	}
	snapshot, err := j.ledger.Snapshot(ctx)
	if err != nil {
		return err
	}
	excluded, sorted := map[string]bool{r.Members[0].Node: true}, slices.Sorted(slices.Values(offered))
	for _, n := range snapshot.Nodes {
		if _, found := slices.BinarySearch(sorted, n.Name); !found && fit.RoomByTotals(n, ask.Workload.Groups[0].Shape) > 0 {
			excluded[n.Name] = true
		}
	}
	j.edit(pod, func(s *podState) { s.excluded = excluded })
	j.retryAt = time.Time{}
	return j.release(ctx, r)
}
