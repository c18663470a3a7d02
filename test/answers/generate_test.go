package answers

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/dra"
	"github.com/topoplace/topoplace/service/kube/dra/dratest"
)

const (
	gpu, nic = fleettest.GPU, fleettest.NIC
	hostKey  = "kubernetes.io/hostname"
)

// generator makes valid workloads. Each sets only a few fields, so that about half of them fit.
type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g generator) pick(choices ...string) string { return fleettest.OneOf(g.Rand, choices...) }

// sometimes returns the value once in so many calls, and otherwise the zero value.
func sometimes[T any](g generator, n int, value T) (zero T) {
	if g.oneIn(n) {
		return value
	}
	return zero
}

func (g generator) workload() *pb.Workload {
	w := &pb.Workload{
		Within: sometimes(g, 8, g.within()), Strategy: g.pick("", "pack", "spread"), Priority: sometimes(g, 4, int32(10)), Unmovable: g.oneIn(8),
		PreemptionPolicy: sometimes(g, 8, "Never"),
	}
	for i := range fleettest.OneOf(g.Rand, 1, 1, 1, 1, 2) {
		w.Groups = append(w.Groups, g.group(fmt.Sprint("g", i)))
	}
	switch {
	case g.oneIn(8):
		w.Reclaimable = true
		for i, group := range w.GetGroups() {
			w.Groups[i] = &pb.Group{
				Name: group.GetName(), Count: group.Count, MinCount: group.MinCount, Within: group.GetWithin(), Tolerations: group.GetTolerations(),
				Resources: map[string]string{"cpu": g.pick("1500m", "3", "6"), "memory": g.pick("1Gi", "6Gi")}, Alignment: g.pick("", "single-numa-node"),
			}
		}
	case g.oneIn(8) && w.GetGroups()[0].GetResources() != nil:
		w.Groups[0].Resources["cpu"], w.Groups[0].CacheWays = g.pick("2", "4", "6"), fleettest.OneOf(g.Rand, int32(2), 3)
	}
	return w
}

func (g generator) within() []*pb.Within {
	return []*pb.Within{{TopologyKey: g.pick("rack", "rack", hostKey, "absent"), Required: !g.oneIn(3)}}
}

func (g generator) group(name string) *pb.Group {
	group := &pb.Group{
		Name:       name,
		Overhead:   sometimes(g, 10, map[string]string{g.pick("cpu", "memory", "ephemeral-storage"): "1"}),
		Alignment:  g.pick("", "", "none", "best-effort", "restricted", "single-socket", "single-numa-node"),
		WholeCores: g.oneIn(8),
		Labels:     sometimes(g, 2, map[string]string{"app": g.pick("web", "db")}),
		Within:     sometimes(g, 10, g.within()),
		Unmodelled: sometimes(g, 15, []string{"volumes"}),

		NodeName:     sometimes(g, 15, g.pick(nodeNames...)),
		NodeSelector: sometimes(g, 8, map[string]string{"rack": g.pick("r0", "r1")}),
		Tolerations: sometimes(g, 4, []*pb.Toleration{fleettest.OneOf(g.Rand,
			&pb.Toleration{Operator: "Exists"},
			&pb.Toleration{Key: "team", Operator: "Equal", Value: "lab", Effect: "NoExecute", TolerationSeconds: new(int64(60))})}),
		Affinity: &pb.Affinity{
			NodeAffinity: sometimes(g, 6, g.nodeAffinity()), PodAffinity: sometimes(g, 10, g.podAffinity()), PodAntiAffinity: sometimes(g, 6, g.podAffinity()),
		},
		TopologySpreadConstraints: sometimes(g, 8, []*pb.TopologySpreadConstraint{g.spread()}),
	}
	if g.oneIn(3) {
		group.Count = new(fleettest.OneOf(g.Rand, int32(2), 3, 4))
		group.MinCount = sometimes(g, 3, new(int32(2)))
		group.Slices = sometimes(g, 3, &pb.Slices{Size: 2, TopologyKey: "rack"})
		if group.MinCount == nil {
			group.Spares = sometimes(g, 4, int32(1))
		}
	}
	group.Claims = sometimes(g, 6, []*pb.Claim{g.claim()})
	requests := g.resources()
	g.addHardware(group, requests)
	if g.oneIn(2) {
		group.Resources = requests
		return group
	}
	main := &pb.Container{Name: "main", Resources: &pb.ResourceRequirements{Limits: requests}}
	if g.oneIn(3) {
		main.Resources.Requests = map[string]string{"cpu": "250m"}
	}
	main.Ports = sometimes(g, 3, []*pb.ContainerPort{{Name: "http", ContainerPort: 80, HostPort: 80, HostIp: g.pick("", "10.0.0.1"), Protocol: g.pick("TCP", "UDP")}})
	group.Containers = []*pb.Container{main}
	group.InitContainers = sometimes(g, 3, []*pb.Container{{
		Name: "setup", RestartPolicy: g.pick("", "Always"),
		Resources: &pb.ResourceRequirements{Limits: map[string]string{"cpu": g.pick("500m", "1", "3"), "memory": "1Gi"}},
	}})
	group.PodRequests = sometimes(g, 6, map[string]string{"cpu": g.pick("2", "8", "10")})
	return group
}

func (g generator) claim() *pb.Claim {
	claim, err := dra.ClaimProto(&dratest.Generator{Rand: g.Rand}.Claim("").Spec)
	if err != nil {
		panic(err)
	}
	claim.Name, claim.SharedName, claim.UsedBy = "devices", sometimes(g, 4, "ours"), sometimes(g, 2, []string{"main"})
	if exactly := claim.GetRequests()[0].GetExactly(); exactly != nil {
		exactly.AdminAccess = g.oneIn(5)
		exactly.Tolerations = sometimes(g, 3, []*pb.DeviceToleration{{Key: "example.com/ailing", Value: "badly", Effect: "NoSchedule"}})
	}
	return claim
}

func (g generator) resources() map[string]string {
	resources := map[string]string{"cpu": g.pick("500m", "1", "2", "3", "4", "6"), "memory": g.pick("1Gi", "2Gi", "6Gi")}
	for _, extra := range [][]string{
		{gpu, "1", "1", "2", "300m"}, {gpu, "1", "3"}, {"ephemeral-storage", "1Gi", "40Gi"}, {"hugepages-1Gi", "1Gi", "2Gi"},
	} {
		if g.oneIn(4) {
			resources[extra[0]] = g.pick(extra[1:]...)
		}
	}
	if g.oneIn(30) {
		resources["example.com/unheard-of"] = "1"
	}
	return resources
}

// addHardware asks for particular parts of a machine.
func (g generator) addHardware(group *pb.Group, requests map[string]string) {
	group.WholeL3 = g.oneIn(12)
	group.CpuKind = sometimes(g, 12, g.pick("performance", "efficiency", "isolated"))
	group.MemoryKind = sometimes(g, 12, g.pick("dram", "expansion"))
	group.InCluster = sometimes(g, 40, true)
	group.DeviceMemory = sometimes(g, 10, map[string]string{gpu: g.pick("10Gi", "30Gi")})
	if requests[gpu] == "" {
		return
	}
	group.LinkedDevices = sometimes(g, 5, []string{gpu})
	group.DeviceSelectors = sometimes(g, 5, []*pb.DeviceSelector{{
		Resource: gpu, MatchAttributes: map[string]string{"model": "a"}, MatchExpressions: []*pb.Requirement{{Key: "vendor", Operator: "DoesNotExist"}},
	}})
	if g.oneIn(5) {
		requests[gpu], requests[nic] = "1", "1"
		group.DevicePairings = []*pb.DevicePairing{{Resource: gpu, With: nic, Closeness: g.pick("pcie-switch", "numa-node"), Required: g.oneIn(2)}}
	}
}

func (g generator) nodeAffinity() *pb.NodeAffinity {
	term := &pb.NodeSelectorTerm{
		MatchExpressions: []*pb.Requirement{{Key: "rack", Operator: g.pick("In", "NotIn"), Values: []string{"r0"}}},
		MatchFields:      sometimes(g, 2, []*pb.Requirement{{Key: "metadata.name", Operator: "NotIn", Values: []string{g.pick(nodeNames...)}}}),
	}
	if g.oneIn(2) {
		return &pb.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []*pb.PreferredNodeTerm{{Weight: 50, Preference: term}}}
	}
	return &pb.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &pb.NodeSelector{NodeSelectorTerms: []*pb.NodeSelectorTerm{term}}}
}

func (g generator) selector() *pb.LabelSelector {
	if g.oneIn(2) {
		return &pb.LabelSelector{MatchLabels: map[string]string{"app": g.pick("web", "db")}}
	}
	return &pb.LabelSelector{MatchExpressions: []*pb.Requirement{{Key: "app", Operator: g.pick("In", "NotIn"), Values: []string{"web"}}}}
}

func (g generator) podAffinity() *pb.PodAffinity {
	term := &pb.PodAffinityTerm{
		TopologyKey: g.pick("rack", hostKey), LabelSelector: g.selector(),
		Namespaces: sometimes(g, 4, []string{"default", cappedNamespace}), NamespaceSelector: sometimes(g, 4, &pb.LabelSelector{}),
		MatchLabelKeys: sometimes(g, 4, []string{"version"}), MismatchLabelKeys: sometimes(g, 4, []string{"tenant"}),
	}
	if g.oneIn(3) {
		return &pb.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []*pb.WeightedPodAffinityTerm{{Weight: 50, PodAffinityTerm: term}}}
	}
	return &pb.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []*pb.PodAffinityTerm{term}}
}

func (g generator) spread() *pb.TopologySpreadConstraint {
	spread := &pb.TopologySpreadConstraint{
		MaxSkew: 1, TopologyKey: g.pick("rack", hostKey, "absent"), WhenUnsatisfiable: "ScheduleAnyway", LabelSelector: g.selector(),
		NodeAffinityPolicy: g.pick("", "Ignore"), NodeTaintsPolicy: g.pick("", "Honor"), MatchLabelKeys: sometimes(g, 3, []string{"version"}),
	}
	if !g.oneIn(3) {
		spread.WhenUnsatisfiable, spread.MinDomains = "DoNotSchedule", sometimes(g, 2, new(int32(3)))
	}
	return spread
}

// fieldSet holds the full names of protobuf fields.
type fieldSet map[protoreflect.FullName]bool

// addSet adds the fields that are set in a message, at any depth.
func (s fieldSet) addSet(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		s[field.FullName()] = true
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				s.addSet(value.List().Get(i).Message())
			}
		default:
			s.addSet(value.Message())
		}
		return true
	})
}

// missing lists the fields that a message can have, at any depth, and the set lacks.
func (s fieldSet) missing(m protoreflect.MessageDescriptor) (names []protoreflect.FullName) {
	for i := range m.Fields().Len() {
		field := m.Fields().Get(i)
		if !s[field.FullName()] {
			names = append(names, field.FullName())
		}
		if field.Message() != nil && !field.IsMap() {
			names = append(names, s.missing(field.Message())...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
