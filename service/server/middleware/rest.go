package middleware

import (
	"cmp"
	"context"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api"
)

// REST returns the handler for every route under /v1/.
//
// The gateway routes, reads the path and writes the answer. The body and the query
// are held back from it and decoded by decodeREST, once the caller has been admitted.
func (g *Gate) REST() (http.Handler, error) {
	mux := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{}),
		runtime.WithDisablePathLengthFallback(),
		// An escaped slash is part of a name, and must not lead to another route.
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved),
		runtime.WithIncomingHeaderMatcher(func(string) (string, bool) { return "", false }),
		runtime.WithWriteContentLength(),
		runtime.WithErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
			WriteError(w, err)
		}),
		runtime.WithRoutingErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, code int) {
			status, _ := api.StatusOf(api.Errorf(pb.ErrorReason_UNKNOWN_METHOD, "there is no route %.20s %.200s; /openapi.json lists them", r.Method, r.URL.Path))
			writeStatus(w, code, status)
		}),
	)
	if err := pb.RegisterPlacementServiceHandlerClient(context.Background(), mux, pb.NewPlacementServiceClient(inProcessConn(g.rpcs))); err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.guard.CheckSite(r, false); err != nil {
			WriteError(w, err)
			return
		}
		x := newExchange(w, r)
		defer x.close()
		pathOnly := r.WithContext(x.ctx)
		pathOnly.URL = new(*r.URL)
		pathOnly.URL.RawQuery = ""
		pathOnly.Body = http.NoBody
		mux.ServeHTTP(w, pathOnly)
	}), nil
}

// inProcessConn is the gateway's connection to the service. Its calls are function calls.
type inProcessConn map[string]grpc.StreamHandler

func (c inProcessConn) Invoke(ctx context.Context, method string, path, reply any, _ ...grpc.CallOption) error {
	send := func(answer proto.Message) error { return CopyFields(reply.(proto.Message), answer) }
	return c[method](nil, &restServerStream{httpStream{ctx}, path.(proto.Message), send})
}

func (c inProcessConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &restClientStream{ctx: ctx, handler: c[method], exchange: exchangeOf(ctx)}, nil
}

// restServerStream is a REST call as its handler sees it.
type restServerStream struct {
	httpStream
	// path holds the parameters that the gateway took from the URL's path.
	path proto.Message
	send func(proto.Message) error
}

func (s *restServerStream) RecvMsg(into any) error {
	return into.(*request).decodeREST(exchangeOf(s.ctx).request, s.path)
}

func (s *restServerStream) SendMsg(reply any) error { return s.send(reply.(proto.Message)) }

// restClientStream is a streaming call as the gateway sees it. The handler runs as a
// coroutine, so it stays in Send until its reply has been written, and may then reuse its buffers.
type restClientStream struct {
	ctx      context.Context
	handler  grpc.StreamHandler
	exchange *exchange
	next     func() (proto.Message, bool)
	// first is the reply that Header waited for, and err is what the handler returned.
	first proto.Message
	err   error
}

func (s *restClientStream) Context() context.Context { return s.ctx }
func (s *restClientStream) CloseSend() error         { return nil }
func (s *restClientStream) Trailer() metadata.MD     { return nil }

func (s *restClientStream) SendMsg(path any) error {
	s.next, s.exchange.stopStream = iter.Pull(func(yield func(proto.Message) bool) {
		send := func(reply proto.Message) error {
			if !yield(reply) {
				return context.Canceled
			}
			return nil
		}
		s.err = s.handler(nil, &restServerStream{httpStream{s.ctx}, path.(proto.Message), send})
	})
	return nil
}

// Header waits for the first reply, so that a stream which fails at once is an ordinary HTTP error.
func (s *restClientStream) Header() (metadata.MD, error) {
	s.first, _ = s.next()
	return nil, s.err
}

// streamWriteTimeout is how long the reader of a stream may take over one message.
const streamWriteTimeout = time.Minute

// RecvMsg also replaces the server's deadline for a whole answer with one for each message.
func (s *restClientStream) RecvMsg(into any) error {
	// Setting a deadline fails only on a writer that is not a network connection, and that cannot stall.
	connection := http.NewResponseController(s.exchange.writer)
	_ = connection.SetWriteDeadline(time.Time{})
	reply := s.first
	s.first = nil
	if reply == nil {
		reply, _ = s.next()
	}
	_ = connection.SetWriteDeadline(time.Now().Add(streamWriteTimeout))
	if reply == nil {
		return cmp.Or(s.err, io.EOF)
	}
	return CopyFields(into.(proto.Message), reply)
}
