package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/queue/model"
)

// WaitingScenario is a fleet of equal nodes, and jobs that wait until they can start.
type WaitingScenario struct {
	Nodes   []Node
	Sockets int
	// Jobs is sorted by arrival.
	Jobs []Job
	// Teams gives each team a namespace, and so a fair share.
	Teams bool
}

// WaitingPolicy is a way for jobs to wait.
type WaitingPolicy struct {
	// Retry has no line: at every change, each job that waits is tried, oldest first.
	Retry bool
	// LimitFactor gives each job a time limit of so many times its real duration. Zero gives none.
	LimitFactor float64
}

func (p WaitingPolicy) String() string {
	switch {
	case p.Retry:
		return "retry"
	case p.LimitFactor == 0:
		return "line, no limits"
	}
	return fmt.Sprintf("line, limits %gx", p.LimitFactor)
}

// LargeGPUs is the size from which a job counts as large.
const LargeGPUs = 16

// Waits sums up the waits of some jobs.
type Waits struct {
	Jobs int
	// Hours is their total, and Longest the longest, in hours.
	Hours, Longest float64
}

// Mean returns the mean wait in hours.
func (w Waits) Mean() float64 { return w.Hours / float64(max(1, w.Jobs)) }

func (w Waits) with(hours float64) Waits {
	return Waits{w.Jobs + 1, w.Hours + hours, max(w.Longest, hours)}
}

// WaitingResult is one policy's outcome.
type WaitingResult struct {
	Policy     WaitingPolicy
	All, Large Waits
	ByGPUs     map[int]Waits
	ByTeam     map[string]Waits
	// TooLarge counts the jobs that were left out, since they would not fit the empty fleet.
	TooLarge int
}

// Run replays the jobs under a policy until all have started. It calls progress now and then with the share that has arrived.
func (s *WaitingScenario) Run(ctx context.Context, policy WaitingPolicy, progress func(done float64)) (WaitingResult, error) {
	nodes, err := (&Scenario{Nodes: s.Nodes, Sockets: s.Sockets}).buildNodes()
	if err != nil {
		return WaitingResult{}, err
	}
	r := &waitingReplay{
		WaitingScenario: s, cluster: model.New(newFleet(nodes), s.Jobs[0].Arrives, queue.Options{}), empty: newFleet(nodes),
		result:    WaitingResult{Policy: policy, ByGPUs: map[int]Waits{}, ByTeam: map[string]Waits{}},
		workloads: map[Job]*fleet.Workload{}, retrying: map[int][]int{},
	}
	r.cluster.OnStart = r.started
	for next := 0; ctx.Err() == nil && (next < len(s.Jobs) || r.result.All.Jobs+r.result.TooLarge < len(s.Jobs)); {
		if next == len(s.Jobs) && len(r.ending) == 0 {
			return r.result, errors.New("some jobs never start, although the fleet is empty")
		}
		next = r.step(ctx, next)
		progress(float64(next) / float64(len(s.Jobs)))
	}
	return r.result, ctx.Err()
}

type waitingReplay struct {
	*WaitingScenario
	cluster *model.Cluster
	empty   *place.Fleet
	result  WaitingResult
	// workloads is by size and team. It has nil for what would not fit the empty fleet.
	workloads map[Job]*fleet.Workload
	// ending is sorted with the next to end last.
	ending []ending
	// retrying has, by size, the jobs that wait under Retry, oldest first.
	retrying map[int][]int
}

type ending struct {
	at  time.Time
	key fleet.Key
}

// step moves to the next moment at which jobs end or arrive, and returns the first job that has still not arrived.
func (r *waitingReplay) step(ctx context.Context, next int) int {
	var now time.Time
	if last := len(r.ending) - 1; last >= 0 && (next == len(r.Jobs) || r.ending[last].at.Before(r.Jobs[next].Arrives)) {
		now = r.ending[last].at
	} else {
		now = r.Jobs[next].Arrives
	}
	r.cluster.SetTime(now)
	for last := len(r.ending) - 1; last >= 0 && !r.ending[last].at.After(now); last-- {
		r.cluster.Release(r.ending[last].key)
		r.ending = r.ending[:last]
	}
	for ; next < len(r.Jobs) && !r.Jobs[next].Arrives.After(now); next++ {
		r.arrive(ctx, next)
	}
	if r.result.Policy.Retry {
		r.retry(ctx)
	} else {
		r.cluster.Settle(ctx)
	}
	return next
}

func (r *waitingReplay) workload(ctx context.Context, job Job) *fleet.Workload {
	kind := Job{GPUs: job.GPUs}
	if r.Teams {
		kind.Team = job.Team
	}
	w, known := r.workloads[kind]
	if !known {
		w = jobWorkload(kind.Team, job.GPUs, r.Nodes[0], r.Sockets)
		if r.empty.Place(ctx, place.Request{Workload: w}).NoFit != nil {
			w = nil
		}
		r.workloads[kind] = w
	}
	return w
}

func (r *waitingReplay) reservation(ctx context.Context, index int) *fleet.Reservation {
	job := r.Jobs[index]
	w := r.workload(ctx, job)
	limit := time.Duration(r.result.Policy.LimitFactor * float64(max(time.Second, job.Duration)))
	return &fleet.Reservation{Key: fleet.Key{Namespace: w.Namespace, Name: strconv.Itoa(index)}, Workload: w, TimeLimit: limit}
}

func (r *waitingReplay) arrive(ctx context.Context, index int) {
	switch job := r.Jobs[index]; {
	case r.workload(ctx, job) == nil:
		r.result.TooLarge++
	case r.result.Policy.Retry:
		r.retrying[job.GPUs] = append(r.retrying[job.GPUs], index)
	default:
		waiter := r.reservation(ctx, index)
		waiter.Waiting = &fleet.WaitingRequest{}
		r.cluster.Submit(waiter)
	}
}

// retry starts whatever fits, oldest first. Once a job does not fit, no other of its size will.
func (r *waitingReplay) retry(ctx context.Context) {
	sizes := slices.Collect(maps.Keys(r.retrying))
	for len(sizes) > 0 {
		size := slices.MinFunc(sizes, func(a, b int) int { return cmp.Compare(r.retrying[a][0], r.retrying[b][0]) })
		oldest := r.reservation(ctx, r.retrying[size][0])
		answer := r.cluster.Fleet.Place(ctx, place.Request{Workload: oldest.Workload, Owner: oldest.Key})
		if answer.NoFit == nil {
			oldest.Members, r.retrying[size] = answer.Members, r.retrying[size][1:]
			r.cluster.Submit(oldest)
		}
		if len(r.retrying[size]) == 0 {
			delete(r.retrying, size)
		}
		if answer.NoFit != nil || r.retrying[size] == nil {
			sizes = slices.DeleteFunc(sizes, func(other int) bool { return other == size })
		}
	}
}

func (r *waitingReplay) started(granted *fleet.Reservation) {
	index, _ := strconv.Atoi(granted.Name) // The name is the job's index.
	job, result := r.Jobs[index], &r.result
	hours := granted.Started.Sub(job.Arrives).Hours()
	result.All, result.ByGPUs[job.GPUs], result.ByTeam[job.Team] = result.All.with(hours), result.ByGPUs[job.GPUs].with(hours), result.ByTeam[job.Team].with(hours)
	if job.GPUs >= LargeGPUs {
		result.Large = result.Large.with(hours)
	}
	end := ending{granted.Started.Add(job.Duration), granted.Key}
	at, _ := slices.BinarySearchFunc(r.ending, end, func(a, b ending) int { return b.at.Compare(a.at) })
	r.ending = slices.Insert(r.ending, at, end)
}
