package steer

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/topoplace/topoplace/service/fleet"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
)

const (
	// holdsToBind is how many times the hold's ttl a part-bound gang may go without binding another pod.
	holdsToBind = 4
	// volumeTimeout is how long the scheduler, by default, waits for a pod's volumes before it binds.
	volumeTimeout = 10 * time.Minute
)

// runGang works on a gang that has its places.
func (j *job) runGang(ctx context.Context, r *fleet.Reservation, g gangPods) (err error) {
	r, err = j.forgetGonePods(ctx, r)
	if err != nil {
		return err
	}
	if r.Eviction != nil && !r.MustLeave() {
		r, err = j.moveMembers(ctx, r)
		if err != nil {
			return err
		}
	}
	running := slices.ContainsFunc(r.Members, func(m *fleet.Member) bool { return !m.Held }) || len(j.podsOf(r.Members)) > 0
	switch {
	case r.Eviction != nil && !running:
		return j.giveUp(ctx, r, g.pending)
	case !running && len(g.pending) == 0:
		return j.releaseUnlessRestarting(ctx, r, g)
	case r.MustLeave() && (r.Eviction.Reason != fleet.EvictionIncomplete || !j.isWhole(r)):
		// While a budget keeps it, its lost pods are replaced, or the budget might never recover.
		if blocked, err := j.evict(ctx, r, j.podsOf(r.Members)); !blocked || err != nil {
			j.unsend(g.pending, "its gang is being evicted, and will then wait in line")
			return err
		}
	}
	if len(g.pending) == 0 {
		return cmp.Or(j.giveUpIfStuck(ctx, r, nil), j.shrink(ctx, r, g))
	}
	j.surplusSince = time.Time{}
	r, err = j.assign(ctx, r, g)
	if r == nil {
		return err
	}
	placed := j.placedPods(r)
	lost, err := j.lostPlaces(ctx, placed)
	if err != nil {
		return err
	}
	if len(lost) > 0 {
		return j.repair(ctx, r, g, lost, nil)
	}
	if err := j.send(ctx, r, placed); err != nil {
		return err
	}
	return j.giveUpIfStuck(ctx, r, g.pending)
}

// podsOf returns the pods that are bound to some members.
func (j *job) podsOf(members []*fleet.Member) (bound []*corev1.Pod) {
	for _, m := range members {
		if pod := j.podOf(m); pod != nil && pod.Spec.NodeName == m.Node && !kubesync.Finished(pod) {
			bound = append(bound, pod)
		}
	}
	return bound
}

func (c *Controller) podOf(m *fleet.Member) *corev1.Pod {
	if m.Pod == nil {
		return nil
	}
	if pod := c.syncer.Pod(fleet.Key{Namespace: m.Owner.Namespace, Name: m.Pod.Name}); pod != nil && pod.UID == types.UID(m.Pod.UID) {
		return pod
	}
	return nil
}

func (j *job) placedPods(r *fleet.Reservation) (placed []placedPod) {
	for _, m := range r.Members {
		if pod := j.podOf(m); m.Held && pod != nil && isSchedulable(pod) {
			placed = append(placed, placedPod{pod, m})
		}
	}
	return placed
}

// forgetGonePods frees the members whose pods will never be bound to them.
func (j *job) forgetGonePods(ctx context.Context, r *fleet.Reservation) (*fleet.Reservation, error) {
	gone := map[*fleet.Member]*fleet.Pod{}
	for _, m := range r.Members {
		if pod := j.podOf(m); m.Held && m.Pod != nil && (pod == nil || !isSchedulable(pod) && pod.Spec.NodeName != m.Node) {
			gone[m] = nil
		}
	}
	return j.setPods(ctx, r, gone)
}

func (j *job) setPods(ctx context.Context, r *fleet.Reservation, to map[*fleet.Member]*fleet.Pod) (*fleet.Reservation, error) {
	if len(to) == 0 {
		return r, nil
	}
	return j.tracker.Assign(ctx, kubesync.Caller, refOf(r), to)
}

// releaseUnlessRestarting ends a gang that has no pod left. An owner that is still there gets a hold's ttl to make them again.
func (j *job) releaseUnlessRestarting(ctx context.Context, r *fleet.Reservation, g gangPods) error {
	if j.surplusSince.IsZero() {
		j.surplusSince = time.Now()
	}
	restarting := j.asked != nil && j.live != nil && !j.live.ByShape && len(g.succeeded) == 0 && time.Since(j.surplusSince) < j.options.HoldTTL
	if live := j.live; restarting && j.readOwner(ctx, g, ownerPause/4) == nil && j.owner != nil {
		j.live = live
		j.again(ownerPause)
		return nil
	}
	return j.release(ctx, r)
}

// assign gives each pending pod a member: that of its own index where it has one. It returns nil if the job must start over.
func (j *job) assign(ctx context.Context, r *fleet.Reservation, g gangPods) (*fleet.Reservation, error) {
	assigned := map[string]bool{}
	for _, m := range r.Members {
		if m.Pod != nil {
			assigned[m.Pod.UID] = true
		}
	}
	newcomers := slices.DeleteFunc(slices.Clone(g.pending), func(pod *corev1.Pod) bool { return assigned[string(pod.UID)] })
	if len(newcomers) == 0 {
		return r, nil
	}
	j.forgetIfGrown(g)
	if err := j.describe(ctx, g, ownerPeriod); err != nil {
		j.refuse(newcomers, err.Error())
		return r, nil
	}
	plan := j.planRanks(r, g, newcomers)
	r, err := j.setPods(ctx, r, plan.members)
	if err == nil && len(plan.misfits) > 0 {
		r, err = j.makeRoomFor(ctx, r, g, plan.misfits)
	}
	if r == nil || err != nil {
		return nil, err
	}
	// The pods that have lost their members to their successors now count by themselves.
	for _, pod := range plan.displaced {
		j.syncer.Record(pod)
	}
	return r, j.grow(ctx, r, g, plan.surplus)
}

// A rankPlan says what becomes of the pods that have no member yet.
type rankPlan struct {
	members map[*fleet.Member]*fleet.Pod
	// displaced are terminating pods on failed nodes, which may never end.
	displaced []*corev1.Pod
	// surplus has, by group, the pods for which it has no member. misfits match none of its groups.
	surplus map[string][]*corev1.Pod
	misfits []*corev1.Pod
}

func (j *job) planRanks(r *fleet.Reservation, g gangPods, newcomers []*corev1.Pod) rankPlan {
	plan := rankPlan{members: map[*fleet.Member]*fleet.Pod{}, surplus: map[string][]*corev1.Pod{}}
	// take reports whether a pod has got a member, or will once its predecessor has gone.
	take := func(pod *corev1.Pod, m *fleet.Member) bool {
		holder := j.podOf(m)
		switch _, taken := plan.members[m]; {
		case taken || holder != nil && holder.DeletionTimestamp == nil && !kubesync.Finished(holder):
			return false
		case m.Pod != nil && len(m.Degraded) == 0:
			j.unsend([]*corev1.Pod{pod}, "waiting for the pod "+m.Pod.Name+" to leave its place")
			plan.members[m] = m.Pod
			return true
		case holder != nil:
			plan.displaced = append(plan.displaced, holder)
		}
		plan.members[m] = identityOf(pod)
		return true
	}
	unranked := map[int][]*corev1.Pod{}
	for _, pod := range newcomers {
		group, rank := j.locate(r, pod)
		at, found := slices.BinarySearchFunc(r.Members, &fleet.Member{Group: group, Index: rank}, fleet.CompareRanks)
		switch {
		case group < 0:
			plan.misfits = append(plan.misfits, pod)
		case found && take(pod, r.Members[at]):
		// An elastic gang started with its lowest ranks, whose own pods may yet come.
		case !found && rank >= 0 && len(g.succeeded) == 0 && r.Workload.Groups[group].MinCount > 0:
			plan.surplus[r.Workload.Groups[group].Name] = append(plan.surplus[r.Workload.Groups[group].Name], pod)
		default:
			unranked[group] = append(unranked[group], pod)
		}
	}
	for _, vacant := range [...]bool{true, false} {
		for _, m := range r.Members {
			if left := unranked[m.Group]; len(left) > 0 && vacant == (m.Pod == nil) && take(left[0], m) {
				unranked[m.Group] = left[1:]
			}
		}
	}
	for group, left := range unranked {
		name := r.Workload.Groups[group].Name
		plan.surplus[name] = append(plan.surplus[name], left...)
	}
	for m, pod := range plan.members {
		if pod == m.Pod {
			delete(plan.members, m)
		}
	}
	return plan
}

// locate returns a pod's group in the reservation and its rank there, or -1 for either.
func (j *job) locate(r *fleet.Reservation, pod *corev1.Pod) (group, rank int) {
	own, err := j.syncer.Request(pod)
	if err != nil {
		return -1, -1
	}
	sameShape := func(g fleet.Group) bool { return g.Shape.Key == own.Groups[0].Shape.Key }
	if j.asked == nil {
		return slices.IndexFunc(r.Workload.Groups, sameShape), -1 // Its owner is gone, or some of its pods are.
	}
	at, rank := j.live.Locate(pod)
	return slices.IndexFunc(r.Workload.Groups, func(g fleet.Group) bool { return at >= 0 && g.Name == j.asked.Groups[at].Name && sameShape(g) }), rank
}
