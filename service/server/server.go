// Package server wires a store, a ledger, the API, the dashboard and any
// extensions into one running server.
//
// It answers /healthz as soon as it has its ports, and all else once the ledger
// has loaded. Stopping goes in the opposite order: refuse new calls, end the
// streams, let other calls finish, then close the ledger and the store.
//
// With etcd it is one of several replicas. The leader alone has a ledger and
// runs the extensions; the others admit calls and pass them to it. A leader that
// is told to stop hands over first, and then drains.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"k8s.io/apimachinery/pkg/util/wait"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/server/middleware"
	"github.com/topoplace/topoplace/service/server/replica"
	"github.com/topoplace/topoplace/store/bolt"
	"github.com/topoplace/topoplace/store/etcd"
)

// Server is a running server.
type Server struct {
	lifetime
	config   Config
	guard    *access.Guard
	registry *prometheus.Registry
	gate     *middleware.Gate
	throttle *throttle
	// services is nil on a replica that does not lead.
	services atomic.Pointer[leaderServices]
	// These are set only with etcd.
	cluster    *etcd.Cluster
	peerSecret *access.PeerSecret
	replica    *replica.Replica

	grpcListener, httpListener net.Listener
	grpc                       *grpc.Server
	http                       *http.Server
	health                     *health.Server
	publishing                 sync.Mutex
	// routes is nil until the ledger has loaded.
	routes atomic.Pointer[http.ServeMux]

	// stopping ends when the server is told to stop, or a part of it fails.
	stopping context.Context
	stop     context.CancelCauseFunc
	done     chan struct{}
	err      error
}

// Start returns once the server takes calls, which for a replica may be before there is a leader.
// It runs until ctx ends or Close is called.
func Start(ctx context.Context, config Config) (*Server, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	s := &Server{config: config, registry: prometheus.NewRegistry(), health: health.NewServer(), done: make(chan struct{})}
	s.stopping, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	s.fail = s.stop
	instrumentBackend(s.registry, &s.config.BackendOptions)
	s.throttle = newThrottle()
	s.throttle.follow(&s.config.Ledger)
	detach := context.AfterFunc(ctx, func() { s.stop(nil) })
	s.onStop(func() error {
		detach()
		return nil
	})
	if err := s.start(); err != nil {
		s.stop(nil)
		return nil, errors.Join(err, s.stopAll())
	}
	go func() {
		defer close(s.done)
		<-s.stopping.Done()
		config.Logger.Info("stopping")
		cause := context.Cause(s.stopping)
		if errors.Is(cause, context.Canceled) {
			cause = nil
		}
		s.err = errors.Join(cause, s.stopAll())
	}()
	return s, nil
}

func (s *Server) start() error {
	steps := []func() error{s.openGate, s.openStore, s.listen, s.load, s.serve}
	if s.config.Etcd != nil {
		steps = []func() error{s.openGate, s.connectEtcd, s.listen, s.joinElection, s.serve}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	s.config.Logger.Info("serving", "grpc", s.GRPCAddr(), "dashboard", s.URL(), "authentication", s.guard.Authenticates(), "version", s.config.Version)
	return nil
}

func (s *Server) openGate() (err error) {
	s.guard, err = access.NewGuard(s.config.Access)
	if err != nil {
		return err
	}
	s.spawn("reloading credentials", func(ctx context.Context) error {
		s.guard.Run(ctx, s.config.Logger)
		return nil
	})
	s.gate = middleware.NewGate(middleware.Config{Guard: s.guard, Handler: s.handle, Limits: s.config.Limits, Logger: s.config.Logger, Metrics: s.registry})
	return nil
}

// handle answers an RPC that the gate has admitted.
func (s *Server) handle(m *middleware.Method, stream grpc.ServerStream) error {
	if s.replica != nil {
		return s.replica.Handle(m, stream)
	}
	services := s.services.Load()
	if services == nil {
		return api.Errorf(pb.ErrorReason_NOT_READY, "the server is stopping")
	}
	return m.Serve(services.api, stream)
}

// openStore comes before listen, so that a second server is told of the folder rather than the port.
func (s *Server) openStore() error {
	if s.config.Store != nil {
		return nil
	}
	if s.config.Data == "" {
		return errors.New("the server needs a data folder")
	}
	opened, err := bolt.Open(s.config.Data)
	if err != nil {
		return err
	}
	s.config.Store = opened
	s.onStop(opened.Close)
	return nil
}

func (s *Server) listen() (err error) {
	s.grpcListener, err = s.config.listen("gRPC", cmp.Or(s.config.GRPCAddr, DefaultGRPCAddr))
	if err != nil {
		return err
	}
	s.onStop(func() error {
		_ = s.grpcListener.Close() // The gRPC server has closed it, if it ever started.
		return nil
	})
	s.httpListener, err = s.config.listen("HTTP", cmp.Or(s.config.HTTPAddr, DefaultHTTPAddr))
	if err != nil {
		return err
	}
	if config := s.guard.TLS(); config != nil {
		s.httpListener = tls.NewListener(s.httpListener, config)
	}
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.serveHTTP), ConnContext: s.gate.ConnContext, MaxHeaderBytes: middleware.MaxHeaderBytes,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 5 * time.Minute,
		IdleTimeout: cmp.Or(s.config.Limits.IdleTime, middleware.DefaultIdleTime),
		// These are failed handshakes and the like, which anyone can cause at will.
		ErrorLog: slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelDebug),
	}
	s.spawn("HTTP", func(context.Context) error { return s.http.Serve(s.httpListener) })
	s.onStop(s.http.Close)
	return nil
}

func (s *Server) load() error {
	l, err := s.openBackend(s.config.Store, nil)
	if err != nil {
		return err
	}
	services, err := s.startServices(l)
	if err != nil {
		return err
	}
	s.onStop(services.stopAll)
	return nil
}

func (s *Server) serve() error {
	routes, err := s.newRoutes()
	if err != nil {
		return err
	}
	s.grpc = s.gate.GRPC(s.health)
	s.routes.Store(routes)
	s.publishHealth()
	s.spawn("health", func(ctx context.Context) error {
		wait.Until(s.publishHealth, time.Second, ctx.Done())
		return nil
	})
	s.spawn("gRPC", func(context.Context) error { return s.grpc.Serve(s.grpcListener) })
	s.onStop(s.drain)
	return nil
}

func (s *Server) drain() error {
	s.health.Shutdown()
	s.gate.Drain()
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(s.config.DrainTimeout, DefaultDrainTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	var draining sync.WaitGroup
	draining.Go(s.grpc.GracefulStop)
	err := s.http.Shutdown(ctx)
	draining.Wait()
	if err != nil || ctx.Err() != nil {
		s.config.Logger.Warn("some calls did not finish in time, and were cut off")
	}
	return nil
}

// Wait returns once the server has stopped, with the cause if a part of it failed.
func (s *Server) Wait() error {
	<-s.done
	return s.err
}

// Close drains the server and waits for it to stop.
func (s *Server) Close() error {
	s.stop(nil)
	return s.Wait()
}

// Backend returns the ledger, for callers in the same process. It is nil on a replica that does not lead.
func (s *Server) Backend() *api.Backend {
	if services := s.currentServices(); services != nil {
		return services.backend
	}
	return nil
}

// currentServices returns nil on a replica that does not lead, even if its services have yet to stop.
func (s *Server) currentServices() *leaderServices {
	if s.replica != nil && !s.replica.Leads() {
		return nil
	}
	return s.services.Load()
}

// GRPCAddr returns the HOST:PORT that gRPC listens on.
func (s *Server) GRPCAddr() string { return s.grpcListener.Addr().String() }

// HTTPAddr returns the HOST:PORT of REST, the dashboard and the probes.
func (s *Server) HTTPAddr() string { return s.httpListener.Addr().String() }

// URL returns the HTTP port's address with its scheme, and no slash at the end.
func (s *Server) URL() string {
	if s.config.Access.CertFile != "" {
		return "https://" + s.HTTPAddr()
	}
	return "http://" + s.HTTPAddr()
}
