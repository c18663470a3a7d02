package convert

import (
	"cmp"
	"math"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Taints reads a node's taints. Errors begin with the position in the list.
func Taints(taints []*pb.Taint) ([]fleet.Taint, error) {
	seen := map[fleet.Taint]bool{}
	return Each("", taints, fleet.MaxTaints, func(t *pb.Taint) (fleet.Taint, error) {
		taint, err := taintPattern(t)
		slot := fleet.Taint{Key: taint.Key, Effect: taint.Effect}
		if err == nil && seen[slot] {
			err = fleet.Invalid("", "%s is listed twice", slot)
		}
		seen[slot] = true
		return taint, cmp.Or(err, effect(taint.Effect))
	})
}

// TaintPatterns reads taints to remove, whose effect may be left out.
func TaintPatterns(taints []*pb.Taint) ([]fleet.Taint, error) {
	return Each("", taints, fleet.MaxTaints, taintPattern)
}

func taintPattern(t *pb.Taint) (fleet.Taint, error) {
	taint := fleet.Taint{Key: t.GetKey(), Value: t.GetValue(), Effect: fleet.TaintEffect(t.GetEffect())}
	return taint, cmp.Or(LabelKey("key", taint.Key), labelValue("value", taint.Value), effect(cmp.Or(taint.Effect, fleet.NoSchedule)))
}

func effect(e fleet.TaintEffect) error {
	return OneOf("effect", e, fleet.NoSchedule, fleet.PreferNoSchedule, fleet.NoExecute)
}

// TaintsProto is the inverse of Taints.
func TaintsProto(taints []fleet.Taint) []*pb.Taint {
	return Map(taints, func(t fleet.Taint) *pb.Taint {
		return &pb.Taint{Key: t.Key, Value: t.Value, Effect: string(t.Effect)}
	})
}

func toleration(t *pb.Toleration) (fleet.Toleration, error) {
	t.Operator = cmp.Or(t.GetOperator(), "Equal")
	out := fleet.Toleration{Key: t.GetKey(), Value: t.GetValue(), AnyValue: t.GetOperator() == "Exists", Effect: fleet.TaintEffect(t.GetEffect())}
	err := cmp.Or(OneOf("operator", t.GetOperator(), "Equal", "Exists"), labelValue("value", out.Value), effect(cmp.Or(out.Effect, fleet.NoSchedule)))
	switch {
	case err != nil:
	case out.Key == "" && !out.AnyValue:
		err = fleet.Invalid("operator", "must be Exists where key is empty")
	case out.AnyValue && out.Value != "":
		err = fleet.Invalid("value", "must be empty where operator is Exists")
	case t.TolerationSeconds != nil && out.Effect != fleet.NoExecute:
		err = fleet.Invalid("effect", "must be NoExecute where tolerationSeconds is given")
	case out.Key != "":
		err = LabelKey("key", out.Key)
	}
	// Half of what a Duration holds is over a century, and leaves room to add a time to it.
	const forever = int64(math.MaxInt64 / 2 / time.Second)
	if t.TolerationSeconds != nil && t.GetTolerationSeconds() < forever {
		out.For = new(time.Duration(max(0, t.GetTolerationSeconds())) * time.Second)
	}
	return out, err
}
