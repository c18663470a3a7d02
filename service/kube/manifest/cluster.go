package manifest

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Dump is what a cluster's objects say. Its maps are keyed by name.
type Dump struct {
	// Nodes have no Source and no Zones.
	Nodes map[string]*fleet.ClusterNode
	// Zones come from NodeResourceTopology objects, whose nodes may be in another chunk.
	Zones map[string]*fleet.Zones
	// Namespaces holds each namespace's labels.
	Namespaces map[string]map[string]string
	// Pods are in the order given, each name once.
	Pods     []BoundPod
	Warnings []string
}

// BoundPod is a pod that has been given a node.
type BoundPod struct {
	Namespace, Name, UID string
	// ConfigHash is set on a static pod's mirror. It is the UID that the kubelet uses.
	ConfigHash string
	Node       string
	// Workload has one member, and no node name.
	Workload *pb.Workload
	// A Terminating pod still holds its resources, and a Finished one holds nothing.
	Terminating, Finished bool
}

const configHashAnnotation = "kubernetes.io/config.hash"

// Cluster reads Nodes, Namespaces, bound Pods and NodeResourceTopology objects.
// Of an object that is given twice, the last one counts.
func Cluster(text []byte) (*Dump, error) {
	dump := &Dump{
		Nodes:      map[string]*fleet.ClusterNode{},
		Zones:      map[string]*fleet.Zones{},
		Namespaces: map[string]map[string]string{},
	}
	var remarks notes
	positions := map[fleet.Key]int{}
	err := eachObject(text, func(o object) error {
		r, err := readResident(o)
		remarks.add(r.notes...)
		switch {
		case err != nil:
			return err
		case r.node != nil:
			dump.Nodes[o.name] = r.node
		case r.zones != nil:
			dump.Zones[o.name] = r.zones
		case r.namespace != nil:
			dump.Namespaces[o.name] = r.namespace
		case r.pod != nil:
			pod := boundPod(r.pod)
			key := fleet.Key{Namespace: pod.Namespace, Name: pod.Name}
			if at, seen := positions[key]; seen {
				dump.Pods[at] = pod
			} else {
				positions[key], dump.Pods = len(dump.Pods), append(dump.Pods, pod)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	dump.Warnings = remarks.warnings()
	return dump, nil
}

func boundPod(pod *corev1.Pod) BoundPod {
	workload := PodWorkload(pod)
	workload.Groups[0].NodeName = ""
	return BoundPod{
		Namespace:   cmp.Or(pod.Namespace, fleet.DefaultNamespace),
		Name:        pod.Name,
		UID:         string(pod.UID),
		ConfigHash:  pod.Annotations[configHashAnnotation],
		Node:        pod.Spec.NodeName,
		Workload:    workload,
		Terminating: pod.DeletionTimestamp != nil,
		Finished:    pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
	}
}

// resident is one object of a cluster, checked. At most one of its first four
// fields is set, and none where the object is skipped.
type resident struct {
	node      *fleet.ClusterNode
	zones     *fleet.Zones
	namespace map[string]string
	pod       *corev1.Pod

	// essence marshals to the object less everything that placement does not need.
	essence any
	notes   []note
}

var residentReaders = map[string]func(object) (resident, error){
	kindNode: readNode, kindTopology: readTopology, kindNamespace: readNamespace, kindPod: readPod,
}

func readResident(o object) (resident, error) {
	read, wanted := residentReaders[o.kind]
	if !wanted {
		return resident{notes: []note{skipNote(o, misspeltKind(o.kind))}}, nil
	}
	if lookupText(lookup(o.tree, "metadata"), "name") == "" {
		return resident{}, o.in(fleet.Invalid("metadata.name", "missing%s", atLine(o.tree, o.firstLine)))
	}
	return read(o)
}

func readNode(o object) (resident, error) {
	node, notes, err := decode[corev1.Node](o)
	if err != nil {
		return resident{}, err
	}
	converted, err := Node(node)
	node.Kind, node.ObjectMeta = kindNode, metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}
	return resident{node: converted, essence: node, notes: notes}, o.in(err)
}

func readTopology(o object) (resident, error) {
	t, notes, err := decode[topology](o)
	if err != nil {
		return resident{}, err
	}
	zones, err := t.zones()
	if zones == nil {
		return resident{notes: append(notes, skipNote(o, "no zone has the type Node"))}, o.in(err)
	}
	t.Kind, t.Metadata = kindTopology, metav1.ObjectMeta{Name: o.name}
	return resident{zones: zones, essence: t, notes: notes}, o.in(err)
}

func readNamespace(o object) (resident, error) {
	namespace, notes, err := decode[corev1.Namespace](o)
	if err != nil {
		return resident{}, err
	}
	namespace.Kind, namespace.ObjectMeta = kindNamespace, metav1.ObjectMeta{Name: namespace.Name, Labels: namespace.Labels}
	metav1.SetMetaDataLabel(&namespace.ObjectMeta, corev1.LabelMetadataName, namespace.Name)
	return resident{namespace: namespace.Labels, essence: namespace, notes: notes}, nil
}

func readPod(o object) (resident, error) {
	if lookupText(lookup(o.tree, "spec"), "nodeName") == "" {
		return resident{notes: []note{skipNote(o, "not bound to a node")}}, nil
	}
	set, err := podSetReaders[kindPod](o)
	if err != nil {
		return resident{}, err
	}
	pod := set.pod
	pod.Spec.InitContainers, pod.Spec.Containers = effectiveContainers(pod)
	pod.Kind, pod.OwnerReferences, pod.Spec.Volumes = kindPod, nil, nil
	pod.Status = corev1.PodStatus{Phase: pod.Status.Phase}
	for key := range pod.Annotations {
		switch key {
		case AlignmentAnnotation, UnmovableAnnotation, tutorialAnnotation, configHashAnnotation:
		default:
			delete(pod.Annotations, key)
		}
	}
	return resident{pod: pod, essence: pod, notes: set.notes}, nil
}
