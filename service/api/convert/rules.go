package convert

import (
	"math"
	"slices"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Words of Kubernetes' API.
const (
	doNotSchedule = "DoNotSchedule"
	policyHonor   = "Honor"
	policyIgnore  = "Ignore"
	opEqual       = "Equal"
	opExists      = "Exists"
)

func nodeRulesOf(g *pb.Group) fleet.NodeRules {
	affinity := g.GetAffinity().GetNodeAffinity()
	return fleet.NodeRules{
		NodeName: g.GetNodeName(), Selector: selectorOf(equalities(g.GetNodeSelector())), Tolerations: Map(g.GetTolerations(), tolerationOf),
		Required: Map(affinity.GetRequiredDuringSchedulingIgnoredDuringExecution().GetNodeSelectorTerms(), nodeTermOf),
		Preferred: Map(affinity.GetPreferredDuringSchedulingIgnoredDuringExecution(), func(p *pb.PreferredNodeTerm) fleet.WeightedNodeTerm {
			return fleet.WeightedNodeTerm{NodeTerm: nodeTermOf(p.GetPreference()), Weight: int(p.GetWeight())}
		}),
	}
}

func nodeTermOf(t *pb.NodeSelectorTerm) fleet.NodeTerm {
	return fleet.NodeTerm{Labels: selectorOf(Map(t.GetMatchExpressions(), requirementOf)), Names: Map(t.GetMatchFields(), requirementOf)}
}

func tolerationOf(t *pb.Toleration) fleet.Toleration {
	out := fleet.Toleration{Key: t.GetKey(), Value: t.GetValue(), AnyValue: t.GetOperator() == opExists, Effect: fleet.TaintEffect(t.GetEffect())}
	switch fleet.Operator(t.GetOperator()) {
	case fleet.OpGt:
		out.Order = 1
	case fleet.OpLt:
		out.Order = -1
	}
	// Half of what a Duration holds is over a century, and leaves room to add a time to it.
	const forever = int64(math.MaxInt64 / 2 / time.Second)
	if t.TolerationSeconds != nil && t.GetTolerationSeconds() < forever {
		out.For = new(time.Duration(max(0, t.GetTolerationSeconds())) * time.Second)
	}
	return out
}

func podRulesOf(namespace string, g *pb.Group) fleet.PodRules {
	required := func(t *pb.PodAffinityTerm) fleet.PodTerm { return podTermOf(t, namespace, g.GetLabels()) }
	preferred := func(w *pb.WeightedPodAffinityTerm) fleet.PodTerm {
		term := required(w.GetPodAffinityTerm())
		term.Weight = int(w.GetWeight())
		return term
	}
	toward, away := g.GetAffinity().GetPodAffinity(), g.GetAffinity().GetPodAntiAffinity()
	return fleet.PodRules{
		Affinity:              Map(toward.GetRequiredDuringSchedulingIgnoredDuringExecution(), required),
		PreferredAffinity:     Map(toward.GetPreferredDuringSchedulingIgnoredDuringExecution(), preferred),
		AntiAffinity:          Map(away.GetRequiredDuringSchedulingIgnoredDuringExecution(), required),
		PreferredAntiAffinity: Map(away.GetPreferredDuringSchedulingIgnoredDuringExecution(), preferred),
		Spread: Map(g.GetTopologySpreadConstraints(), func(c *pb.TopologySpreadConstraint) fleet.Spread {
			return spreadOf(c, g.GetLabels())
		}),
	}
}

// podTermOf builds a term for a member that has this namespace and these labels.
func podTermOf(t *pb.PodAffinityTerm, namespace string, labels map[string]string) fleet.PodTerm {
	term := fleet.PodTerm{
		TopologyKey: t.GetTopologyKey(), Namespaces: t.GetNamespaces(), NamespaceSelector: labelSelectorOf(t.GetNamespaceSelector(), nil),
		Selector: labelSelectorOf(t.GetLabelSelector(),
			slices.Concat(ownValues(t.GetMatchLabelKeys(), fleet.OpIn, labels), ownValues(t.GetMismatchLabelKeys(), fleet.OpNotIn, labels))),
	}
	if len(term.Namespaces) == 0 && term.NamespaceSelector.Nothing {
		term.Namespaces = []string{namespace}
	}
	return term
}

func spreadOf(c *pb.TopologySpreadConstraint, labels map[string]string) fleet.Spread {
	return fleet.Spread{
		TopologyKey: c.GetTopologyKey(), Selector: labelSelectorOf(c.GetLabelSelector(), ownValues(c.GetMatchLabelKeys(), fleet.OpIn, labels)),
		MaxSkew: int(c.GetMaxSkew()), MinDomains: int(c.GetMinDomains()), Required: c.GetWhenUnsatisfiable() == doNotSchedule,
		HonorNodeAffinity: c.GetNodeAffinityPolicy() == policyHonor, HonorNodeTaints: c.GetNodeTaintsPolicy() == policyHonor,
	}
}
