package server

import (
	"google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/server/replica"
)

// unready names the first part of the server that cannot serve, or returns "".
// It gives no cause, because anyone can ask and a cause may name files and hosts.
func (s *Server) unready() string {
	switch services := s.services.Load(); {
	case s.stopping.Err() != nil:
		return "stopping"
	case s.routes.Load() == nil:
		return "loading"
	case s.replica != nil:
		return s.replica.Unready()
	case services == nil:
		return "loading"
	default:
		return services.unready()
	}
}

// publishHealth makes gRPC's health service agree with /readyz.
func (s *Server) publishHealth() {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	ready := s.unready() == ""
	s.health.SetServingStatus("", servingIf(ready))
	s.health.SetServingStatus(pb.PlacementService_ServiceDesc.ServiceName, servingIf(ready))
	if s.replica != nil {
		s.health.SetServingStatus(replica.LeaderHealthService, servingIf(ready && s.replica.Leads()))
	}
}

func servingIf(ready bool) grpc_health_v1.HealthCheckResponse_ServingStatus {
	if ready {
		return grpc_health_v1.HealthCheckResponse_SERVING
	}
	return grpc_health_v1.HealthCheckResponse_NOT_SERVING
}
