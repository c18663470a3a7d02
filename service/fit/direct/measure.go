package direct

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// dimension is one amount that the chosen cells must add up to.
type dimension struct {
	kind     dimensionKind
	resource string
	need     int64
	have     [fleet.MaxNUMANodes]int64
}

type dimensionKind int

const (
	// exclusiveCPU counts CPUs that can be held without squeezing out shared CPU.
	exclusiveCPU dimensionKind = iota
	// anyCPU counts exclusive and shared CPU together.
	anyCPU
	memoryBytes
	// deviceMilli counts a device once in each cell that it is local to, so
	// its sum over cells is only an upper bound.
	deviceMilli
)

func (d *dimension) sum(cells fleet.CellMask) int64 {
	var sum int64
	for cell := range cells.All() {
		sum += d.have[cell]
	}
	return sum
}

// measure turns the shape and the node into dimensions and device pools.
func (s *solver) measure() {
	s.dims, s.pools, s.heldCPUs = s.dims[:0], s.pools[:0], 0
	s.freeCPUs, s.usableCPUs = fleet.CPUSet{}, fleet.CPUSet{}
	if s.pinned {
		s.measureCPU()
	}
	for _, amount := range s.shape.Peak {
		switch {
		case fleet.IsHugepages(amount.Resource), amount.Resource == fleet.ResourceMemory && s.pinned:
			s.measureMemory(amount)
		case fleet.IsExtended(amount.Resource):
			s.measureDevices(amount.Resource)
		}
	}
}

func (s *solver) addDimension(kind dimensionKind, resource string, need int64) *dimension {
	s.dims = slices.Grow(s.dims, 1)[:len(s.dims)+1]
	d := &s.dims[len(s.dims)-1]
	d.kind, d.resource, d.need = kind, resource, need
	clear(d.have[:len(s.machine.Cells)])
	return d
}

func (s *solver) measureCPU() {
	s.freeCPUs = s.node.Supply.CPUs
	if !s.idle {
		s.freeCPUs = s.node.FreeCPUs()
	}
	for cell := range s.machine.Cells {
		space := s.node.CellSpace(cell, fleet.ResourceCPU)
		s.cpuRoom[cell] = space.Free
		if s.idle {
			s.cpuRoom[cell] = space.Supply
		}
	}
	if !s.socket.IsEmpty() {
		s.freeCPUs = s.freeCPUs.Intersection(s.socket)
	}
	switch {
	case s.shape.ExclusiveCPUs > 0:
		s.measureExclusive()
		if s.shape.SharedMilliCPU == 0 {
			return
		}
	case s.shape.SharedMilliCPU == 0:
		// It asks for no CPU, but must not be tied to cells that have none.
		d := s.addDimension(anyCPU, fleet.ResourceCPU, 1)
		for cell := range s.machine.Cells {
			d.have[cell] = int64(s.machine.Cells[cell].CPUs.Overlap(s.node.Supply.CPUs)) * fleet.Whole
		}
		return
	}
	s.addDimension(anyCPU, fleet.ResourceCPU, int64(s.heldCPUs)*fleet.Whole+s.shape.SharedMilliCPU).have = s.cpuRoom
}

func (s *solver) measureExclusive() {
	d := s.addDimension(exclusiveCPU, fleet.ResourceCPU, 0)
	s.heldCPUs = s.shape.ExclusiveCPUs
	s.usableCPUs = s.freeCPUs
	if s.shape.WholeL3 {
		s.usableCPUs = idleL3CPUs(s.machine, s.freeCPUs)
	}
	if s.shape.CPUKind != "" {
		s.usableCPUs = s.usableCPUs.Intersection(s.machine.CPUsOfKind(s.shape.CPUKind))
	}
	if s.shape.CacheWays > 0 {
		s.usableCPUs = s.usableCPUs.Intersection(s.cpusWithWays())
	}
	switch {
	case !s.named.held.IsEmpty() && s.shape.WholeL3:
		// The idle rest of an L3 group may lie on other cells than the member is tied to.
		s.usableCPUs = s.usableCPUs.Intersection(s.named.running)
	case !s.named.held.IsEmpty():
		s.heldCPUs, s.usableCPUs = s.named.held.Len(), s.freeCPUs.Intersection(s.named.held)
	case s.wholeCores():
		s.measureWholeCores(d)
		return
	}
	d.need = int64(s.heldCPUs) * fleet.Whole
	for cell := range s.machine.Cells {
		d.have[cell] = int64(min(s.machine.Cells[cell].CPUs.Overlap(s.usableCPUs), s.cpuCap(cell))) * fleet.Whole
	}
}

func (s *solver) measureWholeCores(d *dimension) {
	step := 0
	for i := range s.machine.Cores {
		core := &s.machine.Cores[i]
		if threads := core.CPUs.Len(); core.CPUs.IsSubsetOf(s.usableCPUs) {
			d.have[core.Cells.First()] += int64(threads) * fleet.Whole
			step = gcd(step, threads)
		}
	}
	step = max(step, 1)
	s.heldCPUs = (s.heldCPUs + step - 1) / step * step
	d.need = int64(s.heldCPUs) * fleet.Whole
	for cell := range s.machine.Cells {
		d.have[cell] = min(d.have[cell], int64(s.cpuCap(cell)/step*step)*fleet.Whole)
	}
}

// wholeCores reports whether CPUs are picked as whole cores. Whole L3 groups have only whole cores anyway.
func (p *problem) wholeCores() bool { return p.shape.WholeCores && !p.shape.WholeL3 }

// cpuCap is the most CPUs that a cell can give up and still serve its shared CPU.
func (s *solver) cpuCap(cell int) int { return int(s.cpuRoom[cell] / fleet.Whole) }

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (s *solver) measureMemory(amount fleet.Amount) {
	if !s.node.PinsMemory {
		return // That kubelet pins no memory, so memory makes no member wider.
	}
	d := s.addDimension(memoryBytes, amount.Resource, amount.Value)
	kind := s.shape.MemoryKind
	if s.dramOnly {
		kind = fleet.MemoryDRAM
	}
	for cell := range s.machine.CellsOfKind(kind).All() {
		switch {
		case s.idle:
			d.have[cell] = s.node.Supply.Memory[cell].Get(amount.Resource)
		case s.named.memory == 0 || s.named.memory.Has(cell):
			d.have[cell] = s.node.FreeMemory(cell, amount.Resource)
		}
	}
}

func (s *solver) measureDevices(resource string) {
	devices := s.machine.PoolOf(resource)
	if devices.Devices == nil {
		return // A plain counter, which only totals limit.
	}
	s.pools = slices.Grow(s.pools, 1)[:len(s.pools)+1]
	p := &s.pools[len(s.pools)-1]
	p.fill(&s.problem, devices)

	d := s.addDimension(deviceMilli, resource, p.need)
	var located int64
	for _, candidate := range p.candidates {
		for cell := range candidate.cells.All() {
			d.have[cell] += candidate.free
		}
		if candidate.cells != 0 {
			located += candidate.free
		}
	}
	switch {
	case s.strict:
	case s.anyLocality:
		p.unlocated, d.need = true, 0
	case located < p.need:
		p.unlocated, d.need = true, located
	}
}
