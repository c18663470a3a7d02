package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// Node returns what a cluster says about a node. Source and Zones are left to the caller.
func Node(node *corev1.Node) (*fleet.ClusterNode, error) {
	if err := cmp.Or(
		fleet.CheckLimit("metadata.labels", len(node.Labels), fleet.MaxLabels),
		fleet.CheckLimit("spec.taints", len(node.Spec.Taints), fleet.MaxTaints),
	); err != nil {
		return nil, err
	}
	converted := &fleet.ClusterNode{
		Labels:        maps.Clone(node.Labels),
		Unschedulable: node.Spec.Unschedulable,
		BootID:        node.Status.NodeInfo.BootID,

		KubeletVersion: shorten(node.Status.NodeInfo.KubeletVersion),
		DeviceCapacity: slices.DeleteFunc(amounts(node.Status.Capacity), func(a fleet.Amount) bool { return !fleet.IsExtended(a.Resource) }),
	}
	for i, t := range node.Spec.Taints {
		taint := fleet.Taint{Key: t.Key, Value: t.Value, Effect: fleet.TaintEffect(t.Effect)}
		if t.Key == "" || !slices.Contains([]fleet.TaintEffect{fleet.NoSchedule, fleet.PreferNoSchedule, fleet.NoExecute}, taint.Effect) {
			return nil, fleet.Invalid(fmt.Sprintf("spec.taints[%d]", i), "%q needs a key, and the effect NoSchedule, PreferNoSchedule or NoExecute", shorten(taint.String()))
		}
		converted.Taints = append(converted.Taints, taint)
	}
	if len(converted.DeviceCapacity) == 0 {
		converted.DeviceCapacity = nil
	}
	// The node lifecycle controller adds this taint a few seconds after the condition changes.
	if taint, down := readinessTaints[readiness(node)]; down && !slices.Contains(converted.Taints, taint) {
		converted.Taints = append(converted.Taints, taint)
	}
	allocatable := node.Status.Allocatable
	if allocatable == nil {
		allocatable = node.Status.Capacity
	}
	converted.Allocatable = amounts(allocatable)
	converted.MaxPods = int(min(amount(string(corev1.ResourcePods), *allocatable.Pods())/fleet.Whole, fleet.NoPodLimit))
	return converted, nil
}

var readinessTaints = map[corev1.ConditionStatus]fleet.Taint{
	corev1.ConditionFalse: fleet.NotReadyTaint, corev1.ConditionUnknown: fleet.UnreachableTaint,
}

// readiness takes a node without the Ready condition as ready, as kube-scheduler does.
func readiness(node *corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status
		}
	}
	return corev1.ConditionTrue
}

// TrimNode drops all that Node does not read, which includes everything that a heartbeat changes.
func TrimNode(node *corev1.Node) {
	node.ManagedFields, node.Annotations = nil, nil
	node.Spec = corev1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable}
	node.Status = corev1.NodeStatus{
		Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable,
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: readiness(node)}},
		NodeInfo:   corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID, KubeletVersion: node.Status.NodeInfo.KubeletVersion},
	}
}

// amounts leaves out the pod count and volume limits, which no container asks for,
// and what is lent, which follows from the ledger and must not be stored in it.
func amounts(list corev1.ResourceList) fleet.Resources {
	values := make(map[string]int64, len(list))
	for name, quantity := range list {
		if name != corev1.ResourcePods && !isLent(name) && !strings.HasPrefix(string(name), corev1.ResourceAttachableVolumesPrefix) {
			values[string(name)] = amount(string(name), quantity)
		}
	}
	return fleet.NewResources(values)
}

// amount caps a supply at fleet.MaxAmount: virtual nodes advertise more, to mean no limit.
func amount(name string, quantity resource.Quantity) int64 {
	scale := resource.Milli
	if fleet.InBytes(name) {
		scale = 0
	}
	if quantity.Cmp(*resource.NewScaledQuantity(fleet.MaxAmount, scale)) > 0 {
		return fleet.MaxAmount
	}
	return max(0, quantity.ScaledValue(scale))
}

// topology is a NodeResourceTopology. Version v1alpha2 only adds Attributes to v1alpha1.
type topology struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta   `json:"metadata"`
	Policies        []string            `json:"topologyPolicies,omitempty"`
	Attributes      []topologyAttribute `json:"attributes,omitempty"`
	Zones           []topologyZone      `json:"zones"`
}

type topologyAttribute struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type topologyZone struct {
	Name       string              `json:"name"`
	Type       string              `json:"type"`
	Parent     string              `json:"parent,omitempty"`
	Costs      []topologyAttribute `json:"costs,omitempty"` // Among unreadKeys.
	Attributes []topologyAttribute `json:"attributes,omitempty"`
	Resources  []zoneResource      `json:"resources,omitempty"`
}

type zoneResource struct {
	Name        corev1.ResourceName `json:"name"`
	Capacity    *resource.Quantity  `json:"capacity,omitempty"`
	Allocatable *resource.Quantity  `json:"allocatable,omitempty"`
	Available   *resource.Quantity  `json:"available,omitempty"`
}

// policyNames spells the Topology Manager's policies as topologyPolicies does, before the scope.
var policyNames = map[string]string{
	"None": fleet.TopologyNone, "BestEffort": fleet.TopologyBestEffort,
	"Restricted": fleet.TopologyRestricted, "SingleNUMANode": fleet.TopologySingleNUMANode,
}

// zones returns nil where the object has no NUMA node.
func (t *topology) zones() (*fleet.Zones, error) {
	zones := &fleet.Zones{Policy: fleet.TopologyNone, Scope: fleet.ScopeContainer}
	if err := t.readPolicy(zones); err != nil {
		return nil, err
	}
	for i, z := range t.Zones {
		if z.Type != "Node" {
			continue
		}
		zone, err := z.convert()
		if err == nil && slices.ContainsFunc(zones.List, func(other fleet.Zone) bool { return other.NUMA == zone.NUMA }) {
			err = fleet.Invalid("name", "%s is listed twice", z.Name)
		}
		if err != nil {
			return nil, fleet.Under(fmt.Sprintf("zones[%d]", i), err)
		}
		zones.List = append(zones.List, zone)
	}
	if len(zones.List) == 0 {
		return nil, nil
	}
	slices.SortFunc(zones.List, func(a, b fleet.Zone) int { return cmp.Compare(a.NUMA, b.NUMA) })
	return zones, fleet.CheckLimit("zones", len(zones.List), fleet.MaxNUMANodes)
}

// readPolicy lets attributes win over topologyPolicies, which they replace.
func (t *topology) readPolicy(zones *fleet.Zones) error {
	if len(t.Policies) > 0 {
		name, podScope := strings.CutSuffix(strings.TrimSuffix(t.Policies[0], "ContainerLevel"), "PodLevel")
		zones.Policy = cmp.Or(policyNames[name], t.Policies[0])
		if podScope {
			zones.Scope = fleet.ScopePod
		}
	}
	for _, attribute := range t.Attributes {
		switch attribute.Name {
		case "topologyManagerPolicy":
			zones.Policy = cmp.Or(attribute.Value, zones.Policy)
		case "topologyManagerScope":
			zones.Scope = cmp.Or(attribute.Value, zones.Scope)
		}
	}
	if !slices.Contains(slices.Collect(maps.Values(policyNames)), zones.Policy) {
		return fleet.Invalid("", "%q is not a Topology Manager policy", shorten(zones.Policy))
	}
	if zones.Scope != fleet.ScopeContainer && zones.Scope != fleet.ScopePod {
		return fleet.Invalid("", "%q is not a Topology Manager scope", shorten(zones.Scope))
	}
	return nil
}

func (z topologyZone) convert() (fleet.Zone, error) {
	id, err := strconv.Atoi(z.Name[strings.LastIndexFunc(z.Name, func(r rune) bool { return r < '0' || r > '9' })+1:])
	if err != nil || id > fleet.MaxNUMAID {
		return fleet.Zone{}, fleet.Invalid("name", "%q does not end in a NUMA id, as node-0 does", shorten(z.Name))
	}
	capacity, allocatable, available := corev1.ResourceList{}, corev1.ResourceList{}, corev1.ResourceList{}
	for _, r := range z.Resources {
		// Early exporters leave out some of the three figures.
		allocatable[r.Name] = *cmp.Or(r.Allocatable, r.Capacity, r.Available, &resource.Quantity{})
		capacity[r.Name] = *cmp.Or(r.Capacity, new(allocatable[r.Name]))
		available[r.Name] = *cmp.Or(r.Available, new(allocatable[r.Name]))
	}
	return fleet.Zone{NUMA: id, Capacity: amounts(capacity), Allocatable: amounts(allocatable), Available: amounts(available)}, nil
}
