package extender

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
)

// variant is a pod as some of the offered nodes count it.
type variant struct {
	pod   pods.Pod
	nodes []string
}

// variantsOf groups the offered nodes by the pod's extended resources that they lack.
//
// kube-scheduler has passed those nodes, so something other than a device plugin
// serves the resource there, usually DRA. The kubelet then overlooks it. Nodes
// that lack nothing come first.
func variantsOf(snapshot *ledger.Snapshot, object *corev1.Pod, offered []string) ([]variant, error) {
	whole, err := kubesync.DescribePod(object)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(shapeOf(whole).Peak, isExtended) {
		return []variant{{whole, offered}}, nil
	}
	byLacking := map[string][]string{}
	for _, name := range offered {
		lacking := unadvertised(snapshot.Snapshot.Node(name), shapeOf(whole))
		byLacking[lacking] = append(byLacking[lacking], name)
	}
	var variants []variant
	for _, lacking := range slices.SortedFunc(maps.Keys(byLacking), func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }) {
		v := variant{whole, byLacking[lacking]}
		if lacking != "" {
			v.pod, err = kubesync.DescribePod(withClaimFor(object, strings.Fields(lacking)))
		}
		if err != nil {
			return nil, err
		}
		variants = append(variants, v)
	}
	return variants, nil
}

func isExtended(a fleet.Amount) bool { return fleet.IsExtended(a.Resource) }

// unadvertised names, with a space after each, the shape's resources that neither the Node nor its plugins have.
func unadvertised(n *fleet.NodeState, s *fleet.Shape) (names string) {
	if !observed(n) || n.Cluster == nil {
		return ""
	}
	for _, a := range s.Peak {
		if isExtended(a) && n.Cluster.Allocatable.Get(a.Resource) == 0 && len(n.Machine.Pool(a.Resource)) == 0 {
			names += a.Resource + " "
		}
	}
	return names
}

// withClaimFor returns the pod with the status that kube-scheduler gives it when DRA serves these resources.
func withClaimFor(object *corev1.Pod, resources []string) *corev1.Pod {
	claimed := *object
	claim := &corev1.PodExtendedResourceClaimStatus{}
	for _, resource := range resources {
		claim.RequestMappings = append(claim.RequestMappings, corev1.ContainerExtendedResourceRequest{ResourceName: resource})
	}
	claimed.Status.ExtendedResourceClaimStatus = claim
	return &claimed
}
