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

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store/bolt"
)

// Server is a running server.
type Server struct {
	lifetime
	config   Config
	guard    *access.Guard
	registry *prometheus.Registry
	gate     *api.Gate
	// A server has either an office of its own, or a part in an election.
	office  *office
	replica *replica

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
	s := &Server{config: config, registry: prometheus.NewRegistry(), done: make(chan struct{})}
	s.stopping, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	s.fail = s.stop
	instrumentLedger(s.registry, &s.config.Ledger)
	detach := context.AfterFunc(ctx, func() { s.stop(nil) })
	s.onStop(func() error { detach(); return nil })
	if err := s.start(); err != nil {
		s.stop(nil)
		return nil, errors.Join(err, s.unwind())
	}
	go func() {
		defer close(s.done)
		<-s.stopping.Done()
		config.Logger.Info("stopping")
		if s.err = context.Cause(s.stopping); errors.Is(s.err, context.Canceled) {
			s.err = nil
		}
		s.err = errors.Join(s.err, s.unwind())
	}()
	return s, nil
}

func (s *Server) start() error {
	steps := []func() error{s.secure, s.openStore, s.listen, s.load, s.serve}
	if s.config.Etcd != nil {
		steps = []func() error{s.secure, s.joinEtcd, s.listen, s.serve}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	s.config.Logger.Info("serving", "grpc", s.GRPCAddr(), "dashboard", s.URL(), "authentication", s.guard.Authenticates(), "version", s.config.Version)
	return nil
}

func (s *Server) secure() (err error) {
	if s.guard, err = access.NewGuard(s.config.Access); err != nil {
		return err
	}
	s.spawn("reloading credentials", func(ctx context.Context) error {
		s.guard.Run(ctx, s.config.Logger)
		return nil
	})
	return nil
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
	if s.grpcListener, err = s.config.listen("gRPC", cmp.Or(s.config.GRPCAddr, DefaultGRPCAddr)); err != nil {
		return err
	}
	s.onStop(func() error {
		_ = s.grpcListener.Close() // The gRPC server has closed it, if it ever started.
		return nil
	})
	if s.httpListener, err = s.config.listen("HTTP", cmp.Or(s.config.HTTPAddr, DefaultHTTPAddr)); err != nil {
		return err
	}
	if config := s.guard.TLS(); config != nil {
		s.httpListener = tls.NewListener(s.httpListener, config)
	}
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.route), MaxHeaderBytes: api.MaxHeaderBytes,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 5 * time.Minute, IdleTimeout: 5 * time.Minute,
		// These are failed handshakes and the like, which anyone can cause at will.
		ErrorLog: slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelDebug),
	}
	s.spawn("HTTP", func(context.Context) error { return s.http.Serve(s.httpListener) })
	s.onStop(s.http.Close)
	return nil
}

func (s *Server) load() error {
	l, err := s.openLedger(s.config.Store, nil)
	if err != nil {
		return err
	}
	if s.office, err = s.openOffice(l); err != nil {
		return err
	}
	s.onStop(s.office.unwind)
	return nil
}

func (s *Server) serve() (err error) {
	options := api.GateOptions{Guard: s.guard, Limits: s.config.Limits, Logger: s.config.Logger, Metrics: s.registry}
	if s.replica != nil {
		options.Router = s.replica
		s.gate, err = api.NewGate(nil, options)
	} else {
		s.gate, err = api.NewGate(s.office.service, options)
	}
	if err != nil {
		return err
	}
	routes, err := s.newRoutes()
	if err != nil {
		return err
	}
	s.health = health.NewServer()
	s.grpc = s.gate.GRPC(s.health)
	if s.replica != nil {
		if err := s.replica.start(); err != nil {
			return err
		}
	}
	s.routes.Store(routes)
	s.publishHealth()
	s.spawn("health", s.followHealth)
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
	if draining.Wait(); err != nil || ctx.Err() != nil {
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

// Ledger returns the ledger, for callers in the same process. It is nil on a replica that does not lead.
func (s *Server) Ledger() *ledger.Ledger {
	if o := s.currentOffice(); o != nil {
		return o.ledger
	}
	return nil
}

func (s *Server) currentOffice() *office {
	if s.replica == nil {
		return s.office
	}
	if p := s.replica.post.Load(); p.leads() {
		return p.office
	}
	return nil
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
