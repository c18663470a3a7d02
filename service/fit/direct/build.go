package direct

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// build picks ids within a set of cells that the member is known to fit in.
func (s *solver) build(set fleet.CellMask) fleet.Allocation {
	a := fleet.Allocation{Containers: s.shape.BareContainers(), Origin: fleet.Granted, Certainty: fleet.CertaintyExact}
	if s.cells.gaveUp {
		a.Caveats = append(a.Caveats, fleet.NewReason(fleet.ReasonNUMASearchGaveUp))
	}
	if !s.node.Counts(fleet.ResourceEphemeralStorage) && s.shape.Peak.Get(fleet.ResourceEphemeralStorage) > 0 {
		a.Caveats = append(a.Caveats, fleet.NewReason(fleet.ReasonStorageUnreported))
	}
	s.grantDevices(set, &a)
	var weights perCell
	var deviceCells fleet.CellMask
	if set.Len() > 1 {
		weights, deviceCells = s.deviceWeights(set, a.Devices)
	}
	running := s.grantCPUs(set, &weights, deviceCells, &a)
	if s.shape.CacheWays > 0 {
		a.CacheWays = s.grantWays(running)
	}
	tied, located := s.tieToDevices(set, s.book(set, running, &weights, deviceCells, &a))
	if !located {
		a.Caveats = append(a.Caveats, fleet.NewReason(fleet.ReasonDeviceNUMAUnknown))
	}

	a.NUMA, a.Reached = s.machine.NUMAIDs(tied), fleet.AlignNone
	switch {
	case len(s.machine.Cells) == 1:
		a.Reached = fleet.AlignSingleNUMANode
	case s.pinned && located:
		a.Reached = Reached(s.node, s.shape, tied, running)
	}
	return a
}

// grantCPUs returns the CPUs that the containers run on.
func (s *solver) grantCPUs(set fleet.CellMask, weights *perCell, deviceCells fleet.CellMask, a *fleet.Allocation) fleet.CPUSet {
	if s.heldCPUs == 0 {
		return fleet.CPUSet{}
	}
	if deviceCells != 0 {
		s.pickCPUsNear(set, weights)
	} else {
		s.pickCPUs(set, nil)
	}
	running := fleet.NewCPUSet(s.cpus.running...)
	a.CPUs = running.Union(fleet.NewCPUSet(s.cpus.idle...))
	if len(a.Containers) == 1 {
		a.Containers[0].CPUs = running
	} else {
		DealCPUs(s.machine, s.shape, s.cpus.running, a.Containers)
	}
	return running
}

// DealCPUs shares out a member's CPUs, listed core by core, among its containers.
// Those that run together get their own. An init container borrows any but
// those of the sidecars that start before it.
func DealCPUs(m *fleet.Machine, shape *fleet.Shape, cpus []int, containers []fleet.ContainerAllocation) {
	threads := max(1, len(m.CPUs)/len(m.Cores))
	rest := cpus
	// Containers that fill their cores go first, so that the others split none of theirs.
	for _, fillsCores := range [...]bool{true, false} {
		for i := range shape.Containers {
			c := &shape.Containers[i]
			if n := min(shape.ExclusiveCPUsOf(c), len(rest)); c.Role != fleet.RoleInit && (shape.ExclusiveCPUsOf(c)%threads == 0) == fillsCores {
				containers[i].CPUs, rest = fleet.NewCPUSet(rest[:n]...), rest[n:]
			}
		}
	}
	open := slices.Clone(cpus)
	for i := range shape.Containers {
		switch c := &shape.Containers[i]; c.Role {
		case fleet.RoleInit:
			containers[i].CPUs = fleet.NewCPUSet(open[:min(shape.ExclusiveCPUsOf(c), len(open))]...)
		case fleet.RoleSidecar:
			open = slices.DeleteFunc(open, containers[i].CPUs.Has)
		}
	}
}

// book spreads shared CPU, memory and huge pages over the set, and returns the
// cells that those and the exclusive CPUs lie on. Shared CPU follows the devices.
// Memory does so too where they lie on several cells, and otherwise follows the CPUs.
func (s *solver) book(set fleet.CellMask, running fleet.CPUSet, devices *perCell, deviceCells fleet.CellMask, a *fleet.Allocation) (tied fleet.CellMask) {
	var cpu, room, amounts perCell
	for cell := range set.All() {
		cpu[cell] = int64(s.machine.Cells[cell].CPUs.Overlap(running)) * fleet.Whole
		room[cell] = s.cpuRoom[cell] - int64(s.machine.Cells[cell].CPUs.Overlap(a.CPUs))*fleet.Whole
	}
	cpuWeights, memoryWeights := &cpu, &cpu
	if deviceCells != 0 {
		cpuWeights = devices
	}
	if deviceCells.Len() > 1 {
		memoryWeights = devices
	}
	if s.pinned && s.shape.SharedMilliCPU > 0 {
		s.spread(s.shape.SharedMilliCPU, 1, set, cpuWeights, &room, &amounts)
		s.record(a, fleet.ResourceCPU, set, &amounts)
		for cell := range set.All() {
			cpu[cell] += amounts[cell]
		}
	}
	var memory fleet.CellMask
	for i := range s.dims {
		if d := &s.dims[i]; d.kind == memoryBytes {
			s.spread(d.need, d.unit(set), set, memoryWeights, &d.have, &amounts)
			memory |= s.record(a, d.resource, set, &amounts)
		}
	}
	for cell := range set.All() {
		if cpu[cell] > 0 || s.pinned && s.heldCPUs == 0 && s.shape.SharedMilliCPU == 0 {
			tied |= fleet.OneCell(cell)
		}
	}
	memory |= s.named.memory
	if s.pinned {
		s.pinMemory(memory, a)
	}
	return tied | memory
}

func (s *solver) pinMemory(cells fleet.CellMask, a *fleet.Allocation) {
	ids := s.machine.NUMAIDs(cells)
	for i := range a.Containers {
		a.Containers[i].MemoryNUMA = ids
	}
}

// unit is the size in which a dimension's bytes are split between cells: a
// multiple of the page size.
func (d *dimension) unit(set fleet.CellMask) int64 {
	if d.resource == fleet.ResourceMemory {
		return 1 << 20
	}
	all := d.need
	for cell := range set.All() {
		all |= d.have[cell]
	}
	return all & -all
}

// spread divides need among the cells in proportion to their weight, as far as
// they have room. What is left over goes to the weighted cells first, and to expansion memory last.
func (s *solver) spread(need, unit int64, set fleet.CellMask, weight, room, out *perCell) {
	var total int64
	var weighted fleet.CellMask
	for cell := range set.All() {
		if weight[cell] > 0 {
			total, weighted = total+weight[cell], weighted|fleet.OneCell(cell)
		}
	}
	left := need
	for cell := range set.All() {
		out[cell] = 0
		if total > 0 {
			part := int64(float64(need) * (float64(weight[cell]) / float64(total)))
			out[cell] = min(part/unit*unit, room[cell], left)
			left -= out[cell]
		}
	}
	if left == 0 {
		return
	}
	for _, cells := range [...]fleet.CellMask{weighted, set & s.machine.CellsOfKind(fleet.MemoryDRAM), set} {
		for cell := range cells.All() {
			more := min(left, room[cell]-out[cell])
			out[cell] += more
			left -= more
		}
	}
}

// record adds amounts of a resource to what is booked, and returns the cells that have any.
func (s *solver) record(a *fleet.Allocation, resource string, set fleet.CellMask, amounts *perCell) (used fleet.CellMask) {
	for cell := range set.All() {
		if amounts[cell] > 0 {
			used |= fleet.OneCell(cell)
			a.Book(s.machine.NUMANodes[cell].ID, resource, amounts[cell])
		}
	}
	return used
}

func (s *solver) grantDevices(set fleet.CellMask, a *fleet.Allocation) {
	if len(s.pools) == 0 {
		return
	}
	s.pickDevices(set)
	if len(s.devices.bestPairs) > 0 {
		a.Pairs = slices.Clone(s.devices.bestPairs)
	}
	for i := range s.pools {
		p := &s.pools[i]
		a.Devices = slices.Grow(a.Devices, len(p.slots))
		for slot, chosen := range p.best {
			on := &p.candidates[chosen]
			a.Devices = addGrant(a.Devices, s.machine.Devices[on.device].DeviceRef, on.size(p.slots[slot]))
		}
	}
	s.dealDevices(a)
}

// tieToDevices adds the granted devices' cells to those that the member is tied
// to, and reports whether the locality of all of them is known.
func (s *solver) tieToDevices(set, tied fleet.CellMask) (_ fleet.CellMask, located bool) {
	located = true
	var several []fleet.CellMask
	for i := range s.pools {
		p := &s.pools[i]
		for _, chosen := range p.best {
			switch cells := p.candidates[chosen].cells & set; cells.Len() {
			case 0:
				located = false
			case 1:
				tied |= cells
			default:
				several = append(several, cells)
			}
		}
	}
	for _, cells := range several {
		if cells&tied == 0 {
			tied |= fleet.OneCell(cells.First())
		}
	}
	return tied, located
}

func (s *solver) dealDevices(a *fleet.Allocation) {
	if len(a.Containers) == 1 {
		a.Containers[0].Devices = a.Devices
		return
	}
	for i := range s.pools {
		p := &s.pools[i]
		for _, use := range p.uses {
			c := &a.Containers[use.container]
			on := &p.candidates[p.best[use.slot]]
			c.Devices = addGrant(c.Devices, s.machine.Devices[on.device].DeviceRef, on.size(use.milli))
		}
	}
}

// addGrant adds to the grant of a device that shares have in common, or appends one.
func addGrant(grants []fleet.DeviceGrant, ref fleet.DeviceRef, milli int64) []fleet.DeviceGrant {
	for i := 0; milli < fleet.Whole && i < len(grants); i++ {
		if grants[i].DeviceRef == ref {
			grants[i].Milli += milli
			return grants
		}
	}
	return append(grants, fleet.DeviceGrant{DeviceRef: ref, Milli: milli})
}

// DealDevices shares out devices that someone else chose among a member's
// containers, by the rules of DealCPUs.
func DealDevices(shape *fleet.Shape, devices []fleet.DeviceGrant, containers []fleet.ContainerAllocation) {
	for _, amount := range shape.Peak {
		own := slices.DeleteFunc(slices.Clone(devices), func(g fleet.DeviceGrant) bool { return g.Resource != amount.Resource })
		if len(own) == 0 {
			continue
		}
		p := pool{resource: amount.Resource}
		p.planSlots(shape)
		for _, use := range p.uses {
			c := &containers[use.container]
			if use.slot < len(own) || use.milli < fleet.Whole {
				c.Devices = addGrant(c.Devices, own[min(use.slot, len(own)-1)].DeviceRef, use.milli)
			}
		}
	}
}
