// Package sync keeps the ledger in step with a cluster's Nodes, Namespaces and
// Pods. Every bound pod becomes a reservation, whichever scheduler bound it.
package sync

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	expiring "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/kube/dra/live"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// podsPerCommit bounds how long other callers wait for the ledger.
	podsPerCommit = 128
	// concurrentWrites lets nodes and namespaces share commits.
	concurrentWrites = 64
	// resyncPeriod is how soon a node or a pod that an operator removed from the ledger is back.
	resyncPeriod = 10 * time.Minute
	// deletedNodeTTL is how long a node's deletion is remembered, in case its agent reports it again.
	deletedNodeTTL = 24 * time.Hour
)

// Caller is recorded with every change that is made for the cluster.
var Caller = ledger.Caller{Name: "kubernetes"}

var (
	errNotSynced = errors.New("the server has not yet caught up with the cluster")
	retryBackoff = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: 4 * time.Second, Steps: math.MaxInt}
)

type kind int

const (
	// resyncKind asks for the whole ledger to be compared with the cluster.
	resyncKind kind = iota
	nodeKind
	namespaceKind
	podKind
	// devicesKind stands for a node's DRA devices and their claims.
	devicesKind
)

// item names an object whose state the ledger may lack.
type item struct {
	kind kind
	fleet.Key
	// uid tells a pod from its successor of the same name.
	uid string
	// node is where the pod was bound, if it was.
	node string
	// claims is set on a pod that has DRA claims.
	claims bool
}

var resyncItem = item{kind: resyncKind}

func nodeItem(name string) item      { return item{kind: nodeKind, Key: fleet.Key{Name: name}} }
func namespaceItem(name string) item { return item{kind: namespaceKind, Key: fleet.Key{Name: name}} }
func podItem(pod *corev1.Pod) item {
	return item{kind: podKind, Key: KeyOf(pod), uid: string(pod.UID), node: pod.Spec.NodeName, claims: len(pod.Spec.ResourceClaims) > 0}
}

// Steering is what the Syncer must know of the pods that are steered, and tells about them.
type Steering interface {
	// PodChanged is given nil for the side on which the pod does not exist.
	PodChanged(before, after *corev1.Pod)
	// IsOurs reports whether a pod is our own scheduler's.
	IsOurs(*corev1.Pod) bool
	// Places reports whether a pending pod gets its room from the line, so that its nomination adds nothing.
	Places(*corev1.Pod) bool
}

// Syncer is the only writer of what the cluster says.
type Syncer struct {
	// Devices is the cluster's DRA objects.
	Devices *live.Devices

	ledger     *ledger.Ledger
	tracker    *pods.Tracker
	logger     *slog.Logger
	steering   Steering
	nodes      informer[corev1.Node]
	namespaces informer[corev1.Namespace]
	pods       informer[corev1.Pod]
	queue      *workqueue.Typed[item]
	// deletedNodes has the names of the nodes that were deleted of late.
	deletedNodes *expiring.Expiring
	// syncedAt is nil while the ledger may lack something that the cluster has.
	syncedAt atomic.Pointer[time.Time]
}

// New returns a Syncer that does nothing until it is run. With readOnly it takes back no claim's allocation.
func New(l *ledger.Ledger, tracker *pods.Tracker, core rest.Interface, steering Steering, readOnly bool, logger *slog.Logger) (*Syncer, error) {
	s := &Syncer{ledger: l, tracker: tracker, steering: steering, logger: logger, queue: workqueue.NewTyped[item](), deletedNodes: expiring.NewExpiring()}
	var err error
	s.Devices, err = live.New(l, core, live.Options{Pod: s.Pod, ReadOnly: readOnly, Caller: Caller, Logger: logger, NodeChanged: func(name string) {
		s.queue.Add(item{kind: devicesKind, Key: fleet.Key{Name: name}})
	}})
	return s, errors.Join(err, s.makeInformers(core))
}

// SyncedAt returns when the ledger caught up with the cluster, or an error while it is behind.
func (s *Syncer) SyncedAt() (time.Time, error) {
	if at := s.syncedAt.Load(); at != nil {
		return *at, nil
	}
	return time.Time{}, errNotSynced
}

// Collector returns the metric that says whether the ledger has caught up.
func (s *Syncer) Collector() prometheus.Collector {
	options := prometheus.GaugeOpts{Name: "topoplace_kube_synced", Help: "1 while the ledger is in step with the cluster."}
	return prometheus.NewGaugeFunc(options, func() float64 {
		if s.syncedAt.Load() == nil {
			return 0
		}
		return 1
	})
}

// Run follows the cluster until ctx ends.
func (s *Syncer) Run(ctx context.Context) {
	var group wait.Group
	defer group.Wait()
	group.StartWithContext(ctx, s.nodes.RunWithContext)
	group.StartWithContext(ctx, s.namespaces.RunWithContext)
	group.StartWithContext(ctx, s.pods.RunWithContext)
	group.Start(func() {
		wait.UntilWithContext(ctx, func(context.Context) { s.queue.Add(resyncItem) }, resyncPeriod)
		s.queue.ShutDown()
	})
	s.Devices.Start(ctx, &group)
	if !cache.WaitForCacheSync(ctx.Done(), s.nodes.handled, s.namespaces.handled, s.pods.handled) {
		return
	}
	for ctx.Err() == nil {
		batch := takeAll(s.queue)
		_ = retryBackoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) { // Only the end of ctx is an error.
			err := s.process(ctx, batch)
			if err != nil && ctx.Err() == nil {
				s.syncedAt.Store(nil)
				s.logger.Error("cannot record the cluster's state, so no pod is steered", "error", err)
			}
			return err == nil, nil
		})
	}
}

// takeAll waits for an item and then empties the queue, so that the items can share commits.
func takeAll(queue *workqueue.Typed[item]) []item {
	var batch []item
	for range max(1, queue.Len()) {
		next, shutDown := queue.Get()
		if shutDown {
			break
		}
		queue.Done(next)
		batch = append(batch, next)
	}
	return batch
}

// process records a batch, or everything if the ledger is behind or a resync is due.
func (s *Syncer) process(ctx context.Context, batch []item) error {
	if s.syncedAt.Load() != nil && !slices.Contains(batch, resyncItem) {
		return s.apply(ctx, batch)
	}
	all, err := s.allItems(ctx, batch)
	if err != nil {
		return err
	}
	if err := s.apply(ctx, all); err != nil {
		return err
	}
	if s.syncedAt.CompareAndSwap(nil, new(time.Now())) {
		s.logger.Info("in step with the cluster")
	}
	return nil
}

// allItems lists, once each, everything that either the ledger or the cluster has.
// What the ledger has comes first, so that room is freed before it is taken.
func (s *Syncer) allItems(ctx context.Context, queued []item) ([]item, error) {
	snapshot, err := s.ledger.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	var namespaces []string
	if err := s.ledger.Read(ctx, func(state *ledger.State) error {
		namespaces = state.NamespacesOf(fleet.ManagerKubernetes)
		return nil
	}); err != nil {
		return nil, err
	}
	all := workqueue.NewTyped[item]()
	defer all.ShutDown()
	all.Add(resyncItem) // This keeps takeAll from waiting when the cluster is empty.
	for _, n := range snapshot.Nodes {
		_, deleted := s.deletedNodes.Get(n.Name)
		if n.Cluster != nil && n.Cluster.Manager == fleet.ManagerKubernetes || deleted && n.Status.Stale {
			all.Add(nodeItem(n.Name))
		}
	}
	for r := range snapshot.Reservations() {
		for _, m := range r.Members {
			if r.Manager == fleet.ManagerKubernetes && (m.Pod != nil || r.Steered == nil) {
				all.Add(item{kind: podKind, Key: pods.KeyOf(m), uid: cmp.Or(m.Pod, &fleet.Pod{}).UID, node: m.Node})
			}
		}
	}
	for _, next := range queued {
		all.Add(next)
	}
	for _, name := range s.nodes.GetStore().ListKeys() {
		all.Add(nodeItem(name))
	}
	for _, name := range append(namespaces, s.namespaces.GetStore().ListKeys()...) {
		all.Add(namespaceItem(name))
	}
	for _, pod := range s.pods.GetStore().List() {
		all.Add(podItem(pod.(*corev1.Pod)))
	}
	return takeAll(all), nil
}

// apply records nodes and namespaces first, because pods refer to them. Devices come last, since they depend on both.
func (s *Syncer) apply(ctx context.Context, items []item) error {
	var writes errgroup.Group
	writes.SetLimit(concurrentWrites)
	var podItems []item
	devices := map[string]bool{}
	for _, next := range items {
		switch next.kind {
		case devicesKind:
			devices[next.Name] = true
		case nodeKind:
			devices[next.Name] = true
			writes.Go(func() error { return s.syncNode(ctx, next.Name) })
		case namespaceKind:
			writes.Go(func() error { return s.syncNamespace(ctx, next.Name) })
		case podKind:
			podItems = append(podItems, next)
			if next.claims && next.node != "" {
				devices[next.node] = true
			}
		case resyncKind:
		}
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	for batch := range slices.Chunk(podItems, podsPerCommit) {
		var states []pods.Pod
		for _, next := range batch {
			states = append(states, s.podState(next))
		}
		if err := s.tracker.SyncPods(ctx, Caller, states); err != nil {
			return err
		}
	}
	for name := range devices {
		writes.Go(func() error { return s.Devices.SyncNode(ctx, name) })
	}
	return writes.Wait()
}

func (s *Syncer) syncNode(ctx context.Context, name string) error {
	node := s.nodes.get(fleet.Key{Name: name})
	if node == nil {
		return s.dropNode(ctx, name)
	}
	s.deletedNodes.Delete(name)
	layer, err := manifest.Node(node)
	if err != nil {
		s.logger.Warn("no pod is steered to a node that cannot be read", "node", name, "error", err)
		layer = &fleet.ClusterNode{Unschedulable: true}
	}
	layer.Manager = fleet.ManagerKubernetes
	return s.setClusterLayer(ctx, name, layer)
}

func (s *Syncer) setClusterLayer(ctx context.Context, name string, layer *fleet.ClusterNode) error {
	return s.ledger.Write(ctx, Caller, func(t *ledger.Txn) error {
		_, err := t.SetClusterLayer(name, layer, journal.CauseSynced)
		return err
	})
}

// dropNode can be needed twice for one node. An agent that outlives its Node reports
// it again, without the cluster's layer, and then falls silent.
func (s *Syncer) dropNode(ctx context.Context, name string) error {
	if _, again := s.deletedNodes.Get(name); again {
		if err := s.setClusterLayer(ctx, name, &fleet.ClusterNode{Manager: fleet.ManagerKubernetes}); err != nil {
			return err
		}
	}
	s.deletedNodes.Set(name, nil, deletedNodeTTL)
	return s.tracker.DropNode(ctx, Caller, name)
}

func (s *Syncer) syncNamespace(ctx context.Context, name string) error {
	namespace := s.namespaces.get(fleet.Key{Name: name})
	return s.ledger.Write(ctx, Caller, func(t *ledger.Txn) error {
		if namespace == nil {
			t.DeleteNamespace(name)
		} else {
			t.PutNamespace(&journal.Namespace{Name: name, Manager: fleet.ManagerKubernetes, Labels: namespace.Labels}, journal.CauseSynced)
		}
		return nil
	})
}

func (s *Syncer) podState(changed item) pods.Pod {
	gone := pods.Pod{Key: changed.Key, UID: changed.uid, Node: changed.node, Ended: true}
	pod := s.pods.get(changed.Key)
	switch {
	case pod == nil || string(pod.UID) != changed.uid:
		return gone
	case IsPending(pod) && !s.isNominee(pod):
		return pods.Pod{Key: changed.Key, UID: changed.uid, Pending: true}
	case pod.Spec.NodeName != "" && s.nodes.get(fleet.Key{Name: pod.Spec.NodeName}) == nil:
		return gone
	}
	state, err := s.DescribePod(pod)
	switch {
	case err != nil:
		s.logger.Warn("a pod that cannot be read counts only as its agent sees it", "pod", changed.Key, "error", err)
		return gone
	case Finished(pod):
		state.Ended, state.Rejection = true, rejection(pod)
	case IsPending(pod):
		state.Pending, state.Node = true, pod.Status.NominatedNodeName
	}
	state.Exempt = BelongsToItsNode(pod)
	state.Steered = s.steering.IsOurs(pod) && !state.Exempt
	return state
}

// isNominee reports whether kube-scheduler keeps room for a pod, which the ledger must then keep too.
func (s *Syncer) isNominee(pod *corev1.Pod) bool {
	return pod.Status.NominatedNodeName != "" && !s.steering.Places(pod)
}
