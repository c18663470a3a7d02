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

	// described counts the pods that live was made from, and waits is set while the gang has no places.
	described int
	waits     bool

	// bound counts the members that had a bound pod when last looked at, and boundWhenWhole when it last had enough to run.
	bound, boundWhenWhole int
	// stuckSince is since when it has had too few, and has gained none. It is zero otherwise.
	stuckSince time.Time
	// surplusSince is since when it has had members that no pod will come for, or zero.
	surplusSince time.Time
}

// gangPods sorts a gang's pods, each kind in the natural order of their names.
type gangPods struct {
	pending, bound, succeeded []*corev1.Pod
	// gated are held back by a scheduling gate.
	gated []*corev1.Pod
}

func (g gangPods) all() []*corev1.Pod { return slices.Concat(g.pending, g.bound, g.succeeded) }

// sortPods returns the pods of the gang that has the reservation, or else of the newest one of its name.
func (j *job) sortPods(r *fleet.Reservation) (g gangPods) {
	all := slices.DeleteFunc(j.syncer.PodsOf(j.key), func(pod *corev1.Pod) bool { return !j.IsOurs(pod) || j.stateOf(pod.UID).alone })
	j.podCount = len(all)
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
		case pod.DeletionTimestamp != nil || kubesync.Finished(pod):
		case pod.Spec.NodeName == "":
			g.gated = append(g.gated, pod)
		default:
			g.bound = append(g.bound, pod)
		}
	}
	// Nothing else tells that pods which have succeeded were an earlier run's.
	if id == "" && len(g.bound) == 0 && (r == nil || r.State != fleet.Active) {
		g.succeeded = nil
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
	j.waits = r == nil || r.State == fleet.Waiting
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
		j.forgetIfGrown(g)
		switch err := j.describe(ctx, g, ownerPeriod); {
		case err == nil:
			w = j.whatIsLeft(g)
		case waiter != nil:
			return waiter, nil // The API server may be away for a moment, which must not cost the gang its turn.
		default:
			j.refuse(g.pending, err.Error())
		}
	}
	if waiter != nil && w != nil && waiter.TimeLimit == j.live.TimeLimit && asksTheSame(waiter.Workload, w) {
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

// forgetIfGrown has a gang described anew whose pods have changed in number. A new one may show its role's true shape.
func (j *job) forgetIfGrown(g gangPods) {
	if j.live != nil && (j.asked != nil || j.live.Missing > 0) && j.described != len(g.all())+len(g.gated) {
		j.live = nil
	}
}

// asksTheSame overlooks the labels, and sizes beyond the least, which change as pods come.
func asksTheSame(a, b *fleet.Workload) bool {
	return a.Priority == b.Priority && slices.Equal(a.Within, b.Within) && slices.EqualFunc(a.Groups, b.Groups, func(a, b fleet.Group) bool {
		return a.Name == b.Name && a.Least() == b.Least() && a.Shape.Key == b.Shape.Key && a.NodeRules.Key() == b.NodeRules.Key() &&
			a.Slices == b.Slices && slices.Equal(a.Within, b.Within)
	})
}

// whatIsLeft returns the gang's workload less the pods that run or have run. It returns nil, and sees to the pods, where there is none.
func (j *job) whatIsLeft(g gangPods) *fleet.Workload {
	switch {
	case j.live.Missing > 0:
		j.unsend(g.pending, fmt.Sprintf("its gang %s waits until all its %d pods exist", j.key.Name, j.live.Size))
		j.again(ownerPeriod)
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
	existing := g.all()
	if j.membership.Owner.IsPlainJob() {
		existing = append(existing, g.gated...)
	}
	live, err := manifest.ReadLiveGang(j.membership, j.owner, existing, j.syncer.Devices.Resolve)
	j.asked = nil
	if err == nil && live.Workload != nil {
		j.asked, err = convert.Workload(j.key.Namespace, live.Workload)
	}
	if err != nil {
		return fmt.Errorf("cannot read the gang %s: %w", j.key.Name, err)
	}
	j.live, j.described = live, len(g.all())+len(g.gated)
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
