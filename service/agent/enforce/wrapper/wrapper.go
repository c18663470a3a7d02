// Package wrapper runs a command inside a reservation on this machine.
//
// The reservation is active, not a hold, so the command needs no server once it
// has started. It is released only when none of the command's processes is
// left; whatever the wrapper cannot release, the agent does.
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
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/agent/enforce/pin"
	"github.com/topoplace/topoplace/service/client"
)

// Command is a program and the place that it needs.
type Command struct {
	Client pb.PlacementServiceClient
	// Node is this machine. Name is made up where it is empty.
	Node, Namespace, Name string
	// Workload has one member, given by the resources shorthand.
	Workload *pb.Workload
	// Wait waits for room, and for the server, for at most WaitTimeout if that is not zero.
	Wait        bool
	WaitTimeout time.Duration
	NoCgroup    bool

	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Inform is told what is reserved and enforced, and Warn what went wrong without stopping the command.
	Inform, Warn func(text string)

	mark      job.Mark
	processes *job.Table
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
	if err := c.mark.Adopt(); err != nil {
		c.Warn(fmt.Sprintf("cannot mark processes by their limit on file locks (%v); one that clears its environment may go unnoticed", err))
	}
	node, reservation, err := c.reserve(ctx)
	if err != nil {
		return 0, err
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, pin.Relayed()...)
	process, limits, err := c.start(ctx, node, reservation)
	if err != nil {
		signal.Stop(signals)
		c.release(context.WithoutCancel(ctx), reservation)
		return 0, err
	}
	ctx = context.WithoutCancel(ctx)
	exit := c.supervise(ctx, process, limits, reservation.GetMembers()[0], signals)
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

func (c *Command) start(ctx context.Context, node *pb.Node, reservation *pb.Reservation) (*pin.Process, pin.Limits, error) {
	member := reservation.GetMembers()[0]
	limits, err := c.limits(ctx, member)
	if err != nil {
		return nil, limits, err
	}
	grants := member.GetContainers()[0].GetDevices()
	gpus, err := pin.GPUEnvironment(node.GetMachine().GetDevices(), grants)
	if err != nil {
		return nil, limits, err
	}
	if err := ctx.Err(); err != nil {
		return nil, limits, err
	}
	env := slices.DeleteFunc(os.Environ(), pin.IsGPUVariable)
	env = append(append(env, gpus...), c.mark.Variable(), "TOPOPLACE_RESERVATION="+reservation.GetName())
	process, err := pin.Start(func() *exec.Cmd {
		cmd := exec.Command(c.Args[0], c.Args[1:]...)
		cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, c.Stdin, c.Stdout, c.Stderr
		return cmd
	}, limits)
	if _, unrunnable := errors.AsType[*os.PathError](err); unrunnable {
		return nil, limits, &StartError{err}
	} else if err != nil {
		return nil, limits, err
	}
	c.Inform(describe(reservation, limits, process, gpus))
	if process.NoMemoryPolicy != nil && !process.Cpuset && len(node.GetMachine().GetNumaNodes()) > 1 {
		c.Warn(fmt.Sprintf("memory is not bound to its NUMA nodes: %v", process.NoMemoryPolicy))
	}
	return process, limits, nil
}

// supervise passes signals on until the command ends, and returns its status.
func (c *Command) supervise(ctx context.Context, process *pin.Process, limits pin.Limits, member *pb.Member, signals <-chan os.Signal) int {
	ctx, ended := context.WithCancel(ctx)
	go func() {
		defer ended()
		_ = process.Wait() // ProcessState says how it ended.
	}()
	following := make(chan struct{})
	go func() {
		defer close(following)
		if limits.Shared {
			c.followPool(ctx, process, member, limits.CPUs)
		}
	}()
	for {
		select {
		case sig := <-signals:
			process.Relay(sig)
		case <-ctx.Done():
			<-following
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
	for emptyScans := 0; emptyScans < 2; emptyScans++ {
		time.Sleep(10 * time.Millisecond)
		pids, _ := c.processes.Marked(c.mark) // The table was readable when the job was reserved.
		if len(pids) > 0 && time.Now().After(deadline) {
			return pids
		}
		if len(pids) > 0 {
			emptyScans = -1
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
