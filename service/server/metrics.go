package server

import (
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
	"github.com/topoplace/topoplace/service/server/middleware"
)

// metricsHandler serves this process's own metrics. Only the leader adds the fleet's.
func (s *Server) metricsHandler() http.Handler {
	all := []prometheus.Collector{
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "topoplace_build_info", Help: "Always 1, with the server's version.", ConstLabels: prometheus.Labels{"version": s.config.Version},
		}, func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "topoplace_ready", Help: "1 while /readyz answers 200."}, func() float64 {
			return oneIf(s.unready() == "")
		}),
	}
	if s.guard.Certificate() != nil {
		all = append(all, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "topoplace_certificate_expiry_timestamp_seconds", Help: "When the server's certificate expires.",
		}, func() float64 { return float64(s.guard.Certificate().NotAfter.Unix()) }))
	}
	if s.replica != nil {
		all = append(all, s.replica)
	}
	s.registry.MustRegister(all...)
	return promhttp.HandlerFor(prometheus.GathererFunc(s.gather), promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelWarn), MaxRequestsInFlight: 8,
	})
}

func (s *Server) gather() ([]*dto.MetricFamily, error) {
	if services := s.currentServices(); services != nil {
		return prometheus.Gatherers{s.registry, services.registry}.Gather()
	}
	return s.registry.Gather()
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// instrumentBackend counts commits, refusals, waits and evictions, and still calls the hooks that options has.
func instrumentBackend(registry prometheus.Registerer, options *api.BackendOptions) {
	metrics := promauto.With(registry)
	latency := metrics.NewHistogram(prometheus.HistogramOpts{
		Name: "topoplace_commit_duration_seconds", Help: "Time to make one batch of changes durable.", Buckets: middleware.LatencyBuckets,
	})
	pauses := metrics.NewHistogram(prometheus.HistogramOpts{
		Name: "topoplace_maintenance_pause_seconds", Help: "Time for which one checkpoint or compaction held commits up.",
		Buckets: prometheus.ExponentialBucketsRange(0.001, 1, 25),
	})
	changes := metrics.NewCounter(prometheus.CounterOpts{Name: "topoplace_committed_changes_total", Help: "Changes made durable."})
	failures := metrics.NewCounter(prometheus.CounterOpts{Name: "topoplace_commit_failures_total", Help: "Commits that failed."})
	refusals := metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "topoplace_refusals_total", Help: "Reservations refused, by the cause on the node that came nearest.",
	}, []string{"cause"})
	countLine := countLineChanges(metrics)

	given := *options
	options.Ledger.OnCommit = func(c ledger.CommitStats) {
		latency.Observe(c.Duration.Seconds())
		if c.Err != nil {
			failures.Inc()
		} else {
			changes.Add(float64(len(c.Changes)))
			countLine(c.Changes)
		}
		if given.Ledger.OnCommit != nil {
			given.Ledger.OnCommit(c)
		}
	}
	options.Ledger.OnMaintenance = func(pause time.Duration) { pauses.Observe(pause.Seconds()) }
	options.Scheduler.OnRefusal = func(r scheduler.Refusal) {
		refusals.WithLabelValues(refusalCause(r.Err)).Inc()
		if given.Scheduler.OnRefusal != nil {
			given.Scheduler.OnRefusal(r)
		}
	}
}

// refusalCause looks at the nearest node, since most of a mixed fleet refuses any job for its size alone.
func refusalCause(err error) string {
	switch n, isNoFit := errors.AsType[*place.NoFit](err); {
	case !isNoFit || n.GaveUp:
		return string(ledger.ReasonOf(err))
	case n.Domain != nil:
		return string(fleet.CauseDomain)
	case n.Nearest != nil && n.Nearest.Refusal != nil:
		return string(n.Nearest.Refusal.Cause)
	case len(n.Causes) > 0:
		return string(n.Causes[0].Cause)
	}
	return "NO_NODES"
}
