package middleware

import (
	"cmp"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Limits on one request.
const (
	MaxHeaderBytes  = 64 << 10
	MaxRequestBytes = 8 << 20
	MaxImportBytes  = 32 << 20
	// MaxRequestElements bounds the messages and list items in a request.
	// An empty message takes two bytes to send and hundreds to hold.
	MaxRequestElements = 1 << 19

	// A request of up to smallRequestBytes does not count toward Limits.RequestBytes,
	// so that large requests cannot crowd out a heartbeat.
	smallRequestBytes = 64 << 10
)

// checkRequest bounds a request's size, and refuses one with a field that this server does not know.
func (g *Gate) checkRequest(m *Method) grpc.StreamServerInterceptor {
	return func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		checked := &checkedStream{ServerStream: stream}
		checked.request = request{maxBytes: cmp.Or(m.maxBytes, MaxRequestBytes), budget: &g.requestBytes}
		defer func() { g.requestBytes.release(checked.request.charged) }()
		return next(service, checked)
	}
}

// request is what checkedStream asks a transport to fill in, in place of a bare message.
type request struct {
	message  proto.Message
	maxBytes int
	budget   *budget
	charged  int64
	// unknownField names the first field that was left out of message because this server does not know it.
	unknownField error
	// refusal is how the gRPC codec reports bad input.
	refusal error
}

// admitBytes is told the request's size so far, before any of it is decoded.
func (r *request) admitBytes(size int) error {
	if err := fleet.CheckLimit("request bytes", size, r.maxBytes); err != nil {
		return err
	}
	if size <= smallRequestBytes {
		return nil
	}
	if err := r.budget.acquire(int64(size) - r.charged); err != nil {
		return err
	}
	r.charged = int64(size)
	return nil
}

func checkElements(count int) error {
	return fleet.CheckLimit("request elements", count, MaxRequestElements)
}

type checkedStream struct {
	grpc.ServerStream
	request request
}

func (s *checkedStream) RecvMsg(message any) error {
	s.request.message = message.(proto.Message)
	err := s.ServerStream.RecvMsg(&s.request)
	if err != nil || s.request.refusal != nil {
		return cmp.Or(err, s.request.refusal)
	}
	// An agent that gives its version may be newer than the server. It gets a warning instead.
	if agent, ok := message.(interface{ GetAgentVersion() string }); ok && agent.GetAgentVersion() != "" {
		return nil
	}
	return s.request.unknownField
}

func (s *checkedStream) SendMsg(reply any) error {
	if s.request.unknownField != nil {
		warning := fmt.Sprintf("%v; it is ignored, since the agent may be newer than the server", s.request.unknownField)
		switch r := reply.(type) {
		case *pb.ReportNodeResponse:
			r.Warnings = append(r.Warnings, warning)
		case *pb.ReportAllocationsResponse:
			r.Warnings = append(r.Warnings, warning)
		}
	}
	return s.ServerStream.SendMsg(reply)
}
