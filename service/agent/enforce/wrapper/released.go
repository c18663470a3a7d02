package wrapper

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// stopWhenDue stops the command if, before ctx ends, its reservation is ended or evicted or its time limit passes.
func (c *Command) stopWhenDue(ctx context.Context, own *pb.Reservation) {
	// The limit is timed here too, so that it holds while the server is away.
	limited := ctx
	if c.TimeLimit > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, c.TimeLimit)
		defer cancel()
	}
	why := ""
	for why == "" && sleep(limited, time.Second) {
		why = c.reasonToStop(limited, own)
	}
	if ctx.Err() == nil {
		c.Warn(fmt.Sprintf("the reservation %s %s, so the command is stopped", own.GetName(), cmp.Or(why, "is overdue")))
		c.stop()
	}
}

func (c *Command) reasonToStop(ctx context.Context, own *pb.Reservation) string {
	r, err := c.Client.GetReservation(ctx, &pb.GetReservationRequest{Namespace: own.GetNamespace(), Name: own.GetName()})
	same := r.GetUid() == own.GetUid()
	switch {
	case err != nil:
		return "" // The server may be away, or run from a backup that is older than the command.
	case same && r.GetEndTime() != nil, !same && r.GetRevision() > own.GetRevision():
		return "has been ended"
	case same && r.GetEviction() != nil:
		return "is " + r.GetEviction().GetReason()
	}
	return ""
}

// stop returns once the command's processes have gone, or have long outlasted SIGKILL.
func (c *Command) stop() {
	err := c.processes.Signal(c.mark, syscall.SIGTERM)
	deadline := time.Now().Add(cmp.Or(c.stopGrace, job.StopGrace))
	// A process that forks during one scan escapes it, so SIGKILL is repeated for a while.
	for len(c.leftovers()) > 0 && time.Since(deadline) < job.StopGrace {
		if time.Now().After(deadline) {
			err = c.processes.Signal(c.mark, syscall.SIGKILL)
		}
	}
	if err != nil {
		c.Warn(fmt.Sprintf("cannot stop the command: %v", err))
	}
}

// BusyError reports that granted CPUs are still used by a command whose reservation has ended.
type BusyError struct {
	CPUs fleet.CPUSet
	PID  int
}

func (e *BusyError) Error() string {
	return fmt.Sprintf("process %d, of a command that has lost its reservation, still runs on some of the CPUs %s", e.PID, e.CPUs)
}

// awaitCPUs waits until no earlier command has the CPUs. Even without Wait it gives one the time that stopping it takes.
func (c *Command) awaitCPUs(ctx context.Context, cpus fleet.CPUSet) error {
	timeout := max(2*cmp.Or(c.stopGrace, job.StopGrace), c.WaitTimeout)
	if c.Wait && c.WaitTimeout == 0 {
		timeout = 0
	}
	return client.Await(ctx, timeout, c.announceWait, func() (again bool, err error) {
		marked, err := c.processes.AllMarked()
		marked = slices.DeleteFunc(marked, func(p job.Process) bool { return p.Role != job.Exclusive || !c.processes.MayRunOn(p.PID, cpus) })
		if err != nil || len(marked) == 0 {
			return false, err
		}
		// A command with a reservation may have widened its own affinity, and would never leave.
		live, err := enforce.Runs(ctx, c.Client, c.Node, false)
		marked = enforce.Unreserved(marked, live)
		if err != nil || len(marked) == 0 {
			return client.Unanswered(err), err
		}
		return true, &BusyError{CPUs: cpus, PID: marked[0].PID}
	})
}
