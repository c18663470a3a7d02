package client

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// NoRoom reports whether a refusal may not recur once other work has ended.
func NoRoom(err error) bool {
	switch ErrorReason(err) {
	case pb.ErrorReason_NO_FIT, pb.ErrorReason_SEARCH_LIMIT, pb.ErrorReason_QUOTA_EXCEEDED, pb.ErrorReason_PAUSED:
		return true
	default:
		return false
	}
}

// Unanswered reports whether the server was away, busy or too slow.
func Unanswered(err error) bool { return Retryable(err) || status.Code(err) == codes.DeadlineExceeded }

// Await repeats attempt while that returns true, for at most timeout unless that is zero, and returns
// its last error. onWait is given the first error that is waited out. A long wait asks less often.
func Await(ctx context.Context, timeout time.Duration, onWait func(error), attempt func() (again bool, err error)) error {
	backoff := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 1.05, Jitter: 1, Steps: math.MaxInt, Cap: 5 * time.Second}
	for started, first := time.Now(), true; ; first = false {
		again, err := attempt()
		if !again || timeout > 0 && time.Since(started) >= timeout {
			return err
		}
		if first {
			onWait(err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(backoff.Step()):
		}
	}
}
