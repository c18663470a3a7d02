package kubelet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// explain puts the admission's rejection into an operator's words.
func (a *admission) explain(r *rejection) *fleet.Refusal {
	refusal := a.describe(r)
	refusal.KubeletReason = r.reason()
	if r.container != nil && len(a.shape.Containers) > 1 {
		refusal.Message = "container " + r.container.Name + ": " + refusal.Message
	}
	if r.kind != gaveUp {
		if starting := a.waitsFor(); starting != nil {
			refusal.Message += "; it would fit once " + otherPods(starting) + " is past its init containers"
			refusal.Other = firstOwner(starting)
		}
	}
	return refusal
}

func (a *admission) describe(r *rejection) *fleet.Refusal {
	refusal := &fleet.Refusal{Cause: fleet.CauseWholeCores, Resource: r.resource, Need: r.need, Free: r.free}
	need, have := fleet.Describe(r.resource, r.need), r.free/fleet.Whole
	switch r.kind {
	case noAlignment:
		return a.describeAlignment(r.hintSets)
	case noMemoryNodes:
		return a.describeMemory(&r.hintSets[0], r.hint)
	case tooFewUnits:
		return a.describeShortage(r.resource, r.need, r.free)
	case partialCore:
		refusal.Message = fmt.Sprintf("%s: whole cores of %d threads cannot make up %s", optionFullCores, threadsPerCore(a.node.Machine), need)
	case tooFewCores:
		refusal.Message = fmt.Sprintf("%s: needs %s, with %d free outside reserved cores", optionFullCores, need, have)
		if !a.reusableCPUs.IsEmpty() {
			refusal.Message += "; the kubelet does not count its init containers' CPUs here"
		}
	case noHealthyDevice:
		refusal.Cause = fleet.CauseInsufficient
		refusal.Message = "no " + r.resource + " is healthy, and the kubelet then rejects even a limit of 0; leave that limit out"
	case noEvenSpread:
		refusal.Cause = fleet.CauseAlignment
		refusal.Message = fmt.Sprintf("the CPU Manager would fail to pick %s from the %d that are free, through a fault in how it divides them", need, have)
	case gaveUp:
		refusal.Cause = fleet.CauseSearchLimit
		refusal.Message = fmt.Sprintf("gave up on the kubelet's choice among %d NUMA nodes", len(a.node.Machine.Cells))
	}
	return refusal
}

// describeShortage is for a request that the node's totals allow, so something holds more than it counts for.
func (a *admission) describeShortage(resource string, need, have int64) *fleet.Refusal {
	refusal := fleet.Insufficient(resource, need, have, a.node.Supply.Totals.Get(resource))
	if resource != fleet.ResourceCPU {
		return refusal
	}
	refusal.Message += " for exclusive use"
	holders := a.membersWhere(func(m *fleet.Member) bool { return m.CPUs.Len() > m.Shape().ExclusiveCPUs })
	if holders != nil {
		refusal.Message += "; the kubelet keeps the CPUs of finished init containers for " + otherPods(holders)
		refusal.Other = firstOwner(holders)
	}
	return refusal
}

func (a *admission) describeAlignment(hintSets []hintSet) *fleet.Refusal {
	policy := a.node.Kubelet.Topology
	refusal := a.oneResourceFails(hintSets)
	if refusal == nil {
		refusal = a.hintsDisagree(hintSets)
	}
	if refusal.Cause != fleet.CauseInsufficient {
		refusal.Message = policy + ": " + refusal.Message
	}
	return refusal
}

// oneResourceFails looks for a resource that would be refused even if it were the only one.
func (a *admission) oneResourceFails(hintSets []hintSet) *fleet.Refusal {
	single := a.node.Kubelet.Topology == fleet.TopologySingleNUMANode
	for i := range hintSets {
		set, s := &hintSets[i], &hintSets[i].supplies[0]
		alone := merger{machine: a.node.Machine, policy: a.node.Kubelet, budget: a.budget, hintSets: hintSets[i : i+1]}
		if alone.preferred(single) != 0 {
			continue
		}
		refusal := &fleet.Refusal{Cause: fleet.CauseAlignment, Resource: s.resource, Need: s.need}
		switch have := s.on(allCells, free); {
		case have < s.need && fleet.IsExtended(s.resource):
			refusal.Free = have
			refusal.Message = fmt.Sprintf("needs %s, with %d free among those that report a NUMA node", set.what(), have/fleet.Whole)
		case have < s.need && s.resource == fleet.ResourceCPU:
			return a.describeShortage(s.resource, s.need, have)
		case single && set.width > 1:
			refusal.Free = a.most(s, 1, free)
			refusal.Message = fmt.Sprintf("%s %s %s even on the empty node", set.what(), set.verb("need"), numaCount(set.width))
		default:
			return a.describeCrowding(set)
		}
		return refusal
	}
	return nil
}

// describeCrowding is for a request that has no room on as few NUMA nodes as it prefers.
func (a *admission) describeCrowding(set *hintSet) *fleet.Refusal {
	s := &set.supplies[0]
	for i := range set.supplies {
		if a.most(&set.supplies[i], set.width, free) < set.supplies[i].need {
			s = &set.supplies[i]
		}
	}
	refusal := &fleet.Refusal{Cause: fleet.CauseAlignment, Resource: s.resource, Need: s.need, Free: a.most(s, set.width, free)}
	must := set.what() + " must fit on " + numaCount(set.width)
	roomy := bestMask(a.budget, nil, a.node.Machine.AllCells(), set.width, func(p partialMask) bool { return set.enough(p, free) })
	switch {
	case refusal.Free < s.need:
		refusal.Message = must + ", and the best has " + fleet.RoundQuantity(s.resource, refusal.Free) + " free"
		if len(set.supplies) > 1 {
			refusal.Message += " (" + s.resource + ")"
		}
	case len(set.reused) > 0:
		refusal.Message = must + ", and an init container ties it to " + a.numaNames(set.reusedCells())
	case fleet.IsMemory(s.resource) && a.memory.conflicts(roomy) != 0:
		refusal.Message = must + ", but "
		a.blameGroup(refusal, a.memory.conflicts(roomy).First())
	default:
		refusal.Message = must + ", and none has all of it free"
	}
	return refusal
}

// hintsDisagree is for resources that each have a preferred place, but none in common.
func (a *admission) hintsDisagree(hintSets []hintSet) *fleet.Refusal {
	refusal := &fleet.Refusal{Cause: fleet.CauseAlignment}
	wide := slices.MaxFunc(hintSets, func(a, b hintSet) int { return a.width - b.width })
	for i := len(hintSets) - 1; i >= 0; i-- {
		if set := &hintSets[i]; set.width != wide.width && set.sockets == 0 {
			refusal.Message = fmt.Sprintf("%s %s %s but %s %s %d", wide.what(), wide.verb("need"), numaCount(wide.width), set.what(), set.verb("prefer"), set.width)
			if set.supplies[0].need == 0 {
				refusal.Message += "; leave out the limit of 0"
			}
			return refusal
		}
	}
	var places []string
	for i := range hintSets {
		places = append(places, a.placesOf(&hintSets[i], wide.width))
	}
	refusal.Message = "nowhere has room for all: " + strings.Join(places, "; ")
	return refusal
}

func (a *admission) placesOf(set *hintSet, width int) string {
	if width > 1 {
		return set.what() + " would go on " + a.numaNames(set.narrowest(0, a.budget))
	}
	var cells fleet.CellMask
	for cell := range set.reach().All() {
		if set.allows(fleet.OneCell(cell)) {
			cells |= fleet.OneCell(cell)
		}
	}
	text := set.what() + " " + set.verb("fit") + " on " + a.numaNames(cells)
	if len(set.reused) > 0 {
		text += ", where an init container ran"
	}
	return text
}

func (a *admission) most(s *resourceSupply, width int, of measure) int64 {
	return min(s.on(allCells, of), s.atMost(partialMask{pool: a.node.Machine.AllCells(), more: width}, of))
}
