package api

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
)

// Route is the way to the leader, for as long as it leads.
type Route struct {
	// Leader and Replica name the server that answers and the one that was called.
	Leader, Replica string
	// Service is set where they are the same, and Conn and Pass where they are not.
	Service pb.PlacementServiceServer
	Conn    grpc.ClientConnInterface
	Pass    *access.Pass
	// Ended is closed when the leader may have changed.
	Ended <-chan struct{}
}

// Router finds the leader for the gate of a replica.
type Router interface {
	// Route waits for a leader until a deadline. It gives a Service only at a moment when
	// no other replica can lead, so whatever that reads afterwards is not stale. A call
	// that another replica has passed on is never passed on again.
	Route(ctx context.Context, passedOn bool, deadline time.Time) (*Route, error)
	// Patience is how long a call waits for a leader.
	Patience() time.Duration
}

// redialPause is the time between attempts on a leader that refuses connections.
const redialPause = 100 * time.Millisecond

// unanswered is a call that changed nothing, because it did not reach the leader or only reads.
type unanswered struct{ error }

func (u unanswered) Unwrap() error { return u.error }

// interrupted is a stream that failed after its first reply, and so cannot be started again.
type interrupted struct{ error }

// routed tries a call until a leader takes it. Only one that has surely changed nothing is tried again.
func (c *call) routed(ctx context.Context, attempt func(*Route) error) error {
	router, passedOn := c.gate.router, c.credentials.Voucher != ""
	deadline := c.started.Add(router.Patience())
	for {
		route, err := router.Route(ctx, passedOn, deadline)
		if err != nil {
			return err
		}
		if err = attempt(route); err == nil {
			return nil
		}
		if final, ok := errors.AsType[interrupted](err); ok {
			return final.error
		}
		wait := time.Until(deadline)
		if _, reason := statusOf(err); reason != pb.ErrorReason_NOT_READY.String() || passedOn || wait <= 0 {
			return err
		}
		if is[unanswered](err) {
			wait = min(wait, redialPause)
		}
		select {
		case <-route.Ended:
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *call) routeUnary(ctx context.Context, decode func(any) error) (reply any, err error) {
	m := c.method
	request := m.request.New().Interface()
	if err := decode(request); err != nil {
		return nil, err
	}
	err = c.routed(ctx, func(route *Route) (err error) {
		if route.Service != nil {
			reply, err = m.unary(route.Service, ctx, decoded(request), nil)
			err = c.localError(route, err)
		} else {
			var reached peer.Peer
			reply = m.reply.New().Interface()
			err = route.Conn.Invoke(c.vouched(ctx, route), fullName(m.name), request, reply, grpc.Peer(&reached))
			err = c.remoteError(ctx, route, reached.Addr != nil, err)
		}
		if answer, ok := reply.(*pb.GetStatusResponse); ok && err == nil {
			answer.Leader, answer.Replica = route.Leader, route.Replica
		}
		return err
	})
	return reply, err
}

func (c *call) routeStream(caller *admittedStream) error {
	m, ctx := c.method, caller.ctx
	request := m.request.New().Interface()
	if err := caller.decode(request); err != nil {
		return err
	}
	caller.decode = decoded(request)
	return c.routed(ctx, func(route *Route) (err error) {
		if route.Service != nil {
			err = c.localError(route, m.stream(route.Service, caller))
		} else {
			err = c.relay(route, request, caller)
		}
		if err != nil && caller.sent {
			return interrupted{err}
		}
		return err
	})
}

func (c *call) relay(route *Route, request proto.Message, caller *admittedStream) error {
	ctx, cancel := context.WithCancel(c.vouched(caller.ctx, route))
	defer cancel()
	leader, err := route.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, fullName(c.method.name))
	if err != nil {
		return c.remoteError(ctx, route, false, err)
	}
	// Why a send failed is told by the next receive.
	if err := leader.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		return c.remoteError(ctx, route, true, err)
	}
	for {
		reply := c.method.reply.New().Interface()
		if err := leader.RecvMsg(reply); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return c.remoteError(ctx, route, true, err)
		}
		if err := caller.SendMsg(reply); err != nil {
			return err
		}
	}
}

func decoded(request proto.Message) func(any) error {
	return func(into any) error {
		adopt(into, request)
		return nil
	}
}

func (c *call) vouched(ctx context.Context, route *Route) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs(access.VoucherHeader, route.Pass.Vouch(c.caller)))
}

// localError explains the faults that come of losing the leadership in the middle of a call.
func (c *call) localError(route *Route, err error) error {
	select {
	case <-route.Ended:
		if err != nil && classify(err).reason == pb.ErrorReason_INTERNAL {
			return c.lost(route, true)
		}
	default:
	}
	return err
}

// remoteError passes on what the leader said, and explains its silence.
func (c *call) remoteError(ctx context.Context, route *Route, sent bool, err error) error {
	switch st := status.Convert(err); {
	case err == nil || len(st.Details()) > 0:
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case st.Code() == codes.DeadlineExceeded || st.Code() == codes.ResourceExhausted:
		return err
	}
	return c.lost(route, sent)
}

func (c *call) lost(route *Route, sent bool) error {
	if sent && !c.method.onlyReads() {
		return Errorf(pb.ErrorReason_OUTCOME_UNKNOWN, "the leader, %s, was lost during the call, which may or may not have happened", route.Leader)
	}
	return unanswered{Errorf(pb.ErrorReason_NOT_READY, "the leader, %s, does not answer", route.Leader)}
}

// onlyReads errs towards false, which is safe.
func (m *method) onlyReads() bool {
	for _, verb := range [...]string{"Get", "List", "Compare", "Place", "PlanRepack", "Watch", "Backup"} {
		if strings.HasPrefix(m.name, verb) {
			return true
		}
	}
	return false
}

// findMessages looks up the types of a method's request and reply.
func (m *method) findMessages() error {
	descriptor := pb.File_topoplace_v1_service_proto.Services().Get(0).Methods().ByName(protoreflect.Name(m.name))
	var errRequest, errReply error
	m.request, errRequest = protoregistry.GlobalTypes.FindMessageByName(descriptor.Input().FullName())
	m.reply, errReply = protoregistry.GlobalTypes.FindMessageByName(descriptor.Output().FullName())
	return errors.Join(errRequest, errReply)
}
