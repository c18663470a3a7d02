package convert

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	requiredTerms  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferredTerms = "preferredDuringSchedulingIgnoredDuringExecution"

	// MaxPodTerms bounds each list of pod affinity terms or spread constraints,
	// since the solver keeps counts by domain for every one.
	MaxPodTerms = 128
)

var (
	setOperators = []fleet.Operator{fleet.OpIn, fleet.OpNotIn, fleet.OpExists, fleet.OpDoesNotExist}
	allOperators = append(slices.Clip(setOperators), fleet.OpGt, fleet.OpLt)
)

func normalizeRules(g *pb.Group) error {
	if g.GetNodeName() != "" {
		if err := Name("nodeName", g.GetNodeName()); err != nil {
			return err
		}
	}
	a := g.GetAffinity()
	err := cmp.Or(
		Labels("nodeSelector", g.GetNodeSelector()),
		checkEach("tolerations", g.GetTolerations(), MaxTerms, normalizeToleration),
		fleet.Under("affinity.nodeAffinity", normalizeNodeAffinity(a.GetNodeAffinity())),
		fleet.Under("affinity.podAffinity", normalizePodAffinity(a.GetPodAffinity())),
		fleet.Under("affinity.podAntiAffinity", normalizePodAffinity(a.GetPodAntiAffinity())),
		normalizeSpread(g.GetTopologySpreadConstraints()),
	)
	// An empty affinity, or part of one, is the same as none.
	g.Affinity = nilIfEmpty(&pb.Affinity{
		NodeAffinity: nilIfEmpty(a.GetNodeAffinity()), PodAffinity: nilIfEmpty(a.GetPodAffinity()), PodAntiAffinity: nilIfEmpty(a.GetPodAntiAffinity()),
	})
	return err
}

func nilIfEmpty[M proto.Message](message M) (none M) {
	if proto.Size(message) == 0 {
		return none
	}
	return message
}

func normalizeToleration(t *pb.Toleration) error {
	t.Operator = cmp.Or(t.GetOperator(), opEqual)
	effect := fleet.TaintEffect(t.GetEffect())
	valueErr := checkLabelValue("value", t.GetValue())
	if operator := fleet.Operator(t.GetOperator()); operator == fleet.OpGt || operator == fleet.OpLt {
		valueErr = nil
		if _, ok := fleet.TaintNumber(t.GetValue()); !ok {
			valueErr = fleet.Invalid("value", "must be a whole number where operator is %s", operator)
		}
	}
	err := cmp.Or(OneOf("operator", t.GetOperator(), opEqual, opExists, string(fleet.OpGt), string(fleet.OpLt)), valueErr, checkEffect(cmp.Or(effect, fleet.NoSchedule)))
	switch {
	case err != nil:
		return err
	case t.GetKey() == "" && t.GetOperator() != opExists:
		return fleet.Invalid("operator", "must be Exists where key is empty")
	case t.GetOperator() == opExists && t.GetValue() != "":
		return fleet.Invalid("value", "must be empty where operator is Exists")
	case t.TolerationSeconds != nil && effect != fleet.NoExecute:
		return fleet.Invalid("effect", "must be NoExecute where tolerationSeconds is given")
	case t.GetKey() != "":
		return LabelKey("key", t.GetKey())
	}
	return nil
}

func normalizeNodeAffinity(a *pb.NodeAffinity) error {
	const field = requiredTerms + ".nodeSelectorTerms"
	required := a.GetRequiredDuringSchedulingIgnoredDuringExecution()
	if required != nil && len(required.GetNodeSelectorTerms()) == 0 {
		return fleet.Invalid(field, "needs at least one term")
	}
	return cmp.Or(
		checkEach(field, required.GetNodeSelectorTerms(), MaxTerms, normalizeNodeTerm),
		checkEach(preferredTerms, a.GetPreferredDuringSchedulingIgnoredDuringExecution(), MaxTerms, func(p *pb.PreferredNodeTerm) error {
			return cmp.Or(checkWeight(p.GetWeight()), fleet.Under("preference", normalizeNodeTerm(p.GetPreference())))
		}),
	)
}

// normalizeNodeTerm leaves values unchecked, as the API server does for preferred terms and for existing pods.
func normalizeNodeTerm(t *pb.NodeSelectorTerm) error {
	return cmp.Or(
		checkEach("matchExpressions", t.GetMatchExpressions(), MaxTerms, func(r *pb.Requirement) error { return normalizeRequirement(r, allOperators) }),
		checkEach("matchFields", t.GetMatchFields(), MaxTerms, func(r *pb.Requirement) error {
			if r.GetKey() != "metadata.name" {
				return fleet.Invalid("key", "%s is not metadata.name", quoted(r.GetKey()))
			}
			return normalizeRequirement(r, []fleet.Operator{fleet.OpIn, fleet.OpNotIn})
		}),
	)
}

func checkWeight(w int32) error {
	if w < 1 || w > 100 {
		return fleet.Invalid("weight", "%d is outside 1 to 100", w)
	}
	return nil
}

func normalizePodAffinity(a *pb.PodAffinity) error {
	return cmp.Or(
		checkEach(requiredTerms, a.GetRequiredDuringSchedulingIgnoredDuringExecution(), MaxPodTerms, normalizePodTerm),
		checkEach(preferredTerms, a.GetPreferredDuringSchedulingIgnoredDuringExecution(), MaxPodTerms, func(w *pb.WeightedPodAffinityTerm) error {
			return cmp.Or(checkWeight(w.GetWeight()), fleet.Under("podAffinityTerm", normalizePodTerm(cmp.Or(w.GetPodAffinityTerm(), &pb.PodAffinityTerm{}))))
		}),
	)
}

func normalizePodTerm(t *pb.PodAffinityTerm) error {
	err := cmp.Or(
		LabelKey("topologyKey", t.GetTopologyKey()),
		checkEach("namespaces", t.GetNamespaces(), MaxTerms, func(name string) error { return Name("", name) }),
		fleet.Under("namespaceSelector", normalizeLabelSelector(t.GetNamespaceSelector())),
		fleet.Under("labelSelector", normalizeLabelSelector(t.GetLabelSelector())),
		checkLabelKeys("matchLabelKeys", t.GetMatchLabelKeys(), t.GetLabelSelector()),
		checkLabelKeys("mismatchLabelKeys", t.GetMismatchLabelKeys(), t.GetLabelSelector()),
	)
	if err != nil {
		return err
	}
	t.Namespaces = sortedSet(t.Namespaces)
	for _, key := range t.GetMismatchLabelKeys() {
		if slices.Contains(t.GetMatchLabelKeys(), key) {
			return fleet.Invalid("mismatchLabelKeys", "%q is also in matchLabelKeys", key)
		}
	}
	return nil
}

func checkLabelKeys(field string, keys []string, selector *pb.LabelSelector) error {
	if len(keys) > 0 && selector == nil {
		return fleet.Invalid(field, "needs a labelSelector")
	}
	return checkEach(field, keys, fleet.MaxLabels, func(key string) error { return LabelKey("", key) })
}

func normalizeSpread(constraints []*pb.TopologySpreadConstraint) error {
	seen := set[[2]string]{}
	return checkEach("topologySpreadConstraints", constraints, MaxPodTerms, func(c *pb.TopologySpreadConstraint) error {
		c.WhenUnsatisfiable = cmp.Or(c.GetWhenUnsatisfiable(), doNotSchedule)
		c.NodeAffinityPolicy = cmp.Or(c.GetNodeAffinityPolicy(), policyHonor)
		c.NodeTaintsPolicy = cmp.Or(c.GetNodeTaintsPolicy(), policyIgnore)
		err := cmp.Or(
			OneOf("whenUnsatisfiable", c.GetWhenUnsatisfiable(), doNotSchedule, "ScheduleAnyway"),
			OneOf("nodeAffinityPolicy", c.GetNodeAffinityPolicy(), policyHonor, policyIgnore),
			OneOf("nodeTaintsPolicy", c.GetNodeTaintsPolicy(), policyHonor, policyIgnore),
			Text("topologyKey", c.GetTopologyKey()),
			fleet.Under("labelSelector", normalizeLabelSelector(c.GetLabelSelector())),
			checkLabelKeys("matchLabelKeys", c.GetMatchLabelKeys(), c.GetLabelSelector()),
		)
		switch {
		case err != nil:
			return err
		case c.GetTopologyKey() == "":
			return fleet.Invalid("topologyKey", "is required")
		case c.GetMaxSkew() < 1:
			return fleet.Invalid("maxSkew", "must be at least 1")
		case c.MinDomains != nil && c.GetMinDomains() < 1:
			return fleet.Invalid("minDomains", "must be at least 1")
		case c.MinDomains != nil && c.GetWhenUnsatisfiable() != doNotSchedule:
			return fleet.Invalid("minDomains", "needs whenUnsatisfiable %s", doNotSchedule)
		case !seen.add([2]string{c.GetTopologyKey(), c.GetWhenUnsatisfiable()}):
			return fleet.Invalid("topologyKey", "%q already has a %s constraint", c.GetTopologyKey(), c.GetWhenUnsatisfiable())
		}
		return nil
	})
}

func normalizeLabelSelector(s *pb.LabelSelector) error {
	return cmp.Or(
		Labels("matchLabels", s.GetMatchLabels()),
		checkEach("matchExpressions", s.GetMatchExpressions(), MaxTerms, func(r *pb.Requirement) error {
			err := normalizeRequirement(r, setOperators)
			for _, value := range r.GetValues() {
				err = cmp.Or(err, checkLabelValue("values", value))
			}
			return err
		}),
	)
}

// normalizeRequirement checks that the operator is allowed and has the values that it needs.
func normalizeRequirement(r *pb.Requirement, allowed []fleet.Operator) error {
	op, values := fleet.Operator(r.GetOperator()), len(r.GetValues())
	r.Values = sortedSet(r.Values)
	switch err := cmp.Or(LabelKey("key", r.GetKey()), OneOf("operator", op, allowed...)); {
	case err != nil:
		return err
	case (op == fleet.OpIn || op == fleet.OpNotIn) && values == 0:
		return fleet.Invalid("values", "%s needs at least one value", op)
	case (op == fleet.OpExists || op == fleet.OpDoesNotExist) && values > 0:
		return fleet.Invalid("values", "%s takes no values", op)
	case comparesNumbers(op) && values != 1:
		return fleet.Invalid("values", "%s takes exactly one value", op)
	}
	return nil
}
