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
	running := s.grantCPUs(set, &a)
	tied := s.book(set, &a)
	tied, located := s.grantDevices(set, tied, &a)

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
func (s *solver) grantCPUs(set fleet.CellMask, a *fleet.Allocation) fleet.CPUSet {
	if s.heldCPUs == 0 {
		return fleet.CPUSet{}
	}
	s.pickCPUs(set)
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
// cells that those and the exclusive CPUs lie on.
func (s *solver) book(set fleet.CellMask, a *fleet.Allocation) (tied fleet.CellMask) {
	var cpu, room, amounts [fleet.MaxNUMANodes]int64
	for cell := range set.All() {
		cpu[cell] = int64(s.machine.Cells[cell].CPUs.Overlap(a.CPUs)) * fleet.Whole
		room[cell] = s.cpuRoom[cell] - cpu[cell]
	}
	if s.pinned && s.shape.SharedMilliCPU > 0 {
		spread(s.shape.SharedMilliCPU, 1, set, &cpu, &room, &amounts)
		s.record(a, fleet.ResourceCPU, set, &amounts)
		for cell := range set.All() {
			cpu[cell] += amounts[cell]
		}
	}
	var memory fleet.CellMask
	for i := range s.dims {
		if d := &s.dims[i]; d.kind == memoryBytes {
			spread(d.need, d.unit(set), set, &cpu, &d.have, &amounts)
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
// they have room. What is left over goes to the weighted cells first.
func spread(need, unit int64, set fleet.CellMask, weight, room, out *[fleet.MaxNUMANodes]int64) {
	var total int64
	for cell := range set.All() {
		total += weight[cell]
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
	for _, weighted := range [...]bool{true, false} {
		for cell := range set.All() {
			if (weight[cell] > 0) == weighted {
				more := min(left, room[cell]-out[cell])
				out[cell] += more
				left -= more
			}
		}
	}
}

// record adds amounts of a resource to what is booked, and returns the cells that have any.
func (s *solver) record(a *fleet.Allocation, resource string, set fleet.CellMask, amounts *[fleet.MaxNUMANodes]int64) (used fleet.CellMask) {
	for cell := range set.All() {
		if amounts[cell] > 0 {
			used |= fleet.OneCell(cell)
			a.Book(s.machine.NUMANodes[cell].ID, resource, amounts[cell])
		}
	}
	return used
}

// grantDevices adds the devices' cells to those that the member is tied to, and
// reports whether the locality of all of them is known.
func (s *solver) grantDevices(set, tied fleet.CellMask, a *fleet.Allocation) (_ fleet.CellMask, located bool) {
	located = true
	if len(s.pools) == 0 {
		return tied, located
	}
	s.pickDevices(set)
	if len(s.devices.bestPairs) > 0 {
		a.Pairs = slices.Clone(s.devices.bestPairs)
	}
	var several []fleet.CellMask
	for i := range s.pools {
		p := &s.pools[i]
		a.Devices = slices.Grow(a.Devices, len(p.slots))
		for slot, candidate := range p.best {
			a.Devices = addGrant(a.Devices, s.machine.Devices[p.candidates[candidate].device].DeviceRef, p.slots[slot])
			switch cells := p.candidates[candidate].cells & set; cells.Len() {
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
	s.dealDevices(a)
	if !located {
		a.Caveats = append(a.Caveats, fleet.NewReason(fleet.ReasonDeviceNUMAUnknown))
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
			c.Devices = addGrant(c.Devices, s.machine.Devices[p.candidates[p.best[use.slot]].device].DeviceRef, use.milli)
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
