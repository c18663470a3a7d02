// Package wrapper runs a command inside a reservation on this machine.
//
// The reservation is active, not a hold, so the command needs no server once it
// has started. It is released only when none of the command's processes is
// left; whatever the wrapper cannot release, the agent does. If the reservation
// is ended or evicted, the command is stopped. The next command on its CPUs waits until it has exited.
package wrapper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/agent/enforce/pin"
	"github.com/topoplace/topoplace/service/client"
)

// Command is a program and the place that it needs.
type Command struct {
	Client *client.Client
	// Node is this machine. Name is made up where it is empty.
	Node, Namespace, Name string
	// Workload has one member, given by the resources shorthand.
	Workload *pb.Workload
	// Wait waits in line for room, and waits for the server, for at most WaitTimeout if that is not zero.
	Wait, Preempt bool
	WaitTimeout   time.Duration
	// TimeLimit, unless it is zero, is how long the command may run.
	TimeLimit time.Duration
	NoCgroup  bool

	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Inform is told what is reserved and enforced, and Warn what went wrong without stopping the command.
	Inform, Warn func(text string)

	mark      job.Mark
	processes *job.Table
	// stopGrace replaces job.StopGrace unless it is zero.
	stopGrace time.Duration
	// root replaces "/" as the folder in which the machine's use is read, unless it is empty.
	root string
}

// StartError reports a program that could not be started.
type StartError struct{ Err error }

func (e *StartError) Error() string { return e.Err.Error() }
func (e *StartError) Unwrap() error { return e.Err }

// Run returns the command's exit status, which is 128 and the number of a signal that killed it.
// The context ends only the wait for room: a running command is stopped by signals, which are passed on.
func (c *Command) Run(ctx context.Context) (int, error) {
	if runtime.GOOS != "linux" {
		return 0, errors.New("pinning a command needs Linux")
	}
	if _, err := exec.LookPath(c.Args[0]); err != nil {
		return 0, &StartError{err}
	}
	c.mark, c.processes = job.NewMark(), job.Processes()
	if err := c.adopt(job.Wrapper); err != nil {
		c.Warn(fmt.Sprintf("cannot mark processes by their limit on file locks (%v); one that clears its environment may go unnoticed", err))
	}
	node, reservation, err := c.reserve(ctx)
	if err != nil {
		return 0, err
	}
	limits, plan, err := c.limits(ctx, reservation)
	if err == nil && !limits.Shared {
		err = c.awaitCPUs(ctx, limits.CPUs)
	}
	if err != nil {
		c.release(context.WithoutCancel(ctx), reservation)
		return 0, err
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, pin.Relayed()...)
	process, err := c.start(ctx, node, reservation, limits)
	if err != nil {
		signal.Stop(signals)
		c.release(context.WithoutCancel(ctx), reservation)
		return 0, err
	}
	ctx = context.WithoutCancel(ctx)
	exit := c.supervise(ctx, process, limits, plan, reservation, signals)
	signal.Stop(signals)
	if process.OutOfMemory() {
		c.Warn("the kernel killed a process of the command for want of memory")
	}
	left := c.leftovers()
	process.Close()
	if len(left) > 0 {
		c.Warn(fmt.Sprintf("the command left processes behind, such as %d; the agent releases %s once they are gone", left[0], reservation.GetName()))
	} else {
		c.release(ctx, reservation)
	}
	return exit, nil
}

func (c *Command) start(ctx context.Context, node *pb.Node, reservation *pb.Reservation, limits pin.Limits) (*pin.Process, error) {
	grants := reservation.GetMembers()[0].GetContainers()[0].GetDevices()
	gpus, err := pin.GPUEnvironment(node.GetMachine().GetDevices(), grants)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(os.Environ(), pin.IsGPUVariable)
	env = append(append(env, gpus...), c.mark.Variable(), "TOPOPLACE_RESERVATION="+reservation.GetName())
	process, err := c.startMarked(func() *exec.Cmd {
		cmd := exec.Command(c.Args[0], c.Args[1:]...)
		cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, c.Stdin, c.Stdout, c.Stderr
		return cmd
	}, limits)
	if _, unrunnable := errors.AsType[*os.PathError](err); unrunnable {
		return nil, &StartError{err}
	} else if err != nil {
		return nil, err
	}
	c.Inform(describe(reservation, limits, process, gpus))
	if process.NoMemoryPolicy != nil && !process.Cgroup.Has("cpuset.mems") && len(node.GetMachine().GetNumaNodes()) > 1 {
		c.Warn(fmt.Sprintf("memory is not bound to its NUMA nodes: %v", process.NoMemoryPolicy))
	}
	return process, nil
}

// marking guards the limit that carries a mark, which all of a process's goroutines share.
var marking sync.Mutex

func (c *Command) adopt(role job.Role) error {
	marking.Lock()
	defer marking.Unlock()
	return c.mark.Adopt(role)
}

// startMarked takes on the command's role for as long as it takes to hand that down. Run has warned of any failure to.
func (c *Command) startMarked(command func() *exec.Cmd, limits pin.Limits) (*pin.Process, error) {
	marking.Lock()
	defer marking.Unlock()
	role := job.Exclusive
	if limits.Shared {
		role = job.Shared
	}
	_ = c.mark.Adopt(role)
	defer func() { _ = c.mark.Adopt(job.Wrapper) }()
	return pin.Start(command, limits)
}

// supervise passes signals on until the command ends, and returns its status.
func (c *Command) supervise(ctx context.Context, process *pin.Process, limits pin.Limits, plan *enforce.Plan, reservation *pb.Reservation, signals <-chan os.Signal) int {
	ctx, ended := context.WithCancel(ctx)
	go func() {
		defer ended()
		_ = process.Wait() // ProcessState says how it ended.
	}()
	var followers sync.WaitGroup
	followers.Go(func() { c.stopWhenDue(ctx, reservation) })
	if limits.Shared {
		followers.Go(func() { c.reconcile(ctx, plan, limits) })
	}
	for {
		select {
		case sig := <-signals:
			process.Relay(sig)
		case <-ctx.Done():
			followers.Wait()
			if wait, ok := process.ProcessState.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
				return 128 + int(wait.Signal())
			}
			return process.ProcessState.ExitCode()
		}
	}
}

// leftovers returns the command's processes that still run a second after it ended. Only
// two empty scans in a row count, since one can miss a process that forks and exits.
func (c *Command) leftovers() []int {
	deadline := time.Now().Add(time.Second)
	for emptyScans := 0; emptyScans < 2; time.Sleep(20 * time.Millisecond) {
		pids, _ := c.processes.Marked(c.mark) // The table was readable when the job was reserved.
		switch {
		case len(pids) == 0:
			emptyScans++
		case time.Now().After(deadline):
			return pids
		default:
			emptyScans = 0
		}
	}
	return nil
}

func (c *Command) release(ctx context.Context, r *pb.Reservation) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	for {
		_, err := c.Client.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
		if err == nil || status.Code(err) == codes.NotFound || client.ErrorReason(err) == pb.ErrorReason_GUARD_MISMATCH {
			return
		}
		if !client.Retryable(err) || !sleep(ctx, 250*time.Millisecond) {
			c.Warn(fmt.Sprintf("could not release %s, which is left to the agent: %s", r.GetName(), reason(err)))
			return
		}
	}
}

// sleep waits, and returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func reason(err error) string {
	if status.Code(err) == codes.Unavailable && client.ErrorReason(err) == pb.ErrorReason_ERROR_REASON_UNSPECIFIED {
		return "the server cannot be reached"
	}
	return status.Convert(err).Message()
}
