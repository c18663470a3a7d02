package extender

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
	// deferred is a brief refusal: a node may have room, but other pods are arriving or leaving there.
	deferred outcome = "deferred"
	failed   outcome = "error"
)

type metrics struct {
	filters     *prometheus.HistogramVec
	preemptions *prometheus.CounterVec
	wakes       prometheus.Counter
	waiting     prometheus.GaugeFunc
}

func newMetrics(waiting *refusedPods) *metrics {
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
		waiting: prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "topoplace_kube_waiting_pods", Help: "Pods that were refused and wait for room.",
		}, func() float64 { return float64(waiting.size()) }),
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

// Collectors returns the extender's metrics, for a registry.
func (e *Extender) Collectors() []prometheus.Collector {
	return []prometheus.Collector{e.metrics.filters, e.metrics.preemptions, e.metrics.wakes, e.metrics.waiting}
}
