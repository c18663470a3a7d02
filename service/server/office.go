package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store"
)

// office is a ledger and all that runs on it. A single server has one for life,
// and a replica has a new one each time that it leads.
type office struct {
	lifetime
	ledger     *ledger.Ledger
	analyzer   *capacity.Analyzer
	service    *api.Service
	extensions []Extension
	registry   *prometheus.Registry
	// routes serves the extensions, once the server has its gate.
	routes *http.ServeMux
}

// openOffice takes over a ledger that was just opened.
func (s *Server) openOffice(l *ledger.Ledger) (*office, error) {
	o := &office{lifetime: lifetime{fail: s.stop}, ledger: l, analyzer: capacity.NewAnalyzer(), registry: prometheus.NewRegistry()}
	o.onStop(l.Close)
	o.service = api.NewService(l, o.analyzer, s.config.Version)
	o.add(s.dashboard(o))
	err := o.registry.Register(&fleetCollector{ledger: l, analyzer: o.analyzer})
	for _, build := range s.config.Extensions {
		if err == nil {
			err = o.extend(build)
		}
	}
	if err != nil {
		return nil, errors.Join(err, o.unwind())
	}
	return o, nil
}

func (s *Server) openLedger(from store.Store, standby *ledger.Standby) (*ledger.Ledger, error) {
	options := s.config.Ledger
	options.Logger, options.Standby = cmp.Or(options.Logger, s.config.Logger), standby
	return ledger.Open(s.stopping, from, options)
}

func (o *office) extend(build func(*ledger.Ledger) (Extension, error)) error {
	extension, err := build(o.ledger)
	if err != nil {
		return err
	}
	extension.Name = cmp.Or(extension.Name, extension.Pattern)
	for _, collector := range extension.Collectors {
		if err := o.registry.Register(collector); err != nil {
			return fmt.Errorf("metrics of %s: %w", extension.Name, err)
		}
	}
	o.add(extension)
	return nil
}

func (o *office) add(extension Extension) {
	if extension.Run != nil {
		o.spawn(extension.Name, extension.Run)
	}
	o.extensions = append(o.extensions, extension)
}

// protect puts the extensions' handlers behind a gate.
func (o *office) protect(gate *api.Gate) {
	o.routes = http.NewServeMux()
	mount(o.routes, gate, o.extensions...)
}

func mount(routes *http.ServeMux, gate *api.Gate, extensions ...Extension) {
	for _, e := range extensions {
		if e.Handler != nil {
			routes.Handle(e.Pattern, gate.Protect(e.Name, e.Rule, e.Handler))
		}
	}
}

// unready returns the first part that is not ready, and why.
func (o *office) unready() (string, error) {
	if err := o.ledger.Ready(); err != nil {
		return "store", err
	}
	for _, e := range o.extensions {
		if e.Ready == nil {
			continue
		}
		if err := e.Ready(); err != nil {
			return e.Name, err
		}
	}
	return "", nil
}
