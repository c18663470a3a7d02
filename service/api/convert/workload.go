package convert

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

var deterministic = proto.MarshalOptions{Deterministic: true}

// Workload checks and compiles a request, and leaves it unchanged. Requests that differ
// only in spelling get the same Encoded. An empty namespace is the default one.
// The result is shared: copy it before changing it.
func Workload(namespace string, request *pb.Workload) (*fleet.Workload, error) {
	namespace = cmp.Or(namespace, fleet.DefaultNamespace)
	asGiven, err := deterministic.Marshal(request)
	if err != nil {
		return nil, fleet.Invalid("", "%v", err)
	}
	key := workloadKey{encoded: string(asGiven), checked: true}
	if c, ok := recent.Get(key); ok {
		return c.in(namespace), nil
	}
	if err := fleet.CheckLimit("encodedBytes", len(asGiven), MaxWorkloadBytes); err != nil {
		return nil, err
	}
	message, err := unmarshalWorkload(key.encoded)
	if err != nil {
		return nil, err
	}
	if err := normalizeWorkload(message); err != nil {
		return nil, err
	}
	encoded, err := deterministic.Marshal(message)
	if err != nil {
		return nil, fmt.Errorf("encode the workload: %w", err)
	}
	// Defaults make a workload longer.
	if err := fleet.CheckLimit("encodedBytes", len(encoded), MaxWorkloadBytes); err != nil {
		return nil, err
	}
	c := compile(namespace, string(encoded), message)
	c = recent.keep(workloadKey{encoded: c.workload.Encoded}, c)
	return recent.keep(key, c).in(namespace), nil
}

// DecodeWorkload compiles the Encoded of a workload that was once accepted. It checks
// nothing, so it is not for a caller's input. It fails only on bytes that are not protobuf.
func DecodeWorkload(namespace, encoded string) (*fleet.Workload, error) {
	namespace, key := cmp.Or(namespace, fleet.DefaultNamespace), workloadKey{encoded: encoded}
	if c, ok := recent.Get(key); ok {
		return c.in(namespace), nil
	}
	message, err := unmarshalWorkload(encoded)
	if err != nil {
		return nil, err
	}
	return recent.keep(key, compile(namespace, encoded, message)).in(namespace), nil
}

// in returns the workload for a namespace. Pod terms and shared claims depend on
// the namespace, so a workload with either is compiled again.
func (c compiled) in(namespace string) *fleet.Workload {
	if c.workload.Namespace == namespace {
		return c.workload
	}
	namesNamespace := func(g fleet.Group) bool { return g.PodRules.HasTerms() || len(g.PodRules.SharedClaims) > 0 }
	if !slices.ContainsFunc(c.workload.Groups, namesNamespace) {
		return namespacedWorkloads.get(namespacedWorkload{c.workload, namespace}, func() *fleet.Workload {
			moved := *c.workload
			moved.Namespace = namespace
			return &moved
		})
	}
	key := workloadKey{namespace: namespace, encoded: c.workload.Encoded}
	own, ok := recent.Get(key)
	if !ok {
		own = recent.keep(key, compile(namespace, key.encoded, c.normalized))
	}
	return own.workload
}

func unmarshalWorkload(encoded string) (*pb.Workload, error) {
	message := &pb.Workload{}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(encoded), message); err != nil {
		return nil, fleet.Invalid("", "is not an encoded workload: %v", err)
	}
	return message, nil
}

func compile(namespace, encoded string, normalized *pb.Workload) compiled {
	return compiled{normalized: normalized, workload: tieSharedClaims(&fleet.Workload{
		Namespace: namespace, Encoded: encoded, Priority: normalized.GetPriority(), Unmovable: normalized.GetUnmovable(),
		Strategy:      cmp.Or(fleet.Strategy(normalized.GetStrategy()), fleet.StrategyPack),
		NeverPreempts: normalized.GetPreemptionPolicy() == fleet.PreemptNever,
		Within:        Map(normalized.GetWithin(), withinOf),
		Groups:        Map(normalized.GetGroups(), func(g *pb.Group) fleet.Group { return groupOf(namespace, g, normalized.GetReclaimable()) }),
	})}
}

func groupOf(namespace string, g *pb.Group, reclaimable bool) fleet.Group {
	shape, rules := shapeOf(namespace, g, reclaimable), nodeRulesOf(g)
	rules.InCluster, rules.NeedsAgent = g.GetInCluster(), g.GetInCluster() && (shape.NeedsOwnHardware() || reclaimable)
	group := fleet.Group{
		Name: g.GetName(), Count: int(g.GetCount()), MinCount: int(g.GetMinCount()), Labels: g.GetLabels(),
		Shape: shape, NodeRules: rules, PodRules: podRulesOf(namespace, g), Within: Map(g.GetWithin(), withinOf),
		Slices: fleet.Slices{Size: int(g.GetSlices().GetSize()), TopologyKey: g.GetSlices().GetTopologyKey()}, Spares: int(g.GetSpares()),
	}
	if group.Slices.Size > 0 {
		group.Slices.Size += group.Spares
	}
	group.Count = group.CountFor(group.Count)
	return group
}

func withinOf(w *pb.Within) fleet.Within {
	return fleet.Within{TopologyKey: w.GetTopologyKey(), Required: w.GetRequired()}
}

// WorkloadProto returns the normalized request of a workload that this package compiled,
// with the counts that the workload has now. The caller may change it.
func WorkloadProto(w *fleet.Workload) *pb.Workload {
	message, err := unmarshalWorkload(w.Encoded)
	if err != nil || len(message.GetGroups()) != len(w.Groups) {
		return &pb.Workload{}
	}
	for i, g := range message.GetGroups() {
		now := &w.Groups[i]
		g.Count, g.MinCount = new(int32(now.Workers())), nil
		if now.Least() < now.Count {
			g.MinCount = new(int32(now.MinCount))
		}
	}
	return message
}

// SharedWorkloadProto is a faster WorkloadProto for callers that only read the result.
func SharedWorkloadProto(w *fleet.Workload) *pb.Workload {
	c, ok := recent.Get(workloadKey{encoded: w.Encoded})
	sameCounts := func(a, b fleet.Group) bool { return a.Count == b.Count && a.MinCount == b.MinCount }
	if ok && slices.EqualFunc(c.workload.Groups, w.Groups, sameCounts) {
		return c.normalized
	}
	return WorkloadProto(w)
}
