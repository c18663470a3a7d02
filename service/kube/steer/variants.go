package steer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
)

// servedOtherwise looks for offered nodes that lack some of a pod's extended resources, and have room for the rest.
//
// kube-scheduler has passed those nodes, so something other than a device plugin
// serves the resources there, usually DRA. The kubelet then overlooks them.
func (j *job) servedOtherwise(ctx context.Context, pod *corev1.Pod, offered []string) (resources, nodes []string, err error) {
	whole, err := j.syncer.Request(pod)
	if err != nil || !slices.ContainsFunc(whole.Groups[0].Shape.Peak, isExtended) {
		return nil, nil, nil //nolint:nilerr // A pod that cannot be read has been told so.
	}
	snapshot, err := j.ledger.Snapshot(ctx)
	if err != nil {
		return nil, nil, err
	}
	byLacking := map[string][]string{}
	for _, name := range offered {
		if lacking := unadvertised(snapshot.Snapshot.Node(name), whole.Groups[0].Shape); lacking != "" {
			byLacking[lacking] = append(byLacking[lacking], name)
		}
	}
	for _, lacking := range slices.SortedFunc(maps.Keys(byLacking), func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }) {
		resources, nodes = strings.Fields(lacking), byLacking[lacking]
		rest, err := j.syncer.Request(withClaimFor(pod, resources))
		if err != nil || !j.needsPlace(rest, 0) {
			return resources, nodes, err
		}
		placement, err := j.scheduler.Place(ctx, scheduler.PlaceRequest{Request: place.Request{Workload: rest, Owner: j.key, Held: true, Nodes: nodes}})
		if err != nil || placement.NoFit == nil {
			return resources, nodes, err
		}
	}
	return nil, nil, nil
}

func isExtended(a fleet.Amount) bool { return fleet.IsExtended(a.Resource) }

// unadvertised names, with a space after each, the shape's resources that neither the Node nor its plugins have.
func unadvertised(n *fleet.NodeState, s *fleet.Shape) (names string) {
	if n == nil || n.Machine == nil || n.Cluster == nil || n.Unobserved() {
		return ""
	}
	for _, a := range s.Peak {
		if isExtended(a) && n.Cluster.Allocatable.Get(a.Resource) == 0 && len(n.Machine.Pool(a.Resource)) == 0 {
			names += a.Resource + " "
		}
	}
	return names
}

// withClaimFor returns the pod with the status that kube-scheduler gives it when DRA serves some resources.
func withClaimFor(object *corev1.Pod, resources []string) *corev1.Pod {
	if len(resources) == 0 {
		return object
	}
	claimed := *object
	claim := &corev1.PodExtendedResourceClaimStatus{}
	for _, resource := range resources {
		claim.RequestMappings = append(claim.RequestMappings, corev1.ContainerExtendedResourceRequest{ResourceName: resource})
	}
	claimed.Status.ExtendedResourceClaimStatus = claim
	return &claimed
}
