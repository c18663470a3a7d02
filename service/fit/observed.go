package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
)

// Observed records what a member is seen to have. It is a fact, so it is never
// refused. Containers are matched to the shape's by name; nil stands for an
// imported pod, which counts against totals only.
func Observed(n *fleet.NodeState, s *fleet.Shape, containers []fleet.ContainerAllocation) fleet.Allocation {
	a := fleet.Allocation{Containers: s.BareContainers(), Reached: fleet.AlignNone, Origin: fleet.Observed, Certainty: fleet.CertaintyTotals}
	if containers == nil {
		return a
	}
	a.Certainty = fleet.CertaintyObserved
	var memory []int
	for _, seen := range containers {
		role := fleet.RoleApp
		if i := slices.IndexFunc(s.Containers, func(c fleet.Container) bool { return c.Name == seen.Name }); i >= 0 {
			a.Containers[i], role = seen, s.Containers[i].Role
		}
		a.CPUs = a.CPUs.Union(seen.CPUs)
		memory = append(memory, seen.MemoryNUMA...)
		for _, grant := range seen.Devices {
			a.Devices = mergeGrant(a.Devices, grant, role, s)
		}
	}
	if n.Machine != nil {
		bookObserved(n, s, n.Machine.CellsOf(memory), &a)
		describePlace(n, s, &a)
	}
	return a
}

// mergeGrant adds up the shares that containers have of one device, to at most what the member asks for.
func mergeGrant(grants []fleet.DeviceGrant, grant fleet.DeviceGrant, role fleet.ContainerRole, s *fleet.Shape) []fleet.DeviceGrant {
	i := slices.IndexFunc(grants, func(g fleet.DeviceGrant) bool { return g.DeviceRef == grant.DeviceRef })
	if i < 0 {
		return append(grants, grant)
	}
	sum := min(grants[i].Milli+grant.Milli, fleet.Whole, s.Peak.Get(grant.Resource))
	if role == fleet.RoleInit {
		sum = 0
	}
	grants[i].Milli = max(grants[i].Milli, grant.Milli, sum)
	return grants
}

// bookObserved spreads memory over the cells that it is pinned to. Which bytes lie where is not
// reported, so it takes what is free, then what the cells have at all, and books any rest on the last.
func bookObserved(n *fleet.NodeState, s *fleet.Shape, cells fleet.CellMask, a *fleet.Allocation) {
	for _, amount := range s.Peak {
		if !fleet.IsMemory(amount.Resource) || cells == 0 {
			continue
		}
		parts, left, last := make([]int64, len(n.Machine.Cells)), amount.Value, 0
		for cell := range cells.All() {
			parts[cell] = min(left, n.FreeMemory(cell, amount.Resource))
			left -= parts[cell]
		}
		for cell := range cells.All() {
			more := min(left, n.Supply.Memory[cell].Get(amount.Resource)-parts[cell])
			parts[cell], left, last = parts[cell]+more, left-more, cell
		}
		parts[last] += left
		for cell, part := range parts {
			if part > 0 {
				a.Book(n.Machine.NUMANodes[cell].ID, amount.Resource, part)
			}
		}
	}
}

// ObservedAssignment is Observed for a member whose place is known only as a whole.
func ObservedAssignment(n *fleet.NodeState, s *fleet.Shape, assigned fleet.Assignment) fleet.Allocation {
	published, others := claims.Split(n.Node, assigned.Devices)
	assigned.Devices = others
	memory := slices.Compact(slices.Sorted(slices.Values(assigned.MemoryNUMA)))
	a := fleet.Allocation{Containers: s.BareContainers(), CPUs: assigned.CPUs, Devices: assigned.Devices,
		Reached: fleet.AlignNone, Origin: fleet.Observed, Certainty: fleet.CertaintyObserved}
	a.Claims = claims.Observed(n.Node, s, published)
	for i := range a.Containers {
		a.Containers[i].MemoryNUMA = memory
	}
	if len(a.Containers) == 1 {
		a.Containers[0].CPUs, a.Containers[0].Devices = a.CPUs, a.Devices
	}
	if n.Machine == nil {
		return a
	}
	if len(a.Containers) > 1 {
		direct.DealCPUs(n.Machine, s, direct.ByCore(n.Machine, a.CPUs), a.Containers)
		direct.DealDevices(s, a.Devices, a.Containers)
	}
	bookObserved(n, s, n.Machine.CellsOf(memory), &a)
	describePlace(n, s, &a)
	return a
}

// describePlace sets NUMA and Reached for a place that someone else chose. It
// returns the member's cells, and why it has no alignment at all, if so.
func describePlace(n *fleet.NodeState, s *fleet.Shape, a *fleet.Allocation) (cells fleet.CellMask, unaligned string) {
	m := n.Machine
	cells = m.CellsOfCPUs(a.CPUs)
	for i := range a.Containers {
		cells |= m.CellsOf(a.Containers[i].MemoryNUMA)
	}
	if a.CPUs.IsEmpty() {
		unaligned = "the kubelet would not pin its CPUs"
	}
	for _, grant := range a.Devices {
		device, ok := m.DeviceIndex(grant.DeviceRef)
		switch {
		case !ok || m.DeviceCells[device] == 0:
			unaligned = "the NUMA node of " + grant.String() + " is unknown"
		case m.DeviceCells[device]&cells == 0:
			cells |= fleet.OneCell(m.DeviceCells[device].First())
		}
	}
	if len(m.Cells) == 1 {
		cells, unaligned = m.AllCells(), ""
	}
	a.NUMA, a.Reached = m.NUMAIDs(cells), fleet.AlignNone
	if unaligned == "" {
		a.Reached = direct.Reached(n, s, cells, a.CPUs)
	}
	return cells, unaligned
}

// Nominated returns what a pod counts as while it is nominated to a node: its totals.
func Nominated(n *fleet.NodeState, s *fleet.Shape) fleet.Allocation {
	a := Observed(n, s, nil)
	a.Caveats = append(a.Caveats, fleet.NewReason(fleet.ReasonNominated))
	return a
}
