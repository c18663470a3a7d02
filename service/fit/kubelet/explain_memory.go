package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// describeMemory is for memory that failed in allocation, after the hint was settled.
func (a *admission) describeMemory(set *hintSet, h hint) *fleet.Refusal {
	for i := range set.supplies {
		if s := &set.supplies[i]; s.on(allCells, free) < s.need {
			refusal := fleet.Insufficient(s.resource, s.need, s.on(allCells, free), a.node.Supply.Totals.Get(s.resource))
			refusal.Message += " for pinning"
			return refusal
		}
	}
	refusal := a.describeCrowding(set)
	if h.cells != 0 && !set.isEmpty() {
		refusal = a.describeBadHint(set, h)
	}
	// A hint that is not preferred would let the memory spread, if groups did.
	grouped := slices.IndexFunc(a.memory, func(c memoryCell) bool { return c.assignments > 0 })
	if h.cells != 0 && a.memory[h.cells.First()].assignments > 0 {
		grouped = h.cells.First()
	}
	if !h.preferred && grouped >= 0 && refusal.Cause != fleet.CauseMemoryGroup {
		refusal.Message += "; it cannot spread, since "
		a.blameGroup(refusal, grouped)
	}
	return refusal
}

// describeBadHint is for memory that has room somewhere, but not where the hint sends it.
func (a *admission) describeBadHint(set *hintSet, h hint) *fleet.Refusal {
	s := &set.supplies[0]
	refusal := &fleet.Refusal{
		Cause: fleet.CauseAlignment, Resource: s.resource, Need: s.need, Free: s.on(h.cells, free),
		Message: set.what() + " must go on " + a.numaNames(h.cells),
	}
	if a.memory.conflicts(h.cells) != 0 {
		refusal.Message += ", but "
		a.blameGroup(refusal, a.memory.conflicts(h.cells).First())
	} else {
		refusal.Message += " with the rest of the pod, and too little is free there"
	}
	return refusal
}

// blameGroup ends a refusal by saying which memory group a cell is in, and who keeps it there.
func (a *admission) blameGroup(refusal *fleet.Refusal, cell int) {
	id, group := a.node.Machine.NUMANodes[cell].ID, a.memory[cell].group
	pinsHere := func(c fleet.ContainerAllocation) bool { return slices.Contains(c.MemoryNUMA, id) }
	holder := "an earlier pod"
	if members := a.membersWhere(func(m *fleet.Member) bool { return slices.ContainsFunc(m.Containers, pinsHere) }); members != nil {
		holder, refusal.Other = otherPods(members), firstOwner(members)
	} else if slices.ContainsFunc(a.containers, pinsHere) {
		holder = "an earlier container of this pod"
	}
	refusal.Cause = fleet.CauseMemoryGroup
	if group.Len() == 1 {
		refusal.Message += "the memory of " + holder + " keeps " + a.numaNames(group) + " in a memory group of its own"
	} else {
		refusal.Message += "the memory of " + holder + " binds " + a.numaNames(group) + " into one memory group"
	}
}
