package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/wait"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// reconnectBackoff spaces the attempts to resume a watch.
var reconnectBackoff = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 1500 * time.Millisecond, Steps: math.MaxInt}

// Follow is a watch that outlasts restarts, failovers and falling behind: it
// resumes after the last event, so none is lost or repeated. Bookmarks are passed
// on too. interrupted is told each time that the stream breaks or cannot be opened.
//
// It returns when ctx ends, when handle fails, or on an error that waiting does
// not cure, such as a compacted revision. A server that cannot be reached at the
// start is an error too.
func (c *Client) Follow(ctx context.Context, request *pb.WatchRequest, handle func(*pb.Event) error, interrupted func(error)) error {
	// Resuming needs a revision even if the stream breaks before its first event.
	now, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return err
	}
	request = proto.CloneOf(request)
	request.FromRevision = cmp.Or(request.FromRevision, new(now.GetRevision()))
	request.Epoch = cmp.Or(request.GetEpoch(), now.GetEpoch())

	backoff := reconnectBackoff
	for {
		var failed error
		err := c.stream(ctx, request, func(event *pb.Event) bool {
			request.FromRevision = new(event.GetRevision())
			backoff = reconnectBackoff
			failed = handle(event)
			return failed == nil
		})
		if stop := cmp.Or(failed, ctx.Err()); stop != nil {
			return stop
		}
		if !errors.Is(err, io.EOF) && !Retryable(err) && ErrorReason(err) != pb.ErrorReason_SLOW_WATCHER {
			return err
		}
		interrupted(err)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(backoff.Step()):
		}
	}
}

func (c *Client) stream(ctx context.Context, request *pb.WatchRequest, yield func(*pb.Event) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, err := c.Watch(ctx, request)
	if err != nil {
		return err
	}
	for {
		event, err := events.Recv()
		if err != nil || !yield(event) {
			return err
		}
	}
}
