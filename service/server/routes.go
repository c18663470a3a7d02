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
	mount(routes, s.gate, s.metrics())
	if s.config.Profiling {
		mount(routes, s.gate, profiling())
	}
	if s.replica != nil {
		routes.Handle("/", s.replica.handler())
	} else {
		s.office.protect(s.gate)
		routes.Handle("/", s.office.routes)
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
	case s.replica != nil:
		return s.replica.unready()
	}
	return s.office.unready()
}

// publishHealth makes gRPC's health service agree with /readyz.
func (s *Server) publishHealth() {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	status := grpc_health_v1.HealthCheckResponse_SERVING
	if _, err := s.unready(); err != nil {
		status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(pb.PlacementService_ServiceDesc.ServiceName, status)
	if s.replica != nil {
		if !s.replica.post.Load().leads() {
			status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
		}
		s.health.SetServingStatus(leaderHealth, status)
	}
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
