package middleware

import (
	"log/slog"
	"time"

	grpcmiddleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
)

// LatencyBuckets run from 100 µs to about 26 s.
var LatencyBuckets = prometheus.ExponentialBuckets(100e-6, 4, 10)

// metrics are labelled only by method, reason and load, so a caller cannot add series.
type metrics struct {
	latency  *prometheus.HistogramVec
	failures *prometheus.CounterVec
}

func (g *Gate) registerMetrics(registry prometheus.Registerer) {
	factory := promauto.With(registry)
	g.metrics.latency = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "topoplace_request_duration_seconds", Help: "Time to answer a call, over gRPC or REST.", Buckets: LatencyBuckets,
	}, []string{"method"})
	g.metrics.failures = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "topoplace_request_errors_total", Help: "Calls that ended in an error, by its reason.",
	}, []string{"method", "reason"})
	closed := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "topoplace_idle_connections_closed_total", Help: "Idle connections that were closed to make room for new ones.",
	}, []string{"port"})
	g.grpcPort.closed, g.httpPort.closed = closed.WithLabelValues("grpc"), closed.WithLabelValues("http")
	for kind := range loadKinds {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "topoplace_requests_in_flight", Help: "Calls in progress, by the limit that they count toward.",
			ConstLabels: prometheus.Labels{"load": kind.String()},
		}, func() float64 { return float64(g.calls[kind].used.Load()) })
	}
}

// observe measures and logs a call, and turns its error into a gRPC status.
func (g *Gate) observe(m *Method) grpc.StreamServerInterceptor {
	var latency prometheus.Observer
	if !m.Streams {
		latency = g.metrics.latency.WithLabelValues(m.name)
	}
	return func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		// The auth interceptor reuses this wrapper and replaces its context, so the caller can be read from it afterwards.
		wrapped := grpcmiddleware.WrapServerStream(stream)
		started := time.Now()
		err := next(service, wrapped)
		elapsed := time.Since(started)
		if latency != nil {
			latency.Observe(elapsed.Seconds())
		}
		outcome := "OK"
		if err != nil {
			status, reason := api.StatusOf(err)
			if reason == pb.ErrorReason_INTERNAL {
				g.log.Error("call failed", "method", m.name, "error", err)
			}
			outcome = reason.String()
			g.metrics.failures.WithLabelValues(m.name, outcome).Inc()
			err = status.Err()
		}
		if ctx := wrapped.Context(); g.log.Enabled(ctx, slog.LevelDebug) {
			g.log.Debug("call", "method", m.name, "caller", access.FromContext(ctx).Name, "outcome", outcome, "elapsed", elapsed)
		}
		return err
	}
}
