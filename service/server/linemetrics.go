package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/quota"
)

// Callers choose the names of namespaces, so only so many get series of their own, each for so many resources.
const (
	maxNamespaceSeries    = 100
	resourcesPerNamespace = 8
	// otherNamespaces sums the rest. No namespace can have this name.
	otherNamespaces = "(other)"
)

var (
	waitersMetric             = describe("waiting_requests", "Requests that wait in the line.")
	oldestWaitMetric          = describe("oldest_wait_seconds", "How long the oldest request in the line has waited, or 0.")
	namespaceWaitersMetric    = describe("namespace_waiting_requests", "A namespace's requests that wait in the line.", "namespace")
	namespaceHeldMetric       = describe("namespace_held", "What a namespace holds"+inUnits, "namespace", "resource")
	namespaceWaitingMetric    = describe("namespace_waiting", "What a namespace waits for"+inUnits, "namespace", "resource")
	namespaceGuaranteedMetric = describe("namespace_guaranteed", "What a namespace can always get back"+inUnits, "namespace", "resource")
)

func (out gauges) line(snapshot *ledger.Snapshot) {
	var oldest time.Duration
	now := time.Now()
	for r := range snapshot.Waiters() {
		oldest = max(oldest, now.Sub(r.Created))
	}
	out.set(waitersMetric, float64(snapshot.WaiterCount()))
	out.set(oldestWaitMetric, oldest.Seconds())
}

// namespaces keeps those with a quota, and then those that hold and wait for most. It is given the fleet's main resources.
func (out gauges) namespaces(accounts []quota.Account, uses capacity.Uses) {
	uses = uses[:min(len(uses), resourcesPerNamespace)]
	if len(accounts) > maxNamespaceSeries {
		accounts = foldSmallest(accounts, uses)
	}
	for _, a := range accounts {
		out.set(namespaceWaitersMetric, float64(a.Waiters), a.Namespace)
		for _, use := range uses {
			unit := fleet.Unit(use.Resource)
			out.set(namespaceHeldMetric, float64(a.Held.Get(use.Resource))/unit, a.Namespace, use.Resource)
			out.set(namespaceWaitingMetric, float64(a.Waiting.Get(use.Resource))/unit, a.Namespace, use.Resource)
			if guaranteed, named := a.Guaranteed()[use.Resource]; named {
				out.set(namespaceGuaranteedMetric, float64(guaranteed)/unit, a.Namespace, use.Resource)
			}
		}
	}
}

func foldSmallest(accounts []quota.Account, uses capacity.Uses) []quota.Account {
	var totals fleet.Resources
	for _, use := range uses {
		totals = totals.With(use.Resource, use.Total())
	}
	sizes := make(map[string]float64, len(accounts))
	for _, a := range accounts {
		sizes[a.Namespace] = quota.Share(a.Held.Plus(a.Waiting), totals)
	}
	slices.SortStableFunc(accounts, func(a, b quota.Account) int {
		return cmp.Or(cmp.Compare(oneIf(b.Quota != nil), oneIf(a.Quota != nil)), cmp.Compare(sizes[b.Namespace], sizes[a.Namespace]))
	})
	rest := quota.Account{Namespace: otherNamespaces, Quota: &fleet.Quota{Guaranteed: map[string]int64{}}}
	for _, a := range accounts[maxNamespaceSeries:] {
		rest.Held, rest.Waiting, rest.Waiters = rest.Held.Plus(a.Held), rest.Waiting.Plus(a.Waiting), rest.Waiters+a.Waiters
		for resource, amount := range a.Guaranteed() {
			rest.Quota.Guaranteed[resource] += amount
		}
	}
	return append(accounts[:maxNamespaceSeries], rest)
}

// countLineChanges returns a function that times the waits, and counts the evictions, among changes that were stored.
func countLineChanges(metrics promauto.Factory) func([]*journal.Change) {
	waits := metrics.NewHistogram(prometheus.HistogramOpts{
		Name: "topoplace_wait_duration_seconds", Help: "How long requests were in the line before they were granted.",
		Buckets: []float64{1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 3 * 24 * 3600, 7 * 24 * 3600},
	})
	evictions := metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "topoplace_evictions_total", Help: "Times that a reservation was asked to leave.",
	}, []string{"reason"})
	// A counter must be seen at zero for its first rise to show as one.
	for _, reason := range []fleet.EvictionReason{fleet.EvictionPreempted, fleet.EvictionReclaimed, fleet.EvictionOverdue, fleet.EvictionDrained, fleet.EvictionMoved} {
		evictions.WithLabelValues(string(reason))
	}
	return func(changes []*journal.Change) {
		for _, c := range changes {
			before, modified := c.Before.(journal.Reservation)
			if !modified {
				continue
			}
			after := c.Record.(journal.Reservation)
			if before.State == fleet.Waiting && after.State != fleet.Waiting {
				waits.Observe(max(0, c.Time.Sub(before.Created).Seconds()))
			}
			if after.Eviction != nil && (before.Eviction == nil || before.Eviction.Reason != after.Eviction.Reason) {
				evictions.WithLabelValues(string(after.Eviction.Reason)).Inc()
			}
		}
	}
}
