package kube

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/topoplace/topoplace/service/fleet"
)

const byNode = "node"

// caches are the informers. They only note which objects changed; what to do
// about one is decided later, from its state at that time.
type caches struct {
	nodes, namespaces, pods cache.SharedIndexInformer
	delivered               []cache.InformerSynced
}

func newCaches(core rest.Interface, changes *backlog, logger *slog.Logger) (*caches, error) {
	c := &caches{}
	var errs []error
	follow := func(resource string, example runtime.Object, changed func(old, current any)) cache.SharedIndexInformer {
		source := cache.NewListWatchFromClient(core, resource, metav1.NamespaceAll, fields.Everything())
		informer := cache.NewSharedIndexInformer(source, example, 0, cache.Indexers{})
		errs = append(errs, informer.SetTransform(trim), informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
			logger.Warn("cannot follow the cluster", "resource", resource, "error", err)
		}))
		registration, err := informer.AddEventHandler(handler(changed))
		if errs = append(errs, err); err == nil {
			c.delivered = append(c.delivered, registration.HasSynced)
		}
		return informer
	}
	c.nodes = follow("nodes", &corev1.Node{}, func(old, current any) { c.nodeChanged(changes, old, current) })
	c.namespaces = follow("namespaces", &corev1.Namespace{}, func(old, current any) {
		for _, object := range []any{old, current} {
			if namespace, ok := object.(*corev1.Namespace); ok {
				changes.add(change{kind: namespaceKind, Key: fleet.Key{Name: namespace.Name}})
			}
		}
	})
	c.pods = follow("pods", &corev1.Pod{}, func(old, current any) { podChanged(changes, old, current) })
	errs = append(errs, c.pods.AddIndexers(cache.Indexers{byNode: func(object any) ([]string, error) {
		return []string{object.(*corev1.Pod).Spec.NodeName}, nil
	}}))
	return c, errors.Join(errs...)
}

// handler passes nil for the side on which an object does not exist.
func handler(changed func(old, current any)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(current any) { changed(nil, current) },
		UpdateFunc: changed,
		DeleteFunc: func(old any) {
			if missed, ok := old.(cache.DeletedFinalStateUnknown); ok {
				old = missed.Obj
			}
			changed(old, nil)
		},
	}
}

func (c *caches) nodeChanged(changes *backlog, old, current any) {
	before, existed := old.(*corev1.Node)
	after, exists := current.(*corev1.Node)
	switch {
	case existed && exists && maps.Equal(before.Labels, after.Labels) &&
		equality.Semantic.DeepEqual(before.Spec, after.Spec) && equality.Semantic.DeepEqual(before.Status, after.Status):
	case exists:
		changes.add(change{kind: nodeKind, Key: fleet.Key{Name: after.Name}})
	case existed:
		changes.add(change{kind: nodeKind, Key: fleet.Key{Name: before.Name}})
	}
	if exists && !existed {
		// Pods can be bound to a node before it registers, and they outlive its deletion.
		pods, _ := c.pods.GetIndexer().ByIndex(byNode, after.Name) // Only an unknown index fails.
		for _, pod := range pods {
			changes.add(changeOf(pod.(*corev1.Pod)))
		}
	}
}

// podChanged leaves out pods that still wait, so that the backlog has pods in
// the order of their binding, which is the order in which kubelets see them.
func podChanged(changes *backlog, old, current any) {
	after, exists := current.(*corev1.Pod)
	// A new list shows a pod that was made again under its name as an update.
	if before, existed := old.(*corev1.Pod); existed && (!exists || before.UID != after.UID) {
		changes.add(changeOf(before))
	}
	if exists && (after.Spec.NodeName != "" || finished(after)) {
		changes.add(changeOf(after))
	}
}

// start reports whether the informers filled before ctx ended.
func (c *caches) start(ctx context.Context, group *sync.WaitGroup) bool {
	for _, informer := range []cache.SharedIndexInformer{c.nodes, c.namespaces, c.pods} {
		group.Go(func() { informer.RunWithContext(ctx) })
	}
	return cache.WaitForCacheSync(ctx.Done(), c.delivered...)
}

// cached returns nil for an object that does not exist.
func cached[T any](informer cache.SharedIndexInformer, key fleet.Key) *T {
	object, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(key.Namespace, key.Name).String()) // A map lookup, which cannot fail.
	typed, _ := object.(*T)
	return typed
}

// trim drops what placement never reads, which is most of an object.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Namespace:
		o.ManagedFields, o.Annotations = nil, nil
	case *corev1.Node:
		o.ManagedFields, o.Annotations = nil, nil
		o.Status = corev1.NodeStatus{
			Capacity: o.Status.Capacity, Allocatable: o.Status.Allocatable, NodeInfo: corev1.NodeSystemInfo{BootID: o.Status.NodeInfo.BootID},
		}
	case *corev1.Pod:
		o.ManagedFields, o.OwnerReferences, o.Spec.Volumes, o.Spec.EphemeralContainers = nil, nil, nil, nil
		delete(o.Annotations, corev1.LastAppliedConfigAnnotation)
		for _, containers := range [][]corev1.Container{o.Spec.InitContainers, o.Spec.Containers} {
			for i, c := range containers {
				containers[i] = corev1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
			}
		}
		for _, statuses := range [][]corev1.ContainerStatus{o.Status.InitContainerStatuses, o.Status.ContainerStatuses} {
			for i, s := range statuses {
				statuses[i] = corev1.ContainerStatus{Name: s.Name, Resources: s.Resources, AllocatedResources: s.AllocatedResources}
			}
		}
	}
	return object, nil
}
