//go:build e2e

package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

const (
	// The line has one node to itself, whose GPUs are too few for its clients.
	lineNamespace, lineNode = "line", "line-0"
	waiters                 = nodeGPUs + 4
	pollPeriod              = 10 * time.Millisecond
)

// waitInLine runs one job after another. It finishes the last, so a waiter that is never granted fails the run.
func (c *caller) waitInLine(until context.Context) {
	for until.Err() == nil {
		request := c.lineRequest()
		var seen sighting
		follow := func(what string, call lineCall, done func() bool) {
			c.await(request.GetName()+" "+what, func() error {
				next, err := c.look(call)
				switch {
				case err != nil:
					return err
				case next.job.state != "waiting" && next.job.state != "active" || next.revision < seen.revision:
					c.fail(fmt.Errorf("%w: %v has become %v", errLost, seen, next))
				}
				seen = next
				if !done() {
					return fmt.Errorf("%w: it is %s", errStuck, seen.job.state)
				}
				return nil
			})
		}
		follow("to be taken", func(ctx context.Context, to *client.Client) (*pb.Reservation, error) {
			return to.Reserve(ctx, request)
		}, func() bool { return true })

		// Some give up while they wait. The others run for a while, and are slow to obey an eviction.
		cancels, polls := c.random.IntN(8) == 0, 1+c.random.IntN(4)
		follow("to be granted", func(ctx context.Context, to *client.Client) (*pb.Reservation, error) {
			return to.GetReservation(ctx, &pb.GetReservationRequest{Namespace: lineNamespace, Name: request.GetName()})
		}, func() bool {
			if cancels || seen.job.state == "active" {
				polls--
			}
			return polls == 0
		})
		c.await("a release", func() error {
			_, err := c.look(func(ctx context.Context, to *client.Client) (*pb.Reservation, error) {
				return to.Release(ctx, &pb.ReleaseRequest{Namespace: lineNamespace, Name: request.GetName(), Uid: seen.job.uid})
			})
			return err
		})
	}
}

// lineRequest asks for one GPU. Some requests have others preempted, and some run past their time limit.
func (c *caller) lineRequest() *pb.ReserveRequest {
	id := c.nextID()
	r := &pb.ReserveRequest{
		Namespace: lineNamespace, Name: id, RequestId: id, Nodes: []string{lineNode}, Wait: true, Workload: ask{members: 1, request: id}.workload(),
	}
	switch c.random.IntN(6) {
	case 0:
		r.Workload.Priority, r.Preempt = 1, true
	case 1:
		r.TimeLimit = durationpb.New(pollPeriod)
	}
	return r
}

type lineCall func(context.Context, *client.Client) (*pb.Reservation, error)

// look makes one call, and notes what it shows. An error that no fault excuses fails the run.
func (c *caller) look(call lineCall) (sighting, error) {
	time.Sleep(pollPeriod)
	if !c.watcherKeepsUp() {
		return sighting{}, errors.New("the watcher is behind")
	}
	ctx, cancel := context.WithTimeout(c.ctx, callTimeout)
	defer cancel()
	r, err := call(ctx, c.replica())
	switch {
	case err == nil:
		s := sighting{jobOf(r), r.GetRevision()}
		c.history.addSighting(s)
		return s, nil
	case client.ErrorReason(err) == pb.ErrorReason_NOT_FOUND:
		c.fail(fmt.Errorf("%w: %w", errLost, err))
	case !passing(err):
		c.fail(err)
	}
	c.server++
	return sighting{}, err
}

func jobOf(r *pb.Reservation) job {
	b := bookingOf(r)
	return job{uid: b.uid, request: b.request, units: b.units, state: r.GetState(), priority: r.GetWorkload().GetPriority(), evicted: r.GetEviction() != nil}
}
