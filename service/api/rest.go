package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
)

var restJSON = &runtime.JSONPb{}

// exchange is the HTTP side of a REST call.
type exchange struct {
	writer  http.ResponseWriter
	request *http.Request
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func httpCredentials(r *http.Request) access.Credentials {
	return access.Credentials{Authorization: r.Header.Get("Authorization"), TLS: r.TLS, Voucher: r.Header.Get(access.VoucherHeader)}
}

// REST returns the handler for every route under /v1/.
//
// The gateway routes, reads the path and writes the answer. It is shown neither
// the body nor the query: it would read them before the caller is admitted, and
// would ignore parameters that it does not expect.
func (g *Gate) REST() (http.Handler, error) {
	mux := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, restJSON),
		runtime.WithDisablePathLengthFallback(),
		// An escaped slash is part of a name, and must not lead to another route.
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved),
		runtime.WithIncomingHeaderMatcher(func(string) (string, bool) { return "", false }),
		runtime.WithWriteContentLength(),
		runtime.WithErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
			WriteError(w, err)
		}),
		runtime.WithStreamErrorHandler(func(_ context.Context, err error) *status.Status {
			st, _ := statusOf(err)
			return st
		}),
		runtime.WithRoutingErrorHandler(noSuchRoute),
	)
	if err := pb.RegisterPlacementServiceHandlerClient(context.Background(), mux, pb.NewPlacementServiceClient(localConn{g})); err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.guard.CheckSite(r, false); err != nil {
			WriteError(w, err)
			return
		}
		setPrivate(w.Header())
		routed, address := r.WithContext(context.WithValue(r.Context(), exchangeKey{}, &exchange{w, r})), *r.URL
		address.RawQuery = ""
		routed.URL, routed.Body = &address, http.NoBody
		mux.ServeHTTP(w, routed)
	}), nil
}

func noSuchRoute(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, code int) {
	st, reason := statusOf(Errorf(pb.ErrorReason_UNKNOWN_METHOD, "there is no route %.20s %.200s; /openapi.json lists them", r.Method, r.URL.Path))
	writeStatus(w, code, st, reason)
}

// localConn is the gateway's connection to the service: a function call through the gate.
type localConn struct{ gate *Gate }

// Invoke is given a request that holds only the path's parameters.
func (l localConn) Invoke(ctx context.Context, name string, fromPath, reply any, _ ...grpc.CallOption) error {
	x := exchangeOf(ctx)
	c := l.gate.newCall(l.gate.methods[name], httpCredentials(x.request))
	answer, err := c.unary(ctx, c.restDecoder(x, fromPath.(proto.Message)))
	if err != nil {
		return err
	}
	adopt(reply, answer)
	return nil
}

// adopt fills an empty message with another's fields, without copying what they hold.
func adopt(into, from any) {
	target := into.(proto.Message).ProtoReflect()
	from.(proto.Message).ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		target.Set(field, value)
		return true
	})
}

func (l localConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, name string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	x := exchangeOf(ctx)
	return &localStream{ctx: ctx, exchange: x, call: l.gate.newCall(l.gate.methods[name], httpCredentials(x.request)), replies: make(chan any)}, nil
}

// localStream is the gateway's end of a stream whose handler runs in a goroutine.
type localStream struct {
	ctx      context.Context
	exchange *exchange
	call     *call
	// replies is closed once err is set.
	replies chan any
	err     error
	first   any
}

func (s *localStream) Context() context.Context { return s.ctx }
func (s *localStream) CloseSend() error         { return nil }
func (s *localStream) Trailer() metadata.MD     { return nil }

func (s *localStream) SendMsg(fromPath any) error {
	go func() {
		defer close(s.replies)
		s.err = s.call.serveStream(handlerEnd{s}, s.call.restDecoder(s.exchange, fromPath.(proto.Message)))
	}()
	return nil
}

// Header waits for the first reply, so that a stream which fails at once is an ordinary HTTP error.
func (s *localStream) Header() (metadata.MD, error) {
	if s.first = <-s.replies; s.first == nil {
		return nil, s.err
	}
	return nil, nil
}

// stalledReader is how long the reader of a stream may take over one message.
const stalledReader = time.Minute

// RecvMsg also replaces the server's deadline for a whole answer with one for each message.
func (s *localStream) RecvMsg(reply any) error {
	// A writer without deadlines is not a network connection, and cannot stall.
	connection := http.NewResponseController(s.exchange.writer)
	_ = connection.SetWriteDeadline(time.Time{})
	next := s.first
	if s.first = nil; next == nil {
		next = <-s.replies
	}
	_ = connection.SetWriteDeadline(time.Now().Add(stalledReader))
	switch {
	case next != nil:
		adopt(reply, next)
		return nil
	case s.err != nil:
		return s.err
	}
	return io.EOF
}

// handlerEnd is the same stream as the service sees it.
type handlerEnd struct{ stream *localStream }

func (e handlerEnd) Context() context.Context   { return e.stream.ctx }
func (handlerEnd) SetHeader(metadata.MD) error  { return nil }
func (handlerEnd) SendHeader(metadata.MD) error { return nil }
func (handlerEnd) SetTrailer(metadata.MD)       {}
func (handlerEnd) RecvMsg(any) error            { return errors.ErrUnsupported }

// SendMsg passes on a copy, since a handler may reuse its buffers as soon as this returns.
func (e handlerEnd) SendMsg(reply any) error {
	select {
	case e.stream.replies <- proto.Clone(reply.(proto.Message)):
		return nil
	case <-e.stream.ctx.Done():
		return e.stream.ctx.Err()
	}
}
