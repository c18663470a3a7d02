package fit

import (
	"github.com/topoplace/topoplace/service/fit/totals"
	"github.com/topoplace/topoplace/service/fleet"
)

// totalsKind is a node that was imported without hardware. It may have totals for each NUMA node.
type totalsKind struct{}

func (totalsKind) compile(n *fleet.Node) error {
	n.Supply.MaxPods = fleet.NoPodLimit
	if n.Zones == nil {
		return nil
	}
	n.Traits = fleet.Traits{PinsCPU: true, PinsMemory: true, Policy: fleet.Alignment(n.Zones.Policy), PodScope: n.Zones.Scope == fleet.ScopePod}
	if len(n.Cluster.Allocatable) == 0 {
		for _, zone := range n.Zones.List {
			n.Supply.Totals = n.Supply.Totals.Plus(zone.Allocatable)
		}
	}
	return nil
}

func (totalsKind) fit(n *fleet.NodeState, s *fleet.Shape, _ Preference) (fleet.Allocation, *fleet.Refusal) {
	return totals.Predict(n, s)
}

func (totalsKind) assign(*fleet.NodeState, *fleet.Shape, fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseNoTopology,
		Message: "the node was imported without its hardware, so CPUs, NUMA nodes and devices cannot be named"}
}

func (totalsKind) advice(_ *fleet.Node, s *fleet.Shape) []string { return shapeAdvice(s) }

func (totalsKind) pins(n *fleet.Node, s *fleet.Shape, resource string) bool {
	return kubeletPins(n, s, resource)
}

func (totalsKind) followsTotals(n *fleet.NodeState, s *fleet.Shape) bool {
	return n.Zones == nil || asksOnlyAmounts(s) && s.QoS != fleet.Guaranteed
}

func (totalsKind) dependsOnOrder(*fleet.NodeState, *fleet.Shape) bool { return false }
