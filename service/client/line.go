package client

import (
	"context"
	"fmt"
	"sync"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// standingPeriod is how often a waiter's place in line is read. That changes without an event.
const standingPeriod = 5 * time.Second

// StillWaitingError reports a request that had not been granted by its deadline, and has left the line.
type StillWaitingError struct{ Waiting *pb.Waiting }

func (e *StillWaitingError) Error() string {
	return "the workload does not fit in the time given to wait: " + e.Waiting.GetMessage()
}

// StandingText says where a request stands in line, and why.
func StandingText(w *pb.Waiting) string {
	text := w.GetMessage()
	if w.GetPosition() > 0 {
		text = fmt.Sprintf("number %d in line: %s", w.GetPosition(), text)
	}
	if start := w.GetEstimatedStartTime(); start != nil {
		text += "; due to start by " + start.AsTime().Local().Format(time.DateTime)
	}
	return text
}

// WaitInLine returns a reservation once it no longer waits, and renews it meanwhile.
// It outlasts restarts of the server, and tells report of each new standing.
//
// If ctx ends first, or a deadline that is not zero passes, it releases the request.
func (c *Client) WaitInLine(ctx context.Context, r *pb.Reservation, deadline time.Time, report func(standing string)) (*pb.Reservation, error) {
	if r.GetWaiting() == nil {
		return r, nil
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	waitCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), cancel).Stop()
	}
	changed, watch := make(chan struct{}, 1), r
	watching.Go(func() { c.signalChanges(waitCtx, watch, changed) })

	period := standingPeriod
	if ttl := r.GetTtl().AsDuration(); ttl > 0 {
		period = min(period, ttl/3)
	}
	for reported := ""; r.GetWaiting() != nil; {
		if text := StandingText(r.GetWaiting()); text != reported {
			reported = text
			report(text)
		}
		select {
		case <-changed:
		case <-time.After(period):
		case <-waitCtx.Done():
		}
		now, err := c.Renew(waitCtx, &pb.RenewRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
		switch {
		case err == nil:
			now.Warnings = r.GetWarnings()
			r = now
		case waitCtx.Err() != nil:
			return nil, c.leaveLine(ctx, r)
		case !Unanswered(err):
			return nil, err
		}
	}
	return r, nil
}

// signalChanges signals at the start of a watch on a reservation, and at each change to it. If the watch fails, the periodic reads remain.
func (c *Client) signalChanges(ctx context.Context, r *pb.Reservation, changed chan<- struct{}) {
	request := &pb.WatchRequest{Kinds: []string{"reservation"}, Namespace: r.GetNamespace(), Name: r.GetName(), IncludeWaiting: true}
	first := true
	_ = c.Follow(ctx, request, func(event *pb.Event) error {
		if first || event.GetReservation() != nil {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
		first = false
		return nil
	}, func(error) {})
}

// leaveLine releases a request whose caller has stopped waiting, and says why that is.
func (c *Client) leaveLine(ctx context.Context, r *pb.Reservation) error {
	const patience = 5 * time.Second
	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if _, err := c.Release(releaseCtx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()}); err != nil {
		return fmt.Errorf("%s/%s may still be in line: %w", r.GetNamespace(), r.GetName(), err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return &StillWaitingError{r.GetWaiting()}
}

// Deadline returns the time that a timeout ends which starts now, or zero for a timeout of zero.
func Deadline(timeout time.Duration) time.Time {
	if timeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(timeout)
}
