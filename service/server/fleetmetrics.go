package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
)

// maxResourceSeries bounds a label whose values agents choose.
const maxResourceSeries = 32

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("topoplace_"+name, help, labels, nil)
}

const inUnits = ", in CPUs, bytes or devices."

var (
	revisionMetric     = describe("revision", "The newest revision on disk.")
	pausedMetric       = describe("paused", "1 while a restored store awaits Resume.")
	nodesMetric        = describe("nodes", "Nodes, by whether they take new work.", "state")
	reservationsMetric = describe("reservations", "Live reservations.", "state")
	degradedMetric     = describe("degraded_reservations", "Live reservations with a degraded member.")
	allocatedMetric    = describe("resource_allocated", "What reservations hold"+inUnits, "resource")
	freeMetric         = describe("resource_free", "What is not held"+inUnits, "resource")
	strandedMetric     = describe("resource_stranded", "What is free but unusable by recent shapes"+inUnits, "resource")
	backupsMetric      = describe("backups_total", "Backups that were sent whole.")
	pinGapsMetric      = describe("pin_gaps_total", "Times that a container was found outside its CPUs or memory nodes.")
	predictionsMetric  = describe("predictions_total", "Pods whose kubelet's choice was compared with the prediction.", "outcome")
)

// fleetCollector reads the fleet's state when it is scraped, off the ledger's lock.
type fleetCollector struct {
	backend  *api.Backend
	analyzer *capacity.Analyzer
}

func (*fleetCollector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		revisionMetric, pausedMetric, nodesMetric, reservationsMetric, degradedMetric, allocatedMetric, freeMetric, strandedMetric, predictionsMetric,
		backupsMetric, waitersMetric, oldestWaitMetric, namespaceWaitersMetric, namespaceHeldMetric, namespaceWaitingMetric, namespaceGuaranteedMetric,
		usedMetric, lendableMetric, lentMetric, measuredMetric, pinGapsMetric,
	} {
		out <- d
	}
}

type gauges chan<- prometheus.Metric

func (out gauges) set(d *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}

// Collect leaves the state out while the ledger cannot be read, which topoplace_ready shows.
func (c *fleetCollector) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(backupsMetric, prometheus.CounterValue, float64(c.backend.Backups()))
	out <- prometheus.MustNewConstMetric(pinGapsMetric, prometheus.CounterValue, float64(c.backend.PinGaps()))
	counts := c.backend.Agreement().Counts
	for _, outcome := range pods.Outcomes {
		out <- prometheus.MustNewConstMetric(predictionsMetric, prometheus.CounterValue, float64(counts[outcome]), string(outcome))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	status, errStatus := c.backend.Status(ctx)
	snapshot, errSnapshot := c.backend.Snapshot(ctx)
	if errStatus != nil || errSnapshot != nil {
		return
	}
	g := gauges(out)
	g.set(revisionMetric, float64(snapshot.Revision))
	g.set(pausedMetric, oneIf(status.Paused))
	g.nodes(snapshot.Nodes)
	g.reservations(snapshot)
	g.line(snapshot)
	g.lending(snapshot.Nodes)
	uses := mainResources(c.analyzer.FleetUse(snapshot.Snapshot).Total)
	g.resources(uses)
	g.namespaces(slices.Collect(snapshot.Accounts()), uses)
}

func (out gauges) nodes(nodes []*fleet.NodeState) {
	counts := map[string]float64{"ready": 0, "stale": 0, "not_ready": 0, "unobserved": 0, "cordoned": 0}
	for _, n := range nodes {
		switch {
		case n.Status.Stale:
			counts["stale"]++
		case n.NotReady():
			counts["not_ready"]++
		case n.Unobserved():
			counts["unobserved"]++
		case n.Cordoned:
			counts["cordoned"]++
		default:
			counts["ready"]++
		}
	}
	for state, count := range counts {
		out.set(nodesMetric, count, state)
	}
}

func (out gauges) reservations(snapshot *ledger.Snapshot) {
	var held, degraded float64
	for r := range snapshot.Reservations() {
		held += oneIf(r.State == fleet.Held)
		degraded += oneIf(r.Degraded())
	}
	out.set(reservationsMetric, held, string(fleet.Held))
	out.set(reservationsMetric, float64(snapshot.ReservationCount())-held, string(fleet.Active))
	out.set(degradedMetric, degraded)
}

// mainResources keeps CPU, memory and whatever else the fleet has most of, in that order.
func mainResources(uses capacity.Uses) capacity.Uses {
	uses = slices.SortedStableFunc(slices.Values(uses), func(a, b capacity.Use) int {
		return cmp.Or(cmp.Compare(oneIf(isBasic(b)), oneIf(isBasic(a))), cmp.Compare(b.Total(), a.Total()))
	})
	return uses[:min(len(uses), maxResourceSeries)]
}

func (out gauges) resources(uses capacity.Uses) {
	for _, use := range uses {
		unit := fleet.Unit(use.Resource)
		out.set(allocatedMetric, float64(use.Allocated)/unit, use.Resource)
		out.set(freeMetric, float64(use.Free)/unit, use.Resource)
		out.set(strandedMetric, float64(use.Stranded)/unit, use.Resource)
	}
}

func isBasic(use capacity.Use) bool {
	return use.Resource == fleet.ResourceCPU || use.Resource == fleet.ResourceMemory
}
