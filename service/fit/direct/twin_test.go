package direct_test

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// twin answers by trying every set of NUMA nodes, every split of the CPUs and every set of devices.
type twin struct {
	n *fleet.NodeState
	s *fleet.Shape
	// memory is the kind of memory that may be used.
	memory fleet.MemoryKind
}

// newTwin keeps to DRAM if the shape leaves the kind open and fits so.
func newTwin(n *fleet.NodeState, s *fleet.Shape) twin {
	onDRAM := twin{n, s, fleet.MemoryDRAM}
	if s.MemoryKind == "" && n.Machine.CellsOfKind(fleet.MemoryExpansion) != 0 && onDRAM.width() >= 0 {
		return onDRAM
	}
	return twin{n, s, s.MemoryKind}
}

// width returns the fewest NUMA nodes that hold the member under its alignment, or -1.
func (t twin) width() int {
	width := t.narrowest(t.permits)
	idle := twin{fleet.NewNodeState(t.n.Node, nil, nil), t.s, t.s.MemoryKind}
	if t.s.Alignment == fleet.AlignRestricted && width > idle.narrowest(idle.permits) {
		return -1
	}
	return width
}

func (t twin) permits(set fleet.CellMask) bool {
	switch t.s.Alignment {
	case fleet.AlignSingleNUMANode:
		return set.Len() == 1
	case fleet.AlignSingleSocket:
		return t.onOneSocket(set)
	}
	return true
}

func (t twin) onOneSocket(set fleet.CellMask) bool {
	return slices.ContainsFunc(t.n.Machine.Sockets, func(g fleet.CPUGroup) bool { return set&^g.Cells == 0 })
}

func (t twin) narrowest(permitted func(fleet.CellMask) bool) int {
	best := -1
	for set := range t.n.Machine.AllCells() + 1 {
		if (best < 0 || set.Len() < best) && permitted(set) && t.hasMemory(set) && t.hasCPUs(set) && t.hasDevices(set) {
			best = set.Len()
		}
	}
	return best
}

func (t twin) hasMemory(set fleet.CellMask) bool {
	for _, a := range t.s.Peak {
		var free int64
		for cell := range (set & t.n.Machine.CellsOfKind(t.memory)).All() {
			free += t.n.FreeMemory(cell, a.Resource)
		}
		if fleet.IsMemory(a.Resource) && (a.Value > t.n.Free(a.Resource) || a.Value > free && (t.s.Pinned() || fleet.IsHugepages(a.Resource))) {
			return false
		}
	}
	return true
}

func (t twin) hasCPUs(set fleet.CellMask) bool {
	if !t.s.WholeL3 || t.s.ExclusiveCPUs == 0 {
		return t.hasCores(set, 0, 0, 0)
	}
	m := t.n.Machine
	for subset := range 1 << len(m.L3Groups) {
		var held fleet.CPUSet
		for i, group := range m.L3Groups {
			if subset>>i&1 == 1 {
				held = held.Union(group.CPUs)
			}
		}
		possible := held.IsSubsetOf(t.n.FreeCPUs()) && m.CellsOfCPUs(held)&^set == 0 && int64(held.Len())*fleet.Whole <= t.n.Free(fleet.ResourceCPU)
		for cell := range set.All() {
			possible = possible && int64(m.Cells[cell].CPUs.Overlap(held))*fleet.Whole <= t.n.FreeMilliCPU(cell)
		}
		if possible && held.Overlap(m.CPUsOfKind(t.s.CPUKind)) >= t.s.ExclusiveCPUs {
			return true
		}
	}
	return false
}

func (t twin) hasCores(set fleet.CellMask, cell, held int, sharedRoom int64) bool {
	m := t.n.Machine
	if cell == len(m.Cells) {
		return held >= t.s.ExclusiveCPUs && (!t.s.Pinned() || sharedRoom >= t.s.SharedMilliCPU) &&
			int64(held)*fleet.Whole+t.s.SharedMilliCPU <= t.n.Free(fleet.ResourceCPU)
	}
	if !set.Has(cell) {
		return t.hasCores(set, cell+1, held, sharedRoom)
	}
	free := m.Cells[cell].CPUs.Intersection(t.n.FreeCPUs())
	usable := free.Intersection(m.CPUsOfKind(t.s.CPUKind))
	most, step := usable.Len(), 1
	if t.s.WholeCores {
		most, step = 0, m.Cores[0].CPUs.Len()
		for _, core := range m.Cores {
			if core.CPUs.IsSubsetOf(usable) {
				most += step
			}
		}
	}
	for take := 0; take <= most; take += step {
		left := int64(free.Len()-take)*fleet.Whole - t.n.Used.Booked[cell].Get(fleet.ResourceCPU)
		if left >= 0 && t.hasCores(set, cell+1, held+take, sharedRoom+left) {
			return true
		}
	}
	return false
}

func (t twin) hasDevices(set fleet.CellMask) bool {
	for _, gpus := range t.deviceSets(fleettest.GPU, set) {
		for _, nics := range t.deviceSets(fleettest.NIC, set) {
			if len(t.s.Pairings) == 0 || !t.s.Pairings[0].Required || t.pairs(gpus, nics, make([]int, len(nics))) {
				return true
			}
		}
	}
	return false
}

// deviceSets serves shapes with at most one share, in the last container.
func (t twin) deviceSets(resource string, set fleet.CellMask) (sets [][]int) {
	m := t.n.Machine
	whole := t.s.PeakOf(func(c *fleet.Container) int64 { return c.Requests.Get(resource) / fleet.Whole })
	count := t.s.PeakOf(func(c *fleet.Container) int64 { return (c.Requests.Get(resource) + fleet.Whole - 1) / fleet.Whole })
	share := t.s.Containers[len(t.s.Containers)-1].Requests.Get(resource) % fleet.Whole
	pool := slices.DeleteFunc(slices.Clone(m.Pool(resource)), func(d int) bool {
		return m.DeviceCells[d]&set == 0 || !t.s.Selects(&m.Devices[d]) || t.n.FreeDeviceMilli(d) < max(share, 1, t.s.LeastShare(&m.Devices[d]))
	})
	for subset := range uint(1) << len(pool) {
		if bits.OnesCount(subset) != int(count) {
			continue
		}
		var devices []int
		var idle int64
		for i, d := range pool {
			if subset>>i&1 == 1 {
				devices, idle = append(devices, d), idle+t.n.FreeDeviceMilli(d)/fleet.Whole
			}
		}
		if idle >= whole && (!slices.Contains(t.s.LinkedDevices, resource) || m.Joined(devices)) {
			sets = append(sets, devices)
		}
	}
	return sets
}

func (t twin) pairs(gpus, nics, load []int) bool {
	if len(gpus) == 0 {
		return slices.Max(load)-slices.Min(load) <= 1
	}
	for i, nic := range nics {
		load[i]++
		if t.n.Machine.Closeness(gpus[0], nic) <= t.s.Pairings[0].Within && t.pairs(gpus[1:], nics, load) {
			return true
		}
		load[i]--
	}
	return false
}

func TestAgainstTwin(t *testing.T) {
	fits, wide := 0, 0
	for seed := range 2000 {
		r := fleettest.Rand(seed)
		machine := fleettest.RandomMachine(r)
		n := fleettest.Churn(r, fleettest.Node("n", machine, ""), r.IntN(8))
		for range 6 {
			spec := fleettest.RandomShape(r)
			w := fleettest.Workload(spec)
			s := w.Groups[0].Shape
			a, refusal := direct.Solve(n, s, direct.Preference{Cell: fleet.CellMask(fleettest.OneOf(r, 0, 1, 2))})
			got, problem := -1, ""
			if refusal == nil {
				got, fits, wide = len(a.NUMA), fits+1, wide+min(1, len(a.NUMA)/2)
				problem = audit(n, &fleet.Member{Workload: w, Allocation: a})
			}
			if want := newTwin(n, s).width(); got != want || problem != "" {
				t.Fatalf("seed %d: width %d, want %d; %s\nmachine %s\nshape %s\ngot %s", seed, got, want, problem, machine, spec, describe(a, refusal))
			}
		}
	}
	if fits < 2500 || fits > 9500 || wide < 300 {
		t.Errorf("%d of 12000 fit, %d on several NUMA nodes: the cases are too one-sided", fits, wide)
	}
}

// audit says what is wrong with a grant, if anything.
func audit(before *fleet.NodeState, m *fleet.Member) string {
	after, s := fit.Add(before, m), m.Shape()
	if !m.CPUs.IsSubsetOf(before.FreeCPUs()) || slices.ContainsFunc(after.Used.DeviceMilli, func(milli int64) bool { return milli > fleet.Whole }) {
		return "a held CPU or device was granted"
	}
	if int64(after.FreeCPUs().Len())*fleet.Whole < after.Used.SharedMilliCPU {
		return "shared CPU was squeezed out"
	}
	var booked fleet.Resources
	for cell, c := range after.Machine.Cells {
		room := after.Supply.Memory[cell].With(fleet.ResourceCPU, int64(c.CPUs.Overlap(after.FreeCPUs()))*fleet.Whole)
		if slices.ContainsFunc(room.Minus(after.Used.Booked[cell]), func(a fleet.Amount) bool { return a.Value < 0 }) {
			return fmt.Sprintf("cell %d is overbooked", cell)
		}
		booked = booked.Plus(after.Used.Booked[cell].Minus(before.Used.Booked[cell]))
	}
	if s.Pinned() && (booked.Get(fleet.ResourceMemory) != s.Peak.Get(fleet.ResourceMemory) || booked.Get(fleet.ResourceCPU) != s.SharedMilliCPU) {
		return "booked " + booked.String()
	}
	for id := range m.CPUs.All() {
		if s.WholeCores && !after.Machine.Cores[after.Machine.CoreOf(id)].CPUs.IsSubsetOf(m.CPUs) {
			return "a core is not held whole"
		}
	}
	return auditContainers(m)
}

func auditContainers(m *fleet.Member) string {
	s := m.Shape()
	var running fleet.CPUSet
	used := map[fleet.DeviceRef]int64{}
	for i, got := range m.Containers {
		c := &s.Containers[i]
		if got.CPUs.Len() != s.ExclusiveCPUsOf(c) || got.CPUs.Overlap(running) > 0 || !got.CPUs.IsSubsetOf(m.CPUs) {
			return c.Name + " has the wrong CPUs"
		}
		var gpu int64
		for _, grant := range got.Devices {
			if used[grant.DeviceRef]+grant.Milli > fleet.Whole {
				return c.Name + " has a device that is in use"
			}
			if grant.Resource == fleettest.GPU {
				gpu += grant.Milli
			}
			if c.Role != fleet.RoleInit {
				used[grant.DeviceRef] += grant.Milli
			}
		}
		if asked := c.Requests.Get(fleettest.GPU); gpu < asked || gpu > asked && s.DeviceMemory == nil {
			return c.Name + " has the wrong number of GPUs"
		}
		if c.Role != fleet.RoleInit {
			running = running.Union(got.CPUs)
		}
	}
	return ""
}
