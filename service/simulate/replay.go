package simulate

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Scenario is a fleet and the pods to offer it. A pod that does not start is dropped.
type Scenario struct {
	// Fleet, which must be empty, takes the place of Nodes, Sockets and TopologyPolicy.
	Fleet *place.Snapshot
	Nodes []Node
	// Sockets divides every machine evenly.
	Sockets int
	// TopologyPolicy makes every node a kubelet node with static CPU and memory. Empty gives direct nodes.
	TopologyPolicy string
	// Pods returns the trace for a seed.
	Pods func(seed int) []Pod
	// Departures replays the trace by its times. Otherwise it is shuffled, no
	// pod leaves, and pods arrive until they ask for Arrived times the fleet's GPUs.
	Departures bool
	Arrived    float64
}

// EarlyShare is the share of the fleet's GPUs asked for, below which a refusal counts as early.
const EarlyShare = 0.9

// curvePoints is the number of steps in a result's curve.
const curvePoints = 130

// Result is one policy's outcome, as the mean over the seeds.
type Result struct {
	Policy Policy
	Nodes  int
	// Allocated is the share of GPUs in use: at the end, or with departures the mean over time.
	Allocated float64
	// Lowest and Highest are the range of Allocated over the seeds.
	Lowest, Highest float64
	// Offered counts pods. Each Started, was Refused for want of a node, or
	// was Rejected by the node that it was sent to.
	Offered, Started, Refused, Rejected float64
	// StartedByGPUs and OfferedByGPUs count the pods that ask for several GPUs, by how many.
	StartedByGPUs, OfferedByGPUs map[int]float64
	// EarlyLarge counts pods of several GPUs that arrived before EarlyShare was
	// asked for, and EarlyLargeLost those of them that did not start.
	EarlyLarge, EarlyLargeLost float64
	// Curve is the share of GPUs in use at even steps of arrived demand, or of time.
	Curve [curvePoints + 1]float64
}

// Run replays the scenario under each policy, for seeds from 1. It calls
// progress now and then with the share of the work done.
func (s *Scenario) Run(ctx context.Context, policies []Policy, seeds int, progress func(done float64)) ([]Result, error) {
	empty, err := s.emptyFleet()
	if err != nil {
		return nil, err
	}
	var capacity int64
	for _, n := range empty.Nodes {
		capacity += n.Supply.Totals.Get(gpuResource)
	}
	results := make([]Result, len(policies))
	for i, policy := range policies {
		results[i] = Result{Policy: policy, Nodes: len(empty.Nodes), Lowest: 1, StartedByGPUs: map[int]float64{}, OfferedByGPUs: map[int]float64{}}
	}
	for seed := range seeds {
		pods, err := s.arrivals(seed+1, capacity)
		if err != nil {
			return nil, err
		}
		for i, policy := range policies {
			sched, err := newScheduler(s, empty, policy)
			if err != nil {
				return nil, err
			}
			r := replay{scheduler: sched, result: &results[i], weight: 1 / float64(seeds), capacity: float64(capacity)}
			r.run(ctx, pods, func(done float64) {
				progress((float64(seed*len(policies)+i) + done) / float64(seeds*len(policies)))
			})
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

func (s *Scenario) arrivals(seed int, capacity int64) ([]Pod, error) {
	pods := s.Pods(seed)
	switch {
	case capacity == 0:
		return nil, errors.New("no node has a GPU, and results are shares of the fleet's GPUs")
	case gpuDemand(pods) == 0:
		return nil, errors.New("no pod asks for a GPU, and results are shares of the fleet's GPUs")
	case !s.Departures:
		return resample(pods, int64(s.Arrived*float64(capacity)), newRandom(seed)), nil
	}
	pods = slices.SortedStableFunc(slices.Values(pods), func(a, b Pod) int { return cmp.Compare(a.Arrives, b.Arrives) })
	if pods[0].Arrives == pods[len(pods)-1].Arrives {
		return nil, errors.New("replaying with departures needs pods with different values of creation_time")
	}
	return pods, nil
}

// A replay is one policy on one seed's arrivals. It adds its share to a result.
type replay struct {
	*scheduler
	result           *Result
	weight, capacity float64

	// wanted is what the pods that have arrived and not left ask for, started or not.
	wanted, allocated int64
	// leaving is sorted with the next to leave last.
	leaving []departure
	// The clock runs from 0 to 1: in arrived demand, or with departures in time.
	clock, busy float64
	plotted     int
}

type departure struct {
	pod     Pod
	running running
}

func (r *replay) run(ctx context.Context, pods []Pod, progress func(float64)) {
	first, span := pods[0].Arrives, float64(pods[len(pods)-1].Arrives-pods[0].Arrives)
	total := float64(gpuDemand(pods))
	for i, p := range pods {
		if i%256 == 0 {
			if ctx.Err() != nil {
				return
			}
			progress(float64(i) / float64(len(pods)))
		}
		if !r.scenario.Departures {
			r.arrive(ctx, p)
			r.advance(float64(r.wanted) / total)
			continue
		}
		for last := len(r.leaving) - 1; last >= 0 && r.leaving[last].pod.Leaves <= p.Arrives; last-- {
			r.advance(float64(r.leaving[last].pod.Leaves-first) / span)
			r.leave(r.leaving[last])
			r.leaving = r.leaving[:last]
		}
		r.advance(float64(p.Arrives-first) / span)
		r.arrive(ctx, p)
	}
	progress(1)
	allocated := r.share()
	if r.scenario.Departures {
		allocated = r.busy
	}
	r.result.Allocated += r.weight * allocated
	r.result.Lowest, r.result.Highest = min(r.result.Lowest, allocated), max(r.result.Highest, allocated)
}

func (r *replay) share() float64 { return float64(r.allocated) / r.capacity }

func (r *replay) advance(to float64) {
	r.busy += (to - r.clock) * r.share()
	r.clock = to
	for ; r.plotted <= curvePoints && float64(r.plotted) <= to*curvePoints; r.plotted++ {
		r.result.Curve[r.plotted] += r.weight * r.share()
	}
}

func (r *replay) arrive(ctx context.Context, p Pod) {
	early := float64(r.wanted) < EarlyShare*r.capacity
	r.wanted += p.GPUMilli
	pod, outcome := r.start(ctx, p)
	r.count(p, outcome, early)
	if outcome == started {
		r.allocated += p.GPUMilli
	}
	if r.scenario.Departures && p.Leaves >= p.Arrives {
		at, _ := slices.BinarySearchFunc(r.leaving, p.Leaves, func(d departure, leaves int64) int { return cmp.Compare(leaves, d.pod.Leaves) })
		r.leaving = slices.Insert(r.leaving, at, departure{p, pod})
	}
}

func (r *replay) leave(d departure) {
	r.wanted -= d.pod.GPUMilli
	if d.running.real != nil {
		r.allocated -= d.pod.GPUMilli
		r.stop(d.running)
	}
}

func (r *replay) count(p Pod, o outcome, early bool) {
	result := r.result
	result.Offered += r.weight
	switch o {
	case started:
		result.Started += r.weight
	case refused:
		result.Refused += r.weight
	case rejected:
		result.Rejected += r.weight
	}
	gpus := int(p.GPUMilli / fleet.Whole)
	if gpus < 2 {
		return
	}
	result.OfferedByGPUs[gpus] += r.weight
	if o == started {
		result.StartedByGPUs[gpus] += r.weight
	}
	if early {
		result.EarlyLarge += r.weight
		if o != started {
			result.EarlyLargeLost += r.weight
		}
	}
}
