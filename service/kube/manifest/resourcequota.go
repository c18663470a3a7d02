package manifest

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/topoplace/topoplace/service/fleet"
)

// ResourceQuota is what Kubernetes lets a namespace's pods ask for. The API server checks it as a pod is created.
type ResourceQuota struct {
	Name string
	// Hard and Used are by the quota's own keys, such as "requests.cpu". Used is empty until Kubernetes has counted.
	Hard, Used map[string]int64
	scopes     []corev1.ScopedResourceSelectorRequirement
}

func readResourceQuota(o object) (*ResourceQuota, error) {
	root := rootOf(o)
	read := func(p part) map[string]int64 {
		values := map[string]int64{}
		for _, e := range entries(p.tree) {
			p.tree = e.value
			if !isQuantity(e.value) {
				p.fail("expected a quantity of zero or more, such as 2, 500m or 8Gi, found %q")
				continue
			}
			quantity, err := resource.ParseQuantity(strings.TrimSpace(e.value.Value))
			p.err = cmp.Or(p.err, p.wrap(err))
			values[e.key.Value] = amount(QuotaResource(e.key.Value), quantity)
		}
		return values
	}
	q := &ResourceQuota{Name: o.name, Hard: read(root.at("spec.hard")), Used: read(root.at("status.used"))}
	q.scopes = decodePart[corev1.ScopeSelector](root.at("spec.scopeSelector")).MatchExpressions
	for _, scope := range root.each("spec.scopes.*") {
		q.scopes = append(q.scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: corev1.ResourceQuotaScope(scope.tree.Value), Operator: corev1.ScopeSelectorOpExists})
	}
	return q, root.err
}

// QuotaResource returns the resource that one of a quota's keys is about.
func QuotaResource(key string) string {
	return strings.TrimPrefix(strings.TrimPrefix(key, "requests."), "limits.")
}

// Covers reports whether a pod is within all of the quota's scopes.
func (q *ResourceQuota) Covers(c PodCharge) bool {
	return !slices.ContainsFunc(q.scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool {
		if scope.ScopeName != corev1.ResourceQuotaScopePriorityClass {
			return !slices.Contains(c.scopes, scope.ScopeName)
		}
		class := fleet.Requirement{Operator: fleet.Operator(scope.Operator), Values: scope.Values}
		return !class.Holds(c.priorityClass, c.priorityClass != "")
	})
}

// PodCharge is what one pod counts for against ResourceQuotas.
type PodCharge struct {
	requests, limits fleet.Resources
	scopes           []corev1.ResourceQuotaScope
	priorityClass    string
}

// Of returns the pod's amount under one of a quota's keys. As in Kubernetes, a device counts only under "requests.".
func (c PodCharge) Of(key string) int64 {
	name := QuotaResource(key)
	switch {
	case key == "pods" || key == "count/pods":
		return fleet.Whole
	case fleet.IsExtended(name) && key != "requests."+name:
		return 0
	case key == "limits."+name:
		return c.limits.Get(name)
	}
	return c.requests.Get(name)
}

func chargeOf(pod *corev1.Pod) PodCharge {
	counted := &corev1.Pod{Spec: pod.Spec}
	counted.Spec.InitContainers, counted.Spec.Containers = effectiveContainers(pod)
	c := PodCharge{
		requests:      amounts(resourcehelper.PodRequests(counted, resourcehelper.PodResourcesOptions{})),
		limits:        amounts(resourcehelper.PodLimits(counted, resourcehelper.PodResourcesOptions{})),
		scopes:        []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeNotTerminating, corev1.ResourceQuotaScopeNotBestEffort},
		priorityClass: pod.Spec.PriorityClassName,
	}
	if pod.Spec.ActiveDeadlineSeconds != nil {
		c.scopes[0] = corev1.ResourceQuotaScopeTerminating
	}
	if c.requests.Get(fleet.ResourceCPU)+c.requests.Get(fleet.ResourceMemory) == 0 {
		c.scopes[1] = corev1.ResourceQuotaScopeBestEffort
	}
	if slices.ContainsFunc(affinityTerms(pod.Spec.Affinity), func(t corev1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil }) {
		c.scopes = append(c.scopes, corev1.ResourceQuotaScopeCrossNamespacePodAffinity)
	}
	return c
}

func affinityTerms(affinity *corev1.Affinity) (terms []corev1.PodAffinityTerm) {
	if affinity == nil {
		return nil
	}
	for _, rules := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if rules != nil {
			terms = append(terms, rules.RequiredDuringSchedulingIgnoredDuringExecution...)
			for _, weighted := range rules.PreferredDuringSchedulingIgnoredDuringExecution {
				terms = append(terms, weighted.PodAffinityTerm)
			}
		}
	}
	return terms
}
