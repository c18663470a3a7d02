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

// stopOnRelease stops the command if its reservation ends before ctx does.
func (c *Command) stopOnRelease(ctx context.Context, own *pb.Reservation) {
	for sleep(ctx, time.Second) {
		// An error stops nothing: the server may be away, or run from a backup that is older than the command.
		r, err := c.Client.GetReservation(ctx, &pb.GetReservationRequest{Namespace: own.GetNamespace(), Name: own.GetName()})
		ended := r.GetUid() == own.GetUid() && r.GetEndTime() != nil
		nameReused := r.GetRevision() > own.GetRevision() && r.GetUid() != own.GetUid()
		if err == nil && (ended || nameReused) {
			c.Warn(fmt.Sprintf("the reservation %s has been ended, so the command is stopped", own.GetName()))
			c.stop()
			return
		}
	}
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
