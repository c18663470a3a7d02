package convert

import (
	"cmp"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

var deterministic = proto.MarshalOptions{Deterministic: true}

// Workload validates and compiles a workload, and leaves w unchanged. Requests
// that differ only in spelling get the same Source. An empty namespace is the
// default one. The result is shared: copy it before changing it.
func Workload(namespace string, w *pb.Workload) (*fleet.Workload, error) {
	encoded, err := deterministic.Marshal(w)
	if err != nil {
		return nil, fleet.Invalid("", "%v", err)
	}
	return DecodeWorkload(namespace, string(encoded))
}

// WorkloadFromSource compiles an encoded pb.Workload, such as a stored Source.
func DecodeWorkload(namespace, source string) (*fleet.Workload, error) {
	key := workloadKey{cmp.Or(namespace, fleet.DefaultNamespace), source}
	if c := recent.get(key); c != nil {
		return c.workload, nil
	}
	c, err := compile(key)
	if err != nil {
		return nil, err
	}
	if normal := (workloadKey{key.namespace, c.workload.Encoded}); normal != key {
		c = recent.add(normal, c)
	}
	return recent.add(key, c).workload, nil
}

// WorkloadProto returns the normalized request of a workload that this package
// compiled. The caller may change it.
func WorkloadProto(w *fleet.Workload) *pb.Workload {
	message := &pb.Workload{}
	if err := proto.Unmarshal([]byte(w.Encoded), message); err != nil {
		return &pb.Workload{}
	}
	return message
}

// SharedWorkloadProto is a faster WorkloadProto for callers that only read the result.
func SharedWorkloadProto(w *fleet.Workload) *pb.Workload {
	if c := recent.get(workloadKey{w.Namespace, w.Encoded}); c != nil {
		return c.normalized
	}
	return WorkloadProto(w)
}

// compile decodes a private copy of the request, which each step normalizes in place.
func compile(key workloadKey) (*compiled, error) {
	if err := fleet.CheckLimit("encodedBytes", len(key.source), MaxWorkloadBytes); err != nil {
		return nil, err
	}
	message := &pb.Workload{}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(key.source), message); err != nil {
		return nil, fleet.Invalid("", "is not an encoded workload: %v", err)
	}
	w := &fleet.Workload{
		Namespace: key.namespace, Priority: message.GetPriority(), Unmovable: message.GetUnmovable(),
		Strategy: cmp.Or(fleet.Strategy(message.GetStrategy()), fleet.StrategyPack),
	}
	if w.Strategy == fleet.StrategyPack {
		message.Strategy = ""
	}
	var errGroups, errWithin error
	w.Groups, errGroups = groups(key.namespace, message.GetGroups())
	w.Within, errWithin = within(message.GetWithin())
	if err := cmp.Or(errGroups, errWithin, OneOf("strategy", w.Strategy, fleet.StrategyPack, fleet.StrategySpread),
		fleet.CheckLimit("groups[*].count", w.Size(), fleet.MaxMembers)); err != nil {
		return nil, err
	}
	source, err := deterministic.Marshal(message)
	if err != nil {
		return nil, fmt.Errorf("encode the workload: %w", err)
	}
	w.Encoded = string(source)
	// Defaults make a workload longer, and what is stored must compile again.
	return &compiled{w, message}, fleet.CheckLimit("encodedBytes", len(source), MaxWorkloadBytes)
}

func groups(namespace string, list []*pb.Group) ([]fleet.Group, error) {
	if len(list) == 0 {
		return nil, fleet.Invalid("groups", "needs at least one group")
	}
	names := map[string]bool{}
	return Each("groups", list, fleet.MaxGroups, func(g *pb.Group) (fleet.Group, error) {
		g.Name = cmp.Or(g.GetName(), strconv.Itoa(len(names)))
		if names[g.GetName()] {
			return fleet.Group{}, fleet.Invalid("name", "%s is used twice", quoted(g.GetName()))
		}
		names[g.GetName()] = true
		return group(namespace, g)
	})
}

func group(namespace string, g *pb.Group) (fleet.Group, error) {
	out := fleet.Group{Name: g.GetName(), Labels: g.GetLabels()}
	errCounts := counts(g, &out)
	var errShape, errNode, errPod, errWithin error
	out.Shape, errShape = shape(g)
	out.NodeRules, errNode = nodeRules(g)
	out.PodRules, errPod = pod{namespace, out.Labels}.rules(g)
	out.Within, errWithin = within(g.GetWithin())
	dropEmptyAffinity(g, &out.NodeRules, &out.PodRules)
	return out, cmp.Or(Name("name", out.Name), errCounts, errShape, Labels("labels", out.Labels), errNode, errPod, errWithin)
}

func counts(g *pb.Group, out *fleet.Group) error {
	if g.Count == nil {
		g.Count = new(int32(1))
	}
	if g.GetMinCount() == g.GetCount() {
		g.MinCount = nil
	}
	out.Count, out.MinCount = int(g.GetCount()), int(g.GetMinCount())
	switch {
	case out.Count < 0:
		return fleet.Invalid("count", "must not be negative")
	case out.Count > fleet.MaxMembers:
		return fleet.CheckLimit("count", out.Count, fleet.MaxMembers)
	case g.MinCount != nil && (out.MinCount < 1 || out.MinCount > out.Count):
		return fleet.Invalid("minCount", "%d is outside 1 to count, which is %d", out.MinCount, out.Count)
	case g.GetSlices() == nil:
		return nil
	}
	size := int(g.GetSlices().GetSize())
	out.Slices = fleet.Slices{Size: size, TopologyKey: g.GetSlices().GetTopologyKey()}
	switch {
	case size < 1:
		return fleet.Invalid("slices.size", "must be at least 1")
	case out.Count%size != 0:
		return fleet.Invalid("slices.size", "%d does not divide count, which is %d", size, out.Count)
	case out.MinCount%size != 0:
		return fleet.Invalid("slices.size", "%d does not divide minCount, which is %d", size, out.MinCount)
	}
	return LabelKey("slices.topologyKey", out.Slices.TopologyKey)
}

// MaxWithin bounds the topology levels that a gang or a group can name.
const MaxWithin = 8

func within(list []*pb.Within) ([]fleet.Within, error) {
	seen := map[string]bool{}
	return Each("within", list, MaxWithin, func(w *pb.Within) (fleet.Within, error) {
		key := w.GetTopologyKey()
		if seen[key] {
			return fleet.Within{}, fleet.Invalid("topologyKey", "%q is listed twice", key)
		}
		seen[key] = true
		return fleet.Within{TopologyKey: key, Required: w.GetRequired()}, LabelKey("topologyKey", key)
	})
}
