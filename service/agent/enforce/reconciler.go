// Package enforce makes a direct node match the ledger.
//
// The Reconciler follows the node's Plan. In each round it moves commands and
// containers to their CPUs, measures what ordinary work uses, squeezes reclaimable
// work into the rest, and divides the caches. A round needs only the last plan, so
// all of that goes on while the server is away.
//
// The agent runs one Reconciler for the whole node. It may lack the rights to move
// a user's processes, so each wrapper runs one too, for its own command alone.
//
// Package wrapper starts a command inside a reservation, pin confines it, and job
// recognizes its processes. Package nri does all three for containers. The Sweeper
// ends what is left when a wrapper has died.
package enforce

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/client"
)

// Task is the running processes of one member.
type Task struct {
	*Member
	// Cgroup is empty where they have none of their own.
	Cgroup cgroup.Dir
	// PIDs is set for a command.
	PIDs []int
	// elsewhere is set where another Reconciler looks after the task.
	elsewhere bool
}

// Threads lists the task's threads.
func (t Task) Threads() []int {
	if t.Cgroup != "" {
		return t.Cgroup.Threads()
	}
	return job.Processes().Threads(t.PIDs...)
}

// Containers places a container runtime's containers.
type Containers interface {
	// Follow is given each plan as soon as it arrives, even during a round.
	Follow(*Plan)
	// Apply puts the containers in place. It returns the plan that is in force, which may be nil, or one from before a restart.
	Apply() (*Plan, []Task, error)
	// Changes signals when a container has started or stopped.
	Changes() <-chan struct{}
}

// Caches divides the L3 caches and the memory bandwidth among tasks.
type Caches interface {
	Apply(*Plan, []Task) error
}

// Reconciler holds a node's processes to its plan. Containers, Meter and Caches may be nil.
type Reconciler struct {
	Client *client.Client
	Node   string
	// Interval lies between rounds while nothing changes.
	Interval   time.Duration
	Commands   Commands
	Containers Containers
	Meter      *Meter
	Caches     Caches
	// Watched is told how each attempt to follow the server goes, and Applied how each round does.
	Watched, Applied func(error)

	plan      atomic.Pointer[Plan]
	following atomic.Bool
}

// Following reports whether the server's changes arrive as they are made.
func (r *Reconciler) Following() bool { return r.following.Load() }

// Run reconciles until ctx ends, starting from a plan that may be nil.
func (r *Reconciler) Run(ctx context.Context, first *Plan) {
	r.plan.Store(first)
	planned := make(chan struct{}, 1)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { r.follow(ctx, planned) })
	var containers <-chan struct{}
	if r.Containers != nil {
		containers = r.Containers.Changes()
	}
	ticker := time.NewTicker(r.Interval)
	defer ticker.Stop()
	for due := true; ; {
		r.Applied(r.round(due))
		due = false
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			due = true
		case <-planned:
		case <-containers:
		}
	}
}

// round measures only when due, since CPU use over a moment says nothing.
func (r *Reconciler) round(due bool) error {
	plan := r.plan.Load()
	var tasks []Task
	var errContainers, errSqueeze, errCaches error
	if r.Containers != nil {
		plan, tasks, errContainers = r.Containers.Apply()
	}
	if plan == nil {
		return errContainers
	}
	commands, errCommands := r.Commands.apply(plan)
	tasks = append(tasks, commands...)
	if due && r.Meter != nil {
		errSqueeze = squeeze(plan, r.Meter.measure(plan, tasks, time.Now()))
	}
	if r.Caches != nil {
		errCaches = r.Caches.Apply(plan, tasks)
	}
	return errors.Join(errContainers, errCommands, errSqueeze, errCaches)
}

func (r *Reconciler) follow(ctx context.Context, planned chan<- struct{}) {
	initial := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 1500 * time.Millisecond, Steps: math.MaxInt}
	for backoff := initial; ; {
		err := watch(ctx, r.Client, r.Node, func(plan *Plan) bool {
			backoff = initial
			r.following.Store(true)
			r.Watched(nil)
			// A server that has lost the node says nothing about what runs on it.
			if plan == nil {
				return true
			}
			r.plan.Store(plan)
			if r.Containers != nil {
				r.Containers.Follow(plan)
			}
			select {
			case planned <- struct{}{}:
			default:
			}
			return true
		})
		r.following.Store(false)
		if ctx.Err() != nil {
			return
		}
		r.Watched(err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff.Step()):
		}
	}
}

// CurrentPlan reads a node's plan once.
func CurrentPlan(ctx context.Context, c *client.Client, node string) (current *Plan, err error) {
	err = watch(ctx, c, node, func(plan *Plan) bool {
		current = plan
		return false
	})
	if err == nil && current == nil {
		err = fmt.Errorf("the server no longer has the hardware of node %s", node)
	}
	return current, err
}

func watch(ctx context.Context, c *client.Client, node string, yield func(*Plan) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.WatchNode(ctx, &pb.WatchNodeRequest{Name: node})
	if err != nil {
		return err
	}
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		plan, err := planOf(message)
		if err != nil || !yield(plan) {
			return err
		}
	}
}
