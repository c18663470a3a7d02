package manifest

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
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
	DRA      DRA
	Warnings []string
}

// DRA is a dump's objects of dynamic resource allocation, in the order given.
type DRA struct {
	Classes []*resourceapi.DeviceClass
	Slices  []*resourceapi.ResourceSlice
	Claims  []*resourceapi.ResourceClaim
}

// Len returns the number of objects.
func (d DRA) Len() int { return len(d.Classes) + len(d.Slices) + len(d.Claims) }

// BoundPod is a pod that has been given a node.
type BoundPod struct {
	Namespace, Name, UID string
	// ConfigHash is set on a static pod's mirror. It is the UID that the kubelet uses.
	ConfigHash string
	Node       string
	// Workload has one member, and no node name.
	Workload *pb.Workload
	// Claimant is the pod itself, if it has claims.
	Claimant *corev1.Pod
	// A Terminating pod still holds its resources, and a Finished one holds nothing.
	Terminating, Finished bool
	// A Nominated pod is not bound yet. kube-scheduler keeps its room from pods of the same or lower priority.
	Nominated bool
}

const configHashAnnotation = "kubernetes.io/config.hash"

// Cluster reads Nodes, Namespaces, bound Pods, NodeResourceTopology objects and those of DRA.
// Of an object that is given twice, the last one counts.
func Cluster(text []byte) (*Dump, error) {
	dump := &Dump{
		Nodes:      map[string]*fleet.ClusterNode{},
		Zones:      map[string]*fleet.Zones{},
		Namespaces: map[string]map[string]string{},
	}
	var warnings warningSet
	positions := map[fleet.Key]int{}
	err := eachObject(text, func(o object) error {
		r, err := readClusterObject(o)
		warnings.add(r.warnings...)
		switch {
		case err != nil:
			return err
		case r.node != nil:
			dump.Nodes[o.name] = r.node
		case r.zones != nil:
			dump.Zones[o.name] = r.zones
		case r.namespace != nil:
			dump.Namespaces[o.name] = r.namespace
		case r.class != nil:
			dump.DRA.Classes = append(dump.DRA.Classes, r.class)
		case r.slice != nil:
			dump.DRA.Slices = append(dump.DRA.Slices, r.slice)
		case r.claim != nil:
			dump.DRA.Claims = append(dump.DRA.Claims, r.claim)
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
	dump.Warnings = warnings.list()
	return dump, nil
}

func boundPod(pod *corev1.Pod) BoundPod {
	workload := PodWorkload(pod)
	workload.Groups[0].NodeName = ""
	var claimant *corev1.Pod
	if len(pod.Spec.ResourceClaims) > 0 {
		claimant = pod
	}
	return BoundPod{
		Claimant:    claimant,
		Namespace:   cmp.Or(pod.Namespace, fleet.DefaultNamespace),
		Name:        pod.Name,
		UID:         string(pod.UID),
		ConfigHash:  pod.Annotations[configHashAnnotation],
		Node:        cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName),
		Nominated:   pod.Spec.NodeName == "",
		Workload:    workload,
		Terminating: pod.DeletionTimestamp != nil,
		Finished:    pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
	}
}

// clusterObject is one object of a cluster, checked. At most one of the fields before
// trimmed is set, and none where the object is skipped.
type clusterObject struct {
	node      *fleet.ClusterNode
	zones     *fleet.Zones
	namespace map[string]string
	pod       *corev1.Pod
	class     *resourceapi.DeviceClass
	slice     *resourceapi.ResourceSlice
	claim     *resourceapi.ResourceClaim
	// shared is a slice whose devices several nodes reach, before those were taken out.
	shared *resourceapi.ResourceSlice

	// trimmed marshals to the object less everything that placement does not need.
	trimmed  any
	warnings []warning
}

var clusterReaders = map[string]func(object) (clusterObject, error){
	kindNode: readNode, kindTopology: readTopology, kindNamespace: readNamespace, kindPod: readPod,
	kindDeviceClass: readDeviceClass, kindSlice: readSlice, kindClaim: readClaim,
}

func readClusterObject(o object) (clusterObject, error) {
	read, wanted := clusterReaders[o.kind]
	if !wanted {
		return clusterObject{warnings: []warning{skipped(o, misspeltKind(o.kind))}}, nil
	}
	if lookupText(lookup(o.tree, "metadata"), "name") == "" {
		return clusterObject{}, o.wrap(fleet.Invalid("metadata.name", "missing%s", atLine(o.tree, o.firstLine)))
	}
	return read(o)
}

func readNode(o object) (clusterObject, error) {
	node, warnings, err := decode[corev1.Node](o)
	if err != nil {
		return clusterObject{}, err
	}
	converted, err := Node(node)
	node.Kind, node.ObjectMeta = kindNode, metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}
	TrimNode(node)
	return clusterObject{node: converted, trimmed: node, warnings: warnings}, o.wrap(err)
}

func readTopology(o object) (clusterObject, error) {
	t, warnings, err := decode[topology](o)
	if err != nil {
		return clusterObject{}, err
	}
	zones, err := t.zones()
	if zones == nil {
		return clusterObject{warnings: append(warnings, skipped(o, "no zone has the type Node"))}, o.wrap(err)
	}
	t.Kind, t.Metadata = kindTopology, metav1.ObjectMeta{Name: o.name}
	return clusterObject{zones: zones, trimmed: t, warnings: warnings}, o.wrap(err)
}

func readNamespace(o object) (clusterObject, error) {
	namespace, warnings, err := decode[corev1.Namespace](o)
	if err != nil {
		return clusterObject{}, err
	}
	namespace.Kind, namespace.ObjectMeta = kindNamespace, metav1.ObjectMeta{Name: namespace.Name, Labels: namespace.Labels}
	metav1.SetMetaDataLabel(&namespace.ObjectMeta, corev1.LabelMetadataName, namespace.Name)
	return clusterObject{namespace: namespace.Labels, trimmed: namespace, warnings: warnings}, nil
}

func readPod(o object) (clusterObject, error) {
	if lookupText(lookup(o.tree, "spec"), "nodeName") == "" && lookupText(lookup(o.tree, "status"), "nominatedNodeName") == "" {
		return clusterObject{warnings: []warning{skipped(o, "not bound to a node")}}, nil
	}
	sets, err := readPodSets(o)
	if err != nil {
		return clusterObject{}, err
	}
	pod := trimPod(sets[0].pod)
	return clusterObject{pod: pod, trimmed: pod, warnings: sets[0].warnings}, nil
}

// trimPod keeps only what placement needs, so that no secret leaves the user's machine.
func trimPod(p *corev1.Pod) *corev1.Pod {
	maps.DeleteFunc(p.Annotations, func(key, _ string) bool {
		return !slices.Contains(ownAnnotations, key) && key != tutorialAnnotation && key != configHashAnnotation
	})
	trim := func(c corev1.Container) corev1.Container {
		return corev1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
	}
	initContainers, containers := effectiveContainers(p)
	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{Kind: kindPod},
		ObjectMeta: metav1.ObjectMeta{
			Name: p.Name, Namespace: p.Namespace, UID: p.UID, Labels: p.Labels, Annotations: p.Annotations, DeletionTimestamp: p.DeletionTimestamp,
		},
		Spec: corev1.PodSpec{
			InitContainers: convertEach(initContainers, trim), Containers: convertEach(containers, trim),
			Overhead: p.Spec.Overhead, Resources: p.Spec.Resources, ResourceClaims: p.Spec.ResourceClaims, HostNetwork: p.Spec.HostNetwork,
			NodeName: p.Spec.NodeName, NodeSelector: p.Spec.NodeSelector, Affinity: p.Spec.Affinity, Tolerations: p.Spec.Tolerations,
			TopologySpreadConstraints: p.Spec.TopologySpreadConstraints, Priority: p.Spec.Priority, PreemptionPolicy: p.Spec.PreemptionPolicy,
		},
		Status: corev1.PodStatus{
			Phase: p.Status.Phase, NominatedNodeName: p.Status.NominatedNodeName, ExtendedResourceClaimStatus: p.Status.ExtendedResourceClaimStatus,
			ResourceClaimStatuses: p.Status.ResourceClaimStatuses,
		},
	}
}
