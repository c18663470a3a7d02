package sync

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// Pods are indexed by the node that they are bound to, and by the gang that they may belong to.
const byNode, byGang = "node", "gang"

// informer caches the cluster's objects of one kind.
type informer[T any] struct {
	cache.SharedIndexInformer
	// handled reports whether the handler has been given the first list.
	handled cache.InformerSynced
}

// get returns nil for an object that does not exist.
func (i informer[T]) get(key fleet.Key) *T {
	object, _, _ := i.GetStore().GetByKey(cache.NewObjectName(key.Namespace, key.Name).String()) // A map lookup cannot fail.
	typed, _ := object.(*T)
	return typed
}

type objectPointer[T any] interface {
	*T
	runtime.Object
}

// follow calls changed for each event, with nil for the side on which the object does not exist.
func follow[T any, P objectPointer[T]](s *Syncer, core rest.Interface, resource string, changed func(before, after P)) (informer[T], error) {
	source := cache.NewListWatchFromClient(core, resource, metav1.NamespaceAll, fields.Everything())
	shared := cache.NewSharedIndexInformer(source, P(new(T)), 0, cache.Indexers{})
	registration, err := shared.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(after any) { changed(nil, after.(P)) },
		UpdateFunc: func(before, after any) { changed(before.(P), after.(P)) },
		DeleteFunc: func(before any) {
			if missed, ok := before.(cache.DeletedFinalStateUnknown); ok {
				before = missed.Obj
			}
			if object, ok := before.(P); ok {
				changed(object, nil)
			}
		},
	})
	if err != nil {
		return informer[T]{}, err
	}
	err = errors.Join(shared.SetTransform(trim), shared.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		s.logger.Warn("cannot follow the cluster", "resource", resource, "error", err)
	}))
	return informer[T]{shared, registration.HasSynced}, err
}

// makeInformers sets up handlers that only queue the names of what changed.
// What to do about an object is decided later, from its state at that time.
func (s *Syncer) makeInformers(core rest.Interface) error {
	var errs [3]error
	s.nodes, errs[0] = follow(s, core, "nodes", s.nodeChanged)
	s.namespaces, errs[1] = follow(s, core, "namespaces", s.namespaceChanged)
	s.pods, errs[2] = follow(s, core, "pods", s.podChanged)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	return s.pods.AddIndexers(cache.Indexers{byNode: func(pod any) ([]string, error) {
		return []string{pod.(*corev1.Pod).Spec.NodeName}, nil
	}, byGang: func(pod any) ([]string, error) {
		if m, ok := manifest.GangOf(pod.(*corev1.Pod)); ok {
			return []string{m.Key.String()}, nil
		}
		return nil, nil
	}})
}

func (s *Syncer) namespaceChanged(before, after *corev1.Namespace) {
	s.queue.Add(namespaceItem(cmp.Or(after, before).Name))
}

func (s *Syncer) nodeChanged(before, after *corev1.Node) {
	if before != nil && after != nil && maps.Equal(before.Labels, after.Labels) &&
		equality.Semantic.DeepEqual(before.Spec, after.Spec) && equality.Semantic.DeepEqual(before.Status, after.Status) {
		return
	}
	s.queue.Add(nodeItem(cmp.Or(after, before).Name))
	if before == nil {
		// Pods can be bound to a node before it registers, and they outlive its deletion.
		for _, pod := range s.PodsOn(after.Name) {
			s.queue.Add(podItem(pod))
		}
	}
}

// podChanged leaves out pods that wait without a nomination. The queue then has
// pods in the order of their binding, which is the order in which kubelets see them.
func (s *Syncer) podChanged(before, after *corev1.Pod) {
	s.steering.PodChanged(before, after)
	// After a new list, a pod that was made again under its name comes as an update.
	if before != nil && (after == nil || before.UID != after.UID) {
		s.queue.Add(podItem(before))
	}
	nominated := func(pod *corev1.Pod) bool { return pod != nil && s.isNominee(pod) }
	if after != nil && (!IsPending(after) || nominated(before) || nominated(after)) {
		s.queue.Add(podItem(after))
	}
}

// Pod returns the cluster's pod of this name, or nil. It lacks the fields that placement never reads.
func (s *Syncer) Pod(key fleet.Key) *corev1.Pod { return s.pods.get(key) }

// Node returns the cluster's node of this name, or nil. It lacks the fields that placement never reads.
func (s *Syncer) Node(name string) *corev1.Node { return s.nodes.get(fleet.Key{Name: name}) }

// PodsOn returns the pods that are bound to a node, or for the empty name those that are not bound.
func (s *Syncer) PodsOn(node string) []*corev1.Pod { return s.podsBy(byNode, node) }

// PodsOf returns the pods that may belong to a gang.
func (s *Syncer) PodsOf(gang fleet.Key) []*corev1.Pod { return s.podsBy(byGang, gang.String()) }

// Record has a pod recorded again.
func (s *Syncer) Record(pod *corev1.Pod) { s.queue.Add(podItem(pod)) }

func (s *Syncer) podsBy(index, value string) []*corev1.Pod {
	objects, _ := s.pods.GetIndexer().ByIndex(index, value) // Only an unknown index fails.
	pods := make([]*corev1.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*corev1.Pod)
	}
	return pods
}

// trim drops what placement never reads, which is most of an object.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Namespace:
		o.ManagedFields, o.Annotations = nil, nil
	case *corev1.Node:
		manifest.TrimNode(o)
	case *corev1.Pod:
		o.ManagedFields, o.Spec.EphemeralContainers = nil, nil
		o.Spec.Volumes = slices.Clone(slices.DeleteFunc(o.Spec.Volumes, func(v corev1.Volume) bool { return !IsClaim(v) }))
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
