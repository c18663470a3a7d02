package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/server/middleware"
	"github.com/topoplace/topoplace/store"
)

// leaderServices are a ledger and all that runs on it. A single server has them
// for life, and a replica starts them anew each time that it becomes the leader.
type leaderServices struct {
	lifetime
	backend    *api.Backend
	analyzer   *capacity.Analyzer
	api        *api.Service
	extensions []Extension
	// registry has the metrics of the fleet and of the extensions, and pages has their handlers.
	registry *prometheus.Registry
	pages    *http.ServeMux
}

func (s *Server) openBackend(from store.Store, standby *journal.State) (*api.Backend, error) {
	options := s.config.BackendOptions
	options.Ledger.Logger, options.Ledger.Standby = cmp.Or(options.Ledger.Logger, s.config.Logger), standby
	return api.OpenBackend(s.stopping, from, options)
}

// startServices takes over a ledger that was just opened, and closes it when they stop or fail to start.
func (s *Server) startServices(l *api.Backend) (*leaderServices, error) {
	services := &leaderServices{
		lifetime: lifetime{fail: s.stop}, backend: l, analyzer: capacity.NewAnalyzer(), registry: prometheus.NewRegistry(), pages: http.NewServeMux(),
	}
	services.analyzer.Pause = s.throttle.pause
	services.onStop(l.Close)
	services.api = api.NewService(l, services.analyzer, s.config.Version)
	if err := s.addExtensions(services); err != nil {
		return nil, errors.Join(err, services.stopAll())
	}
	s.services.Store(services)
	services.onStop(func() error {
		s.services.Store(nil)
		return nil
	})
	return services, nil
}

func (s *Server) addExtensions(services *leaderServices) error {
	services.registry.MustRegister(&fleetCollector{backend: services.backend, analyzer: services.analyzer})
	for _, mount := range s.dashboard(services) {
		if err := services.add(s.gate, mount); err != nil {
			return err
		}
	}
	for _, build := range s.config.Extensions {
		extension, err := build(services.backend)
		if err != nil {
			return err
		}
		if err := services.add(s.gate, extension); err != nil {
			return err
		}
	}
	return nil
}

func (l *leaderServices) add(gate *middleware.Gate, e Extension) error {
	e.Name = cmp.Or(e.Name, e.Pattern)
	for _, collector := range e.Collectors {
		if err := l.registry.Register(collector); err != nil {
			return fmt.Errorf("metrics of %s: %w", e.Name, err)
		}
	}
	if e.Handler != nil {
		l.pages.Handle(e.Pattern, gate.Protect(e.Name, e.Rule, e.Handler))
	}
	if e.Run != nil {
		l.spawn(e.Name, e.Run)
	}
	l.extensions = append(l.extensions, e)
	return nil
}

// unready names the first part that cannot serve, or returns "".
func (l *leaderServices) unready() string {
	if l.backend.Ready() != nil {
		return "store"
	}
	for _, e := range l.extensions {
		if e.Ready != nil && e.Ready() != nil {
			return e.Name
		}
	}
	return ""
}
