package steer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
)

// ownerPeriod is how long a gang's owner is taken to be unchanged, and ownerPause how long while a pod does not fit into it.
const ownerPeriod, ownerPause = 30 * time.Second, 2 * time.Second

// gangState is what a job remembers of its gang.
type gangState struct {
	membership manifest.Membership
	// owner is that object as JSON, or nil if it did not exist at ownerRead.
	owner     []byte
	ownerRead time.Time
	// live is the gang as its owner and pods describe it, and asked is its workload. Both are nil until they are needed.
	live  *manifest.LiveGang
	asked *fleet.Workload

	// bound counts the members that had a bound pod when last looked at, and progress is when that grew or nothing was stuck.
	bound    int
	progress time.Time
	// surplusSince is since when it has had members that no pod will come for, or zero.
	surplusSince time.Time
}

// gangPods sorts a gang's pods, each kind in the natural order of their names.
type gangPods struct {
	pending, bound, succeeded []*corev1.Pod
	// leaving are bound and terminating.
	leaving []*corev1.Pod
}

func (g gangPods) all() []*corev1.Pod { return slices.Concat(g.pending, g.bound, g.succeeded) }

// sortPods returns the pods of the gang that has the reservation, or else of the newest one of its name.
func (j *job) sortPods(r *fleet.Reservation) (g gangPods) {
	all := slices.DeleteFunc(j.syncer.PodsOf(j.key), func(pod *corev1.Pod) bool { return !j.isOurs(pod) || j.stateOf(pod.UID).alone })
	if len(all) == 0 {
		return g
	}
	slices.SortFunc(all, func(a, b *corev1.Pod) int { return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name)) })
	newest, _ := manifest.GangOf(slices.MaxFunc(all, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(b.Spec.NodeName, a.Spec.NodeName))
	}))
	id := newest.ID
	if r != nil {
		id = r.Steered.ID
	}
	for _, pod := range all {
		m, _ := manifest.GangOf(pod)
		if m.ID == id && m != j.membership {
			j.gangState = gangState{membership: m}
		}
		switch {
		case m.ID != id && isSchedulable(pod):
			j.unsend([]*corev1.Pod{pod}, "an earlier gang of the name "+j.key.Name+" has not ended yet")
		case m.ID != id:
		case isSchedulable(pod):
			g.pending = append(g.pending, pod)
		case pod.Status.Phase == corev1.PodSucceeded:
			g.succeeded = append(g.succeeded, pod)
		case pod.Spec.NodeName == "" || kubesync.Finished(pod):
		case pod.DeletionTimestamp != nil:
			g.leaving = append(g.leaving, pod)
		default:
			g.bound = append(g.bound, pod)
		}
	}
	return g
}

// reconcileGang works on a gang. r is its reservation, or nil.
func (j *job) reconcileGang(ctx context.Context, r *fleet.Reservation) (err error) {
	if r != nil && !r.IsPodGang() {
		return j.release(ctx, r) // It claims to be the cluster's, and stands for no pod.
	}
	g := j.sortPods(r)
	if r == nil || r.State == fleet.Waiting {
		r, err = j.reserveGang(ctx, r, g)
	}
	switch {
	case r == nil:
		return err
	case r.State == fleet.Waiting:
		j.wait(r, g.pending)
		return nil
	}
	j.wantedAgain = true
	return j.runGang(ctx, r, g)
}

// reserveGang returns the gang's reservation, which may wait, or nil.
func (j *job) reserveGang(ctx context.Context, waiter *fleet.Reservation, g gangPods) (*fleet.Reservation, error) {
	var w *fleet.Workload
	if len(g.pending) > 0 {
		j.live = nil // A pod that has come since may show its role's true shape.
		if err := j.describe(ctx, g, ownerPeriod); err != nil {
			j.refuse(g.pending, err.Error())
		} else {
			w = j.whatIsLeft(g)
		}
	}
	if waiter != nil && w != nil && slices.EqualFunc(waiter.Workload.Groups, w.Groups, asksTheSame) {
		return waiter, nil
	}
	if waiter != nil {
		if err := j.release(ctx, waiter); err != nil {
			return nil, err
		}
	}
	if w == nil {
		return nil, nil
	}
	ask, err := j.request(ctx, j.membership.ID, w, j.live.TimeLimit)
	if err != nil {
		return nil, err
	}
	ask.Steered.Bare = slices.ContainsFunc(g.pending, kubesync.IsBare)
	return j.join(ctx, ask, g.pending)
}

func asksTheSame(a, b fleet.Group) bool {
	return a.Name == b.Name && a.Least() == b.Least() && a.Shape.Key == b.Shape.Key && a.NodeRules.Key() == b.NodeRules.Key()
}

// whatIsLeft returns the gang's workload less the pods that run or have run. It returns nil, and sees to the pods, where there is none.
func (j *job) whatIsLeft(g gangPods) *fleet.Workload {
	switch {
	case j.live.Missing > 0:
		j.unsend(g.pending, fmt.Sprintf("its gang %s waits until all its %d pods exist", j.key.Name, j.live.Size))
		j.wantedAgain = true
		return nil
	case j.asked == nil:
		j.steerAlone(g.pending)
		return nil
	case len(g.bound)+len(g.succeeded) == 0:
		return j.asked
	}
	pending, started, counts := j.countByGroup(g.pending), j.countByGroup(slices.Concat(g.bound, g.succeeded)), map[string]int{}
	for _, group := range j.asked.Groups {
		counts[group.Name] = min(group.Count, max(pending[group.Name], group.Count-started[group.Name]))
	}
	w, _ := j.asked.WithCounts(counts) // The names are its own, and it does not grow.
	if w.Size() == 0 {
		j.steerAlone(g.pending)
		return nil
	}
	return w
}

func (j *job) countByGroup(list []*corev1.Pod) map[string]int {
	counts := map[string]int{}
	for _, pod := range list {
		if group, _ := j.live.Locate(pod); group >= 0 {
			counts[j.asked.Groups[group].Name]++
		}
	}
	return counts
}

// steerAlone hands over pods that turn out to be no gang's.
func (j *job) steerAlone(pending []*corev1.Pod) {
	for _, pod := range pending {
		j.edit(pod, func(s *podState) { s.alone, s.inherited, s.why = true, j.live.TimeLimit, "" })
		j.jobQueue.Add(kubesync.KeyOf(pod))
	}
	// The owner need not be read again for the next pod. A Job that is no gang can have very many.
	j.again(ownerPeriod)
}

// describe sets live and asked, from an owner that was read within some time.
func (j *job) describe(ctx context.Context, g gangPods, within time.Duration) (err error) {
	if err := j.readOwner(ctx, g, within); err != nil || j.live != nil {
		return err
	}
	live, err := manifest.ReadLiveGang(j.membership, j.owner, g.all())
	j.asked = nil
	if err == nil && live.Workload != nil {
		j.asked, err = convert.Workload(j.key.Namespace, live.Workload)
	}
	if err != nil {
		return fmt.Errorf("cannot read the gang %s: %w", j.key.Name, err)
	}
	j.live = live
	return nil
}

func (j *job) readOwner(ctx context.Context, g gangPods, within time.Duration) error {
	owner := j.membership.Owner
	if j.owner == nil {
		within = min(within, ownerPause) // It may be made just after its pods.
	}
	if owner.Kind == "" || time.Since(j.ownerRead) < within {
		return nil
	}
	body, err := j.core.Get().AbsPath(owner.Path(j.key.Namespace)).SetHeader("Accept", "application/json").Timeout(callTimeout).DoRaw(ctx)
	// Most Jobs are no gangs, and their pods must not wait for a right that the server lacks.
	harmless := apierrors.IsForbidden(err) && owner.IsPlainJob() && !slices.ContainsFunc(g.all(), func(pod *corev1.Pod) bool { return manifest.HasGangRules(pod.Annotations) })
	switch {
	case apierrors.IsNotFound(err) || harmless:
		body = nil
	case err != nil:
		return fmt.Errorf("cannot read the %s %s, which says how large the gang is: %w", owner.Kind, owner.Name, err)
	}
	j.owner, j.ownerRead, j.live = body, time.Now(), nil
	return nil
}
