package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// The exit statuses. Scripts rely on them.
const (
	ExitFailure     = 1
	ExitUsage       = 2
	ExitNoFit       = 3
	ExitGaveUp      = 4
	ExitUnavailable = 5
	ExitInterrupted = 130
)

// ForEach carries on past failures, as kubectl does, and reports each. It stops
// once the server is out of reach, and ends with the first failure's status.
func ForEach[T any](ctx context.Context, a *App, items []T, do func(T) error) error {
	first := 0
	for _, item := range items {
		if err := do(item); err != nil {
			status := a.report(ctx, err)
			first = cmp.Or(first, status)
			if status == ExitUnavailable || status == ExitInterrupted {
				break
			}
		}
	}
	if first != 0 {
		return &ExitError{Status: first}
	}
	return nil
}

// ExitError ends the process with a given status. Without an Err it prints
// nothing, for a command that has printed its own answer or passes on a child's status.
type ExitError struct {
	Status int
	Err    error
}

func (e *ExitError) Error() string {
	if e.Err == nil {
		return fmt.Sprintf("exit status %d", e.Status)
	}
	return e.Err.Error()
}

func (e *ExitError) Unwrap() error { return e.Err }

// UsageErrorf reports a command line or an input file that cannot be used.
func UsageErrorf(format string, args ...any) error {
	return &ExitError{Status: ExitUsage, Err: fmt.Errorf(format, args...)}
}

// report explains an error on standard error and returns its exit status.
func (a *App) report(ctx context.Context, err error) int {
	exit, chosen := errors.AsType[*ExitError](err)
	switch {
	case chosen && exit.Err == nil:
		return exit.Status
	case ctx.Err() != nil && (errors.Is(err, context.Canceled) || status.Code(err) == codes.Canceled):
		return ExitInterrupted
	}
	a.Notef("Error: %s", a.Explain(err))
	if chosen {
		return exit.Status
	}
	return exitStatus(err)
}

func exitStatus(err error) int {
	_, badField := errors.AsType[*fleet.FieldError](err)
	_, tooLarge := errors.AsType[*fleet.LimitError](err)
	_, stillWaiting := errors.AsType[*client.StillWaitingError](err)
	switch reason := client.ErrorReason(err); {
	case stillWaiting || reason == pb.ErrorReason_NO_FIT || reason == pb.ErrorReason_QUOTA_EXCEEDED:
		return ExitNoFit
	case reason == pb.ErrorReason_SEARCH_LIMIT:
		return ExitGaveUp
	case badField || tooLarge || reason == pb.ErrorReason_TOO_LARGE || status.Code(err) == codes.InvalidArgument:
		return ExitUsage
	case client.Unanswered(err):
		return ExitUnavailable
	default:
		return ExitFailure
	}
}

// rpcError is an error that carries a gRPC status.
type rpcError interface {
	error
	GRPCStatus() *status.Status
}

// Explain words an error, replacing gRPC's own phrasing wherever it is wrapped.
func (a *App) Explain(err error) string {
	rpc, ok := errors.AsType[rpcError](err)
	if !ok {
		return err.Error()
	}
	st := rpc.GRPCStatus()
	message := output.Printable(st.Message())
	fromServer := client.ErrorReason(rpc) != pb.ErrorReason_ERROR_REASON_UNSPECIFIED
	switch {
	case !fromServer && (st.Code() == codes.Unavailable || strings.Contains(message, "unexpected content-type")):
		message = fmt.Sprintf("cannot reach the server at %s: %s", a.Connection.Server, connectionProblem(message))
	case st.Code() == codes.DeadlineExceeded && !fromServer:
		message = fmt.Sprintf("the server at %s did not answer in time; a change may still have been made", a.Connection.Server)
	case client.NoFit(rpc) != nil:
		message = "the workload " + output.NoFitSentence(client.NoFit(rpc))
	case st.Code() == codes.Unauthenticated && a.Connection.CertFile != "":
		message += "\nThe certificate " + a.Connection.CertFile + " may not be from an authority that the server trusts."
	case st.Code() == codes.Unauthenticated && a.Connection.TokenFile == "":
		message += "\nGive --token-file, or --tls-cert and --tls-key."
	}
	return strings.Replace(err.Error(), rpc.Error(), message, 1)
}

// connectionProblem turns gRPC's nested transport errors into a cause and a next step.
// Their text is all that gRPC passes on.
func connectionProblem(message string) string {
	has := func(part string) bool { return strings.Contains(message, part) }
	cause := strings.TrimRight(message, `"\`)
	for _, wrapper := range []string{`desc = "`, "transport: ", "while dialing: ", "handshake failed: ", "failed to verify certificate: "} {
		if _, inner, found := strings.Cut(cause, wrapper); found {
			cause = inner
		}
	}
	switch {
	case has("connection refused"):
		return "connection refused\nStart one with 'topoplace serve' or 'topoplace demo', or name yours with --server or TOPOPLACE_SERVER."
	case has("HTTP/1.1") || has("frame too large") || has("unexpected content-type"):
		return "that port speaks HTTP, not gRPC\nGive the server's --grpc-addr (port 7410 by default), not the dashboard's."
	case has("does not look like a TLS handshake"):
		return "it does not use TLS\nLeave out the --tls flags and https://."
	case has("certificate required") || has("bad certificate") || has("unknown certificate authority"):
		return cause + "\nGive --tls-cert and --tls-key from an authority that the server trusts."
	case has("x509:"):
		return cause + "\nCheck --tls-ca and --tls-server-name."
	case has("server preface"):
		return "it closed the connection or did not greet\nIf it uses TLS, give --tls-ca or an https:// address."
	default:
		return cause
	}
}
