// Package server wires a store, a ledger, the API, the dashboard and any
// extensions into one running server.
//
// It answers /healthz as soon as it has its ports, and all else once the ledger
// has loaded. Stopping goes in the opposite order: refuse new calls, end the
// streams, let other calls finish, then close the ledger and the store.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store/bolt"
)

// Server is a running server.
type Server struct {
	config     Config
	guard      *access.Guard
	registry   *prometheus.Registry
	ledger     *ledger.Ledger
	analyzer   *capacity.Analyzer
	gate       *api.Gate
	extensions []Extension

	grpcListener, httpListener net.Listener
	grpc                       *grpc.Server
	http                       *http.Server
	health                     *health.Server
	// routes is nil until the ledger has loaded.
	routes atomic.Pointer[http.ServeMux]

	// stopping ends when the server is told to stop, or a part of it fails.
	stopping context.Context
	stop     context.CancelCauseFunc
	// undo lists what stopping must do, last first.
	undo []func() error
	done chan struct{}
	err  error
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	s, err := Start(ctx, config)
	if err != nil {
		return err
	}
	return s.Wait()
}

// Start returns once the server takes calls. It runs until ctx ends or Close is called.
func Start(ctx context.Context, config Config) (*Server, error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	s := &Server{config: config, registry: prometheus.NewRegistry(), analyzer: capacity.NewAnalyzer(), done: make(chan struct{})}
	s.stopping, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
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
	for _, step := range []func() error{s.secure, s.openStore, s.listen, s.openLedger, s.extend, s.serve} {
		if err := step(); err != nil {
			return err
		}
	}
	s.config.Logger.Info("serving", "grpc", s.GRPCAddr(), "dashboard", s.URL(), "authentication", s.guard.Authenticates(), "version", s.config.Version)
	return nil
}

func (s *Server) onStop(undo func() error) { s.undo = append(s.undo, undo) }

func (s *Server) unwind() (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// spawn runs work until the steps that came after it have been undone. If it fails before, the server stops.
func (s *Server) spawn(name string, work func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.stopping))
	var running sync.WaitGroup
	running.Go(func() {
		if err := work(ctx); err != nil && s.stopping.Err() == nil {
			s.stop(fmt.Errorf("%s: %w", name, err))
		}
	})
	s.onStop(func() error {
		cancel()
		running.Wait()
		return nil
	})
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

func (s *Server) openLedger() (err error) {
	options := s.config.Ledger
	options.Logger = cmp.Or(options.Logger, s.config.Logger)
	instrumentLedger(s.registry, &options)
	if s.ledger, err = ledger.Open(s.stopping, s.config.Store, options); err != nil {
		return err
	}
	s.onStop(s.ledger.Close)
	return nil
}

func (s *Server) extend() error {
	builtIn := []func(*ledger.Ledger) (Extension, error){s.dashboard, s.metrics}
	if s.config.Profiling {
		builtIn = append(builtIn, profiling)
	}
	for _, build := range append(builtIn, s.config.Extensions...) {
		extension, err := build(s.ledger)
		if err != nil {
			return err
		}
		extension.Name = cmp.Or(extension.Name, extension.Pattern)
		for _, collector := range extension.Collectors {
			if err := s.registry.Register(collector); err != nil {
				return fmt.Errorf("metrics of %s: %w", extension.Name, err)
			}
		}
		if extension.Run != nil {
			s.spawn(extension.Name, extension.Run)
		}
		s.extensions = append(s.extensions, extension)
	}
	return nil
}

func (s *Server) serve() (err error) {
	service := api.NewService(s.ledger, s.analyzer, s.config.Version)
	s.gate, err = api.NewGate(service, api.GateOptions{Guard: s.guard, Limits: s.config.Limits, Logger: s.config.Logger, Metrics: s.registry})
	if err != nil {
		return err
	}
	routes, err := s.newRoutes()
	if err != nil {
		return err
	}
	s.routes.Store(routes)
	s.health = health.NewServer()
	s.grpc = s.gate.GRPC(s.health)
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

// Ledger returns the ledger, for callers in the same process.
func (s *Server) Ledger() *ledger.Ledger { return s.ledger }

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
