package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// lend places a reclaimable member. That is a matter of amounts on every kind of node, since no kubelet pins such a pod.
// With single-numa-node it takes the one of some cells that has most to spare.
func lend(n *fleet.NodeState, s *fleet.Shape, among fleet.CellMask) (fleet.Allocation, *fleet.Refusal) {
	if refusal := n.CheckTotals(s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	a := fleet.Allocation{Containers: s.BareContainers(), Reached: fleet.AlignNone, Origin: fleet.Predicted, Certainty: fleet.CertaintyTotals}
	if n.Machine != nil {
		a.Certainty = fleet.CertaintyExact
	}
	if n.Steerable {
		a.Origin = fleet.Granted
	}
	if !s.Alignment.Strict() {
		return a, nil
	}
	if !n.Steerable {
		return fleet.Allocation{}, fleet.Unaligned(s.Alignment, "only a direct node ties reclaimable work to a NUMA node")
	}
	best, most := 0, int64(0)
	for cell := range (among & n.Machine.AllCells()).All() {
		if room := lendingRoomIn(n, s, cell); room > most {
			best, most = cell, room
		}
	}
	if most == 0 {
		return fleet.Allocation{}, fleet.Unaligned(s.Alignment, "no NUMA node can lend all that it asks for")
	}
	a.NUMA, a.Reached = []int{n.Machine.NUMANodes[best].ID}, fleet.AlignSingleNUMANode
	for i := range a.Containers {
		a.Containers[i].MemoryNUMA = a.NUMA
	}
	for _, amount := range s.Peak {
		if fleet.IsReclaimable(amount.Resource) {
			a.Book(a.NUMA[0], amount.Resource, amount.Value)
		}
	}
	return a, nil
}

// lendingRoomIn counts the reclaimable members of a shape that one cell could still lend to.
func lendingRoomIn(n *fleet.NodeState, s *fleet.Shape, cell int) int64 {
	if n.LendableIn(cell, fleet.ResourceCPU) == 0 || n.LendableIn(cell, fleet.ResourceMemory) == 0 {
		return 0 // Even a member that asks for only one of them needs both to run.
	}
	room := int64(fleet.NoPodLimit)
	for _, resource := range fleet.LentResources {
		if need := s.Peak.Get(fleet.Reclaimable(resource)); need > 0 {
			room = min(room, max(0, n.LendableIn(cell, resource)-n.LentIn(cell, resource))/need)
		}
	}
	return room
}

// assignLent is lend on the NUMA nodes that an assignment names.
func assignLent(n *fleet.NodeState, s *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	if !a.CPUs.IsEmpty() || len(a.Devices) > 0 || !s.Alignment.Strict() || n.Machine == nil {
		return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseAssignment,
			Message: "reclaimable work holds no CPUs or devices, and has a NUMA node only with single-numa-node"}
	}
	return lend(n, s, n.Machine.CellsOf(a.MemoryNUMA))
}

// Overdrawn returns those of a node's reclaimable members that it can no longer lend to.
// They are given in the order of their claim to stay, and each stays if it fits beside those before it.
func Overdrawn(n *fleet.NodeState, borrowers []*fleet.Member) (over []*fleet.Member) {
	var lent fleet.Resources
	lentIn := map[int]fleet.Resources{}
	exceeds := func(more, held fleet.Resources, lendable func(resource string) int64) bool {
		return slices.ContainsFunc(more, func(a fleet.Amount) bool {
			return fleet.IsReclaimable(a.Resource) && held.Get(a.Resource)+a.Value > lendable(fleet.Ordinary(a.Resource))
		})
	}
	exceedsCell := func(use fleet.NUMAUse) bool {
		if n.Machine == nil {
			return false
		}
		cell, known := n.Machine.Cell(use.NUMA)
		return known && exceeds(use.Resources, lentIn[use.NUMA], func(resource string) int64 { return n.LendableIn(cell, resource) })
	}
	for _, m := range borrowers {
		if exceeds(m.Shape().Peak, lent, n.Lendable) || slices.ContainsFunc(m.Booked, exceedsCell) {
			over = append(over, m)
			continue
		}
		lent = lent.Plus(m.Shape().Peak)
		for _, use := range m.Booked {
			lentIn[use.NUMA] = lentIn[use.NUMA].Plus(use.Resources)
		}
	}
	return over
}
