package middleware

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/emptypb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
)

// exchange is an HTTP request and its answer. The steps find it in the context.
type exchange struct {
	ctx     context.Context
	writer  http.ResponseWriter
	request *http.Request
	// stopStream ends the handler of a streaming call.
	stopStream func()
}

type exchangeKey struct{}

// newExchange also keeps the answer out of caches and out of other sites' pages.
func newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	header := w.Header()
	header["X-Content-Type-Options"] = []string{"nosniff"}
	header["Cross-Origin-Resource-Policy"] = []string{"same-origin"}
	header["Cache-Control"] = []string{"no-store"}
	x := &exchange{writer: w, request: r}
	x.ctx = context.WithValue(r.Context(), exchangeKey{}, x)
	return x
}

// exchangeOf returns nil for a call over gRPC.
func exchangeOf(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

func (x *exchange) close() {
	if x.stopStream != nil {
		x.stopStream()
	}
}

// httpStream is the part of a grpc.ServerStream that all calls over HTTP share. They have no gRPC headers.
type httpStream struct{ ctx context.Context }

func (s httpStream) Context() context.Context   { return s.ctx }
func (httpStream) SetHeader(metadata.MD) error  { return nil }
func (httpStream) SendHeader(metadata.MD) error { return nil }
func (httpStream) SetTrailer(metadata.MD)       {}

// Protect puts a handler that is not an RPC, such as the dashboard or the extender, behind the same steps.
// The name stands for it in refusals and metrics.
func (g *Gate) Protect(name string, rule access.Rule, next http.Handler) http.Handler {
	m := &Method{name: name, policy: policy{rule: rule, maxBytes: MaxImportBytes}}
	handler := g.chain(m, func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(&emptypb.Empty{}); err != nil {
			return err
		}
		x := exchangeOf(stream.Context())
		r := x.request.WithContext(stream.Context())
		r.Body = http.MaxBytesReader(x.writer, r.Body, MaxImportBytes)
		next.ServeHTTP(x.writer, r)
		return nil
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := g.guard.CheckSite(r, true)
		if err == nil {
			err = handler(nil, pageStream{httpStream{newExchange(w, r).ctx}})
		}
		switch {
		case err == nil:
		case r.Header.Get("Sec-Fetch-Dest") == "empty":
			// A page's script is asking. A Basic challenge would stall it behind the browser's password prompt.
			code, st := prepareError(w, err)
			if code == http.StatusUnauthorized {
				w.Header().Set("Www-Authenticate", `Bearer realm="topoplace"`)
			}
			writeStatus(w, code, st)
		case strings.Contains(r.Header.Get("Accept"), "text/html"):
			// A person is reading this in a browser.
			code, st := prepareError(w, err)
			http.Error(w, http.StatusText(code)+": "+st.Message(), code)
		default:
			WriteError(w, err)
		}
	})
}

// pageStream carries a request whose handler reads the body and writes the answer itself.
type pageStream struct{ httpStream }

// RecvMsg only counts the body toward the limits. One of unknown length is taken to be as large as it may be.
func (s pageStream) RecvMsg(into any) error {
	size := int(exchangeOf(s.ctx).request.ContentLength)
	if size < 0 {
		size = MaxImportBytes
	}
	return into.(*request).admitBytes(size)
}

func (pageStream) SendMsg(any) error { return errors.ErrUnsupported }

// WriteError answers an HTTP request with an error, in the form that the REST API uses.
func WriteError(w http.ResponseWriter, err error) {
	code, st := prepareError(w, err)
	writeStatus(w, code, st)
}

// prepareError sets the headers that go with an error, and returns its HTTP status and its content.
func prepareError(w http.ResponseWriter, err error) (int, *status.Status) {
	st, reason := api.StatusOf(err)
	switch reason {
	case pb.ErrorReason_UNAUTHENTICATED:
		w.Header()["Www-Authenticate"] = []string{`Bearer realm="topoplace"`, `Basic realm="topoplace: any user name, and a token as the password"`}
	case pb.ErrorReason_OVERLOADED, pb.ErrorReason_NOT_READY:
		w.Header().Set("Retry-After", "1")
	}
	code := runtime.HTTPStatusFromCode(st.Code())
	if st.Code() == codes.FailedPrecondition {
		// The gateway would answer 400, which a caller could not tell from bad input.
		code = http.StatusConflict
	}
	return code, st
}

func writeStatus(w http.ResponseWriter, code int, st *status.Status) {
	body, err := protojson.Marshal(st.Proto())
	if err != nil {
		http.Error(w, st.Message(), code)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(append(body, '\n')) // A caller that has gone cannot be told.
}
