package live

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// allocatedAnnotation marks a claim that topoplace has allocated, with the node's name.
const allocatedAnnotation = "topoplace/allocated-on"

// ErrLost says that a member can no longer have the devices that were chosen for it, and needs another place.
var ErrLost = errors.New("its devices are gone, or another claim has been given them")

// ErrEarly says that Kubernetes has yet to make a pod's claim, or to free its devices from an earlier one.
var ErrEarly = errors.New("waiting for Kubernetes")

// isOursAndUnbound reports whether a claim has an allocation of topoplace's that kube-scheduler has not yet reserved for a pod.
func isOursAndUnbound(claim *resourceapi.ResourceClaim) bool {
	return claim.Annotations[allocatedAnnotation] != "" && claim.Status.Allocation != nil && len(claim.Status.ReservedFor) == 0
}

// Resolve is the manifest.ClaimResolver of a live cluster. A claim is left to kube-scheduler in a
// cluster without DRA, where it could have devices that several nodes reach, and where the pod says so.
func (d *Devices) Resolve(pod *corev1.Pod, ref corev1.PodResourceClaim) (*pb.Claim, error) {
	switch {
	case d.absent.Load() || manifest.SkipsClaims(pod):
		return nil, nil
	case !d.followed.Load():
		return nil, errors.New("the server has not yet caught up with the cluster")
	}
	name, templateName := manifest.ClaimName(pod, ref), *cmp.Or(ref.ResourceClaimTemplateName, new(""))
	claim, template := d.claim(pod.Namespace, name), get[resourceapi.ResourceClaimTemplate](d.templates, pod.Namespace, templateName)
	var spec *resourceapi.ResourceClaimSpec
	switch {
	case claim != nil:
		spec = &claim.Spec
	case template != nil:
		spec = &template.Spec.Spec
	case name != "":
		return nil, fmt.Errorf("the ResourceClaim %s does not exist", name)
	default:
		return nil, fmt.Errorf("the ResourceClaimTemplate %s does not exist", templateName)
	}
	resolved, err := dra.ClaimProto(spec)
	if err != nil || len(resolved.GetRequests()) == 0 || dra.MayGet(resolved, d.class, d.slicesBy(byNode, "")) {
		return nil, err
	}
	// A pod's own claim that someone else has allocated decides the pod's node, as a shared one does.
	if claim != nil && claim.Status.Allocation != nil && claim.Annotations[allocatedAnnotation] == "" && pod.Spec.NodeName == "" && len(claim.Status.ReservedFor) == 0 {
		resolved.SharedName = name
	}
	return resolved, nil
}

// Allocate gives a pod's claims the devices that its member holds, and reports whether it had to write any. It
// must succeed before the pod is let through. After any error but ErrLost it is worth trying again.
//
// Claims that an earlier call wrote are checked again: another scheduler may have picked the same devices before it saw that write.
func (d *Devices) Allocate(ctx context.Context, pod *corev1.Pod, m *fleet.Member) (wrote bool, err error) {
	if len(m.Claims) == 0 {
		return false, nil
	}
	d.allocating.LockKey(m.Node)
	defer d.allocating.UnlockKey(m.Node) //nolint:errcheck // It always returns nil.
	unbound, err := d.unboundClaims(pod, m)
	if err != nil || len(unbound) == 0 {
		return false, err
	}
	n, err := d.node(ctx, m.Node)
	if err != nil {
		return false, err
	}
	if err := d.checkFree(n, m, unbound); err != nil {
		return false, err
	}
	for _, next := range unbound {
		if next.written {
			continue
		}
		result := dra.Result(m.Node, next.claim, next.chosen, n.Inventory(), d.class)
		if result == nil {
			return false, ErrLost
		}
		if err := d.write(ctx, next.claim, m.Node, result); err != nil {
			return false, fmt.Errorf("cannot allocate the ResourceClaim %s: %w", next.claim.Name, err)
		}
		wrote = true
	}
	return wrote, nil
}

// Lost reports whether Allocate would return ErrLost. It writes nothing.
func (d *Devices) Lost(pod *corev1.Pod, m *fleet.Member, n *fleet.NodeState) bool {
	unbound, err := d.unboundClaims(pod, m)
	if err == nil && len(unbound) > 0 {
		err = d.checkFree(n, m, unbound)
	}
	return errors.Is(err, ErrLost)
}

// An unboundClaim is a claim whose devices can still change, since it is not yet reserved for a pod.
type unboundClaim struct {
	claim  *resourceapi.ResourceClaim
	chosen *fleet.ClaimAllocation
	// written is set once its status has the chosen devices.
	written bool
}

func (d *Devices) unboundClaims(pod *corev1.Pod, m *fleet.Member) (unbound []unboundClaim, err error) {
	for i := range m.Claims {
		chosen := &m.Claims[i]
		at := slices.IndexFunc(pod.Spec.ResourceClaims, func(ref corev1.PodResourceClaim) bool { return ref.Name == chosen.Name })
		if at < 0 {
			return nil, ErrLost
		}
		ref := pod.Spec.ResourceClaims[at]
		claim := d.claim(pod.Namespace, manifest.ClaimName(pod, ref))
		switch {
		case claim == nil || claim.DeletionTimestamp != nil:
			return nil, fmt.Errorf("%w to make the ResourceClaim for %s", ErrEarly, ref.Name)
		case ref.ResourceClaimName == nil && !metav1.IsControlledBy(claim, pod):
			return nil, fmt.Errorf("the ResourceClaim %s was not made for this pod", claim.Name)
		case claim.Status.Allocation == nil:
			unbound = append(unbound, unboundClaim{claim, chosen, false})
		case isOursAndUnbound(claim):
			unbound = append(unbound, unboundClaim{claim, chosen, dra.Gives(claim.Status.Allocation, chosen)})
		case !dra.Gives(claim.Status.Allocation, chosen):
			return nil, ErrLost
		}
	}
	return unbound, nil
}

// checkFree asks the node's allocator whether the chosen devices can still be had beside the cluster's other claims.
func (d *Devices) checkFree(n *fleet.NodeState, m *fleet.Member, unbound []unboundClaim) error {
	if n == nil || n.DRA == nil {
		return ErrLost
	}
	var claims []fleet.Claim
	var order []int
	for _, next := range unbound {
		if at := slices.IndexFunc(m.Shape().Claims, func(c fleet.Claim) bool { return c.Name == next.chosen.Name }); at >= 0 {
			claims = append(claims, m.Shape().Claims[at])
		}
		for _, device := range next.chosen.Devices {
			if at, known := n.DRA.Index[device.DeviceRef]; known {
				order = append(order, at)
			}
		}
	}
	others := slices.DeleteFunc(d.claimsOn(n.Inventory()), func(other *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(unbound, func(next unboundClaim) bool { return next.claim.UID == other.UID })
	})
	fitsBeside := func(others []*resourceapi.ResourceClaim) bool {
		var taken []*fleet.ClaimAllocation
		for _, claim := range held(others, n.Inventory()) {
			taken = append(taken, &claim)
		}
		_, refusal := n.DRA.Allocator.Allocate(claims, taken, order)
		return refusal == nil
	}
	switch {
	case fitsBeside(others):
		return nil
	case fitsBeside(slices.DeleteFunc(others, d.isLeaving)):
		return fmt.Errorf("%w to free its devices from an earlier claim", ErrEarly)
	}
	return ErrLost
}

// isLeaving reports whether a claim that is in the way will soon be freed, by Kubernetes or by takeBackAbandoned.
func (d *Devices) isLeaving(claim *resourceapi.ResourceClaim) bool {
	if len(claim.Status.ReservedFor) == 0 {
		return claim.DeletionTimestamp != nil || isOursAndUnbound(claim)
	}
	return !slices.ContainsFunc(claim.Status.ReservedFor, func(consumer resourceapi.ResourceClaimConsumerReference) bool {
		pod := d.Pod(fleet.Key{Namespace: claim.Namespace, Name: consumer.Name})
		return consumer.Resource != "pods" || pod != nil && pod.UID == consumer.UID && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
	})
}

// write sets the finalizer first, as kube-scheduler does: without it the allocation would outlive the pod.
func (d *Devices) write(ctx context.Context, claim *resourceapi.ResourceClaim, node string, result *resourceapi.AllocationResult) (err error) {
	// An allocation cannot be changed, only removed.
	if claim.Status.Allocation != nil {
		claim, err = d.patch(ctx, claim, claimPatch{Status: &statusPatch{}})
	}
	if err == nil && (claim.Annotations[allocatedAnnotation] != node || !slices.Contains(claim.Finalizers, resourceapi.Finalizer)) {
		claim, err = d.patch(ctx, claim, claimPatch{Metadata: metadataPatch{
			Annotations: map[string]*string{allocatedAnnotation: &node}, Finalizers: new(append(withoutFinalizer(claim), resourceapi.Finalizer)),
		}})
	}
	if err == nil {
		_, err = d.patch(ctx, claim, claimPatch{Status: &statusPatch{result}})
	}
	return err
}

func withoutFinalizer(claim *resourceapi.ResourceClaim) []string {
	return slices.DeleteFunc(slices.Clone(claim.Finalizers), func(name string) bool { return name == resourceapi.Finalizer })
}

// takeBackAbandoned frees the claims that topoplace allocated on a node, for pods that were
// not bound and have no place there any more. What fails is tried again after takeBackPeriod.
func (d *Devices) takeBackAbandoned(ctx context.Context, node string) {
	ours := d.claimsBy(byUnbound, node)
	if d.ReadOnly || len(ours) == 0 {
		return
	}
	// A member is granted before its claims are written, so the ledger is read after them.
	n, err := d.node(ctx, node)
	if err != nil {
		return
	}
	for _, claim := range ours {
		if n != nil && slices.ContainsFunc(n.Members, func(m *fleet.Member) bool { return d.isFor(claim, m) }) {
			continue
		}
		freed, err := d.patch(ctx, claim, claimPatch{Status: &statusPatch{}})
		if err == nil {
			_, err = d.patch(ctx, freed, claimPatch{Metadata: metadataPatch{Annotations: map[string]*string{allocatedAnnotation: nil}, Finalizers: new(withoutFinalizer(freed))}})
		}
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			d.Logger.Warn("cannot take back an allocation", "claim", keyOf(claim), "error", err)
		}
	}
}

// isFor reports whether an allocated claim is that of a member's pod, and has the member's devices.
func (d *Devices) isFor(claim *resourceapi.ResourceClaim, m *fleet.Member) bool {
	owner := cmp.Or(metav1.GetControllerOfNoCopy(claim), &metav1.OwnerReference{})
	return m.Owner.Namespace == claim.Namespace && slices.ContainsFunc(m.Claims, func(c fleet.ClaimAllocation) bool {
		return (c.Shared == keyOf(claim) || m.Pod != nil && m.Pod.UID == string(owner.UID)) && dra.Gives(claim.Status.Allocation, &c)
	})
}

// claimPatch is a JSON merge patch of either a claim's metadata or its status. Null removes a value.
type claimPatch struct {
	Metadata metadataPatch `json:"metadata"`
	Status   *statusPatch  `json:"status,omitempty"`
}

type metadataPatch struct {
	ResourceVersion string             `json:"resourceVersion"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Finalizers      *[]string          `json:"finalizers,omitempty"`
}

type statusPatch struct {
	Allocation *resourceapi.AllocationResult `json:"allocation"`
}

// patch fails with a conflict if the claim has changed since this version.
func (d *Devices) patch(ctx context.Context, claim *resourceapi.ResourceClaim, p claimPatch) (*resourceapi.ResourceClaim, error) {
	p.Metadata.ResourceVersion = claim.ResourceVersion
	body, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	request := d.client.Patch(types.MergePatchType).AbsPath(apiPath).Namespace(claim.Namespace).Resource(claimsResource).Name(claim.Name).Timeout(callTimeout).Body(body)
	if p.Status != nil {
		request = request.SubResource("status")
	}
	next := &resourceapi.ResourceClaim{}
	if err := request.Do(ctx).Into(next); err != nil {
		return nil, err
	}
	d.noteWritten(next)
	return next, nil
}
