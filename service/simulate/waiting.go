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

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/queue/model"
	"github.com/topoplace/topoplace/service/quota"
)

// WaitingScenario is a fleet, and jobs that wait until they can start.
type WaitingScenario struct {
	// Fleet, which must be empty, takes the place of Nodes and Sockets. Changed is the fleet for a policy with WhatIf.
	Fleet, Changed *place.Snapshot
	Quotas         []*fleet.Quota
	Nodes          []Node
	Sockets        int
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
	// OwnLimits gives each job the time limit that was recorded for it.
	OwnLimits bool
	// Recorded replays nothing, and gives the waits that were recorded.
	Recorded bool
	WhatIf   bool
}

func (p WaitingPolicy) String() string {
	switch {
	case p.Retry:
		return "retry"
	case p.Recorded:
		return "recorded"
	case p.WhatIf:
		return "line, changed fleet"
	case p.OwnLimits:
		return "line"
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
	Nodes      int
	All, Large Waits
	ByGPUs     map[int]Waits
	ByTeam     map[string]Waits
	// TooLarge counts the jobs that were left out, since they would not fit the empty fleet or their quota.
	TooLarge int
}

func (r *WaitingResult) add(job Job, wait time.Duration) {
	hours := wait.Hours()
	r.All, r.ByGPUs[job.GPUs], r.ByTeam[job.Team] = r.All.with(hours), r.ByGPUs[job.GPUs].with(hours), r.ByTeam[job.Team].with(hours)
	if job.GPUs >= LargeGPUs {
		r.Large = r.Large.with(hours)
	}
}

// Run replays the jobs under a policy until all have started. It calls progress now and then with the share that has arrived.
func (s *WaitingScenario) Run(ctx context.Context, policy WaitingPolicy, progress func(done float64)) (WaitingResult, error) {
	empty, err := (&Scenario{Fleet: s.Fleet, Nodes: s.Nodes, Sockets: s.Sockets}).emptyFleet()
	if err != nil {
		return WaitingResult{}, err
	}
	if policy.WhatIf {
		empty = s.Changed
	}
	r := &waitingReplay{
		WaitingScenario: s, cluster: model.New(empty.Fork(), s.Jobs[0].Arrives, queue.Options{}), empty: empty.Fork(),
		result:    WaitingResult{Policy: policy, Nodes: len(empty.Nodes), ByGPUs: map[int]Waits{}, ByTeam: map[string]Waits{}},
		workloads: map[Job]*fleet.Workload{}, retrying: map[*fleet.Workload][]int{},
	}
	if policy.Recorded {
		for _, job := range s.Jobs {
			r.result.add(job, job.Waited)
		}
		return r.result, nil
	}
	for _, q := range s.Quotas {
		r.cluster.SetQuota(q)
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
	// workloads is by size and team, or by the recorded workload. It has nil for what would not fit the empty fleet.
	workloads map[Job]*fleet.Workload
	// ending is sorted with the next to end last.
	ending []ending
	// retrying has, by workload, the jobs that wait under Retry, oldest first.
	retrying map[*fleet.Workload][]int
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
	kind := Job{GPUs: job.GPUs, Workload: job.Workload}
	if r.Teams {
		kind.Team = job.Team
	}
	w, known := r.workloads[kind]
	if !known {
		w = job.Workload
		if w == nil {
			w = jobWorkload(kind.Team, job.GPUs, r.empty.Snapshot())
		}
		unused := quota.Account{Quota: r.cluster.Account(w.Namespace).Quota}
		if answer, _ := capacity.PlaceWithinQuota(ctx, r.empty, place.Request{Workload: w}, unused, nil); answer.NoFit != nil {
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
	if r.result.Policy.OwnLimits {
		limit = job.TimeLimit
	}
	return &fleet.Reservation{Key: fleet.Key{Namespace: w.Namespace, Name: strconv.Itoa(index)}, Workload: w, TimeLimit: limit, Creator: job.Creator}
}

func (r *waitingReplay) arrive(ctx context.Context, index int) {
	switch w := r.workload(ctx, r.Jobs[index]); {
	case w == nil:
		r.result.TooLarge++
	case r.result.Policy.Retry:
		r.retrying[w] = append(r.retrying[w], index)
	default:
		waiter := r.reservation(ctx, index)
		waiter.Waiting = &fleet.WaitingRequest{}
		r.cluster.Submit(waiter)
	}
}

// retry starts whatever fits, oldest first. Once a job does not fit, no other of its kind will.
func (r *waitingReplay) retry(ctx context.Context) {
	kinds := slices.Collect(maps.Keys(r.retrying))
	for len(kinds) > 0 {
		kind := slices.MinFunc(kinds, func(a, b *fleet.Workload) int { return cmp.Compare(r.retrying[a][0], r.retrying[b][0]) })
		oldest := r.reservation(ctx, r.retrying[kind][0])
		answer, _ := capacity.PlaceWithinQuota(ctx, r.cluster.Fleet, place.Request{Workload: kind, Owner: oldest.Key}, r.cluster.Account(kind.Namespace), nil)
		if answer.NoFit == nil {
			oldest.Members, r.retrying[kind] = answer.Members, r.retrying[kind][1:]
			r.cluster.Submit(oldest)
		}
		if len(r.retrying[kind]) == 0 {
			delete(r.retrying, kind)
		}
		if answer.NoFit != nil || r.retrying[kind] == nil {
			kinds = slices.DeleteFunc(kinds, func(other *fleet.Workload) bool { return other == kind })
		}
	}
}

func (r *waitingReplay) started(granted *fleet.Reservation) {
	index, _ := strconv.Atoi(granted.Name) // The name is the job's index.
	job := r.Jobs[index]
	r.result.add(job, granted.Started.Sub(job.Arrives))
	end := ending{granted.Started.Add(job.Duration), granted.Key}
	at, _ := slices.BinarySearchFunc(r.ending, end, func(a, b ending) int { return b.at.Compare(a.at) })
	r.ending = slices.Insert(r.ending, at, end)
}
