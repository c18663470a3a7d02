package steer

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/scheduler"
)

// makeRoomFor sees to pods that are not shaped like their roles' members. It returns nil if the gang must start over.
//
// A role that had no pod was reserved by its template, which a webhook has changed since. Its members take the true shape.
// Any other such pod is placed by itself, and the gang gives up a member for it.
func (j *job) makeRoomFor(ctx context.Context, r *fleet.Reservation, g gangPods, misfits []*corev1.Pod) (*fleet.Reservation, error) {
	group := j.groupOfRole(r, misfits[0])
	misfits = slices.DeleteFunc(misfits, func(pod *corev1.Pod) bool { return j.groupOfRole(r, pod) != group })
	ask := scheduler.ResizeRequest{Ref: refOf(r), RequestID: fmt.Sprint("reshape ", r.UID, " ", r.Revision)}
	for _, m := range r.Members {
		if m.Group == group && m.Pod == nil {
			ask.Drop = append(ask.Drop, refTo(m))
		}
	}
	if len(ask.Drop) > 0 && len(ask.Drop) == countMembers(r, group) {
		ask.Workload, ask.Counts = j.reshaped(r, group), map[string]int{r.Workload.Groups[group].Name: len(ask.Drop)}
	}
	if ask.Workload == nil {
		ask.Drop, ask.Counts = ask.Drop[max(0, len(ask.Drop)-len(misfits)):], nil
		j.steerAlone(misfits)
		j.again(0)
	}
	if ask.Workload == nil && (len(ask.Drop) == 0 || len(ask.Drop) == len(r.Members)) {
		return r, nil
	}
	next, _, err := j.scheduler.Resize(ctx, kubesync.Caller, ask)
	if !isRefusal(err) {
		return next, err
	}
	if r.State == fleet.Held {
		return nil, j.giveUp(ctx, r, g.pending)
	}
	j.refuse(misfits, "it differs from its template, and its gang has no room for it as it is: "+refusalText(err))
	return r, nil
}

// groupOfRole returns the position in the reservation of the group that a pod's labels put it in, or -1.
func (j *job) groupOfRole(r *fleet.Reservation, pod *corev1.Pod) int {
	if j.asked == nil {
		return -1
	}
	at, _ := j.live.Locate(pod)
	return slices.IndexFunc(r.Workload.Groups, func(g fleet.Group) bool { return at >= 0 && g.Name == j.asked.Groups[at].Name })
}

// reshaped returns the reservation's workload with one group as the gang's pods now show it, or nil if that is no other shape.
func (j *job) reshaped(r *fleet.Reservation, group int) *fleet.Workload {
	old := &r.Workload.Groups[group]
	at := slices.IndexFunc(j.asked.Groups, func(g fleet.Group) bool { return g.Name == old.Name })
	if j.asked.Groups[at].Shape.Key == old.Shape.Key {
		return nil
	}
	message := convert.WorkloadProto(r.Workload)
	message.Groups[group] = convert.WorkloadProto(j.asked).Groups[at]
	w, _ := convert.Workload(r.Namespace, message) // Where the parts do not go together, the pods are placed by themselves.
	return w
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
