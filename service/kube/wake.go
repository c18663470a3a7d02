package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
)

// WakeAnnotation is set to the time at which a waiting pod was last woken. Any
// change to a pod makes the scheduler try it again, instead of minutes later.
const WakeAnnotation = "topoplace/woken"

const (
	wakePause = 100 * time.Millisecond
	// wakeAnyway finds room that the passing of time alone has made.
	wakeAnyway = time.Second
	// wakeAtOnce of equal pods are woken in one round, since the room may be for one.
	wakeAtOnce = 4
	// A woken pod that does not come back is held up by the scheduler's own
	// filters. Its rests double from firstRest to longestRest.
	firstRest, longestRest = 2 * time.Second, 2 * time.Minute
	patchTimeout           = 10 * time.Second
	// attemptLength bounds the time from a filter call to the preempt call that follows from it.
	attemptLength = 5 * time.Second
	// cacheLag bounds how far the informer is behind the scheduler's.
	cacheLag = time.Minute
)

// waiter is a pod that was refused.
type waiter struct {
	ledger.Pod
	created, refused time.Time
	// offered has the nodes' names, sorted, with spaces between. Most pods share one list.
	offered  unique.Handle[string]
	deferred bool

	// These two belong to the waking goroutine.
	rest      time.Duration
	restUntil time.Time
}

// waitingRoom has the waiters, by UID.
type waitingRoom struct {
	mu   sync.Mutex
	pods map[string]*waiter
}

func newWaitingRoom() *waitingRoom { return &waitingRoom{pods: map[string]*waiter{}} }

func (r *waitingRoom) enter(pod ledger.Pod, created time.Time, offered []string, deferred bool) {
	w := &waiter{Pod: pod, created: created, refused: time.Now(), deferred: deferred}
	w.offered = unique.Make(strings.Join(slices.Sorted(slices.Values(offered)), " "))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pods[pod.UID] = w
}

func (r *waitingRoom) leave(uid string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pods, uid)
}

// isDeferred reports whether the pod was deferred in the scheduler's current attempt at it.
func (r *waitingRoom) isDeferred(uid string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.pods[uid]
	return w != nil && w.deferred && time.Since(w.refused) < attemptLength
}

func (r *waitingRoom) size() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pods)
}

// inTurn returns the waiters by priority, and then by age.
func (r *waitingRoom) inTurn() []*waiter {
	r.mu.Lock()
	all := make([]*waiter, 0, len(r.pods))
	for _, w := range r.pods {
		all = append(all, w)
	}
	r.mu.Unlock()
	slices.SortFunc(all, func(a, b *waiter) int {
		return cmp.Or(cmp.Compare(b.Workload.Priority, a.Workload.Priority), a.created.Compare(b.created), a.Compare(b.Key))
	})
	return all
}

func (c *Cluster) wakeLoop(ctx context.Context) {
	c.recallWaiters()
	for {
		began, changed := time.Now(), c.ledger.Changed()
		if err := c.wakeRound(ctx); err != nil && ctx.Err() == nil && c.Ready() == nil {
			c.options.Logger.Warn("cannot wake waiting pods", "error", err)
			changed = nil
		}
		// However many pods wait, most of the ledger's time is left to others.
		if !pause(ctx, max(wakePause, min(time.Since(began), wakeAnyway))) {
			return
		}
		select {
		case <-changed:
		case <-time.After(wakeAnyway):
		case <-ctx.Done():
		}
	}
}

// recallWaiters finds the pods that were refused before a restart.
func (c *Cluster) recallWaiters() {
	unbound, _ := c.caches.pods.GetIndexer().ByIndex(byNode, "") // Only an unknown index fails.
	nodes := c.caches.nodes.GetStore().ListKeys()
	for _, object := range unbound {
		object := object.(*corev1.Pod)
		ours := slices.ContainsFunc(object.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodScheduled && strings.Contains(condition.Message, refusalMark)
		})
		if !ours {
			continue
		}
		if pod, err := describePod(object); err == nil {
			c.waiting.enter(pod, object.CreationTimestamp.Time, nodes, false)
		}
	}
}

func (c *Cluster) wakeRound(ctx context.Context) error {
	type question struct {
		namespace, workload string
		offered             unique.Handle[string]
	}
	left := map[question]int{}
	for _, w := range c.waiting.inTurn() {
		if !c.stillWaits(w) {
			c.waiting.leave(w.UID)
			continue
		}
		if time.Now().Before(w.restUntil) {
			continue
		}
		q := question{w.Namespace, w.Workload.Encoded, w.offered}
		if _, asked := left[q]; !asked {
			room, err := c.hasRoom(ctx, w)
			if err != nil {
				return err
			}
			if left[q] = 0; room {
				left[q] = wakeAtOnce
			}
		}
		if left[q] > 0 {
			left[q]--
			if err := c.wake(ctx, w); err != nil {
				return err
			}
		}
	}
	return nil
}

// stillWaits catches a pod whose refusal came after the news of its end.
func (c *Cluster) stillWaits(w *waiter) bool {
	pod := cached[corev1.Pod](c.caches.pods, w.Key)
	if pod == nil || string(pod.UID) != w.UID {
		return time.Since(w.refused) < cacheLag
	}
	return pod.Spec.NodeName == ""
}

func (c *Cluster) hasRoom(ctx context.Context, w *waiter) (bool, error) {
	nodes, err := c.screenNow(ctx, w.Pod, strings.Fields(w.offered.Value()))
	if err != nil || len(nodes.open) == 0 {
		return false, err
	}
	placement, err := c.ledger.Place(ctx, ledger.PlaceRequest{Request: place.Request{Workload: w.Workload, Owner: w.Key, Held: true, Nodes: nodes.open}})
	return err == nil && len(placement.Members) > 0, err
}

// wake writes through the status subresource, which may change annotations but
// not the spec, and so needs a lesser right.
func (c *Cluster) wake(ctx context.Context, w *waiter) error {
	w.rest = min(max(firstRest, 2*w.rest), longestRest)
	w.restUntil = time.Now().Add(w.rest)
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, WakeAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
	err := c.core.Patch(types.MergePatchType).Namespace(w.Namespace).Resource("pods").Name(w.Name).SubResource("status").
		Timeout(patchTimeout).Body([]byte(patch)).Do(ctx).Error()
	switch {
	case apierrors.IsNotFound(err):
		c.waiting.leave(w.UID)
	case err != nil:
		return fmt.Errorf("annotating pod %s: %w", w.Key, err)
	default:
		c.metrics.wakes.Inc()
	}
	return nil
}
