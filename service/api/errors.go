package api

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/quota"
)

// ErrorDomain is the domain of every ErrorInfo.
const ErrorDomain = "topoplace"

var codeOfReason = map[pb.ErrorReason]codes.Code{
	pb.ErrorReason_NO_FIT:            codes.FailedPrecondition,
	pb.ErrorReason_SEARCH_LIMIT:      codes.FailedPrecondition,
	pb.ErrorReason_QUOTA_EXCEEDED:    codes.FailedPrecondition,
	pb.ErrorReason_INVALID_FIELD:     codes.InvalidArgument,
	pb.ErrorReason_TOO_LARGE:         codes.ResourceExhausted,
	pb.ErrorReason_OVERLOADED:        codes.ResourceExhausted,
	pb.ErrorReason_NOT_FOUND:         codes.NotFound,
	pb.ErrorReason_NAME_TAKEN:        codes.AlreadyExists,
	pb.ErrorReason_HOLD_EXPIRED:      codes.FailedPrecondition,
	pb.ErrorReason_ENDED:             codes.FailedPrecondition,
	pb.ErrorReason_GUARD_MISMATCH:    codes.Aborted,
	pb.ErrorReason_NODE_IN_USE:       codes.FailedPrecondition,
	pb.ErrorReason_COMPACTED:         codes.OutOfRange,
	pb.ErrorReason_WRONG_EPOCH:       codes.OutOfRange,
	pb.ErrorReason_SLOW_WATCHER:      codes.ResourceExhausted,
	pb.ErrorReason_OUTCOME_UNKNOWN:   codes.Unavailable,
	pb.ErrorReason_NOT_READY:         codes.Unavailable,
	pb.ErrorReason_PAUSED:            codes.FailedPrecondition,
	pb.ErrorReason_WAITING:           codes.FailedPrecondition,
	pb.ErrorReason_LINE_FULL:         codes.FailedPrecondition,
	pb.ErrorReason_UNAUTHENTICATED:   codes.Unauthenticated,
	pb.ErrorReason_FORBIDDEN:         codes.PermissionDenied,
	pb.ErrorReason_INTERNAL:          codes.Internal,
	pb.ErrorReason_CANCELLED:         codes.Canceled,
	pb.ErrorReason_DEADLINE_EXCEEDED: codes.DeadlineExceeded,
	pb.ErrorReason_UNKNOWN_METHOD:    codes.Unimplemented,
}

// failure is an error as the API reports it.
type failure struct {
	reason   pb.ErrorReason
	message  string
	metadata map[string]string
	noFit    *pb.NoFit
}

func (f *failure) Error() string { return f.message }

// Errorf returns an error that the API reports with the given reason.
func Errorf(reason pb.ErrorReason, format string, args ...any) error {
	return &failure{reason: reason, message: fmt.Sprintf(format, args...)}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func classify(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	f := &failure{reason: pb.ErrorReason(pb.ErrorReason_value[string(ledger.ReasonOf(err))]), message: err.Error()}
	if f.reason != pb.ErrorReason_ERROR_REASON_UNSPECIFIED {
		f.addLedgerFacts(err)
		return f
	}
	field, isField := errors.AsType[*fleet.FieldError](err)
	limit, isLimit := errors.AsType[*fleet.LimitError](err)
	switch {
	case isField:
		f.reason, f.metadata = pb.ErrorReason_INVALID_FIELD, map[string]string{"field": field.Field}
	case isLimit:
		f.reason, f.metadata = pb.ErrorReason_TOO_LARGE, map[string]string{"field": limit.What, "limit": itoa(limit.Limit)}
	case is[*access.UnauthenticatedError](err):
		f.reason = pb.ErrorReason_UNAUTHENTICATED
	case errors.Is(err, access.ErrUndecided), errors.Is(err, access.ErrWrongPeerSecret):
		f.reason = pb.ErrorReason_NOT_READY
	case is[*access.DeniedError](err):
		f.reason = pb.ErrorReason_FORBIDDEN
	case errors.Is(err, context.Canceled):
		f.reason = pb.ErrorReason_CANCELLED
	case errors.Is(err, context.DeadlineExceeded):
		f.reason = pb.ErrorReason_DEADLINE_EXCEEDED
	default:
		f.reason, f.message = pb.ErrorReason_INTERNAL, "internal error; the server's log has the details"
	}
	return f
}

func (f *failure) addLedgerFacts(err error) {
	if e, ok := errors.AsType[*ledger.Error](err); ok && e.Reason == ledger.ReasonSlowWatcher {
		f.metadata = map[string]string{"revision": itoa(e.Revision)}
	}
	if e, ok := errors.AsType[*journal.CompactedError](err); ok {
		f.metadata = map[string]string{"revision": itoa(e.Oldest)}
	}
	if e, ok := errors.AsType[*quota.ExceededError](err); ok {
		f.metadata = map[string]string{
			"namespace": e.Namespace, "resource": e.Resource, "need": fleet.FormatQuantity(e.Resource, e.Need),
			"used": fleet.FormatQuantity(e.Resource, e.Used), "hard": fleet.FormatQuantity(e.Resource, e.Hard),
		}
	}
	f.noFit = noFitOf(err, func(string) bool { return false })
}

// StatusOf returns an error's status and reason. One that is already a status
// with an ErrorInfo, as from another replica, passes unchanged.
func StatusOf(err error) (*status.Status, pb.ErrorReason) {
	if st, ok := status.FromError(err); ok {
		for _, detail := range st.Details() {
			if info, ok := detail.(*errdetails.ErrorInfo); ok {
				return st, pb.ErrorReason(pb.ErrorReason_value[info.GetReason()])
			}
		}
		err = transportFailure(st)
	}
	f := classify(err)
	// Protobuf refuses to send text that is not UTF-8, and these can quote the caller's.
	for key, value := range f.metadata {
		if valid := strings.ToValidUTF8(value, "?"); valid != value {
			f.metadata[key] = valid
		}
	}
	st := status.New(codeOfReason[f.reason], strings.ToValidUTF8(f.message, "?"))
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Domain: ErrorDomain, Reason: f.reason.String(), Metadata: f.metadata}}
	if f.noFit != nil {
		details = append(details, f.noFit)
	}
	if detailed, err := st.WithDetails(details...); err == nil {
		st = detailed
	}
	return st, f.reason
}

var reasonOfTransportCode = map[codes.Code]pb.ErrorReason{
	codes.Canceled:          pb.ErrorReason_CANCELLED,
	codes.DeadlineExceeded:  pb.ErrorReason_DEADLINE_EXCEEDED,
	codes.InvalidArgument:   pb.ErrorReason_INVALID_FIELD,
	codes.NotFound:          pb.ErrorReason_NOT_FOUND,
	codes.ResourceExhausted: pb.ErrorReason_TOO_LARGE,
	codes.Unavailable:       pb.ErrorReason_NOT_READY,
	codes.Unimplemented:     pb.ErrorReason_UNKNOWN_METHOD,
}

// transportFailure gives a reason to a status that gRPC or the gateway made.
func transportFailure(st *status.Status) error {
	if reason, ok := reasonOfTransportCode[st.Code()]; ok {
		return &failure{reason: reason, message: st.Message()}
	}
	return errors.New(st.Message())
}
