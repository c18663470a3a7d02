package direct

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// named is the part of a place that the caller has chosen. What is empty is left open.
type named struct {
	// held is running, with the CPUs that wholeCores and wholeL3 add.
	running, held fleet.CPUSet
	memory        fleet.CellMask
	devices       []fleet.DeviceGrant
}

// allows reports whether a device is named, or no device of its resource is.
func (f *named) allows(ref fleet.DeviceRef) bool {
	open := true
	for _, grant := range f.devices {
		if grant.DeviceRef == ref {
			return true
		}
		open = open && grant.Resource != ref.Resource
	}
	return open
}

// ByCore lists CPUs core by core. Any that are not online come last.
func ByCore(m *fleet.Machine, cpus fleet.CPUSet) []int {
	core := func(id int) int {
		if !m.Online.Has(id) {
			return len(m.Cores)
		}
		return m.CoreOf(id)
	}
	return slices.SortedStableFunc(cpus.All(), func(a, b int) int { return cmp.Compare(core(a), core(b)) })
}

// Assign grants exactly the CPUs, memory nodes and devices named, and chooses
// whatever is left open. They must be free and meet the shape's own rules.
func Assign(n *fleet.NodeState, shape *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	if refusal := CheckAssignment(n, shape, a); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	p := newProblem(withoutForeignUse(n, a.Devices), shape)
	p.named = named{running: a.CPUs, held: a.CPUs, memory: n.Machine.CellsOf(a.MemoryNUMA), devices: a.Devices}
	p.pinned = p.pinned || p.named.memory != 0
	if shape.WholeCores {
		for id := range a.CPUs.All() {
			p.named.held = p.named.held.Union(n.Machine.Cores[n.Machine.CoreOf(id)].CPUs)
		}
		if busy := p.named.held.Difference(n.FreeCPUs()); !busy.IsEmpty() {
			return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseWholeCores, Resource: fleet.ResourceCPU,
				Message: fmt.Sprintf("wholeCores also needs the sibling CPUs %s, which are not free", busy)}
		}
	}
	if shape.WholeL3 && !a.CPUs.IsEmpty() {
		groups, known := withL3Groups(n.Machine, a.CPUs)
		if !known {
			return fleet.Allocation{}, fleet.NoTopology("the CPUs named are in no L3 group, so wholeL3")
		}
		if busy := groups.Difference(n.FreeCPUs()); !busy.IsEmpty() {
			return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseWholeCores, Resource: fleet.ResourceCPU,
				Message: fmt.Sprintf("wholeL3 also needs the CPUs %s, which are not free", busy)}
		}
		p.named.held = p.named.held.Union(groups)
	}
	if shape.CacheWays > 0 && !a.CPUs.IsSubsetOf(p.cpusWithWays()) {
		return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseCacheWays,
			Message: fmt.Sprintf("needs cacheWays %d, but the L3 caches of the CPUs named do not all have so many in a row free", shape.CacheWays)}
	}
	allocation, refusal := p.solve()
	if refusal != nil {
		return allocation, refusal
	}
	if !Meets(n, shape, n.Machine.CellsOf(allocation.NUMA), a.CPUs, shape.Alignment) {
		return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseAlignment,
			Message: fmt.Sprintf("what is named lies on NUMA nodes %s, which is not %s", fleet.NewCPUSet(allocation.NUMA...), shape.Alignment)}
	}
	return allocation, nil
}

// withoutForeignUse makes the named devices usable. The process that an agent
// sees on them is, in all likelihood, the very job that is being adopted.
func withoutForeignUse(n *fleet.NodeState, named []fleet.DeviceGrant) *fleet.NodeState {
	if len(n.Status.Foreign) == 0 {
		return n
	}
	state, node := *n, *n.Node
	state.Node, node.Supply.Usable = &node, slices.Clone(node.Supply.Usable)
	for _, grant := range named {
		device, _ := n.Machine.DeviceIndex(grant.DeviceRef)
		node.Supply.Usable[device] = true
	}
	return &state
}

// CheckAssignment refuses an assignment that names what the node lacks, what
// is not free, or other amounts than the shape asks for.
func CheckAssignment(n *fleet.NodeState, shape *fleet.Shape, a fleet.Assignment) *fleet.Refusal {
	if refusal := checkNamedCPUs(n, shape, a.CPUs); refusal != nil {
		return refusal
	}
	for _, id := range a.MemoryNUMA {
		cell, ok := n.Machine.Cell(id)
		if !ok || len(n.Machine.Cells[cell].Memory) == 0 {
			return mismatch(fleet.ResourceMemory, "the node has no NUMA node %d with host memory", id)
		}
		if !n.Machine.CellsOfKind(shape.MemoryKind).Has(cell) {
			return mismatch(fleet.ResourceMemory, "the memory of NUMA node %d is not of the kind %s", id, shape.MemoryKind)
		}
	}
	named := map[string]int64{}
	for i, grant := range a.Devices {
		if slices.ContainsFunc(a.Devices[:i], func(g fleet.DeviceGrant) bool { return g.DeviceRef == grant.DeviceRef }) {
			return mismatch(grant.Resource, "device %s is named twice", grant.DeviceRef)
		}
		if refusal := checkNamedDevice(n, shape, grant); refusal != nil {
			return refusal
		}
		named[grant.Resource] += grant.Milli
	}
	for _, amount := range fleet.NewResources(named) {
		devices := n.Machine.Granted(a.Devices, amount.Resource)
		if slices.Contains(shape.LinkedDevices, amount.Resource) && !n.Machine.Joined(devices) {
			return unlinked(shape, amount.Resource)
		}
		if asked := max(shape.Peak.Get(amount.Resource), shape.LeastShare(&n.Machine.Devices[devices[0]])); asked != amount.Value {
			return mismatch(amount.Resource, "the assignment names %s, but the member asks for %s",
				fleet.Describe(amount.Resource, amount.Value), fleet.RoundQuantity(amount.Resource, asked))
		}
	}
	return nil
}

func checkNamedCPUs(n *fleet.NodeState, shape *fleet.Shape, cpus fleet.CPUSet) *fleet.Refusal {
	switch {
	case cpus.IsEmpty():
	case !cpus.IsSubsetOf(n.Machine.Online):
		return mismatch(fleet.ResourceCPU, "the node has no online CPUs %s", cpus.Difference(n.Machine.Online))
	case shape.ExclusiveCPUs == 0:
		return mismatch(fleet.ResourceCPU, "the assignment names CPUs, but only a Guaranteed member with whole CPUs has its own")
	case cpus.Len() != shape.ExclusiveCPUs:
		return mismatch(fleet.ResourceCPU, "the assignment names %s, but the member asks for %d",
			fleet.Describe(fleet.ResourceCPU, int64(cpus.Len())*fleet.Whole), shape.ExclusiveCPUs)
	case !cpus.IsSubsetOf(n.Machine.CPUsOfKind(shape.CPUKind)):
		return mismatch(fleet.ResourceCPU, "CPUs %s are not of the kind %s", cpus.Difference(n.Machine.CPUsOfKind(shape.CPUKind)), shape.CPUKind)
	case !cpus.IsSubsetOf(n.Supply.CPUs):
		return taken(fleet.ResourceCPU, "CPUs %s are kept for the system", cpus.Difference(n.Supply.CPUs))
	case cpus.Overlap(n.Used.CPUs) > 0:
		return taken(fleet.ResourceCPU, "CPUs %s are already held", cpus.Intersection(n.Used.CPUs))
	}
	return nil
}

func checkNamedDevice(n *fleet.NodeState, shape *fleet.Shape, grant fleet.DeviceGrant) *fleet.Refusal {
	device, ok := n.Machine.DeviceIndex(grant.DeviceRef)
	switch {
	case !ok:
		return mismatch(grant.Resource, "the node has no device %s", grant.DeviceRef)
	case !shape.Selects(&n.Machine.Devices[device]):
		return &fleet.Refusal{Cause: fleet.CauseDeviceSelector, Resource: grant.Resource,
			Message: fmt.Sprintf("device %s does not match %s", grant.DeviceRef, shape.SelectorOf(grant.Resource))}
	case n.Machine.Devices[device].Unhealthy || slices.Contains(n.Operator.Unhealthy, grant.DeviceRef):
		return taken(grant.Resource, "device %s is unhealthy", grant.DeviceRef)
	case n.Used.DeviceMilli[device]+grant.Milli > fleet.Whole:
		return taken(grant.Resource, "device %s is already held", grant.DeviceRef)
	}
	return nil
}

func mismatch(resource, format string, args ...any) *fleet.Refusal {
	return &fleet.Refusal{Cause: fleet.CauseAssignment, Resource: resource, Message: fmt.Sprintf(format, args...)}
}

func taken(resource, format string, args ...any) *fleet.Refusal {
	return &fleet.Refusal{Cause: fleet.CauseTaken, Resource: resource, Message: fmt.Sprintf(format, args...)}
}
