// Package middleware takes every call through the same steps before its handler,
// whether it comes by gRPC, by REST or as a request for a page. Gate.chain lists them.
//
// All steps are gRPC stream interceptors, for unary calls too. A unary
// interceptor runs only after its request has been read, so a caller who is
// about to be refused could make the server hold and decode 32 MiB first.
package middleware

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"time"

	grpcmiddleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
)

// Handler answers an admitted call. It finds the caller with access.FromContext.
type Handler func(*Method, grpc.ServerStream) error

// Config configures a Gate. Guard and Handler are required.
type Config struct {
	Guard   *access.Guard
	Handler Handler
	Limits  Limits
	// Logger gets faults, and at the debug level every call.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Gate holds what the steps share between calls.
type Gate struct {
	guard   *access.Guard
	log     *slog.Logger
	metrics metrics
	// rpcs has each RPC's handler behind its steps, by Method.FullName.
	rpcs         map[string]grpc.StreamHandler
	calls        [loadKinds]budget
	requestBytes budget

	grpcPort, httpPort port
	idleTime           time.Duration

	draining context.Context
	drain    context.CancelFunc
}

// NewGate returns a gate for every RPC of the placement service.
func NewGate(c Config) *Gate {
	g := &Gate{guard: c.Guard, log: cmp.Or(c.Logger, slog.Default()), rpcs: map[string]grpc.StreamHandler{}}
	g.draining, g.drain = context.WithCancel(context.Background())
	g.setLimits(c.Limits)
	g.registerMetrics(c.Metrics)
	for _, m := range methods {
		g.rpcs[m.FullName] = g.chain(m, func(_ any, stream grpc.ServerStream) error { return c.Handler(m, stream) })
	}
	return g
}

// chain puts a handler behind the steps that its method needs, outermost first.
func (g *Gate) chain(m *Method, handler grpc.StreamHandler) grpc.StreamHandler {
	steps := []struct {
		interceptor grpc.StreamServerInterceptor
		needed      bool
	}{
		{g.observe(m), true},
		{recovery.StreamServerInterceptor(recovery.WithRecoveryHandler(panicError)), true},
		{auth.StreamServerInterceptor(g.authorize(m)), !m.public},
		{g.reauthorizeEachReply(m), !m.public && m.Streams},
		{g.refuseWhileDraining, true},
		{g.endOnDrain, m.Streams},
		{g.limitCalls(m), true},
		{keepConnection, !m.public},
		{g.checkRequest(m), true},
	}
	info := &grpc.StreamServerInfo{FullMethod: m.FullName, IsServerStream: m.Streams}
	for _, step := range slices.Backward(steps) {
		if step.needed {
			next := handler
			handler = func(service any, stream grpc.ServerStream) error {
				return step.interceptor(service, stream, info, next)
			}
		}
	}
	return handler
}

// Drain refuses new calls and ends the streams. Other calls in progress finish.
func (g *Gate) Drain() { g.drain() }

var errDraining = api.Errorf(pb.ErrorReason_NOT_READY, "the server is stopping")

func (g *Gate) refuseWhileDraining(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	if g.draining.Err() != nil {
		return errDraining
	}
	return next(service, stream)
}

func (g *Gate) endOnDrain(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(g.draining, func() { cancel(errDraining) })()
	err := next(service, &grpcmiddleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// panicError fails only the call that panicked.
func panicError(cause any) error {
	if cause == any(http.ErrAbortHandler) {
		// An HTTP handler panics with this to break off an answer that it has begun.
		panic(cause)
	}
	return &recovery.PanicError{Panic: cause, Stack: debug.Stack()}
}
