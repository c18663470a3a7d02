package fit

import (
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
)

// directKind is a node where topoplace chooses the CPUs, memory and devices.
type directKind struct{}

func (directKind) compile(n *fleet.Node) (err error) {
	n.Traits = fleet.Traits{Steerable: true, PinsCPU: true, PinsMemory: true}
	n.Supply, err = direct.Supply(n.Report)
	return err
}

func (directKind) fit(n *fleet.NodeState, s *fleet.Shape, p Preference) (fleet.Allocation, *fleet.Refusal) {
	a, refusal := direct.Solve(n, s, p)
	MarkProvisional(n.Node, &a)
	return a, refusal
}

func (directKind) assign(n *fleet.NodeState, s *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	assigned, refusal := direct.Assign(n, s, a)
	MarkProvisional(n.Node, &assigned)
	return assigned, refusal
}

func (directKind) advice(n *fleet.Node, s *fleet.Shape) []string {
	advice := shapeAdvice(s)
	if s.Alignment.Strict() && s.ExclusiveCPUs == 0 && s.SharedMilliCPU > 0 {
		advice = append(advice, "the member shares the CPUs of its NUMA nodes; for its own, set requests equal to limits and ask for whole CPUs")
	}
	threads := len(n.Machine.CPUs) / len(n.Machine.Cores)
	if threads > 1 && s.ExclusiveCPUs%threads != 0 && s.WholeCores {
		advice = append(advice, fmt.Sprintf("cores have %d threads here, so wholeCores holds %s idle", threads,
			fleet.Describe(fleet.ResourceCPU, int64(threads-s.ExclusiveCPUs%threads)*fleet.Whole)))
	}
	return advice
}

// shapeAdvice warns of what has no effect, whatever the node.
func shapeAdvice(s *fleet.Shape) (advice []string) {
	needsOwnCPUs := func(field string, given bool) {
		if given && s.ExclusiveCPUs == 0 {
			advice = append(advice, field+" has no effect: only a Guaranteed member with whole CPUs gets CPUs of its own")
		}
	}
	needsOwnCPUs("wholeCores", s.WholeCores)
	needsOwnCPUs("wholeL3", s.WholeL3)
	needsOwnCPUs("cpuKind", s.CPUKind != "")
	return advice
}

func (directKind) pins(_ *fleet.Node, s *fleet.Shape, resource string) bool {
	return s.Pinned() || fleet.IsHugepages(resource)
}

func (directKind) followsTotals(n *fleet.NodeState, s *fleet.Shape) bool {
	// Shared CPU that is booked on a NUMA node can leave fractions there that no exclusive CPU fits in.
	booksCPU := func(booked fleet.Resources) bool { return booked.Get(fleet.ResourceCPU) > 0 }
	return asksOnlyAmounts(s) && (!s.Pinned() || s.SharedMilliCPU == 0 && !slices.ContainsFunc(n.Used.Booked, booksCPU))
}

func (directKind) dependsOnOrder(n *fleet.NodeState, s *fleet.Shape) bool {
	m := n.Machine
	switch {
	case slices.ContainsFunc(s.Pairings, func(p fleet.Pairing) bool { return p.Required }), s.WholeL3 && differInSize(m.L3Groups), s.CacheWays > 0:
		return true
	case slices.ContainsFunc(s.LinkedDevices, func(resource string) bool { return m.PoolOf(resource).PartlyLinked && m.PoolOf(resource).MostPeers > 1 }):
		return true
	case len(m.Cells) == 1:
		return false
	case s.ExclusiveCPUs > 0 && s.SharedMilliCPU > 0 && s.Alignment != fleet.AlignSingleNUMANode, s.WholeCores && differInSize(m.Cores):
		return true
	case !s.Alignment.Strict():
		return false
	}
	for _, want := range s.Peak {
		if slices.ContainsFunc(m.Pool(want.Resource), func(device int) bool { return m.DeviceCells[device].Len() != 1 }) {
			return true
		}
	}
	return s.Alignment == fleet.AlignSingleSocket && m.HomedCells() != m.AllCells()
}

func differInSize(groups []fleet.CPUGroup) bool {
	return slices.ContainsFunc(groups, func(g fleet.CPUGroup) bool { return g.CPUs.Len() != groups[0].CPUs.Len() })
}
