// Package steer takes the pending pods of our scheduler to their places.
//
// A gang, or a single pod, is a job with one reservation, which waits in the
// ledger's line. Once that is granted, each pod is given a member and is "sent":
// it is nominated to the member's node, and the extender's filter accepts only that node.
//
// Like any Kubernetes controller it compares what is with what should be, so it
// needs no memory of its own: after a restart the ledger and the cluster say it all.
package steer

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/kube/lend"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// Options configure a Controller.
type Options struct {
	// SchedulerNames are those whose pods are steered. Any other that calls the extender is added.
	SchedulerNames []string
	// Shadow predicts and compares, but lets every pod pass and writes nothing to the cluster.
	Shadow bool
	// HoldTTL is how long a place is kept for a pod that is not yet bound.
	HoldTTL time.Duration
	Logger  *slog.Logger
}

const (
	// jobWorkers lets many holds share a commit, and patchWorkers keeps nominations ahead of the scheduler.
	jobWorkers, patchWorkers, eventWorkers = 32, 8, 2
	callTimeout                            = 10 * time.Second
	// forgetAfter is how long what is known of a pod outlasts its being pending.
	forgetAfter = time.Minute
)

// Controller is safe for concurrent use.
type Controller struct {
	// Lending keeps up the resources that reclaimable pods ask for. The caller runs it.
	Lending *lend.Publisher

	options   Options
	ledger    *ledger.Ledger
	scheduler *scheduler.Scheduler
	tracker   *pods.Tracker
	core      rest.Interface
	syncer    *kubesync.Syncer
	// jobQueue has the jobs to look at, patchQueue the pods to nominate or wake, and eventQueue those with news.
	jobQueue, patchQueue, eventQueue workqueue.TypedDelayingInterface[fleet.Key]
	wakes, evictions                 prometheus.Counter

	// schedulers is the set of our schedulers' names.
	schedulers sync.Map
	// pinsMemory is set while some kubelet pins the memory of every Guaranteed pod.
	pinsMemory atomic.Bool

	// sending is held while it is decided that a node may be sent a pod.
	sending sync.Mutex
	mu      sync.Mutex
	jobs    map[fleet.Key]*job
	pods    map[types.UID]*podState
	// lastArrival is when one of our pods was last made.
	lastArrival time.Time
}

// podState is what is remembered of a pending pod. The controller's mu guards it.
type podState struct {
	key     fleet.Key
	touched time.Time
	// alone is set on a pod that is steered by itself although it looks like a gang's. inherited is its owner's time limit.
	alone     bool
	inherited time.Duration
	// served names the pod's extended resources that DRA serves where it is going.
	served []string
	// excluded has the nodes that had room by their totals, and that the scheduler did not offer all the same.
	excluded map[string]bool

	// sent is the member that the pod may be bound to, or nil.
	sent   *fleet.Member
	sentAt time.Time
	// passedAt is when the scheduler was last allowed to bind it.
	passedAt time.Time
	// nominated is the node that the scheduler was last told, and renominate the time before which it is not told again.
	nominated  string
	renominate time.Time
	patches    int
	// keptFrom lists the nodes that a pod without a reservation was refused, since their room is kept for others.
	keptFrom []string

	// why says what the pod waits for, and told what its Event says, since toldAt.
	why, told string
	toldAt    time.Time
}

// New returns a controller, and the syncer that it follows the cluster through. Neither does anything until it is run.
func New(l *ledger.Ledger, s *scheduler.Scheduler, tracker *pods.Tracker, core rest.Interface, o Options) (*Controller, *kubesync.Syncer, error) {
	c := &Controller{
		options: o, ledger: l, scheduler: s, tracker: tracker, core: core, jobs: map[fleet.Key]*job{}, pods: map[types.UID]*podState{},
		jobQueue: workqueue.NewTypedDelayingQueue[fleet.Key](), patchQueue: workqueue.NewTypedDelayingQueue[fleet.Key](), eventQueue: workqueue.NewTypedDelayingQueue[fleet.Key](),
		wakes:     prometheus.NewCounter(prometheus.CounterOpts{Name: "topoplace_kube_wakes_total", Help: "Pods that were nominated to their places, or woken."}),
		evictions: prometheus.NewCounter(prometheus.CounterOpts{Name: "topoplace_kube_evictions_total", Help: "Pods that were evicted."}),
	}
	for _, name := range o.SchedulerNames {
		c.schedulers.Store(name, true)
	}
	var err error
	c.syncer, err = kubesync.New(l, tracker, core, c, o.Shadow, o.Logger.With("shadow", o.Shadow))
	c.Lending = lend.New(l, core, c.syncer.Node, o.Logger)
	return c, c.syncer, err
}

// Collectors returns the controller's metrics, for a registry.
func (c *Controller) Collectors() []prometheus.Collector {
	options := prometheus.GaugeOpts{Name: "topoplace_kube_waiting_pods", Help: "Pods that wait for room."}
	return []prometheus.Collector{c.wakes, c.evictions, prometheus.NewGaugeFunc(options, func() (waiting float64) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for uid, state := range c.pods {
			if state.why != "" && c.pendingPod(state.key, uid) != nil {
				waiting++
			}
		}
		return waiting
	})}
}

// Run steers pods from when the syncer has caught up until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var group wait.Group
	defer group.Wait()
	for _, queue := range []workqueue.TypedDelayingInterface[fleet.Key]{c.jobQueue, c.patchQueue, c.eventQueue} {
		defer queue.ShutDown()
	}
	if c.options.Shadow || !cache.WaitForCacheSync(ctx.Done(), func() bool { return c.Ready() == nil }) {
		return
	}
	position := c.ledger.Position()
	c.surveyNodes(ctx)
	c.queueAll(ctx)
	c.startWorkers(ctx, &group, jobWorkers, c.jobQueue, c.reconcile)
	c.startWorkers(ctx, &group, patchWorkers, c.patchQueue, c.nominate)
	c.startWorkers(ctx, &group, eventWorkers, c.eventQueue, c.tell)
	group.Start(func() { wait.UntilWithContext(ctx, c.surveyNodes, time.Second) })
	group.Start(func() { wait.UntilWithContext(ctx, c.forgetPods, forgetAfter) })
	c.followLedger(ctx, position)
}

// Ready returns an error while the ledger may lack something that the cluster has.
func (c *Controller) Ready() error {
	_, err := c.syncer.SyncedAt()
	return err
}

func (c *Controller) startWorkers(
	ctx context.Context, group *wait.Group, count int, queue workqueue.TypedDelayingInterface[fleet.Key], work func(context.Context, fleet.Key) error,
) {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[fleet.Key](100*time.Millisecond, 30*time.Second)
	for range count {
		group.Start(func() {
			for key, shutDown := queue.Get(); !shutDown && ctx.Err() == nil; key, shutDown = queue.Get() {
				if err := recovering(ctx, key, work); err == nil {
					backoff.Forget(key)
				} else if ctx.Err() == nil {
					c.options.Logger.Warn("cannot steer a pod or a gang yet", "name", key.String(), "error", err)
					queue.AddAfter(key, backoff.When(key))
				}
				queue.Done(key)
			}
		})
	}
}

// recovering turns a panic into an error. The pod that caused it would crash the server at every start.
func recovering(ctx context.Context, key fleet.Key, work func(context.Context, fleet.Key) error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("panic: %v\n%s", fault, debug.Stack())
		}
	}()
	return work(ctx, key)
}

// followLedger looks at each job whose reservation changes: it may have been granted, have expired or been asked to leave.
func (c *Controller) followLedger(ctx context.Context, seen ledger.Position) {
	for {
		select {
		case <-seen.Changed:
		case <-ctx.Done():
			return
		}
		now := c.ledger.Position()
		missed := int(now.Revision - seen.Revision)
		if missed < 0 || missed > len(now.Recent) {
			c.queueAll(ctx)
			missed = 0
		}
		for _, change := range now.Recent[len(now.Recent)-missed:] {
			if r, ok := change.Record.(journal.Reservation); ok && (needsCare(r.Reservation) || change.Deleted && r.Manager == fleet.ManagerKubernetes) {
				c.jobQueue.Add(pods.NameOf(r.Reservation))
			}
		}
		seen = now
	}
}

// needsCare is false for a single pod that runs in peace.
func needsCare(r *fleet.Reservation) bool {
	return r.Steered != nil && (r.Steered.Gang || r.State != fleet.Active || r.Eviction != nil)
}

func (c *Controller) queueAll(ctx context.Context) {
	if snapshot, err := c.ledger.Snapshot(ctx); err == nil {
		for _, r := range slices.AppendSeq(slices.Collect(snapshot.Waiters()), snapshot.Reservations()) {
			if needsCare(r) {
				c.jobQueue.Add(pods.NameOf(r))
			}
		}
	}
	c.queuePending()
}

// queuePending keeps to kube-scheduler's order: by priority, and then by age.
func (c *Controller) queuePending() {
	pending := c.syncer.PodsOn("")
	slices.SortFunc(pending, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(priorityOf(b), priorityOf(a)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	for _, pod := range pending {
		if c.IsOurs(pod) {
			c.jobQueue.Add(c.jobOf(pod))
		}
	}
}

func priorityOf(pod *corev1.Pod) int32 { return *cmp.Or(pod.Spec.Priority, new(int32)) }

// PodChanged is part of sync.Steering. What happens to a bound pod is heard of through the ledger.
func (c *Controller) PodChanged(before, after *corev1.Pod) {
	for _, pod := range []*corev1.Pod{before, after} {
		if pod != nil && kubesync.IsPending(pod) && c.IsOurs(pod) {
			c.jobQueue.Add(c.jobOf(pod))
		}
	}
	if before == nil && kubesync.IsPending(after) && c.IsOurs(after) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lastArrival = time.Now()
	}
}

// LastArrival returns when a pod of our scheduler was last made.
func (c *Controller) LastArrival() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastArrival
}

// QueuedNominations counts the pods whose nominations wait to be written.
func (c *Controller) QueuedNominations() int { return c.patchQueue.Len() }

// IsOurs is part of sync.Steering.
func (c *Controller) IsOurs(pod *corev1.Pod) bool {
	_, ours := c.schedulers.Load(pod.Spec.SchedulerName)
	return ours && !c.options.Shadow
}

// Places is part of sync.Steering. Every nomination of ours comes with the annotation.
func (c *Controller) Places(pod *corev1.Pod) bool {
	if !c.IsOurs(pod) {
		return false
	}
	w, err := c.syncer.Request(pod)
	return pod.Annotations[manifest.WakeAnnotation] != "" || err == nil && c.needsPlace(w, 0)
}

// needsPlace reports whether a single pod needs a reservation before it is bound: a kubelet might pin something of it, it has claims, or its time is limited.
func (c *Controller) needsPlace(w *fleet.Workload, timeLimit time.Duration) bool {
	shape := w.Groups[0].Shape
	return timeLimit > 0 || w.Reclaimable() || shape.NeedsOwnHardware() || len(shape.Claims) > 0 || shape.Alignment.Strict() || shape.QoS == fleet.Guaranteed && c.pinsMemory.Load()
}

func (c *Controller) surveyNodes(ctx context.Context) {
	if snapshot, err := c.ledger.Snapshot(ctx); err == nil {
		c.pinsMemory.Store(slices.ContainsFunc(snapshot.Nodes, func(n *fleet.NodeState) bool { return n.Kubelet != nil && n.Kubelet.StaticMemory }))
	}
}

// edit runs change on what is remembered of a pod.
func (c *Controller) edit(pod *corev1.Pod, change func(*podState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := c.pods[pod.UID]
	if state == nil {
		state = &podState{key: kubesync.KeyOf(pod)}
		c.pods[pod.UID] = state
	}
	state.touched = time.Now()
	change(state)
}

// stateOf returns a copy of what is remembered of a pod.
func (c *Controller) stateOf(uid types.UID) podState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *cmp.Or(c.pods[uid], &podState{})
}

func (c *Controller) forgetPods(context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, state := range c.pods {
		if time.Since(state.touched) > forgetAfter && c.pendingPod(state.key, uid) == nil {
			delete(c.pods, uid)
		}
	}
}

// pendingPod returns the pod of a name and UID, or nil unless it waits to be bound.
func (c *Controller) pendingPod(key fleet.Key, uid types.UID) *corev1.Pod {
	if pod := c.syncer.Pod(key); pod != nil && pod.UID == uid && isSchedulable(pod) {
		return pod
	}
	return nil
}

func isSchedulable(pod *corev1.Pod) bool {
	return kubesync.IsPending(pod) && pod.DeletionTimestamp == nil && len(pod.Spec.SchedulingGates) == 0
}

func growing(first, most time.Duration) wait.Backoff {
	return wait.Backoff{Duration: first, Factor: 2, Cap: most, Steps: math.MaxInt}
}
