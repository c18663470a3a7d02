package extender

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/topoplace/topoplace/service/kube/steer"
)

const failed steer.Outcome = "error"

type metrics struct {
	filters     *prometheus.HistogramVec
	preemptions *prometheus.CounterVec
}

func newMetrics() *metrics {
	m := &metrics{
		filters: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "topoplace_kube_filter_seconds", Help: "The extender's filter calls, by how they ended.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 7),
		}, []string{"outcome"}),
		preemptions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "topoplace_kube_preemption_plans_total", Help: "Sets of victims that the scheduler proposed, by verdict.",
		}, []string{"verdict"}),
	}
	for _, o := range []steer.Outcome{steer.Passed, steer.Held, steer.Refused, steer.Deferred, failed} {
		m.filters.WithLabelValues(string(o))
	}
	return m
}

func (m *metrics) filtered(o steer.Outcome, began time.Time) {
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
	return []prometheus.Collector{e.metrics.filters, e.metrics.preemptions}
}
