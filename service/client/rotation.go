package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/attributes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// minStay is the least time between moves. Without it, every call would open a connection while all replicas are down.
const minStay = time.Second

// rotation moves on from a replica that keeps its connection but does not
// serve, because it is frozen or cut off from etcd. gRPC alone would stay.
type rotation struct {
	*manual.Resolver
	addresses []string

	mu    sync.Mutex
	turns int
	moved time.Time
}

type turnKey struct{}

func newRotation(addresses []string) *rotation {
	r := &rotation{Resolver: manual.NewBuilderWithScheme("topoplace"), addresses: addresses}
	r.InitialState(r.state())
	return r
}

func (r *rotation) state() (state resolver.State) {
	first := r.turns % len(r.addresses)
	for _, address := range slices.Concat(r.addresses[first:], r.addresses[:first]) {
		// The turn makes each address a new one to gRPC, which then lets the calls on the old connection finish.
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address, ServerName: address, Attributes: attributes.New(turnKey{}, r.turns)})
	}
	return state
}

// noteResult moves to the next address if a call found the replica not ready or timed out.
func (r *rotation) noteResult(began time.Time, err error) {
	if err == nil || len(r.addresses) == 1 || status.Code(err) != codes.DeadlineExceeded && ErrorReason(err) != pb.ErrorReason_NOT_READY {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if began.After(r.moved) && time.Since(r.moved) >= minStay {
		r.turns, r.moved = r.turns+1, time.Now()
		r.UpdateState(r.state())
	}
}

func (r *rotation) unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	began := time.Now()
	err := invoke(ctx, method, request, reply, conn, options...)
	r.noteResult(began, err)
	return err
}

func (r *rotation) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	began := time.Now()
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, err
	}
	return &rotatingStream{stream, r, began}, nil
}

type rotatingStream struct {
	grpc.ClientStream
	rotation *rotation
	began    time.Time
}

func (s *rotatingStream) RecvMsg(reply any) error {
	err := s.ClientStream.RecvMsg(reply)
	s.rotation.noteResult(s.began, err)
	return err
}
