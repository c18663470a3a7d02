package api

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// LatencyBuckets run from 100 µs to about 26 s.
var LatencyBuckets = prometheus.ExponentialBuckets(100e-6, 4, 10)

// instrument labels series only by method, reason and load, none of which a caller can add to.
func (g *Gate) instrument(registry prometheus.Registerer) {
	metrics := promauto.With(registry)
	g.latency = metrics.NewHistogramVec(prometheus.HistogramOpts{
		Name: "topoplace_request_duration_seconds", Help: "Time to answer a call, over gRPC or REST.", Buckets: LatencyBuckets,
	}, []string{"method"})
	for _, m := range g.methods {
		if m.unary != nil {
			m.latency = g.latency.WithLabelValues(m.name)
		}
	}
	g.failures = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "topoplace_request_errors_total", Help: "Calls that ended in an error, by its reason.",
	}, []string{"method", "reason"})
	for l := range loads {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "topoplace_requests_in_flight", Help: "Calls in progress, by the limit that they count toward.",
			ConstLabels: prometheus.Labels{"load": l.String()},
		}, func() float64 { return float64(g.slots[l].used.Load()) })
	}
}
