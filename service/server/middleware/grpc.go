package middleware

import (
	"runtime"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
)

// GRPC returns a server for the placement service, reflection and health.
// Health needs no credentials, so that a probe can ask.
func (g *Gate) GRPC(health grpc_health_v1.HealthServer) *grpc.Server {
	security := insecure.NewCredentials()
	if config := g.guard.TLS(); config != nil {
		security = credentials.NewTLS(config)
	}
	options := []grpc.ServerOption{
		grpc.Creds(connectionCredentials{security, &g.grpcPort}),
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.MaxRecvMsgSize(MaxImportBytes),
		grpc.MaxHeaderListSize(MaxHeaderBytes),
		grpc.ConnectionTimeout(10 * time.Second),
		// Workers keep their grown stacks, which a new goroutine for each call would grow again.
		grpc.NumStreamWorkers(uint32(64 * runtime.GOMAXPROCS(0))),
		// Fixed windows spare each call the ping that estimates the bandwidth.
		grpc.StaticStreamWindowSize(256 << 10), grpc.StaticConnWindowSize(4 << 20),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second, MaxConnectionIdle: g.idleTime}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.StreamInterceptor(g.guardIntrospection),
		grpc.UnknownServiceHandler(unknownMethod),
	}
	service := pb.PlacementService_ServiceDesc
	service.Methods, service.Streams = nil, nil
	for _, m := range methods {
		service.Streams = append(service.Streams, grpc.StreamDesc{StreamName: m.name, ServerStreams: true, Handler: g.rpcs[m.FullName]})
	}
	server := grpc.NewServer(options...)
	server.RegisterService(&service, nil)
	grpc_health_v1.RegisterHealthServer(server, health)
	reflection.Register(server)
	return server
}

var (
	healthWatch = &Method{name: "health", Streams: true, policy: policy{public: true, load: introspection}}
	// otherStreams are reflection, and the methods that this server does not have.
	otherStreams = &Method{name: "reflection", Streams: true, policy: policy{rule: access.Anyone, load: introspection}}
)

// guardIntrospection applies the chain to health watches, reflection and unknown methods. The service's own RPCs already have it.
func (g *Gate) guardIntrospection(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	switch {
	case g.rpcs[info.FullMethod] != nil:
		return handler(service, stream)
	case info.FullMethod == grpc_health_v1.Health_Watch_FullMethodName:
		return g.chain(healthWatch, handler)(service, stream)
	}
	return g.chain(otherStreams, handler)(service, stream)
}

func unknownMethod(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	return api.Errorf(pb.ErrorReason_UNKNOWN_METHOD, "this server has no method %.200s", strings.TrimPrefix(name, "/"))
}
