package kube

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// outcome is how a filter call ended.
type outcome string

const (
	passed  outcome = "passed"
	held    outcome = "held"
	refused outcome = "refused"
	// deferred is a refusal while a node that may have room is settling.
	deferred outcome = "deferred"
	failed   outcome = "error"
)

type metrics struct {
	filters     *prometheus.HistogramVec
	preemptions *prometheus.CounterVec
	wakes       prometheus.Counter
	gauges      []prometheus.Collector
}

func newMetrics(c *Cluster) *metrics {
	gauge := func(name, help string, value func() int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	m := &metrics{
		filters: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "topoplace_kube_filter_seconds", Help: "The extender's filter calls, by how they ended.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 7),
		}, []string{"outcome"}),
		preemptions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "topoplace_kube_preemption_plans_total", Help: "Sets of victims that the scheduler proposed, by verdict.",
		}, []string{"verdict"}),
		wakes: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "topoplace_kube_wakes_total", Help: "Waiting pods that were woken because room appeared.",
		}),
		gauges: []prometheus.Collector{
			gauge("topoplace_kube_waiting_pods", "Pods that were refused and wait for room.", c.waiting.size),
			gauge("topoplace_kube_synced", "1 while the ledger is in step with the cluster.", func() int {
				if c.Ready() != nil {
					return 0
				}
				return 1
			}),
		},
	}
	for _, o := range []outcome{passed, held, refused, deferred, failed} {
		m.filters.WithLabelValues(string(o))
	}
	return m
}

func (m *metrics) filtered(o outcome, began time.Time) {
	m.filters.WithLabelValues(string(o)).Observe(time.Since(began).Seconds())
}

func (m *metrics) preempted(vetoed bool) {
	verdict := "approved"
	if vetoed {
		verdict = "vetoed"
	}
	m.preemptions.WithLabelValues(verdict).Inc()
}

// Collectors returns the cluster's metrics, for a registry.
func (c *Cluster) Collectors() []prometheus.Collector {
	return append([]prometheus.Collector{c.metrics.filters, c.metrics.preemptions, c.metrics.wakes}, c.metrics.gauges...)
}
