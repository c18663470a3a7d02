package why

import (
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// quotas has each namespace's ResourceQuotas by name, with Used filled in.
type quotas map[string][]*manifest.ResourceQuota

// newQuotas takes the larger of Kubernetes' count and the dump's pods, since a dump may lack either.
func newQuotas(backlog *manifest.Backlog) quotas {
	all := quotas{}
	keys := slices.SortedFunc(maps.Keys(backlog.Quotas), fleet.Key.Compare)
	for _, key := range keys {
		q := *backlog.Quotas[key]
		q.Used, all[key.Namespace] = map[string]int64{}, append(all[key.Namespace], &q)
	}
	for _, p := range backlog.Pods {
		if exists(p) && !p.Finished() {
			all.charge(p.Namespace, p.Charge, 1)
		}
	}
	for namespace, own := range all {
		for _, q := range own {
			for key, used := range backlog.Quotas[fleet.Key{Namespace: namespace, Name: q.Name}].Used {
				q.Used[key] = max(q.Used[key], used)
			}
		}
	}
	return all
}

func (all quotas) charge(namespace string, c manifest.PodCharge, pods int) {
	for _, q := range all[namespace] {
		if q.Covers(c) {
			for key := range q.Hard {
				q.Used[key] += int64(pods) * c.Of(key)
			}
		}
	}
}

// quotaRefusal is the tightest of the caps that refuse a pod.
type quotaRefusal struct {
	quota, key       string
	each, used, hard int64
}

func (r *quotaRefusal) on(f Finding) Finding {
	f.Cause, f.Resource = Quota, manifest.QuotaResource(r.key)
	f.Message = fmt.Sprintf("ResourceQuota %s allows %s of %s, and %s is used; each pod needs %s", r.quota,
		fleet.RoundQuantity(f.Resource, r.hard), r.key, fleet.RoundQuantity(f.Resource, r.used), fleet.RoundQuantity(f.Resource, r.each))
	return f
}

// try returns how many of some equal pods could be created, and what refuses the next.
func (all quotas) try(namespace string, c manifest.PodCharge, pods int) (int, *quotaRefusal) {
	var refusal *quotaRefusal
	for _, q := range all[namespace] {
		for _, key := range slices.Sorted(maps.Keys(q.Hard)) {
			if each, left := c.Of(key), max(0, q.Hard[key]-q.Used[key]); each > 0 && q.Covers(c) && left/each < int64(pods) {
				pods, refusal = int(left/each), &quotaRefusal{q.Name, key, each, q.Used[key], q.Hard[key]}
			}
		}
	}
	return pods, refusal
}

// admit is try, and charges the pods that could be created.
func (all quotas) admit(namespace string, c manifest.PodCharge, pods int) (int, *quotaRefusal) {
	admitted, refusal := all.try(namespace, c, pods)
	all.charge(namespace, c, admitted)
	return admitted, refusal
}

// overruns names the quotas that a pending pod's namespace is over. People suspect those first.
func (all quotas) overruns(p *pod) (notes []string) {
	for _, q := range all[p.Namespace] {
		for _, key := range slices.Sorted(maps.Keys(q.Hard)) {
			if resource := manifest.QuotaResource(key); q.Used[key] > q.Hard[key] && p.Charge.Of(key) > 0 && q.Covers(p.Charge) {
				notes = append(notes, fmt.Sprintf("its namespace is over ResourceQuota %s, with %s of %s where %s is allowed; that stops new pods, but none that exists",
					q.Name, fleet.RoundQuantity(resource, q.Used[key]), key, fleet.RoundQuantity(resource, q.Hard[key])))
			}
		}
	}
	return notes
}

// explainShortfall reports only the missing pods that it can explain. Controllers also make pods in stages, and back off.
func (e *explainer) explainShortfall(s manifest.Shortfall) {
	f := Finding{Kind: s.Kind, Namespace: s.Namespace, Name: s.Name}
	for _, run := range s.Missing {
		if s.Suspended {
			f.Cause, f.Message, f.Uncreated = Suspended, "it has no pods until it is resumed, as Kueue does on admitting it", f.Uncreated+run.Count
		} else if admitted, refusal := e.quotas.try(s.Namespace, run.Charge, run.Count); refusal != nil {
			f = refusal.on(f)
			f.Uncreated += run.Count - admitted
		}
	}
	if f.Uncreated > 0 {
		e.add(f)
	}
}
