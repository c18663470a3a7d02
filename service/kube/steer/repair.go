package steer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fleet"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// repair gives some members other places in the gang's domain, on any nodes or on those given.
// A gang that has not started goes back in line where there are none.
func (j *job) repair(ctx context.Context, r *fleet.Reservation, g gangPods, lost []*fleet.Member, nodes []string) error {
	if time.Now().Before(j.retryAt) {
		j.again(time.Until(j.retryAt))
		return j.giveUpIfStuck(ctx, r, g.pending)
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
	return j.giveUpIfStuck(ctx, r, g.pending)
}

// isWhole reports whether as many of a gang's members have their pods as it needs, or as it has run with before it grew.
func (j *job) isWhole(r *fleet.Reservation) bool {
	least := 0
	for i := range r.Workload.Groups {
		least += min(r.Workload.Groups[i].Least(), countMembers(r, i))
	}
	return len(j.podsOf(r.Members)) >= min(least, cmp.Or(j.boundWhenWhole, least))
}

// lacksPods reports whether a gang that is starting has a role of which only some pods exist, as under a ResourceQuota.
// Other roles may be made much later.
func (j *job) lacksPods(r *fleet.Reservation) bool {
	hasPod, lacksPod := map[int]bool{}, map[int]bool{}
	for _, m := range r.Members {
		hasPod[m.Group], lacksPod[m.Group] = hasPod[m.Group] || m.Pod != nil, lacksPod[m.Group] || m.Pod == nil
	}
	starting := j.boundWhenWhole == 0 && time.Since(r.Started) < 2*volumeTimeout
	return starting && slices.ContainsFunc(r.Members, func(m *fleet.Member) bool { return hasPod[m.Group] && lacksPod[m.Group] })
}

// giveUpIfStuck has a gang evicted that is too small to run, and has long bound no further pod. A hold just expires.
func (j *job) giveUpIfStuck(ctx context.Context, r *fleet.Reservation, unbound []*corev1.Pod) error {
	bound, whole := len(j.podsOf(r.Members)), j.isWhole(r)
	if whole {
		j.boundWhenWhole = bound
	}
	stuck := r.State == fleet.Active && !whole && (len(unbound) > 0 || j.lacksPods(r))
	if !stuck || bound > j.bound {
		j.stuckSince = time.Time{}
	}
	j.bound = bound
	if whole && r.Eviction != nil && r.Eviction.Reason == fleet.EvictionIncomplete {
		return j.setIncomplete(ctx, r, false)
	}
	if !stuck || r.MustLeave() {
		return nil
	}
	patience := holdsToBind * j.options.HoldTTL
	if len(unbound) == 0 || slices.ContainsFunc(unbound, func(pod *corev1.Pod) bool { return len(pod.Spec.Volumes) > 0 }) {
		patience = max(patience, volumeTimeout)
	}
	j.stuckSince = cmp.Or(j.stuckSince, time.Now())
	if left := patience - time.Since(j.stuckSince); left > 0 {
		j.again(left)
		return nil
	}
	j.stuckSince, j.retryAt = time.Time{}, time.Now().Add(j.expiries.Step())
	return j.setIncomplete(ctx, r, true)
}

func (j *job) setIncomplete(ctx context.Context, r *fleet.Reservation, incomplete bool) error {
	return j.ledger.Write(ctx, kubesync.Caller, func(t *ledger.Txn) error {
		now, err := t.Find(refOf(r))
		switch {
		case err != nil:
		case incomplete && !now.MustLeave():
			t.Evict(now, &fleet.Eviction{Reason: fleet.EvictionIncomplete, Since: t.Now})
		case !incomplete && now.Eviction != nil && now.Eviction.Reason == fleet.EvictionIncomplete:
			t.Evict(now, nil)
		}
		return err
	})
}
