package convert

import (
	"cmp"
	"slices"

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

func nodeRules(g *pb.Group) (fleet.NodeRules, error) {
	rules := fleet.NodeRules{NodeName: g.GetNodeName(), Selector: selectorOf(equalities(g.GetNodeSelector()))}
	var errName, errTolerations, errAffinity error
	if rules.NodeName != "" {
		errName = Name("nodeName", rules.NodeName)
	}
	rules.Tolerations, errTolerations = Each("tolerations", g.GetTolerations(), MaxTerms, toleration)
	rules.Required, rules.Preferred, errAffinity = nodeAffinity(g.GetAffinity().GetNodeAffinity())
	return rules, cmp.Or(errName, Labels("nodeSelector", g.GetNodeSelector()), errTolerations, fleet.Under("affinity.nodeAffinity", errAffinity))
}

func nodeAffinity(a *pb.NodeAffinity) ([]fleet.NodeTerm, []fleet.WeightedNodeTerm, error) {
	const field = requiredTerms + ".nodeSelectorTerms"
	selector := a.GetRequiredDuringSchedulingIgnoredDuringExecution()
	if selector != nil && len(selector.GetNodeSelectorTerms()) == 0 {
		return nil, nil, fleet.Invalid(field, "needs at least one term")
	}
	required, errRequired := Each(field, selector.GetNodeSelectorTerms(), MaxTerms, nodeTerm)
	preferred, errPreferred := Each(preferredTerms, a.GetPreferredDuringSchedulingIgnoredDuringExecution(), MaxTerms,
		func(p *pb.PreferredNodeTerm) (fleet.WeightedNodeTerm, error) {
			term, err := nodeTerm(p.GetPreference())
			return fleet.WeightedNodeTerm{NodeTerm: term, Weight: int(p.GetWeight())}, cmp.Or(weight(p.GetWeight()), fleet.Under("preference", err))
		})
	return required, preferred, cmp.Or(errRequired, errPreferred)
}

// nodeTerm leaves values unchecked, as the API server does for preferred terms and for existing pods.
func nodeTerm(t *pb.NodeSelectorTerm) (fleet.NodeTerm, error) {
	labels, errLabels := Each("matchExpressions", t.GetMatchExpressions(), MaxTerms, func(r *pb.Requirement) (fleet.Requirement, error) {
		out, err := requirement(r, allOperators)
		return out, cmp.Or(LabelKey("key", r.GetKey()), err)
	})
	names, errNames := Each("matchFields", t.GetMatchFields(), MaxTerms, func(r *pb.Requirement) (fleet.Requirement, error) {
		if r.GetKey() != "metadata.name" {
			return fleet.Requirement{}, fleet.Invalid("key", "%s is not metadata.name", quoted(r.GetKey()))
		}
		return requirement(r, []fleet.Operator{fleet.OpIn, fleet.OpNotIn})
	})
	return fleet.NodeTerm{Labels: selectorOf(labels), Names: names}, cmp.Or(errLabels, errNames)
}

func weight(w int32) error {
	if w < 1 || w > 100 {
		return fleet.Invalid("weight", "%d is outside 1 to 100", w)
	}
	return nil
}

// pod is what a member's own rules can refer to.
type pod struct {
	namespace string
	labels    map[string]string
}

func (p pod) rules(g *pb.Group) (fleet.PodRules, error) {
	var rules fleet.PodRules
	var errToward, errAway, errSpread error
	rules.Affinity, rules.PreferredAffinity, errToward = p.affinity(g.GetAffinity().GetPodAffinity())
	rules.AntiAffinity, rules.PreferredAntiAffinity, errAway = p.affinity(g.GetAffinity().GetPodAntiAffinity())
	seen := map[[2]string]bool{}
	rules.Spread, errSpread = Each("topologySpreadConstraints", g.GetTopologySpreadConstraints(), MaxPodTerms,
		func(c *pb.TopologySpreadConstraint) (fleet.Spread, error) {
			spread, err := p.spread(c)
			slot := [2]string{c.GetTopologyKey(), c.GetWhenUnsatisfiable()}
			if err == nil && seen[slot] {
				err = fleet.Invalid("topologyKey", "%q already has a %s constraint", slot[0], slot[1])
			}
			seen[slot] = true
			return spread, err
		})
	return rules, cmp.Or(fleet.Under("affinity.podAffinity", errToward), fleet.Under("affinity.podAntiAffinity", errAway), errSpread)
}

func (p pod) affinity(a *pb.PodAffinity) (required, preferred []fleet.PodTerm, err error) {
	required, errRequired := Each(requiredTerms, a.GetRequiredDuringSchedulingIgnoredDuringExecution(), MaxPodTerms, p.term)
	preferred, errPreferred := Each(preferredTerms, a.GetPreferredDuringSchedulingIgnoredDuringExecution(), MaxPodTerms,
		func(w *pb.WeightedPodAffinityTerm) (fleet.PodTerm, error) {
			term, err := p.term(cmp.Or(w.GetPodAffinityTerm(), &pb.PodAffinityTerm{}))
			term.Weight = int(w.GetWeight())
			return term, cmp.Or(weight(w.GetWeight()), fleet.Under("podAffinityTerm", err))
		})
	return required, preferred, cmp.Or(errRequired, errPreferred)
}

func (p pod) term(t *pb.PodAffinityTerm) (fleet.PodTerm, error) {
	_, errNames := Each("namespaces", t.GetNamespaces(), MaxTerms, func(name string) (string, error) { return name, Name("", name) })
	t.Namespaces = sortedSet(t.Namespaces)
	namespaces, errNamespaces := labelSelector("namespaceSelector", t.GetNamespaceSelector())
	selector, errSelector := labelSelector("labelSelector", t.GetLabelSelector())
	selector, errMatch := withOwnLabels("matchLabelKeys", selector, t.GetMatchLabelKeys(), fleet.OpIn, p.labels)
	selector, errMismatch := withOwnLabels("mismatchLabelKeys", selector, t.GetMismatchLabelKeys(), fleet.OpNotIn, p.labels)
	if err := cmp.Or(LabelKey("topologyKey", t.GetTopologyKey()), errNames, errNamespaces, errSelector, errMatch, errMismatch); err != nil {
		return fleet.PodTerm{}, err
	}
	for _, key := range t.GetMismatchLabelKeys() {
		if slices.Contains(t.GetMatchLabelKeys(), key) {
			return fleet.PodTerm{}, fleet.Invalid("mismatchLabelKeys", "%q is also in matchLabelKeys", key)
		}
	}
	term := fleet.PodTerm{TopologyKey: t.GetTopologyKey(), Selector: selector, Namespaces: t.GetNamespaces(), NamespaceSelector: namespaces}
	if len(term.Namespaces) == 0 && namespaces.Nothing {
		term.Namespaces = []string{p.namespace}
	}
	return term, nil
}

func (p pod) spread(c *pb.TopologySpreadConstraint) (fleet.Spread, error) {
	const doNotSchedule, honor, ignore = "DoNotSchedule", "Honor", "Ignore"
	c.WhenUnsatisfiable = cmp.Or(c.GetWhenUnsatisfiable(), doNotSchedule)
	c.NodeAffinityPolicy = cmp.Or(c.GetNodeAffinityPolicy(), honor)
	c.NodeTaintsPolicy = cmp.Or(c.GetNodeTaintsPolicy(), ignore)
	selector, errSelector := labelSelector("labelSelector", c.GetLabelSelector())
	selector, errMatch := withOwnLabels("matchLabelKeys", selector, c.GetMatchLabelKeys(), fleet.OpIn, p.labels)
	spread := fleet.Spread{
		TopologyKey: c.GetTopologyKey(), Selector: selector, MaxSkew: int(c.GetMaxSkew()), MinDomains: int(c.GetMinDomains()),
		Required:          c.GetWhenUnsatisfiable() == doNotSchedule,
		HonorNodeAffinity: c.GetNodeAffinityPolicy() == honor, HonorNodeTaints: c.GetNodeTaintsPolicy() == honor,
	}
	err := cmp.Or(
		OneOf("whenUnsatisfiable", c.GetWhenUnsatisfiable(), doNotSchedule, "ScheduleAnyway"),
		OneOf("nodeAffinityPolicy", c.GetNodeAffinityPolicy(), honor, ignore),
		OneOf("nodeTaintsPolicy", c.GetNodeTaintsPolicy(), honor, ignore),
		Text("topologyKey", spread.TopologyKey), errSelector, errMatch)
	switch {
	case err != nil:
	case spread.TopologyKey == "":
		err = fleet.Invalid("topologyKey", "is required")
	case spread.MaxSkew < 1:
		err = fleet.Invalid("maxSkew", "must be at least 1")
	case c.MinDomains != nil && spread.MinDomains < 1:
		err = fleet.Invalid("minDomains", "must be at least 1")
	case c.MinDomains != nil && !spread.Required:
		err = fleet.Invalid("minDomains", "needs whenUnsatisfiable %s", doNotSchedule)
	}
	return spread, err
}

// dropEmptyAffinity makes "affinity: {}" the same workload as none.
func dropEmptyAffinity(g *pb.Group, node *fleet.NodeRules, pods *fleet.PodRules) {
	a := g.GetAffinity()
	if a == nil {
		return
	}
	if len(node.Required)+len(node.Preferred) == 0 {
		a.NodeAffinity = nil
	}
	if len(pods.Affinity)+len(pods.PreferredAffinity) == 0 {
		a.PodAffinity = nil
	}
	if len(pods.AntiAffinity)+len(pods.PreferredAntiAffinity) == 0 {
		a.PodAntiAffinity = nil
	}
	if a.GetNodeAffinity() == nil && !pods.HasTerms() {
		g.Affinity = nil
	}
}
