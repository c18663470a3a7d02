package simulate

import (
	"context"
	"fmt"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Policy is a way to choose a node.
type Policy string

// The policies.
const (
	// Pack is the default strategy, learning the mix as it goes.
	Pack Policy = "pack"
	// BestFit is Pack with nothing learned: the fullest place that fits.
	BestFit Policy = "best-fit"
	Spread  Policy = "spread"
	// Totals sees only each node's totals and prefers the least allocated, as
	// kube-scheduler does. The node then admits the pod or rejects it.
	Totals Policy = "totals"
)

// Policies lists them all.
var Policies = []Policy{Pack, BestFit, Spread, Totals}

// A scheduler runs one policy on a fleet of its own.
type scheduler struct {
	scenario *Scenario
	policy   Policy
	real     *place.Fleet
	// seen is the fleet that choices are made on. It is real, except under Totals.
	seen      *place.Fleet
	workloads map[Pod]*fleet.Workload
}

// running is a pod that has started, in the real fleet and in the one that is seen.
type running struct {
	real, seen *fleet.Member
}

type outcome int

const (
	started outcome = iota
	// refused found no node.
	refused
	// rejected was sent to a node that would not admit it.
	rejected
)

func newScheduler(s *Scenario, empty *place.Snapshot, policy Policy) (*scheduler, error) {
	sched := &scheduler{scenario: s, policy: policy, real: empty.Fork(), workloads: map[Pod]*fleet.Workload{}}
	switch policy {
	case Pack, BestFit, Spread:
		sched.seen = sched.real
	case Totals:
		flat, err := totalsOnly(empty)
		if err != nil {
			return nil, err
		}
		sched.seen = flat
	default:
		return nil, fmt.Errorf("there is no policy %q; choose from %v", policy, Policies)
	}
	return sched, nil
}

func (s *scheduler) workload(p Pod) *fleet.Workload {
	p.Arrives, p.Leaves = 0, 0
	if s.workloads[p] == nil {
		strategy := fleet.StrategyPack
		if s.policy == Spread || s.policy == Totals {
			strategy = fleet.StrategySpread
		}
		s.workloads[p] = s.scenario.workload(p, strategy)
	}
	return s.workloads[p]
}

func (s *scheduler) start(ctx context.Context, p Pod) (running, outcome) {
	w := s.workload(p)
	if s.seen != s.real {
		p.GPUMilli *= fleet.Whole // In the units of totalsOnly.
	}
	answer := s.seen.Place(ctx, place.Request{Workload: s.workload(p)})
	if answer.NoFit != nil {
		return running{}, refused
	}
	r := running{real: answer.Members[0], seen: answer.Members[0]}
	if s.seen != s.real {
		allocation, refusal := fit.Member(s.real.Node(r.seen.Node), w.Groups[0].Shape, fit.Preference{})
		if refusal != nil {
			return running{}, rejected
		}
		r.real = &fleet.Member{Workload: w, Node: r.seen.Node, Allocation: allocation}
		s.seen.Add(r.seen)
	}
	s.real.Add(r.real)
	if s.policy == Pack {
		s.real.Learn(w)
	}
	return r, started
}

func (s *scheduler) stop(r running) {
	s.real.Remove(r.real)
	if s.seen != s.real {
		s.seen.Remove(r.seen)
	}
}
