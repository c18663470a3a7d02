package kubelet

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// certainties runs from the strongest to the weakest.
var certainties = []fleet.Certainty{
	fleet.CertaintyExact, fleet.CertaintyDeviceChoice, fleet.CertaintyTiming, fleet.CertaintyUnmodelled, fleet.CertaintyTotals,
}

// addCaveat adds a caveat, and keeps the weakest certainty.
func addCaveat(got *fleet.Allocation, certainty fleet.Certainty, caveat fleet.Reason) {
	if slices.Index(certainties, certainty) > slices.Index(certainties, got.Certainty) {
		got.Certainty = certainty
	}
	if !slices.ContainsFunc(got.Caveats, caveat.Equal) {
		got.Caveats = append(got.Caveats, caveat)
	}
}

func byOwner(a, b *fleet.Member) int {
	return cmp.Or(a.Owner.Compare(b.Owner), a.Group-b.Group, a.Index-b.Index)
}

// maxStarting bounds how many held pods are tried in every mix of started and not.
const maxStarting = 4

// ifStarted repeats the admission with some held pods past their init
// containers, and returns the first such pods for which the outcome matters.
func (a *admission) ifStarted(matters func(other *admission, rejected *rejection) bool) []*fleet.Member {
	if !pinsMemory(a.node.Node, a.shape) {
		return nil
	}
	starting := a.membersWhere(func(m *fleet.Member) bool { return m.Held && hasInitMemory(m) })
	if starting == nil {
		return nil
	}
	slices.SortFunc(starting, byOwner)
	for _, started := range mixesOf(starting) {
		state := managersOf(a.node)
		for _, m := range started {
			state.memory.start(a.node.Machine, m.Shape(), m.Containers)
		}
		if other, rejected := admit(a.node, state, a.shape, a.budget); matters(&other, rejected) {
			return started
		}
	}
	return nil
}

// mixesOf lists every subset of a few members; of many, each alone and all together.
func mixesOf(members []*fleet.Member) [][]*fleet.Member {
	if len(members) > maxStarting {
		return append(slices.Collect(slices.Chunk(members, 1)), members)
	}
	mixes := [][]*fleet.Member{nil}
	for _, m := range members {
		for _, mix := range mixes {
			mixes = append(mixes, append(slices.Clip(mix), m))
		}
	}
	return mixes[1:]
}

// waitsFor returns held pods whose start would turn this rejection into an admission.
func (a *admission) waitsFor() []*fleet.Member {
	return a.ifStarted(func(_ *admission, rejected *rejection) bool { return rejected == nil })
}

func (a *admission) noteTiming(got *fleet.Allocation) {
	if started := a.ifStarted(func(_ *admission, rejected *rejection) bool { return rejected != nil }); started != nil {
		addCaveat(got, fleet.CertaintyTiming, reasonAbout(fleet.ReasonRejectedIfStarted, started))
		return
	}
	same := func(a, b fleet.ContainerAllocation) bool {
		return a.CPUs.Equal(b.CPUs) && slices.Equal(a.MemoryNUMA, b.MemoryNUMA) && slices.Equal(a.Devices, b.Devices)
	}
	if started := a.ifStarted(func(other *admission, _ *rejection) bool {
		return !slices.EqualFunc(a.containers, other.containers, same)
	}); started != nil {
		addCaveat(got, fleet.CertaintyTiming, reasonAbout(fleet.ReasonMovedIfStarted, started))
	}
}

// noteDeviceChoices adds a caveat only where a choice of devices can change NUMA nodes
// or a verdict. Which of several equal devices is picked does neither.
func (a *admission) noteDeviceChoices(got *fleet.Allocation) {
	for i := range a.choices {
		c := &a.choices[i]
		switch {
		case a.movesNUMA(c):
			addCaveat(got, fleet.CertaintyDeviceChoice, fleet.NewReason(fleet.ReasonPluginPicksNUMA, c.resource))
		case a.steersLater(c):
			addCaveat(got, fleet.CertaintyDeviceChoice, fleet.NewReason(fleet.ReasonPluginSteersContainer, c.resource))
		}
		if slices.ContainsFunc(c.candidates, func(device int) bool { return !a.shape.Selects(&a.node.Machine.Devices[device]) }) {
			addCaveat(got, fleet.CertaintyDeviceChoice, fleet.NewReason(fleet.ReasonPluginMayMismatch, c.resource, a.shape.SelectorOf(c.resource)))
		}
		if slices.ContainsFunc(a.shape.Pairings, func(p fleet.Pairing) bool {
			return p.Required && p.Within < fleet.SameNUMANode && (p.Resource == c.resource || p.With == c.resource)
		}) {
			addCaveat(got, fleet.CertaintyDeviceChoice, fleet.NewReason(fleet.ReasonPluginDecidesPairing, c.resource))
		}
	}
}

// noteFreeDevices adds caveats for devices that the kubelet may count as free and we do not, or the reverse.
func (a *admission) noteFreeDevices(got *fleet.Allocation) {
	if len(got.Devices) == 0 {
		return
	}
	if unsettled := a.membersWhere(a.leavesDevicesOpen); unsettled != nil {
		addCaveat(got, fleet.CertaintyDeviceChoice, reasonAbout(fleet.ReasonFreeDevicesUnknown, unsettled))
	}
	for i, usable := range a.node.Supply.Usable {
		if d := &a.node.Machine.Devices[i]; !usable && !d.Unhealthy && a.deviceMilli[i] == 0 && a.shape.Peak.Get(d.Resource) > 0 {
			addCaveat(got, fleet.CertaintyDeviceChoice, fleet.NewReason(fleet.ReasonDeviceWithheld, d.String()))
		}
	}
}

// noteUnhealthyDevices adds a caveat where the kubelet has unhealthy devices that
// the agent never saw, and they could make a narrower hint the preferred one.
func (a *admission) noteUnhealthyDevices(got *fleet.Allocation) {
	if a.node.Kubelet.Topology == fleet.TopologyNone {
		return
	}
	for _, amount := range a.shape.Peak {
		if a.deviceCapacity(amount.Resource) <= len(poolOf(a.node.Node, amount.Resource)) {
			continue
		}
		if set, cares := a.deviceHints(amount); cares && set.width > 1 {
			addCaveat(got, fleet.CertaintyUnmodelled, fleet.NewReason(fleet.ReasonUnhealthyUnlocated, amount.Resource))
		}
	}
}

// movesNUMA reports whether some NUMA node is touched by one choice and not by another.
func (a *admission) movesNUMA(c *deviceChoice) bool {
	m := a.node.Machine
	var reach fleet.CellMask
	for _, device := range c.candidates {
		reach |= m.DeviceCells[device]
	}
	for cell := range (reach &^ c.settled).All() {
		elsewhere := 0
		for _, device := range c.candidates {
			if !m.DeviceCells[device].Has(cell) {
				elsewhere++
			}
		}
		if elsewhere >= c.count {
			return true
		}
	}
	return false
}

// steersLater reports whether a later container's hint depends on what the choice leaves.
func (a *admission) steersLater(c *deviceChoice) bool {
	policy, m := a.node.Kubelet, a.node.Machine
	return policy.Scope == fleet.ScopeContainer && policy.Topology != fleet.TopologyNone &&
		slices.ContainsFunc(c.candidates, func(device int) bool { return m.DeviceCells[device] != m.DeviceCells[c.candidates[0]] }) &&
		slices.ContainsFunc(a.shape.Containers[c.container+1:], func(later fleet.Container) bool { return later.Requests.Get(c.resource) > 0 })
}

// leavesDevicesOpen reports whether a member that is not yet observed may
// really hold, on other NUMA nodes, devices of a kind that this pod takes.
func (a *admission) leavesDevicesOpen(member *fleet.Member) bool {
	if member.Origin != fleet.Predicted {
		return false
	}
	m := a.node.Machine
	for _, amount := range a.shape.Peak {
		var places, last fleet.CellMask
		for _, grant := range member.Devices {
			if grant.Resource != amount.Resource {
				continue
			}
			device, ok := m.DeviceIndex(grant.DeviceRef)
			if !ok {
				continue
			}
			if member.Certainty == fleet.CertaintyDeviceChoice {
				return true
			}
			places, last = places|m.DeviceCells[device], m.DeviceCells[device]
		}
		// With devices in several places, it could have taken more in one and fewer in another.
		if places != last && slices.ContainsFunc(m.Pool(amount.Resource), func(device int) bool {
			return m.DeviceCells[device]&places != 0 && a.node.FreeDeviceMilli(device) > 0
		}) {
			return true
		}
	}
	return false
}

// noteImported adds a caveat for pods that hold something without our knowing where.
func (a *admission) noteImported(got *fleet.Allocation) {
	n := a.node
	unlocated := a.membersWhere(func(m *fleet.Member) bool {
		s := m.Shape()
		return m.Origin == fleet.Observed && m.Certainty != fleet.CertaintyObserved && (m.CPUs.IsEmpty() && pinsCPUs(n.Node, s) ||
			pinsMemory(n.Node, s) && !hasPinnedMemory(n, m) || len(m.Devices) == 0 && takesDevices(n.Node, s))
	})
	if unlocated != nil {
		addCaveat(got, fleet.CertaintyTotals, reasonAbout(fleet.ReasonHolderUnlocated, unlocated))
	}
}

func (a *admission) noteUnmodelled(got *fleet.Allocation) {
	for _, note := range a.node.Kubelet.Unmodelled {
		addCaveat(got, fleet.CertaintyUnmodelled, note)
	}
	for _, feature := range a.shape.Unmodelled {
		addCaveat(got, fleet.CertaintyUnmodelled, fleet.NewReason(fleet.ReasonFeatureUnmodelled, feature))
	}
	if len(a.shape.PodRequests) > 0 {
		addCaveat(got, fleet.CertaintyUnmodelled, fleet.NewReason(fleet.ReasonPodLevelResources))
	}
	if a.shape.Peak.Get(fleet.ResourceEphemeralStorage) > 0 && !a.node.Counts(fleet.ResourceEphemeralStorage) {
		addCaveat(got, fleet.CertaintyExact, fleet.NewReason(fleet.ReasonStorageUnreported))
	}
	if a.node.Kubelet.CPUOptions.StrictReservation && !got.CPUs.IsEmpty() && a.freeCPUs.IsEmpty() {
		addCaveat(got, fleet.CertaintyExact, fleet.NewReason(fleet.ReasonNoSharedCPUs))
	}
}
