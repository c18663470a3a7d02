package server

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/topoplace/topoplace/gen/openapi"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/server/middleware"
)

// serveHTTP answers the two probes itself. They are the only paths that need no credentials.
func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	switch routes := s.routes.Load(); {
	case r.URL.Path == "/healthz":
		fmt.Fprintln(w, "ok")
	case r.URL.Path == "/readyz":
		if part := s.unready(); part != "" {
			http.Error(w, "not ready: "+part, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	case routes == nil:
		middleware.WriteError(w, api.Errorf(pb.ErrorReason_NOT_READY, "the server is loading its store"))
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
	routes.Handle("GET /openapi.json", s.gate.Protect("openapi", access.Anyone, http.HandlerFunc(serveOpenAPI)))
	routes.Handle("GET /metrics", s.gate.Protect("metrics", access.ReadAll, s.metricsHandler()))
	if s.config.Profiling {
		for path, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
			routes.Handle("/debug/pprof/"+path, s.gate.Protect("pprof", access.AdminsOnly, handler))
		}
	}
	if s.replica != nil {
		routes.Handle("/", s.replica.Pages(s.gate))
	} else {
		routes.Handle("/", s.services.Load().pages)
	}
	return routes, nil
}

func serveOpenAPI(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "openapi.json", time.Time{}, bytes.NewReader(openapi.JSON))
}
