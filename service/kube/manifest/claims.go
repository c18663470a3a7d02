package manifest

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
)

// ClaimName returns the name of the ResourceClaim behind one of a pod's claims. It is
// empty until the claim has been made from its template.
func ClaimName(pod *corev1.Pod, claim corev1.PodResourceClaim) string {
	name := claim.ResourceClaimName
	for _, status := range pod.Status.ResourceClaimStatuses {
		if status.Name == claim.Name {
			name = cmp.Or(name, status.ResourceClaimName)
		}
	}
	return *cmp.Or(name, new(""))
}

func unmodelledClaim(claim corev1.PodResourceClaim) string { return "resource claim " + claim.Name }

// A ClaimResolver returns the requests and constraints of one of a pod's claims, or nil to leave that unmodelled.
type ClaimResolver func(*corev1.Pod, corev1.PodResourceClaim) (*pb.Claim, error)

// SkipsClaims reports whether a pod is to be placed without its claims.
func SkipsClaims(pod *corev1.Pod) bool {
	skip, _ := parseBool(pod.Annotations[SkipClaimsAnnotation])
	return skip
}

// AddClaims gives the group that PodWorkload made of a pod its claims.
func AddClaims(group *pb.Group, pod *corev1.Pod, resolve ClaimResolver) error {
	for _, ref := range pod.Spec.ResourceClaims {
		claim, err := resolve(pod, ref)
		if err != nil {
			return fleet.Invalid("", "resource claim %s: %v", shorten(ref.Name), err)
		}
		if claim == nil {
			continue
		}
		group.Unmodelled = slices.DeleteFunc(group.Unmodelled, func(note string) bool { return note == unmodelledClaim(ref) })
		claim.Name, claim.SharedName = ref.Name, *cmp.Or(ref.ResourceClaimName, &claim.SharedName)
		// Kubernetes allows a claim without requests, and one ResourceClaim under two names.
		at := slices.IndexFunc(group.Claims, func(c *pb.Claim) bool { return claim.SharedName != "" && c.SharedName == claim.SharedName })
		switch {
		case at >= 0:
			claim = group.Claims[at]
		case len(claim.Requests) > 0 || claim.SharedName != "":
			group.Claims = append(group.Claims, claim)
		}
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			for _, use := range c.Resources.Claims {
				if use.Name == ref.Name {
					claim.UsedBy = append(claim.UsedBy, strings.TrimSuffix(cmp.Or(c.Name, "main")+"/"+use.Request, "/"))
				}
			}
		}
	}
	return nil
}

// HeldClaims returns what the claims of a pod hold of its node's inventory. find returns nil for a ResourceClaim that is not known.
func HeldClaims(pod *corev1.Pod, inventory *fleet.Inventory, find func(name string) *resourceapi.ResourceClaim) (held []fleet.ClaimAllocation) {
	var seen []string
	for _, ref := range pod.Spec.ResourceClaims {
		name := ClaimName(pod, ref)
		claim := dra.Held(find(name), inventory)
		if len(claim.Devices) == 0 || slices.Contains(seen, name) {
			continue
		}
		claim.Name, seen = ref.Name, append(seen, name)
		if ref.ResourceClaimName == nil {
			claim.Shared = fleet.Key{}
		}
		held = append(held, claim)
	}
	return held
}

// addDRA takes in a manifest's DeviceClass, ResourceClaim or ResourceClaimTemplate.
func (g *gang) addDRA(o object) error {
	r, err := draReaders[o.kind](o)
	g.warnings.add(r.warnings...)
	switch {
	case r.class != nil:
		g.deviceClasses.Add(r.class)
	case r.claim != nil:
		g.claims[identity{kind: o.kind, name: o.name}] = &r.claim.Spec
	}
	return err
}

const skipClaimsAdvice = "to place the pods without their claims, add the annotation " + SkipClaimsAnnotation + `: "true"`

// resolveClaims gives a group the claims of its set, from the manifest's other objects or else from a live cluster.
func (g *gang) resolveClaims(set podSet, group *pb.Group) error {
	if SkipsClaims(set.pod) {
		for _, ref := range set.pod.Spec.ResourceClaims {
			g.warnings.addf(set.object, "resource claim %s is not checked", shorten(ref.Name))
		}
		return nil
	}
	if g.clusterClaims != nil {
		set.pod.Namespace = set.meta.Namespace
		return AddClaims(group, set.pod, g.clusterClaims)
	}
	return AddClaims(group, set.pod, func(_ *corev1.Pod, ref corev1.PodResourceClaim) (*pb.Claim, error) {
		name, template := ClaimName(set.pod, ref), *cmp.Or(ref.ResourceClaimTemplateName, new(""))
		spec := cmp.Or(g.claims[identity{kind: kindClaim, name: name}], g.claims[identity{kind: kindClaimTemplate, name: template}])
		switch {
		case (ref.ResourceClaimName == nil) == (template == ""):
			return nil, fleet.Invalid("", "it needs either resourceClaimName or resourceClaimTemplateName; %s", skipClaimsAdvice)
		case spec == nil && template != "":
			return nil, fleet.Invalid("", "ResourceClaimTemplate %s is not in the manifest; add what kubectl get -o yaml prints for it, or %s", shorten(template), skipClaimsAdvice)
		case spec == nil:
			g.warnings.addf(set.object, "ResourceClaim %s is not in the manifest, so the pods fit only where it is already allocated; %s", shorten(name), skipClaimsAdvice)
			return &pb.Claim{}, nil
		case len(spec.Devices.Requests) == 0:
			return nil, nil
		}
		claim, err := dra.ClaimProto(spec)
		for _, request := range claim.GetRequests() {
			for _, option := range dra.Options(request) {
				g.applyClass(option)
			}
		}
		return claim, err
	})
}

// applyClass puts the selectors of a DeviceClass that came with the manifest in place of its name.
func (g *gang) applyClass(option *pb.DeviceOption) {
	expressions, given := g.deviceClasses[option.GetDeviceClassName()]
	if !given {
		return
	}
	if len(expressions) == 0 {
		expressions = []string{"true"}
	}
	own := convertEach(expressions, func(text string) *pb.ClaimSelector { return &pb.ClaimSelector{Cel: &pb.CELSelector{Expression: text}} })
	option.DeviceClassName, option.Selectors = "", append(own, option.Selectors...)
}
