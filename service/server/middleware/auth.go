package middleware

import (
	"context"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
)

// authorize checks the caller's credentials and role, and puts the caller in the context.
func (g *Gate) authorize(m *Method) auth.AuthFunc {
	return func(ctx context.Context) (context.Context, error) {
		caller, err := g.guard.Authenticate(credentialsOf(ctx))
		if err != nil {
			return nil, err
		}
		return access.NewContext(ctx, caller), caller.May(m.name, m.rule)
	}
}

// reauthorizeEachReply ends a stream that has outlived its caller's rights.
func (g *Gate) reauthorizeEachReply(m *Method) grpc.StreamServerInterceptor {
	return func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		return next(service, &reauthorizingStream{stream, g.authorize(m)})
	}
}

type reauthorizingStream struct {
	grpc.ServerStream
	authorize auth.AuthFunc
}

func (s *reauthorizingStream) SendMsg(reply any) error {
	now, err := s.authorize(s.Context())
	if err != nil {
		return err
	}
	if !access.FromContext(now).Equal(access.FromContext(s.Context())) {
		return api.Errorf(pb.ErrorReason_NOT_READY, "the caller's rights have changed; call again")
	}
	return s.ServerStream.SendMsg(reply)
}

// Forwarded reports whether a call came from another replica.
func Forwarded(ctx context.Context) bool { return credentialsOf(ctx).ForwardedIdentity != "" }

func credentialsOf(ctx context.Context) access.Credentials {
	if x := exchangeOf(ctx); x != nil {
		c := access.Credentials{
			Authorization: x.request.Header.Get("Authorization"), ForwardedIdentity: x.request.Header.Get(access.ForwardedIdentityHeader),
			TLS: x.request.TLS,
		}
		if from := connectionOf(ctx); from != nil {
			c.Connection = from.Connection
		}
		return c
	}
	var c access.Credentials
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(*connectionInfo); ok {
			c.Connection, c.TLS = info.connection.Connection, info.tls
		}
	}
	c.Authorization, c.ForwardedIdentity = firstHeader(ctx, "authorization"), firstHeader(ctx, access.ForwardedIdentityHeader)
	return c
}

func firstHeader(ctx context.Context, name string) string {
	if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}
