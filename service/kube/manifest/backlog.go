package manifest

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
)

// Backlog is what a dump says of the work that has not started, which an import leaves out.
// Of an object that is given twice, the last one counts.
type Backlog struct {
	Pods map[fleet.Key]*DumpedPod
	// Quotas is by namespace and name.
	Quotas map[fleet.Key]*ResourceQuota

	// owners has, as JSON, the objects that can own a gang. Its kinds are qualified as an object's are.
	owners      map[identity][]byte
	controllers map[identity]*podController
	claims      map[identity]*resourceapi.ResourceClaim
	classes     map[string]*resourceapi.DeviceClass
	hasSlices   bool
	// sharedSlices have the devices that several nodes reach, which an import leaves out.
	sharedSlices []*resourceapi.ResourceSlice
}

// DumpedPod is any pod of a dump. Of one that has started and is in no gang, little more than its metadata is kept.
type DumpedPod struct {
	*corev1.Pod
	// Created is the time as written. Kubernetes writes times that sort as text.
	Created string
	// WaitingFor is the kubelet's word for why a container has not started, such as ImagePullBackOff.
	WaitingFor string
	Charge     PodCharge
}

// Finished reports whether the pod holds nothing any more.
func (p *DumpedPod) Finished() bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// NewBacklog returns an empty one, for a Splitter to fill.
func NewBacklog() *Backlog {
	return &Backlog{
		Pods: map[fleet.Key]*DumpedPod{}, Quotas: map[fleet.Key]*ResourceQuota{},
		owners: map[identity][]byte{}, controllers: map[identity]*podController{}, claims: map[identity]*resourceapi.ResourceClaim{},
		classes: map[string]*resourceapi.DeviceClass{},
	}
}

// readForBacklog adds to what import has read of an object. Objects are read side by side, so
// it returns what is to be done to the Backlog once it is their turn. That may be nil.
func readForBacklog(o object, r *clusterObject) (record func(*Backlog), err error) {
	mistyped := misspeltKind(o.kind) != "" || lookup(o.tree, "items") != nil
	if r.trimmed == nil && (o.kind == kindPod || clusterReaders[o.kind] == nil) && !mistyped {
		// A dump has many kinds that import skips, and that is no news here.
		r.warnings = nil
	}
	id := identity{cmp.Or(rootOf(o).text("metadata.namespace"), fleet.DefaultNamespace), o.kind, o.name}
	key := fleet.Key{Namespace: id.namespace, Name: id.name}
	switch {
	case o.kind == kindPod:
		pod, err := readDumpedPod(o, key)
		return func(b *Backlog) { b.Pods[key] = pod }, err
	case o.kind == "ResourceQuota":
		quota, err := readResourceQuota(o)
		return func(b *Backlog) { b.Quotas[key] = quota }, err
	case o.kind == kindSlice:
		shared := r.shared
		return func(b *Backlog) {
			b.hasSlices = true
			if shared != nil {
				b.sharedSlices = append(b.sharedSlices, shared)
			}
		}, nil
	case o.kind == kindDeviceClass:
		class := r.class
		return func(b *Backlog) { b.classes[id.name] = class }, nil
	case o.kind == kindClaim:
		claim := r.claim
		return func(b *Backlog) { b.claims[id] = claim }, nil
	case o.kind == kindClaimTemplate:
		template, err := readClaimTemplate(o)
		return func(b *Backlog) { b.claims[id] = template.claim }, err
	case o.kind != kindPodGroup && !makesPods(o.kind):
		return nil, nil
	}
	text, errText := (&converter{object: o}).toJSON()
	c, errController := readController(o)
	if err := cmp.Or(errText, errController); err != nil {
		// Its pods can be explained without it.
		r.warnings = append(r.warnings, skipped(o, err.Error()))
		return nil, nil
	}
	// An item of a list such as a JobList may have no kind of its own.
	kind, _, _ := strings.Cut(o.kind, ".")
	text = fmt.Appendf(nil, `{"kind": "%sList", "items": [%s]}`, kind, text)
	return func(b *Backlog) { b.owners[id], b.controllers[id] = text, c }, nil
}

func readDumpedPod(o object, key fleet.Key) (*DumpedPod, error) {
	sets, err := readPodSets(o)
	if err != nil {
		return nil, err
	}
	root, pod := rootOf(o), sets[0].pod
	pod.Namespace, pod.Name = key.Namespace, key.Name
	dumped := &DumpedPod{Pod: pod, Created: root.text("metadata.creationTimestamp"), Charge: chargeOf(pod)}
	for _, status := range append(root.each("status.initContainerStatuses.*"), root.each("status.containerStatuses.*")...) {
		dumped.WaitingFor = cmp.Or(dumped.WaitingFor, shorten(status.text("state.waiting.reason")))
	}
	if _, inGang := GangOf(pod); !inGang && pod.Spec.NodeName != "" {
		pod.Annotations, pod.Spec, pod.Status = nil, corev1.PodSpec{NodeName: pod.Spec.NodeName}, corev1.PodStatus{Phase: pod.Status.Phase}
	}
	return dumped, nil
}

// Owner returns a gang's owner for ReadLiveGang, or nil where the dump lacks it.
func (b *Backlog) Owner(m Membership) []byte { return b.owners[ownerOf(m)] }

func ownerOf(m Membership) identity {
	return identity{m.Key.Namespace, qualify(m.Owner.Kind, m.Owner.APIVersion), m.Owner.Name}
}

func controllerOf(meta *metav1.ObjectMeta) identity {
	ref := cmp.Or(metav1.GetControllerOfNoCopy(meta), &metav1.OwnerReference{})
	return identity{cmp.Or(meta.Namespace, fleet.DefaultNamespace), qualify(ref.Kind, ref.APIVersion), ref.Name}
}

// ResolveClaim returns what one of a pod's claims asks for, or nil where the dump cannot judge it.
func (b *Backlog) ResolveClaim(pod *corev1.Pod, ref corev1.PodResourceClaim) (*pb.Claim, error) {
	namespace := cmp.Or(pod.Namespace, fleet.DefaultNamespace)
	claim := cmp.Or(b.claims[identity{namespace, kindClaim, ClaimName(pod, ref)}],
		b.claims[identity{namespace, kindClaimTemplate, *cmp.Or(ref.ResourceClaimTemplateName, new(""))}])
	// The devices of a pod's own claim, once allocated, would look taken by someone else.
	if !b.hasSlices || claim == nil || claim.Status.Allocation != nil && ref.ResourceClaimName == nil {
		return nil, nil
	}
	resolved, err := dra.ClaimProto(&claim.Spec)
	if err != nil || dra.MayGet(resolved, func(name string) *resourceapi.DeviceClass { return b.classes[name] }, b.sharedSlices) {
		return nil, err
	}
	return resolved, nil
}
