package api

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/fleet"
)

// GateOptions configure a Gate. Only Guard is required.
type GateOptions struct {
	Guard  *access.Guard
	Limits Limits
	// Logger gets faults, and at the debug level every call.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Router is set on a replica, and then says where each call is answered in place of the service.
	Router Router
}

// Gate admits calls to a service, whichever transport they come by.
type Gate struct {
	service pb.PlacementServiceServer
	router  Router
	guard   *access.Guard
	log     *slog.Logger
	// methods is keyed by full name, as in "/topoplace.v1.PlacementService/Place".
	methods      map[string]*method
	slots        [loads]budget
	requestBytes budget
	// sideStreams are reflection and health watches. Anyone can watch health, so they have their own limit.
	sideStreams budget
	latency     *prometheus.HistogramVec
	failures    *prometheus.CounterVec

	draining context.Context
	drain    context.CancelFunc
}

// method is one RPC. It has either a unary or a stream handler.
type method struct {
	callPolicy
	name           string
	maxBytes       int
	unary          grpc.MethodHandler
	stream         grpc.StreamHandler
	latency        prometheus.Observer
	request, reply protoreflect.MessageType
}

// NewGate returns a gate to the service. Handlers find their caller with access.FromContext.
func NewGate(service pb.PlacementServiceServer, o GateOptions) (*Gate, error) {
	g := &Gate{service: service, router: o.Router, guard: o.Guard, log: cmp.Or(o.Logger, slog.Default()), methods: map[string]*method{}}
	g.draining, g.drain = context.WithCancel(context.Background())
	for l, limit := range o.Limits.byLoad() {
		g.slots[l].what, g.slots[l].limit = load(l).String()+" calls", int64(limit)
	}
	g.requestBytes.what, g.requestBytes.limit = "bytes of requests", cmp.Or(o.Limits.RequestBytes, DefaultRequestBytes)
	g.sideStreams.what, g.sideStreams.limit = "reflection and health streams", g.slots[watching].limit

	for _, desc := range pb.PlacementService_ServiceDesc.Methods {
		g.methods[fullName(desc.MethodName)] = &method{name: desc.MethodName, unary: desc.Handler}
	}
	for _, desc := range pb.PlacementService_ServiceDesc.Streams {
		g.methods[fullName(desc.StreamName)] = &method{name: desc.StreamName, stream: desc.Handler}
	}
	for _, m := range g.methods {
		var listed bool
		if m.callPolicy, listed = policy[m.name]; !listed {
			return nil, fmt.Errorf("the access policy does not say who may call %s", m.name)
		}
		if err := m.findMessages(); err != nil {
			return nil, err
		}
		m.maxBytes = MaxRequestBytes
	}
	g.methods[pb.PlacementService_Import_FullMethodName].maxBytes = MaxImportBytes
	g.instrument(o.Metrics)
	return g, nil
}

func fullName(method string) string {
	return "/" + pb.PlacementService_ServiceDesc.ServiceName + "/" + method
}

// Drain refuses new calls and ends the streams. Other calls in progress finish.
func (g *Gate) Drain() { g.drain() }

var errDraining = Errorf(pb.ErrorReason_NOT_READY, "the server is stopping")

// call is one request's way through the gate.
type call struct {
	gate        *Gate
	method      *method
	credentials access.Credentials
	caller      *access.Principal
	started     time.Time
	hasSlot     bool
	bytes       int64
	// ignored names the unknown fields of a newer agent's request.
	ignored []string
}

func (g *Gate) newCall(m *method, credentials access.Credentials) *call {
	return &call{gate: g, method: m, credentials: credentials, started: time.Now()}
}

func (c *call) authorize() (*access.Principal, error) {
	caller, err := c.gate.guard.Authenticate(c.credentials)
	if err != nil {
		return nil, err
	}
	return caller, caller.May(c.method.name, c.method.rule)
}

func (c *call) admit() (err error) {
	if c.caller, err = c.authorize(); err != nil {
		return err
	}
	if c.gate.draining.Err() != nil {
		return errDraining
	}
	err = c.gate.slots[c.method.load].take(1)
	c.hasSlot = err == nil
	return err
}

// weigh accounts for the request's size so far, before it is decoded.
func (c *call) weigh(size int) error {
	if err := fleet.CheckLimit("request bytes", size, c.method.maxBytes); err != nil || size <= smallRequestBytes {
		return err
	}
	if err := c.gate.requestBytes.take(int64(size) - c.bytes); err != nil {
		return err
	}
	c.bytes = int64(size)
	return nil
}

// finish is deferred. It turns a panic or an error into a status, and gives back what the call took.
func (c *call) finish(ctx context.Context, err *error) {
	g, m := c.gate, c.method
	if cause := recover(); cause == any(http.ErrAbortHandler) {
		// It is how a handler breaks off an answer that it has begun.
		defer panic(cause)
	} else if cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
	if c.hasSlot {
		g.slots[m.load].give(1)
		g.requestBytes.give(c.bytes)
	}
	elapsed, outcome := time.Since(c.started), "OK"
	if m.latency != nil {
		m.latency.Observe(elapsed.Seconds())
	}
	if *err != nil {
		st, reason := statusOf(*err)
		if reason == pb.ErrorReason_INTERNAL.String() {
			g.log.Error("call failed", "method", m.name, "error", *err)
		}
		g.failures.WithLabelValues(m.name, reason).Inc()
		*err, outcome = st.Err(), reason
	}
	if g.log.Enabled(ctx, slog.LevelDebug) {
		g.log.Debug("call", "method", m.name, "caller", cmp.Or(c.caller, &access.Principal{}).Name, "outcome", outcome, "elapsed", elapsed)
	}
}

// unary runs a call. decode fills in its request, and is not used if the call is refused.
func (c *call) unary(ctx context.Context, decode func(any) error) (reply any, err error) {
	defer c.finish(ctx, &err)
	if err := c.admit(); err != nil {
		return nil, err
	}
	if ctx = access.NewContext(ctx, c.caller); c.gate.router != nil {
		reply, err = c.routeUnary(ctx, decode)
	} else {
		reply, err = c.method.unary(c.gate.service, ctx, decode, nil)
	}
	if err != nil {
		return nil, err
	}
	switch r := reply.(type) {
	case *pb.ReportNodeResponse:
		r.Warnings = append(r.Warnings, c.ignored...)
	case *pb.ReportAllocationsResponse:
		r.Warnings = append(r.Warnings, c.ignored...)
	}
	return reply, nil
}

// tolerate excuses an unknown field in a request from an agent that gives its version.
func (c *call) tolerate(request proto.Message, unknown error) error {
	if agent, ok := request.(interface{ GetAgentVersion() string }); ok && agent.GetAgentVersion() != "" {
		c.ignored = append(c.ignored, fmt.Sprintf("%v; it is ignored, since the agent may be newer than the server", unknown))
		return nil
	}
	return unknown
}

// serveStream runs a call that answers with a stream.
func (c *call) serveStream(transport grpc.ServerStream, decode func(any) error) (err error) {
	defer c.finish(transport.Context(), &err)
	if err := c.admit(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(access.NewContext(transport.Context(), c.caller))
	defer cancel(nil)
	defer context.AfterFunc(c.gate.draining, func() { cancel(errDraining) })()
	stream := &admittedStream{ServerStream: transport, call: c, ctx: ctx, decode: decode}
	if c.gate.router != nil {
		err = c.routeStream(stream)
	} else {
		err = c.method.stream(c.gate.service, stream)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

type admittedStream struct {
	grpc.ServerStream
	call   *call
	ctx    context.Context
	decode func(any) error
	sent   bool
}

func (s *admittedStream) Context() context.Context  { return s.ctx }
func (s *admittedStream) RecvMsg(request any) error { return s.decode(request) }

// SendMsg checks the caller again, since a stream can outlive its rights.
func (s *admittedStream) SendMsg(reply any) error {
	s.sent = true
	now, err := s.call.authorize()
	if err != nil {
		return err
	}
	if !now.Equal(s.call.caller) {
		return Errorf(pb.ErrorReason_NOT_READY, "the caller's rights have changed; call again")
	}
	return s.ServerStream.SendMsg(reply)
}
