package convert

import (
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Taints reads a node's taints. Errors begin with the position in the list.
func Taints(taints []*pb.Taint) ([]fleet.Taint, error) {
	return Map(taints, taintOf), checkTaints(taints)
}

// TaintPatterns reads taints to remove, whose effect may be left out.
func TaintPatterns(taints []*pb.Taint) ([]fleet.Taint, error) {
	return Map(taints, taintOf), checkEach("", taints, fleet.MaxTaints, checkTaintPattern)
}

func taintOf(t *pb.Taint) fleet.Taint {
	return fleet.Taint{Key: t.GetKey(), Value: t.GetValue(), Effect: fleet.TaintEffect(t.GetEffect())}
}

// TaintsProto is the inverse of Taints.
func TaintsProto(taints []fleet.Taint) []*pb.Taint {
	return Map(taints, func(t fleet.Taint) *pb.Taint {
		return &pb.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}
	})
}
