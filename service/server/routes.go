package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/topoplace/topoplace/gen/openapi"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
)

// route answers the two probes, which are the only paths that need no credentials.
func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	switch routes := s.routes.Load(); {
	case r.URL.Path == "/healthz":
		fmt.Fprintln(w, "ok")
	case r.URL.Path == "/readyz":
		if part, err := s.unready(); err != nil {
			// The error itself may name files and hosts, and anyone can ask.
			http.Error(w, "not ready: "+part, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	case routes == nil:
		api.WriteError(w, api.Errorf(pb.ErrorReason_NOT_READY, "the server is loading its store"))
	default:
		routes.ServeHTTP(w, r)
	}
}

// newRoutes puts every handler behind the gate.
func (s *Server) newRoutes() (*http.ServeMux, error) {
	rest, err := s.gate.REST()
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("/v1/", rest)
	routes.Handle("GET /openapi.json", s.gate.Protect("openapi", access.Anyone, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "openapi.json", time.Time{}, bytes.NewReader(openapi.JSON))
	})))
	for _, e := range s.extensions {
		if e.Handler != nil {
			routes.Handle(e.Pattern, s.gate.Protect(e.Name, e.Rule, e.Handler))
		}
	}
	return routes, nil
}

// unready returns the first part of the server that is not ready, and why.
func (s *Server) unready() (string, error) {
	switch {
	case s.stopping.Err() != nil:
		return "stopping", s.stopping.Err()
	case s.routes.Load() == nil:
		return "loading", errors.New("the store is being loaded")
	}
	if err := s.ledger.Ready(); err != nil {
		return "store", err
	}
	for _, e := range s.extensions {
		if e.Ready == nil {
			continue
		}
		if err := e.Ready(); err != nil {
			return e.Name, err
		}
	}
	return "", nil
}

// publishHealth makes gRPC's health service agree with /readyz.
func (s *Server) publishHealth() {
	status := grpc_health_v1.HealthCheckResponse_SERVING
	if _, err := s.unready(); err != nil {
		status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(pb.PlacementService_ServiceDesc.ServiceName, status)
}

func (s *Server) followHealth(ctx context.Context) error {
	for tick := time.Tick(time.Second); ; s.publishHealth() {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}
