package client

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// ErrorReason returns the reason that the server gave for an error, which may be
// wrapped. It is ERROR_REASON_UNSPECIFIED where the server gave none.
func ErrorReason(err error) pb.ErrorReason {
	return pb.ErrorReason(pb.ErrorReason_value[detail[*errdetails.ErrorInfo](err).GetReason()])
}

// ErrorMetadata returns the facts that go with the reason, such as "field" or "revision".
func ErrorMetadata(err error) map[string]string {
	return detail[*errdetails.ErrorInfo](err).GetMetadata()
}

// NoFit returns the explanation that a refusal for want of room carries, or nil.
func NoFit(err error) *pb.NoFit { return detail[*pb.NoFit](err) }

// Retryable reports whether the same call may succeed later without anything
// else changing: the server was unreachable, not ready or shedding load.
func Retryable(err error) bool {
	return status.Code(err) == codes.Unavailable || ErrorReason(err) == pb.ErrorReason_OVERLOADED
}

func detail[T *errdetails.ErrorInfo | *pb.NoFit](err error) T {
	for _, d := range status.Convert(err).Details() {
		if found, ok := d.(T); ok {
			return found
		}
	}
	return nil
}
