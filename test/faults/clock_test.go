//go:build e2e

package faults

import (
	"context"
	byteorder "encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

var (
	errHoldMistimed  = errors.New("a hold did not last for its ttl")
	errLimitMistimed = errors.New("a time limit passed early or late")
	errDrainMistimed = errors.New("a drain did not follow the calendar")
	errUsageWrong    = errors.New("usage is not what was held")
)

const (
	day = 24 * time.Hour
	// far is longer than history and usage are kept.
	far = 500 * day
	// noticed is long enough for the server's maintenance, which runs every second, to have had its turn.
	noticed = 1500 * time.Millisecond
)

// clockRun is a server whose wall clock the test sets. Its checks collect what is wrong.
type clockRun struct {
	*run
	*server
	offsetFile *os.File
	wrong      error
	// One GPU has been held since some moment between these.
	heldAfter, heldBy time.Time
}

func startClockRun(t *testing.T, command ...string) *clockRun {
	if runtime.GOARCH != "amd64" {
		t.Skip("the wall clock can be set only on amd64")
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "offset"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	must(t, file.Truncate(8))
	r := onBolt(t, t.TempDir(), append([]string{"env", "TOPOPLACE_CLOCK_OFFSET_FILE=" + file.Name()}, command...)...)
	return &clockRun{run: r, server: r.servers[0], offsetFile: file}
}

func (c *clockRun) writeOffset(offset time.Duration) {
	_, err := c.offsetFile.WriteAt(byteorder.LittleEndian.AppendUint64(nil, uint64(offset/time.Second)), 0)
	must(c.t, err)
}

// setClock puts the server's wall clock this far from the true time, and sees that the server has it.
func (c *clockRun) setClock(offset time.Duration) {
	c.writeOffset(offset)
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	watch, err := c.client.Watch(ctx, &pb.WatchRequest{})
	must(c.t, err)
	bookmark, err := watch.Recv()
	must(c.t, err)
	if got := time.Until(bookmark.GetTime().AsTime()); (got - offset).Abs() > time.Minute {
		c.t.Fatalf("the server's clock is off by %s, and should be by %s", got, offset)
	}
}

func (c *clockRun) restartAt(offset time.Duration) {
	c.kill(c.server)
	c.writeOffset(offset)
	c.restart(c.server)
	c.setClock(offset)
}

// furnish adds a node, with work that uses a GPU and a request that has been honoured and released.
func (c *clockRun) furnish() *clockRun {
	c.addNode("work")
	c.heldAfter = time.Now()
	c.reserve(&pb.ReserveRequest{Name: "gpu", Workload: ask{members: 1}.workload()})
	c.heldBy = time.Now()
	c.reserve(&pb.ReserveRequest{Name: "once", RequestId: "once"})
	_, err := c.client.Release(c.ctx, &pb.ReleaseRequest{Name: "once"})
	must(c.t, err)
	return c
}

func (c *clockRun) reserve(request *pb.ReserveRequest) (r *pb.Reservation) {
	request.Nodes = []string{"work"}
	if request.GetWorkload() == nil {
		request.Workload = &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"memory": "1Mi"}}}}
	}
	c.await("a Reserve", func() (err error) {
		r, err = c.client.Reserve(c.ctx, request)
		return err
	})
	return r
}

// holdAndLimit makes a hold and work with a time limit, both of which last for d.
func (c *clockRun) holdAndLimit(d time.Duration) {
	c.reserve(&pb.ReserveRequest{Name: "hold", Ttl: durationpb.New(d)})
	c.reserve(&pb.ReserveRequest{Name: "limited", TimeLimit: durationpb.New(d)})
}

func (c *clockRun) get(name string) (r *pb.Reservation) {
	c.await("a reservation", func() (err error) {
		r, err = c.client.GetReservation(c.ctx, &pb.GetReservationRequest{Name: name})
		return err
	})
	return r
}

// pass waits for a new hold to expire. However slow the machine is, every timer that was due sooner has then fired.
func (c *clockRun) pass(d time.Duration) {
	c.reserve(&pb.ReserveRequest{Name: "timer", Ttl: durationpb.New(d)})
	time.Sleep(d)
	c.await("a hold to expire", func() error {
		if c.get("timer").GetEndTime() == nil {
			return errHoldMistimed
		}
		return nil
	})
}

// planDrain adds a node that is drained at a distance from the true time.
func (c *clockRun) planDrain(node string, in time.Duration) {
	c.addNode(node)
	_, err := c.client.DrainNode(c.ctx, &pb.DrainNodeRequest{Name: node, StartTime: timestamppb.New(time.Now().Add(in))})
	must(c.t, err)
}

func (c *clockRun) expect(guarantee error, what, got, want string) {
	if got != want {
		c.wrong = errors.Join(c.wrong, fmt.Errorf("%w: %s is %q, and should be %q", guarantee, what, got, want))
	}
}

func (c *clockRun) expectHoldAndLimit(hold, eviction string) {
	c.expect(errHoldMistimed, "the hold", c.get("hold").GetState(), hold)
	limited := c.get("limited")
	c.expect(errLimitMistimed, "the eviction", limited.GetEviction().GetReason(), eviction)
	c.expect(errTakenEarly, "the work with a limit", limited.GetState(), "active")
}

func (c *clockRun) expectDrain(node, state string) {
	n, err := c.client.GetNode(c.ctx, &pb.GetNodeRequest{Name: node})
	must(c.t, err)
	c.expect(errDrainMistimed, "the drain of "+node, n.GetDrain().GetState(), state)
}

// expectUsage compares the GPU's usage with the true time for which it has been held, and some more.
func (c *clockRun) expectUsage(more time.Duration) {
	const rounding = 0.05
	least := (time.Since(c.heldBy) + more).Seconds() - rounding
	report, err := c.client.GetUsage(c.ctx, &pb.GetUsageRequest{})
	must(c.t, err)
	most, used := (time.Since(c.heldAfter)+more).Seconds()+rounding, 0.0
	for _, row := range report.GetUsage() {
		used += row.GetResourceSeconds()[fleettest.GPU]
	}
	if used < least || used > most {
		c.wrong = errors.Join(c.wrong, fmt.Errorf("%w: %.2f seconds, and not %.2f to %.2f", errUsageWrong, used, least, most))
	}
}

// finish checks that nothing has been forgotten, and returns all that was wrong.
func (c *clockRun) finish() error {
	watch, err := c.client.Watch(c.ctx, &pb.WatchRequest{FromRevision: new(int64(0))})
	for first := new(pb.Event); err == nil && first.GetRevision() == 0; {
		first, err = watch.Recv()
	}
	if err != nil {
		return errors.Join(c.wrong, fmt.Errorf("%w: the first change: %w", errLost, err))
	}
	c.expect(errAllocatedTwice, "the repeated request", c.reserve(&pb.ReserveRequest{Name: "once", RequestId: "once"}).GetState(), "released")
	c.Kill()
	return errors.Join(c.wrong, c.err())
}

func clockJumpsAhead(t *testing.T, command ...string) error {
	c := startClockRun(t, command...).furnish()
	c.holdAndLimit(time.Hour)
	c.planDrain("tomorrow", day+time.Hour)
	c.planDrain("later", 3*day)
	c.pass(noticed)
	c.setClock(2*day + time.Hour)
	c.pass(time.Millisecond)
	c.expectDrain("tomorrow", "started")
	c.expectDrain("later", "near")
	c.setClock(0)
	c.pass(time.Millisecond)
	c.expectDrain("tomorrow", "started")
	c.expectDrain("later", "scheduled")

	c.setClock(far)
	c.pass(noticed)
	c.expectHoldAndLimit("held", "")
	c.expectUsage(0)
	// The changes of that time are dated in the future, and must not hold anything up.
	c.restartAt(0)
	c.expectHoldAndLimit("held", "")
	c.expectUsage(0)
	return c.finish()
}

func clockJumpsBack(t *testing.T, command ...string) error {
	c := startClockRun(t, command...).furnish()
	c.holdAndLimit(noticed)
	c.setClock(-far)
	c.planDrain("past", 2*day-far)
	c.pass(noticed)
	c.expectHoldAndLimit("expired", "overdue")
	c.expectUsage(0)
	c.expectDrain("past", "scheduled")
	c.setClock(0)
	c.pass(time.Millisecond)
	c.expectDrain("past", "started")
	c.expectUsage(0)
	return c.finish()
}

// A server that starts cannot tell a clock that is ahead from a long outage.
func restartWithClockAhead(t *testing.T, command ...string) error {
	c := startClockRun(t, command...).furnish()
	c.holdAndLimit(time.Hour)
	c.planDrain("tomorrow", day)
	c.restartAt(2 * day)
	c.pass(noticed)
	c.expectHoldAndLimit("held", "overdue")
	c.expectDrain("tomorrow", "started")
	c.expectUsage(2 * day)
	return c.finish()
}

func restartWithClockBehind(t *testing.T, command ...string) error {
	c := startClockRun(t, command...).furnish()
	c.planDrain("now", 0)
	c.holdAndLimit(noticed)
	c.restartAt(-far)
	// The time from the last change to the start cannot be known, and is not counted.
	c.heldBy = time.Now()
	c.pass(noticed)
	c.expectHoldAndLimit("expired", "overdue")
	c.expectDrain("now", "started")
	c.expectUsage(0)
	return c.finish()
}

// These run the binary that has the planted bugs, with none of them chosen.
func TestWallClock(t *testing.T) {
	t.Parallel()
	program := rigged(t)
	for name, try := range map[string]trial{
		"jumps ahead": clockJumpsAhead, "jumps back": clockJumpsBack, "is ahead at a start": restartWithClockAhead, "is behind at a start": restartWithClockBehind,
	} {
		t.Run(name, func(t *testing.T) { must(t, try(t, program)) })
	}
	t.Run("jumps under load", func(t *testing.T) {
		c := startClockRun(t, program)
		// Within these bounds no start finds history older than it is kept.
		offset := func() time.Duration { return time.Duration(c.random.Int64N(int64(20*day))) - 10*day }
		jump := fault{"clock jump", func(*run) { c.setClock(offset()) }}
		restart := fault{"kill -9 and clock jump", func(*run) { c.restartAt(offset()) }}
		c.survive(times(*kills/4, jump, jump, restart))
	})
}
