package api

import (
	"cmp"
	"context"
	"runtime"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/fleet"
)

// MaxHeaderBytes bounds a request's headers, on both transports.
const MaxHeaderBytes = 64 << 10

// GRPC returns a server for the placement service, reflection and health.
// Health needs no credentials, so that a probe can ask.
func (g *Gate) GRPC(health grpc_health_v1.HealthServer) *grpc.Server {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(protocodec.Name)}),
		grpc.MaxRecvMsgSize(MaxImportBytes),
		grpc.MaxHeaderListSize(MaxHeaderBytes),
		grpc.ConnectionTimeout(10 * time.Second),
		// Workers keep their grown stacks, which a new goroutine for each call would grow again.
		grpc.NumStreamWorkers(uint32(64 * runtime.GOMAXPROCS(0))),
		// Fixed windows spare each call the ping that estimates the bandwidth.
		grpc.StaticStreamWindowSize(256 << 10), grpc.StaticConnWindowSize(4 << 20),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.StreamInterceptor(g.otherStreams),
		grpc.UnknownServiceHandler(unknownMethod),
	}
	if config := g.guard.TLS(); config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	server := grpc.NewServer(options...)
	server.RegisterService(g.serviceDesc(), g.service)
	grpc_health_v1.RegisterHealthServer(server, health)
	reflection.Register(server)
	return server
}

// serviceDesc wraps the handlers themselves: an interceptor would run only after the request has been read.
func (g *Gate) serviceDesc() *grpc.ServiceDesc {
	desc := pb.PlacementService_ServiceDesc
	desc.Methods, desc.Streams = nil, nil
	for _, m := range g.methods {
		if m.unary != nil {
			desc.Methods = append(desc.Methods, grpc.MethodDesc{
				MethodName: m.name,
				Handler: func(_ any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
					c := g.newCall(m, g.grpcCredentials(ctx))
					return c.unary(ctx, c.binaryDecoder(receive))
				},
			})
			continue
		}
		desc.Streams = append(desc.Streams, grpc.StreamDesc{
			StreamName: m.name, ServerStreams: true,
			Handler: func(_ any, stream grpc.ServerStream) error {
				c := g.newCall(m, g.grpcCredentials(stream.Context()))
				return c.serveStream(stream, c.binaryDecoder(stream.RecvMsg))
			},
		})
	}
	return &desc
}

// otherStreams guards reflection, and keeps health watches from holding up a drain.
func (g *Gate) otherStreams(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if g.methods[info.FullMethod] != nil {
		return handler(service, stream)
	}
	err := g.otherStream(service, stream, info.FullMethod, handler)
	if err == nil {
		return nil
	}
	st, _ := statusOf(err)
	return st.Err()
}

func (g *Gate) otherStream(service any, stream grpc.ServerStream, name string, handler grpc.StreamHandler) error {
	if name != grpc_health_v1.Health_Watch_FullMethodName {
		caller, err := g.guard.Authenticate(g.grpcCredentials(stream.Context()))
		if err == nil {
			err = caller.May("reflection", access.Anyone)
		}
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(g.draining, cancel)()
	if err := g.sideStreams.take(1); err != nil {
		return err
	}
	defer g.sideStreams.give(1)
	return handler(service, &contextStream{stream, ctx})
}

type contextStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *contextStream) Context() context.Context { return s.ctx }

func unknownMethod(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	return Errorf(pb.ErrorReason_UNKNOWN_METHOD, "this server has no method %.200s", strings.TrimPrefix(name, "/"))
}

func (g *Gate) grpcCredentials(ctx context.Context) access.Credentials {
	var c access.Credentials
	if g.router != nil {
		if values := metadata.ValueFromIncomingContext(ctx, access.VoucherHeader); len(values) > 0 {
			c.Voucher = values[0]
		}
	}
	if !g.guard.Authenticates() {
		return c
	}
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		c.Authorization = values[0]
	}
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok {
			c.TLS = &info.State
		}
	}
	return c
}

// codec hands a request's bytes to its call. Were the codec itself to refuse
// them, gRPC would answer INTERNAL at once.
type codec struct{ encoding.CodecV2 }

type incoming struct {
	call    *call
	request proto.Message
	err     error
}

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	in, ok := into.(*incoming)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	if in.err = in.call.weigh(data.Len()); in.err == nil {
		buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
		defer buffer.Free()
		in.err = in.call.decodeBinary(buffer.ReadOnlyData(), in.request)
	}
	return nil
}

func (c *call) binaryDecoder(receive func(any) error) func(any) error {
	return func(request any) error {
		in := &incoming{call: c, request: request.(proto.Message)}
		err := receive(in)
		return cmp.Or(err, in.err)
	}
}

func (c *call) decodeBinary(data []byte, request proto.Message) error {
	var found findings
	found.scan(data, layoutOf(request.ProtoReflect().Descriptor()))
	if err := fleet.CheckLimit("request elements", found.elements, MaxRequestElements); err != nil {
		return err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, request); err != nil {
		return fleet.Invalid("", "the request is not a %s: %v", request.ProtoReflect().Descriptor().Name(), err)
	}
	if found.unknown != nil {
		return c.tolerate(request, found.unknown)
	}
	return nil
}
