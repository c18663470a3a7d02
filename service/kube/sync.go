package kube

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// podsPerCommit bounds how long other callers wait for the ledger.
	podsPerCommit = 128
	// concurrentWrites lets nodes and namespaces share commits.
	concurrentWrites = 64
	retryPause       = time.Second
	// resyncPeriod is how soon a node or a pod that an operator removed from the ledger is back.
	resyncPeriod  = 10 * time.Minute
	droppedMemory = 24 * time.Hour
)

var errNotSynced = errors.New("the server has not yet caught up with the cluster")

// syncLoop is the only writer of what the cluster says.
func (c *Cluster) syncLoop(ctx context.Context) {
	resync := time.NewTicker(resyncPeriod)
	defer resync.Stop()
	for {
		err := c.catchUp(ctx)
		for err == nil {
			select {
			case <-ctx.Done():
				return
			case <-c.changes.filled:
				err = c.apply(ctx, c.changes.takeAll())
			case <-resync.C:
				err = c.catchUp(ctx)
			}
		}
		c.syncedAt.Store(nil)
		if ctx.Err() == nil {
			c.options.Logger.Error("cannot record the cluster's state, so no pod is steered", "error", err)
		}
		if !pause(ctx, retryPause) {
			return
		}
	}
}

// catchUp goes through everything that either the ledger or the cluster has.
// What the ledger has comes first, so that room is freed before it is taken.
func (c *Cluster) catchUp(ctx context.Context) error {
	snapshot, err := c.ledger.Snapshot(ctx)
	if err != nil {
		return err
	}
	namespaces, err := c.ledger.Namespaces(ctx, fleet.ManagerKubernetes)
	if err != nil {
		return err
	}
	all := newBacklog()
	for _, n := range snapshot.Nodes {
		_, dropped := c.dropped.Load(n.Name)
		if n.Cluster != nil && n.Cluster.Manager == fleet.ManagerKubernetes || dropped && n.Status.Stale {
			all.add(change{kind: nodeKind, Key: fleet.Key{Name: n.Name}})
		}
	}
	c.dropped.Range(func(name, when any) bool {
		if time.Since(when.(time.Time)) > droppedMemory {
			c.dropped.Delete(name)
		}
		return true
	})
	for _, name := range namespaces {
		all.add(change{kind: namespaceKind, Key: fleet.Key{Name: name}})
	}
	for r := range snapshot.Reservations() {
		if r.Manager == fleet.ManagerKubernetes {
			all.add(change{kind: podKind, Key: ledger.PodKey(r), uid: ledger.PodUID(r)})
		}
	}
	for _, pending := range c.changes.takeAll() {
		all.add(pending)
	}
	c.caches.listAll(all)
	if err := c.apply(ctx, all.takeAll()); err != nil {
		return err
	}
	if c.syncedAt.CompareAndSwap(nil, new(time.Now())) {
		c.options.Logger.Info("in step with the cluster", "shadow", c.options.Shadow)
	}
	return nil
}

func (c *caches) listAll(into *backlog) {
	for _, name := range c.nodes.GetStore().ListKeys() {
		into.add(change{kind: nodeKind, Key: fleet.Key{Name: name}})
	}
	for _, name := range c.namespaces.GetStore().ListKeys() {
		into.add(change{kind: namespaceKind, Key: fleet.Key{Name: name}})
	}
	for _, pod := range c.pods.GetStore().List() {
		podChanged(into, nil, pod)
	}
}

func (c *Cluster) apply(ctx context.Context, changes []change) error {
	var writes errgroup.Group
	writes.SetLimit(concurrentWrites)
	var pods []change
	for _, changed := range changes {
		switch changed.kind {
		case nodeKind:
			writes.Go(func() error { return c.syncNode(ctx, changed.Name) })
		case namespaceKind:
			writes.Go(func() error { return c.syncNamespace(ctx, changed.Name) })
		case podKind:
			pods = append(pods, changed)
		}
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	for batch := range slices.Chunk(pods, podsPerCommit) {
		var states []ledger.Pod
		for _, changed := range batch {
			if state, decided := c.podState(changed); decided {
				states = append(states, state)
				c.waiting.leave(changed.uid)
			}
		}
		if err := c.ledger.SyncPods(ctx, actor, states); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) syncNode(ctx context.Context, name string) error {
	node := cached[corev1.Node](c.caches.nodes, fleet.Key{Name: name})
	if node == nil {
		return c.dropNode(ctx, name)
	}
	c.dropped.Delete(name)
	layer, err := manifest.Node(node)
	if err != nil {
		c.options.Logger.Warn("no pod is steered to a node that cannot be read", "node", name, "error", err)
		layer = &fleet.ClusterNode{Unschedulable: true}
	}
	layer.Manager = fleet.ManagerKubernetes
	return c.ledger.SetClusterNode(ctx, actor, name, layer)
}

// dropNode may come twice for a node: an agent that outlives its Node reports
// it again, without the cluster's layer, and then falls silent.
func (c *Cluster) dropNode(ctx context.Context, name string) error {
	if _, again := c.dropped.Load(name); again {
		if err := c.ledger.SetClusterNode(ctx, actor, name, &fleet.ClusterNode{Manager: fleet.ManagerKubernetes}); err != nil {
			return err
		}
	}
	c.dropped.Store(name, time.Now())
	return c.ledger.DropClusterNode(ctx, actor, name)
}

func (c *Cluster) syncNamespace(ctx context.Context, name string) error {
	namespace := cached[corev1.Namespace](c.caches.namespaces, fleet.Key{Name: name})
	if namespace == nil {
		return c.ledger.DeleteNamespace(ctx, actor, name)
	}
	return c.ledger.SetNamespace(ctx, actor, name, fleet.ManagerKubernetes, namespace.Labels)
}

// podState reports false for a pod that still waits, whose hold is left alone.
func (c *Cluster) podState(changed change) (ledger.Pod, bool) {
	ended := ledger.Pod{Key: changed.Key, UID: changed.uid, Ended: true}
	pod := cached[corev1.Pod](c.caches.pods, changed.Key)
	switch {
	case pod == nil || string(pod.UID) != changed.uid:
		return ended, true
	case finished(pod):
		ended.Rejection = rejection(pod)
		return ended, true
	case pod.Spec.NodeName == "":
		return ledger.Pod{}, false
	case cached[corev1.Node](c.caches.nodes, fleet.Key{Name: pod.Spec.NodeName}) == nil:
		return ended, true
	}
	bound, err := describePod(pod)
	if err != nil {
		c.options.Logger.Warn("a pod that cannot be read counts only as its agent sees it", "pod", changed.Key, "error", err)
		return ended, true
	}
	return bound, true
}
