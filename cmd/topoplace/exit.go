package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// The exit statuses. Scripts rely on them.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitNoFit       = 3
	exitGaveUp      = 4
	exitUnavailable = 5
	exitInterrupted = 130
)

// forEach carries on past failures, as kubectl does, and reports each. It stops
// once the server is out of reach, and ends with the first failure's status.
func forEach[T any](ctx context.Context, a *app, items []T, do func(T) error) error {
	first := 0
	for _, item := range items {
		if err := do(item); err != nil {
			status := a.report(ctx, err)
			first = cmp.Or(first, status)
			if status == exitUnavailable || status == exitInterrupted {
				break
			}
		}
	}
	if first != 0 {
		return &exitError{status: first}
	}
	return nil
}

// exitError ends the process with a given status. Without an err it prints
// nothing, for a command that has said its piece or passes on a child's status.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// usageErrorf reports a command line or an input file that cannot be used.
func usageErrorf(format string, args ...any) error {
	return &exitError{status: exitUsage, err: fmt.Errorf(format, args...)}
}

// report explains an error on standard error and returns its exit status.
func (a *app) report(ctx context.Context, err error) int {
	exit, chosen := errors.AsType[*exitError](err)
	switch {
	case chosen && exit.err == nil:
		return exit.status
	case ctx.Err() != nil && (errors.Is(err, context.Canceled) || status.Code(err) == codes.Canceled):
		return exitInterrupted
	}
	a.notef("Error: %s", a.explain(err))
	if chosen {
		return exit.status
	}
	return exitStatus(err)
}

func exitStatus(err error) int {
	_, badField := errors.AsType[*fleet.FieldError](err)
	_, tooLarge := errors.AsType[*fleet.LimitError](err)
	switch reason := client.ErrorReason(err); {
	case reason == pb.ErrorReason_NO_FIT || reason == pb.ErrorReason_QUOTA_EXCEEDED:
		return exitNoFit
	case reason == pb.ErrorReason_SEARCH_LIMIT:
		return exitGaveUp
	case badField || tooLarge || reason == pb.ErrorReason_TOO_LARGE || status.Code(err) == codes.InvalidArgument:
		return exitUsage
	case client.Retryable(err) || status.Code(err) == codes.DeadlineExceeded:
		return exitUnavailable
	default:
		return exitFailure
	}
}

// rpcError is an error that carries a gRPC status.
type rpcError interface {
	error
	GRPCStatus() *status.Status
}

// explain words an error, replacing gRPC's own phrasing wherever it is wrapped.
func (a *app) explain(err error) string {
	rpc, ok := errors.AsType[rpcError](err)
	if !ok {
		return err.Error()
	}
	st := rpc.GRPCStatus()
	message := printable(st.Message())
	fromServer := client.ErrorReason(rpc) != pb.ErrorReason_ERROR_REASON_UNSPECIFIED
	switch {
	case !fromServer && (st.Code() == codes.Unavailable || strings.Contains(message, "unexpected content-type")):
		message = fmt.Sprintf("cannot reach the server at %s: %s", a.connection.Server, connectionTrouble(message))
	case st.Code() == codes.DeadlineExceeded && !fromServer:
		message = fmt.Sprintf("the server at %s did not answer in time; a change may still have been made", a.connection.Server)
	case client.NoFit(rpc) != nil:
		message = "the workload " + noFitSentence(client.NoFit(rpc))
	case st.Code() == codes.Unauthenticated && a.connection.CertFile != "":
		message += "\nThe certificate " + a.connection.CertFile + " may not be from an authority that the server trusts."
	case st.Code() == codes.Unauthenticated && a.connection.TokenFile == "":
		message += "\nGive --token-file, or --tls-cert and --tls-key."
	}
	return strings.Replace(err.Error(), rpc.Error(), message, 1)
}

// connectionTrouble turns gRPC's nested transport errors into a cause and a next step.
// Their text is all that gRPC passes on.
func connectionTrouble(message string) string {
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
