package extender

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
)

const (
	// wakePause is the least time between two rounds of waking.
	wakePause = 100 * time.Millisecond
	// wakeInterval is the most, because the end of observationLimit makes room without any change.
	wakeInterval = time.Second
	// wakeAtOnce of equal pods are woken in one round, since the room may be for one.
	wakeAtOnce   = 4
	patchTimeout = 10 * time.Second
	// attemptLength bounds the time from a filter call to the preempt call that follows from it.
	attemptLength = 5 * time.Second
	// cacheLag bounds how far the informer is behind the scheduler's.
	cacheLag = time.Minute
)

// wakeBackoff spaces the wakes of a pod that does not come back, which means
// that the scheduler's own filters are holding it up.
var wakeBackoff = wait.Backoff{Duration: 2 * time.Second, Factor: 2, Cap: 2 * time.Minute, Steps: math.MaxInt}

// waiter is a pod that was refused.
type waiter struct {
	pods.Pod
	created, refused time.Time
	// offered has the nodes' names, sorted, with spaces between. Most pods share one list.
	offered  unique.Handle[string]
	deferred bool

	// Only the waking goroutine uses the fields below.
	backoff  wait.Backoff
	nextWake time.Time
	// cached says that the informer has been seen to have the pod.
	cached bool
}

// refusedPods has the waiters, by UID.
type refusedPods struct {
	mu   sync.Mutex
	pods map[string]*waiter
}

func (r *refusedPods) add(pod pods.Pod, created time.Time, offered []string, deferred bool) {
	w := &waiter{Pod: pod, created: created, refused: time.Now(), deferred: deferred, backoff: wakeBackoff}
	w.offered = unique.Make(strings.Join(slices.Sorted(slices.Values(offered)), " "))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pods[pod.UID] = w
}

func (r *refusedPods) remove(uid string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pods, uid)
}

// isDeferred reports whether the pod was deferred in the scheduler's current attempt at it.
func (r *refusedPods) isDeferred(uid string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.pods[uid]
	return w != nil && w.deferred && time.Since(w.refused) < attemptLength
}

func (r *refusedPods) size() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pods)
}

// byPriority returns the waiters by priority, and then by age.
func (r *refusedPods) byPriority() []*waiter {
	r.mu.Lock()
	all := slices.Collect(maps.Values(r.pods))
	r.mu.Unlock()
	slices.SortFunc(all, func(a, b *waiter) int {
		return cmp.Or(cmp.Compare(b.Workload.Priority, a.Workload.Priority), a.created.Compare(b.created), a.Compare(b.Key))
	})
	return all
}

// Run wakes refused pods when room appears for them, until ctx ends.
func (e *Extender) Run(ctx context.Context) {
	synced := func() bool {
		_, err := e.syncer.SyncedAt()
		return err == nil
	}
	if e.options.Shadow || !cache.WaitForCacheSync(ctx.Done(), synced) {
		return
	}
	e.findRefusedPods()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		changed := e.ledger.Changed()
		if err := e.wakeRound(ctx); err != nil && ctx.Err() == nil && synced() {
			e.options.Logger.Warn("cannot wake waiting pods", "error", err)
			changed = nil
		}
		select {
		case <-changed:
		case <-time.After(wakeInterval):
		case <-ctx.Done():
		}
	}, wakePause)
}

// findRefusedPods finds the pods that were refused before a restart.
func (e *Extender) findRefusedPods() {
	nodes := e.syncer.NodeNames()
	for _, object := range e.syncer.PodsOn("") {
		ours := slices.ContainsFunc(object.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodScheduled && strings.Contains(condition.Message, refusalPrefix)
		})
		if !ours {
			continue
		}
		if pod, err := kubesync.DescribePod(object); err == nil {
			e.waiting.add(pod, object.CreationTimestamp.Time, nodes, false)
		}
	}
}

func (e *Extender) wakeRound(ctx context.Context) error {
	type question struct {
		namespace, workload string
		offered             unique.Handle[string]
	}
	left := map[question]int{}
	for _, w := range e.waiting.byPriority() {
		if !e.stillWaits(w) {
			e.waiting.remove(w.UID)
			continue
		}
		if time.Now().Before(w.nextWake) {
			continue
		}
		q := question{w.Namespace, w.Workload.Encoded, w.offered}
		if _, asked := left[q]; !asked {
			room, err := e.hasRoom(ctx, w)
			if err != nil {
				return err
			}
			left[q] = 0
			if room {
				left[q] = wakeAtOnce
			}
		}
		if left[q] > 0 {
			left[q]--
			if err := e.wake(ctx, w); err != nil {
				return err
			}
		}
	}
	return nil
}

// stillWaits reports false once the pod is bound, has finished or is gone.
func (e *Extender) stillWaits(w *waiter) bool {
	pod := e.syncer.Pod(w.Key)
	if pod == nil || string(pod.UID) != w.UID {
		// The scheduler can ask about a pod before the informer has heard of it.
		return !w.cached && time.Since(w.refused) < cacheLag
	}
	w.cached = true
	return kubesync.IsPending(pod)
}

func (e *Extender) hasRoom(ctx context.Context, w *waiter) (bool, error) {
	nodes, err := e.screenNodes(ctx, w.Pod, strings.Fields(w.offered.Value()))
	if err != nil || len(nodes.open) == 0 {
		return false, err
	}
	placement, err := e.scheduler.Place(ctx, scheduler.PlaceRequest{Request: place.Request{Workload: w.Workload, Owner: w.Key, Held: true, Nodes: nodes.open}})
	return err == nil && len(placement.Members) > 0, err
}

// wake writes through the status subresource, which may change annotations but
// not the spec, and so needs a lesser right.
func (e *Extender) wake(ctx context.Context, w *waiter) error {
	w.nextWake = time.Now().Add(w.backoff.Step())
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, manifest.WakeAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
	err := e.core.Patch(types.MergePatchType).Namespace(w.Namespace).Resource("pods").Name(w.Name).SubResource("status").
		Timeout(patchTimeout).Body([]byte(patch)).Do(ctx).Error()
	switch {
	case apierrors.IsNotFound(err):
		e.waiting.remove(w.UID)
	case err != nil:
		return fmt.Errorf("annotating pod %s: %w", w.Key, err)
	default:
		e.metrics.wakes.Inc()
	}
	return nil
}
