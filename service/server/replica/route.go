package replica

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/server/middleware"
)

// redialPause is the time between attempts on a leader that refuses connections.
const redialPause = 100 * time.Millisecond

// unanswered is the error of a call that changed nothing, because it did not reach the leader or only reads.
type unanswered struct{ error }

func (u unanswered) Unwrap() error { return u.error }

// Handle answers an admitted RPC here or at the leader. It tries again while the
// leader changes, but only a call that has surely changed nothing and sent nothing.
func (r *Replica) Handle(m *middleware.Method, stream grpc.ServerStream) error {
	ctx := stream.Context()
	c := &call{ServerStream: stream, method: m, request: m.Request.New().Interface(), replicaName: r.config.Self.GRPC}
	if err := stream.RecvMsg(c.request); err != nil {
		return err
	}
	forwarded := middleware.Forwarded(ctx)
	deadline := time.Now().Add(r.leaderWait())
	for {
		current, err := r.awaitLeader(ctx, forwarded, deadline)
		if err != nil {
			return err
		}
		err = c.attempt(current)
		if err == nil {
			return nil
		}
		pause := time.Until(deadline)
		if _, reason := api.StatusOf(err); reason != pb.ErrorReason_NOT_READY || c.replied || forwarded || pause <= 0 {
			return err
		}
		if _, ok := errors.AsType[unanswered](err); ok {
			pause = min(pause, redialPause)
		}
		select {
		case <-current.ended:
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// call is the caller's stream, with its request kept for every attempt.
type call struct {
	grpc.ServerStream
	method                  *middleware.Method
	request                 proto.Message
	leaderName, replicaName string
	replied                 bool
}

func (c *call) RecvMsg(into any) error { return middleware.CopyFields(into.(proto.Message), c.request) }

func (c *call) SendMsg(reply any) error {
	c.replied = true
	if answer, ok := reply.(*pb.GetStatusResponse); ok {
		answer.Leader, answer.Replica = c.leaderName, c.replicaName
	}
	return c.ServerStream.SendMsg(reply)
}

func (c *call) attempt(current *role) error {
	c.leaderName = current.leaderName
	if current.conn != nil {
		return c.forward(current.conn)
	}
	err := c.method.Serve(current.services.API, c)
	if err != nil && !current.leads() {
		// A fault at the end of a term comes of the store being taken away.
		if _, reason := api.StatusOf(err); reason == pb.ErrorReason_INTERNAL {
			return c.leaderLost(true)
		}
	}
	return err
}

func (c *call) forward(conn *leaderConn) error {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	identity := conn.contact.Secret.ForwardIdentity(access.FromContext(ctx))
	ctx = metadata.NewOutgoingContext(ctx, metadata.Pairs(access.ForwardedIdentityHeader, identity))
	leader, err := conn.grpc.NewStream(ctx, &grpc.StreamDesc{ServerStreams: c.method.Streams}, c.method.FullName)
	if err != nil {
		return c.explain(err, false)
	}
	// On io.EOF, the next RecvMsg returns the real error.
	if err := leader.SendMsg(c.request); err != nil && !errors.Is(err, io.EOF) {
		return c.explain(err, true)
	}
	for {
		reply := c.method.Reply.New().Interface()
		err := leader.RecvMsg(reply)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return c.explain(err, true)
		}
		if err := c.SendMsg(reply); err != nil || !c.method.Streams {
			return err
		}
	}
}

// explain passes on an error that the leader sent, and gives a reason to a broken connection.
func (c *call) explain(err error, sent bool) error {
	switch st := status.Convert(err); {
	case len(st.Details()) > 0:
		return err
	case c.Context().Err() != nil:
		return c.Context().Err()
	case st.Code() == codes.DeadlineExceeded || st.Code() == codes.ResourceExhausted:
		return err
	}
	return c.leaderLost(sent)
}

func (c *call) leaderLost(sent bool) error {
	if sent && !c.method.ReadOnly {
		return api.Errorf(pb.ErrorReason_OUTCOME_UNKNOWN, "the leader, %s, was lost during the call, which may or may not have happened", c.leaderName)
	}
	return unanswered{api.Errorf(pb.ErrorReason_NOT_READY, "the leader, %s, does not answer", c.leaderName)}
}

// Pages serves the dashboard and the extensions, here or at the leader. Only the leader
// knows each page's rule, so a follower admits anyone with a role and leaves the rest to it.
func (r *Replica) Pages(gate *middleware.Gate) http.Handler {
	viaLeader := gate.Protect("leader", access.Anyone, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		ctx := request.Context()
		current, err := r.awaitLeader(ctx, middleware.Forwarded(ctx), time.Now().Add(r.leaderWait()))
		switch {
		case err != nil:
			middleware.WriteError(w, err)
		case current.conn != nil:
			current.conn.ServeHTTP(w, request)
		default:
			current.services.Pages.ServeHTTP(w, request)
		}
	}))
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if current := r.role.Load(); current.leads() {
			current.services.Pages.ServeHTTP(w, request)
			return
		}
		viaLeader.ServeHTTP(w, request)
	})
}
