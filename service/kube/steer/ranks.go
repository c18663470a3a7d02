package steer

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/topoplace/topoplace/service/fleet"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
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
	case r.MustLeave() && running:
		j.unsend(g.pending, "its gang is being evicted, and will then wait in line")
		return j.evict(ctx, r, j.podsOf(r.Members))
	case r.Eviction != nil && !running:
		return j.release(ctx, r)
	case !running && len(g.pending) == 0:
		return j.releaseUnlessRestarting(ctx, r, g)
	case len(g.pending) == 0:
		j.progress = time.Now()
		return j.shrink(ctx, r, g)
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
	return j.giveUpIfStuck(ctx, r, placed)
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
	restarting := j.asked != nil && j.live != nil && j.live.Size == 0 && len(g.succeeded) == 0 && time.Since(j.surplusSince) < j.options.HoldTTL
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
	if j.live != nil && j.live.Size > 0 {
		j.live = nil // Such a gang is whatever its pods are.
	}
	if err := j.describe(ctx, g, ownerPeriod); err != nil {
		j.refuse(newcomers, err.Error())
		return r, nil
	}
	plan := j.planRanks(r, g, newcomers)
	if len(plan.misfits) > 0 && r.State == fleet.Held && len(j.podsOf(r.Members)) == 0 && j.hasChanged(ctx, g, r) {
		return nil, j.release(ctx, r)
	}
	if len(plan.misfits) > 0 && j.live != nil {
		j.steerAlone(plan.misfits)
	}
	r, err := j.setPods(ctx, r, plan.members)
	if err != nil {
		return nil, err
	}
	// The pods that have lost their members to their successors now count by themselves.
	for _, pod := range plan.displaced {
		j.syncer.Record(pod)
	}
	return r, j.grow(ctx, r, g, plan.surplus)
}

// hasChanged reports whether the gang, with the pods that it has now, asks for something else than was reserved.
func (j *job) hasChanged(ctx context.Context, g gangPods, r *fleet.Reservation) bool {
	j.live = nil
	return j.describe(ctx, g, ownerPeriod) == nil && j.asked != nil &&
		!slices.EqualFunc(r.Workload.Groups, j.asked.Groups, func(a, b fleet.Group) bool { return a.Name == b.Name && a.Shape.Key == b.Shape.Key })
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
	own, err := kubesync.Request(pod)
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

// grow adds members for surplus pods, as far as the owner asks for them and there is room.
func (j *job) grow(ctx context.Context, r *fleet.Reservation, g gangPods, surplus map[string][]*corev1.Pod) error {
	for at, group := range r.Workload.Groups {
		extra := surplus[group.Name]
		if len(extra) == 0 {
			continue
		}
		j.again(ownerPause)
		j.unsend(extra, "its gang has no place for it yet")
		if time.Now().Before(j.retryAt) || j.describe(ctx, g, ownerPause) != nil {
			continue
		}
		have := countMembers(r, at)
		for more := min(len(extra), j.wanted(group.Name)-have); more > 0; more /= 2 {
			_, _, err := j.scheduler.Resize(ctx, kubesync.Caller, scheduler.ResizeRequest{Ref: refOf(r), Counts: map[string]int{group.Name: have + more}})
			if !isRefusal(err) {
				return err
			}
			if more == 1 {
				j.refuse(extra, "its gang has no room to grow: "+refusalText(err))
			}
		}
	}
	return nil
}

func countMembers(r *fleet.Reservation, group int) (count int) {
	for _, m := range r.Members {
		if m.Group == group {
			count++
		}
	}
	return count
}

// wanted returns the size that the owner gives a group.
func (j *job) wanted(name string) int {
	if j.asked == nil {
		return 0
	}
	if at := slices.IndexFunc(j.asked.Groups, func(g fleet.Group) bool { return g.Name == name }); at >= 0 {
		return j.asked.Groups[at].Count
	}
	return 0
}

// shrink gives back the members that no pod will come for: their work has succeeded, or the owner has scaled down.
func (j *job) shrink(ctx context.Context, r *fleet.Reservation, g gangPods) error {
	if !slices.ContainsFunc(r.Members, func(m *fleet.Member) bool { return m.Pod == nil }) || len(g.all()) == 0 {
		j.surplusSince = time.Time{}
		return nil
	}
	if j.surplusSince.IsZero() {
		j.surplusSince = time.Now()
	}
	j.again(j.options.HoldTTL)
	if time.Since(j.surplusSince) < j.options.HoldTTL || j.describe(ctx, g, ownerPeriod) != nil || j.asked == nil {
		return nil //nolint:nilerr // Without its owner's word the gang stays as it is.
	}
	succeeded, excess := j.countByGroup(g.succeeded), make([]int, len(r.Workload.Groups))
	for at, group := range r.Workload.Groups {
		excess[at] = countMembers(r, at) - j.wanted(group.Name) + succeeded[group.Name]
	}
	var drop []scheduler.MemberRef
	for _, m := range slices.Backward(r.Members) {
		if m.Pod == nil && excess[m.Group] > 0 {
			excess[m.Group]--
			drop = append(drop, refTo(m))
		}
	}
	if len(drop) == 0 {
		return nil
	}
	_, _, err := j.scheduler.Resize(ctx, kubesync.Caller, scheduler.ResizeRequest{Ref: refOf(r), Drop: drop})
	return err
}

func refTo(m *fleet.Member) scheduler.MemberRef {
	return scheduler.MemberRef{Group: m.Spec().Name, Index: m.Index}
}

// repair gives some members other places in the gang's domain, on any nodes or on those given.
// A gang that has not started goes back in line where there are none.
func (j *job) repair(ctx context.Context, r *fleet.Reservation, g gangPods, lost []*fleet.Member, nodes []string) error {
	if time.Now().Before(j.retryAt) {
		j.again(time.Until(j.retryAt))
		return j.giveUpIfStuck(ctx, r, j.placedPods(r))
	}
	ask := scheduler.ResizeRequest{Ref: refOf(r), Nodes: nodes, RequestID: fmt.Sprint("repair ", r.UID, " ", r.Revision, " ", lost[0].Group, " ", lost[0].Index)}
	var stranded []*corev1.Pod
	for _, m := range lost {
		ask.Replace = append(ask.Replace, refTo(m))
		if pod := j.podOf(m); pod != nil {
			stranded = append(stranded, pod)
		}
	}
	j.unsend(stranded, "its place has been lost, and another is being sought")
	_, _, err := j.scheduler.Resize(ctx, kubesync.Caller, ask)
	if !isRefusal(err) {
		return err
	}
	j.refuse(stranded, "its place has been lost, and its gang has no other for it: "+refusalText(err))
	if r.State == fleet.Held && !slices.ContainsFunc(g.pending, func(pod *corev1.Pod) bool { return j.stateOf(pod.UID).sent != nil }) {
		return j.release(ctx, r)
	}
	return j.giveUpIfStuck(ctx, r, j.placedPods(r))
}

// giveUpIfStuck has a gang evicted that is too small to run, and has long bound no further pod. A hold just expires.
func (j *job) giveUpIfStuck(ctx context.Context, r *fleet.Reservation, unbound []placedPod) error {
	bound, least, patience := len(j.podsOf(r.Members)), 0, holdsToBind*j.options.HoldTTL
	for i := range r.Workload.Groups {
		least += r.Workload.Groups[i].Least()
	}
	if len(unbound) == 0 || bound >= least || bound > j.bound || r.State != fleet.Active || j.progress.IsZero() {
		j.progress = time.Now()
	}
	j.bound = bound
	if slices.ContainsFunc(unbound, func(p placedPod) bool { return len(p.pod.Spec.Volumes) > 0 }) {
		patience = max(patience, volumeTimeout)
	}
	if left := patience - time.Since(j.progress); left > 0 {
		j.again(left)
		return nil
	}
	j.retryAt = time.Now().Add(j.expiries.Step())
	return j.ledger.Write(ctx, kubesync.Caller, func(t *ledger.Txn) error {
		now, err := t.Find(refOf(r))
		if err == nil && !now.MustLeave() {
			t.Evict(now, &fleet.Eviction{Reason: fleet.EvictionIncomplete, Since: t.Now})
		}
		return err
	})
}
