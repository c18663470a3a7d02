// Package agent keeps a server informed about one node.
//
// It reports the hardware when it changes, and otherwise sends heartbeats. On a
// kubelet node it adds what the kubelet has handed out. On a direct node it
// runs package enforce, and adds what that finds: the CPU and memory that ordinary work uses, GPUs
// in use outside any reservation, and containers that ran unpinned. Either side may
// restart at any time.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// Agent reports one node. Observer, GPUs, Containers, Meter and Caches may be nil.
type Agent struct {
	Client  *client.Client
	Node    string
	Version string
	BootID  string
	// Describe returns the node as it is. The agent fills in the interval and the boot id.
	Describe func(context.Context) (*fleet.Report, error)
	// Interval lies between heartbeats, and DiscoverInterval between calls of Describe.
	Interval, DiscoverInterval time.Duration
	// Observer, on a kubelet node, supplies the devices and the allocations.
	Observer Observer
	// GPUs, on a direct node, is asked for the processes on GPUs.
	GPUs enforce.GPUs
	// Containers, on an NRI node, is the runtime's plugin. Meter and Caches serve any direct node's reconciler.
	Containers Containers
	Meter      *enforce.Meter
	Caches     enforce.Caches
	Probes     Probes
	Log        *slog.Logger
}

// Containers places the containers of an NRI node.
type Containers interface {
	enforce.Containers
	// Run stays connected to the runtime until the context ends, and Pods fails while it is not.
	Run(context.Context)
	Pods() ([]*pb.PinnedPod, error)
}

// UnfitError is returned by Describe for a node that the agent would harm. It ends the agent at any time.
type UnfitError struct{ Reason string }

func (e *UnfitError) Error() string { return e.Reason }

// Observer reads what a kubelet has to give and has given.
type Observer interface {
	Read(context.Context) (*observe.State, error)
	// Changes signals whenever a Read may give something new, until the context ends.
	Changes(context.Context) <-chan struct{}
}

// Hostname returns the name that a node has unless given another. It is the kubelet's default too.
func Hostname() string {
	name, _ := os.Hostname() // Without one, the server asks for a name.
	return strings.ToLower(name)
}

// Run reports until ctx ends, and then returns nil. It fails only if the node
// cannot be described at the start or turns out to be unfit, or the server refuses
// its first report for a reason that waiting will not cure.
func (a *Agent) Run(ctx context.Context) error {
	var enforcers sync.WaitGroup
	defer enforcers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	report, err := a.Describe(ctx)
	if err != nil {
		return err
	}
	s := &session{Agent: a, report: report}
	// These start before the server is reached, since containers must be placed while it is away.
	if report.Kubelet == nil {
		s.reconciler = a.newReconciler()
		enforcers.Go(func() { s.reconciler.Run(ctx, nil) })
	}
	if a.Containers != nil {
		enforcers.Go(func() { a.Containers.Run(ctx) })
	}
	// Discovery and nvidia-smi can take many seconds, which must not delay a heartbeat.
	reports := poll(ctx, a.Log, "discovery", a.DiscoverInterval, a.DiscoverInterval, a.Describe)
	var changes <-chan struct{}
	var foreign <-chan []fleet.ForeignUse
	if a.Observer != nil {
		changes = a.Observer.Changes(ctx)
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	// The delay grows to at most one interval, jitter included, since a restarted
	// server soon marks a node stale that it has not heard from.
	backoff := wait.Backoff{Duration: min(100*time.Millisecond, a.Interval/2), Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: a.Interval / 2}
	retryDelay, failing := backoff.DelayFunc(), false
	failures := failureLog{log: a.Log, what: "reporting"}
	for {
		a.Probes.turned("reporting", a.Interval)
		due := false
		select {
		case <-ctx.Done():
			return nil
		case <-timer.C:
			due = true
		case s.report = <-reports:
		case s.foreign = <-foreign:
			s.foreignKnown = true
		case <-changes:
		}
		if !due && failing && !s.kubeletDown {
			continue // A change does not cut the back-off short, unless it is the kubelet that is awaited.
		}
		err := s.sync(ctx, due || failing)
		if ctx.Err() != nil {
			continue
		}
		if !s.accepted && isPermanent(err) {
			return fmt.Errorf("reporting node %s: %w", a.Node, err)
		}
		if _, unfit := errors.AsType[*UnfitError](err); unfit {
			return err
		}
		failures.record(err)
		a.Probes.recordReport(err)
		switch {
		case err != nil:
			failing = true
			timer.Reset(retryDelay())
		case due || failing:
			retryDelay, failing = backoff.DelayFunc(), false
			// Each heartbeat is a little early at random, so that a fleet's do not all arrive together.
			timer.Reset(a.Interval - rand.N(a.Interval/10+1))
		}
		if foreign == nil && s.accepted && report.Kubelet == nil {
			sweeper := &enforce.Sweeper{Client: a.Client, Node: a.Node, Processes: job.Processes(), GPUs: a.GPUs, Log: a.Log}
			foreign = poll(ctx, a.Log, "checking commands and GPUs", 0, a.Interval, sweeper.Sweep)
		}
	}
}

func (a *Agent) newReconciler() *enforce.Reconciler {
	interval := min(time.Second, a.Interval)
	watches, rounds := failureLog{log: a.Log, what: "following the node's plan"}, failureLog{log: a.Log, what: "enforcing"}
	r := &enforce.Reconciler{
		Client: a.Client, Node: a.Node, Interval: interval, Containers: a.Containers, Meter: a.Meter, Caches: a.Caches, Watched: watches.record,
	}
	r.Applied = func(err error) {
		rounds.record(err)
		a.Probes.turned("enforcing", interval)
	}
	return r
}

// isPermanent reports whether the server would refuse the same call again.
func isPermanent(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented:
		return true
	default:
		return false
	}
}

// poll sends the results of read, first after a delay and then at an interval, until ctx ends.
func poll[T any](ctx context.Context, log *slog.Logger, what string, delay, interval time.Duration, read func(context.Context) (T, error)) <-chan T {
	results := make(chan T)
	go func() {
		failures := failureLog{log: log, what: what}
		for ; ; delay = interval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
			}
			result, err := read(ctx)
			if ctx.Err() != nil {
				return
			}
			failures.record(err)
			if err == nil {
				select {
				case results <- result:
				case <-ctx.Done():
				}
			}
		}
	}()
	return results
}

// failureLog logs a lasting failure when it starts, changes and ends, rather than at every retry.
type failureLog struct {
	log        *slog.Logger
	what, last string
}

func (t *failureLog) record(err error) {
	switch {
	case err == nil && t.last != "":
		t.log.Info(t.what + " works again")
		t.last = ""
	case err != nil && err.Error() != t.last:
		t.log.Warn(t.what+" failed; retrying", "error", err)
		t.last = err.Error()
	}
}
