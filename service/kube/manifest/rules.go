package manifest

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// The API's rules mirror Kubernetes' field for field. Absent and empty mean
// different things in selectors, so each nil stays nil.

func affinity(a *corev1.Affinity) *pb.Affinity {
	if a == nil || *a == (corev1.Affinity{}) {
		return nil
	}
	return &pb.Affinity{
		NodeAffinity:    nodeAffinity(a.NodeAffinity),
		PodAffinity:     podAffinity(a.PodAffinity),
		PodAntiAffinity: podAffinity((*corev1.PodAffinity)(a.PodAntiAffinity)),
	}
}

func nodeAffinity(a *corev1.NodeAffinity) *pb.NodeAffinity {
	if a == nil {
		return nil
	}
	converted := &pb.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: convertEach(a.PreferredDuringSchedulingIgnoredDuringExecution,
			func(t corev1.PreferredSchedulingTerm) *pb.PreferredNodeTerm {
				return &pb.PreferredNodeTerm{Weight: t.Weight, Preference: nodeTerm(t.Preference)}
			}),
	}
	if required := a.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		converted.RequiredDuringSchedulingIgnoredDuringExecution = &pb.NodeSelector{
			NodeSelectorTerms: convertEach(required.NodeSelectorTerms, nodeTerm),
		}
	}
	return converted
}

func nodeTerm(t corev1.NodeSelectorTerm) *pb.NodeSelectorTerm {
	requirement := func(r corev1.NodeSelectorRequirement) *pb.Requirement {
		return &pb.Requirement{Key: r.Key, Operator: string(r.Operator), Values: slices.Clone(r.Values)}
	}
	return &pb.NodeSelectorTerm{
		MatchExpressions: convertEach(t.MatchExpressions, requirement),
		MatchFields:      convertEach(t.MatchFields, requirement),
	}
}

func podAffinity(a *corev1.PodAffinity) *pb.PodAffinity {
	if a == nil {
		return nil
	}
	return &pb.PodAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: convertEach(a.RequiredDuringSchedulingIgnoredDuringExecution, podTerm),
		PreferredDuringSchedulingIgnoredDuringExecution: convertEach(a.PreferredDuringSchedulingIgnoredDuringExecution,
			func(t corev1.WeightedPodAffinityTerm) *pb.WeightedPodAffinityTerm {
				return &pb.WeightedPodAffinityTerm{Weight: t.Weight, PodAffinityTerm: podTerm(t.PodAffinityTerm)}
			}),
	}
}

func podTerm(t corev1.PodAffinityTerm) *pb.PodAffinityTerm {
	return &pb.PodAffinityTerm{
		LabelSelector:     labelSelector(t.LabelSelector),
		Namespaces:        slices.Clone(t.Namespaces),
		TopologyKey:       t.TopologyKey,
		NamespaceSelector: labelSelector(t.NamespaceSelector),
		MatchLabelKeys:    slices.Clone(t.MatchLabelKeys),
		MismatchLabelKeys: slices.Clone(t.MismatchLabelKeys),
	}
}

func labelSelector(s *metav1.LabelSelector) *pb.LabelSelector {
	if s == nil {
		return nil
	}
	return &pb.LabelSelector{
		MatchLabels: maps.Clone(s.MatchLabels),
		MatchExpressions: convertEach(s.MatchExpressions, func(r metav1.LabelSelectorRequirement) *pb.Requirement {
			return &pb.Requirement{Key: r.Key, Operator: string(r.Operator), Values: slices.Clone(r.Values)}
		}),
	}
}

func spreadConstraint(c corev1.TopologySpreadConstraint) *pb.TopologySpreadConstraint {
	policy := func(p *corev1.NodeInclusionPolicy) string {
		if p == nil {
			return ""
		}
		return string(*p)
	}
	return &pb.TopologySpreadConstraint{
		MaxSkew:            c.MaxSkew,
		TopologyKey:        c.TopologyKey,
		WhenUnsatisfiable:  string(c.WhenUnsatisfiable),
		LabelSelector:      labelSelector(c.LabelSelector),
		MinDomains:         copyOf(c.MinDomains),
		NodeAffinityPolicy: policy(c.NodeAffinityPolicy),
		NodeTaintsPolicy:   policy(c.NodeTaintsPolicy),
		MatchLabelKeys:     slices.Clone(c.MatchLabelKeys),
	}
}

func toleration(t corev1.Toleration) *pb.Toleration {
	return &pb.Toleration{
		Key: t.Key, Operator: string(t.Operator), Value: t.Value,
		Effect: string(t.Effect), TolerationSeconds: copyOf(t.TolerationSeconds),
	}
}

func copyOf[T int32 | int64](number *T) *T {
	if number == nil {
		return nil
	}
	return new(*number)
}

// podTerms lists every affinity and anti-affinity term, required or preferred.
func podTerms(a *pb.Affinity) []*pb.PodAffinityTerm {
	var terms []*pb.PodAffinityTerm
	for _, rules := range []*pb.PodAffinity{a.GetPodAffinity(), a.GetPodAntiAffinity()} {
		terms = append(terms, rules.GetRequiredDuringSchedulingIgnoredDuringExecution()...)
		for _, weighted := range rules.GetPreferredDuringSchedulingIgnoredDuringExecution() {
			terms = append(terms, weighted.PodAffinityTerm)
		}
	}
	return terms
}
