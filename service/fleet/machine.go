package fleet

import (
	"cmp"
	"maps"
	"slices"
)

// Machine is checked Hardware with its topology indexed. Nodes with identical
// hardware share one Machine.
//
// CPUs and NUMANodes are sorted by id. Devices keep their reported order.
type Machine struct {
	Hardware

	Online CPUSet
	// Cells is parallel to NUMANodes.
	Cells []Cell
	// Sockets, L3Groups and Cores are sorted by id.
	Sockets  []CPUGroup
	L3Groups []CPUGroup
	Cores    []CPUGroup
	// Pools groups the devices by resource, sorted by name.
	Pools []DevicePool
	// DeviceCells is parallel to Devices. Zero means that locality is unknown.
	DeviceCells []CellMask
	// Peers is parallel to Devices. It lists the devices of the same resource that NVLink or XGMI joins each to.
	Peers [][]int

	cpusByKind  map[CPUKind]CPUSet
	cpuIndex    []int16 // By CPU id; -1 where there is none.
	coreIndex   []int16 // Parallel to CPUs.
	deviceIndex map[DeviceRef]int
	links       map[[2]int][]Link
}

// Cell is what one NUMA node contains.
type Cell struct {
	CPUs CPUSet
	// Memory is the host memory less huge pages, and the bytes of each huge page size.
	Memory Resources
}

// CPUGroup is a socket, an L3 group or a core.
type CPUGroup struct {
	ID   int
	CPUs CPUSet
	// Cells are the NUMA nodes of its CPUs. A socket also has each node
	// without CPUs that is nearer to it than to any other socket.
	Cells CellMask
}

// DevicePool lists the devices of one resource, as indexes into Machine.Devices.
type DevicePool struct {
	Resource string
	Devices  []int
	// MostPeers is the most Peers that any of the devices has.
	MostPeers int
	// PartlyLinked is set where some of the devices are peers and some are not, so that it matters which are taken.
	PartlyLinked bool
}

// NewMachine checks and indexes hardware. An error names the field at fault.
func NewMachine(h Hardware) (*Machine, error) {
	if err := h.check(); err != nil {
		return nil, err
	}
	return IndexMachine(h), nil
}

// IndexMachine indexes hardware without checking it. It is for stored hardware,
// which NewMachine accepted when it was reported and must load under any later rules.
func IndexMachine(h Hardware) *Machine {
	h.CPUs = slices.SortedFunc(slices.Values(h.CPUs), func(a, b CPU) int { return cmp.Compare(a.ID, b.ID) })
	h.NUMANodes = slices.SortedFunc(slices.Values(h.NUMANodes), func(a, b NUMANode) int { return cmp.Compare(a.ID, b.ID) })
	m := &Machine{Hardware: h}
	m.indexCPUs()
	m.indexCells()
	m.indexDevices()
	return m
}

func (m *Machine) indexCPUs() {
	m.Sockets = m.groupCPUs(func(c CPU) int { return c.Socket })
	m.L3Groups = m.groupCPUs(func(c CPU) int { return c.L3 })
	m.Cores = m.groupCPUs(func(c CPU) int { return c.Core })
	for _, socket := range m.Sockets {
		m.Online = m.Online.Union(socket.CPUs)
	}
	m.cpuIndex = slices.Repeat([]int16{-1}, m.CPUs[len(m.CPUs)-1].ID+1)
	for i, cpu := range m.CPUs {
		m.cpuIndex[cpu.ID] = int16(i)
	}
	m.cpusByKind = map[CPUKind]CPUSet{CPUIsolated: m.Isolated.Intersection(m.Online)}
	for _, cpu := range m.CPUs {
		if cpu.Kind != "" {
			m.cpusByKind[cpu.Kind] = m.cpusByKind[cpu.Kind].Union(NewCPUSet(cpu.ID))
		}
	}
	m.coreIndex = make([]int16, len(m.CPUs))
	for i, core := range m.Cores {
		for id := range core.CPUs.All() {
			m.coreIndex[m.cpuIndex[id]] = int16(i)
		}
	}
}

func (m *Machine) groupCPUs(key func(CPU) int) []CPUGroup {
	ids, cells := map[int][]int{}, map[int]CellMask{}
	for _, cpu := range m.CPUs {
		if k := key(cpu); k >= 0 {
			cell, _ := m.Cell(cpu.NUMA)
			ids[k] = append(ids[k], cpu.ID)
			cells[k] |= OneCell(cell)
		}
	}
	groups := make([]CPUGroup, 0, len(ids))
	for _, k := range slices.Sorted(maps.Keys(ids)) {
		groups = append(groups, CPUGroup{ID: k, CPUs: NewCPUSet(ids[k]...), Cells: cells[k]})
	}
	return groups
}

func (m *Machine) indexCells() {
	m.Cells = make([]Cell, len(m.NUMANodes))
	for _, group := range m.groupCPUs(func(c CPU) int { return c.NUMA }) {
		m.Cells[group.Cells.First()].CPUs = group.CPUs
	}
	withCPUs := slices.Clone(m.Sockets)
	for cell := range m.NUMANodes {
		node := &m.NUMANodes[cell]
		node.Kind = cmp.Or(node.Kind, MemoryDRAM)
		m.Cells[cell].Memory = node.hostMemory()
		if m.Cells[cell].CPUs.IsEmpty() {
			if socket, ok := m.nearestSocket(cell, withCPUs); ok {
				m.Sockets[socket].Cells |= OneCell(cell)
			}
		}
	}
}

func (n *NUMANode) hostMemory() Resources {
	if n.Kind == MemoryGPU {
		return nil
	}
	amounts := map[string]int64{ResourceMemory: n.MemoryBytes}
	for size, pages := range n.Hugepages {
		amounts[HugepagesResource(size)] = size * pages
		amounts[ResourceMemory] -= size * pages
	}
	return NewResources(amounts)
}

func (m *Machine) nearestSocket(cell int, sockets []CPUGroup) (nearest int, unique bool) {
	least := -1
	for i, socket := range sockets {
		for other := range socket.Cells.All() {
			switch d := m.Distance(other, cell); {
			case least < 0 || d < least:
				least, nearest, unique = d, i, true
			case d == least && i != nearest:
				unique = false
			}
		}
	}
	return nearest, unique
}

func (m *Machine) indexDevices() {
	m.deviceIndex = make(map[DeviceRef]int, len(m.Devices))
	m.DeviceCells = make([]CellMask, len(m.Devices))
	pools := map[string][]int{}
	for i, device := range m.Devices {
		m.deviceIndex[device.DeviceRef] = i
		m.DeviceCells[i] = m.CellsOf(device.NUMA)
		if len(m.NUMANodes) == 1 {
			// There is nowhere else for it to be.
			m.DeviceCells[i] = OneCell(0)
		}
		if !device.Unadvertised {
			pools[device.Resource] = append(pools[device.Resource], i)
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(pools)) {
		m.Pools = append(m.Pools, DevicePool{Resource: resource, Devices: pools[resource]})
	}
	m.links = make(map[[2]int][]Link, len(m.Links))
	for _, link := range m.Links {
		pair := orderedPair(m.deviceIndex[link.A], m.deviceIndex[link.B])
		m.links[pair] = append(m.links[pair], link)
	}
	m.indexPeers()
}

func orderedPair(a, b int) [2]int { return [2]int{min(a, b), max(a, b)} }

// Cell returns the position of a NUMA id.
func (m *Machine) Cell(numaID int) (int, bool) {
	for cell := range m.NUMANodes {
		if m.NUMANodes[cell].ID == numaID {
			return cell, true
		}
	}
	return 0, false
}

// AllCells returns the mask of every NUMA node.
func (m *Machine) AllCells() CellMask { return ^CellMask(0) >> (MaxNUMANodes - len(m.NUMANodes)) }

// HomedCells returns the NUMA nodes that belong to exactly one socket.
func (m *Machine) HomedCells() CellMask {
	var once, again CellMask
	for _, socket := range m.Sockets {
		again |= once & socket.Cells
		once |= socket.Cells
	}
	return once &^ again
}

// CellsOf returns the mask of those NUMA ids that the machine has.
func (m *Machine) CellsOf(numaIDs []int) CellMask {
	var mask CellMask
	for _, id := range numaIDs {
		if cell, ok := m.Cell(id); ok {
			mask |= OneCell(cell)
		}
	}
	return mask
}

// CellsOfCPUs returns the NUMA nodes that the CPUs lie on.
func (m *Machine) CellsOfCPUs(cpus CPUSet) CellMask {
	var mask CellMask
	for cell := range m.Cells {
		if m.Cells[cell].CPUs.Overlap(cpus) > 0 {
			mask |= OneCell(cell)
		}
	}
	return mask
}

// NUMAIDs returns the ids of the cells, in ascending order.
func (m *Machine) NUMAIDs(mask CellMask) []int {
	var ids []int
	for cell := range mask.All() {
		ids = append(ids, m.NUMANodes[cell].ID)
	}
	return ids
}

// Distance returns the distance between two cells. Where the firmware gave
// none it is the kernel's default: 10 to itself and 20 to any other.
func (m *Machine) Distance(from, to int) int {
	if d, ok := m.NUMANodes[from].Distances[m.NUMANodes[to].ID]; ok {
		return d
	}
	if from == to {
		return 10
	}
	return 20
}

// CPU returns the online CPU with an id.
func (m *Machine) CPU(id int) (CPU, bool) {
	if !m.Online.Has(id) {
		return CPU{}, false
	}
	return m.CPUs[m.cpuIndex[id]], true
}

// CPUsOfKind returns the online CPUs of a kind, or all of them for the empty kind.
func (m *Machine) CPUsOfKind(kind CPUKind) CPUSet {
	if kind == "" {
		return m.Online
	}
	return m.cpusByKind[kind]
}

// CellsOfKind returns the NUMA nodes whose memory is of a kind, or all of them for the empty kind.
func (m *Machine) CellsOfKind(kind MemoryKind) (cells CellMask) {
	for cell := range m.NUMANodes {
		if kind == "" || m.NUMANodes[cell].Kind == kind {
			cells |= OneCell(cell)
		}
	}
	return cells
}

// CoreOf returns the position in Cores of an online CPU's core.
func (m *Machine) CoreOf(cpuID int) int { return int(m.coreIndex[m.cpuIndex[cpuID]]) }

// DeviceIndex returns a device's position in Devices.
func (m *Machine) DeviceIndex(ref DeviceRef) (int, bool) {
	i, ok := m.deviceIndex[ref]
	return i, ok
}

// Pool returns the indexes of a resource's devices, or nil.
func (m *Machine) Pool(resource string) []int { return m.PoolOf(resource).Devices }

// PoolOf returns a resource's pool, which is empty if the machine has no such devices.
func (m *Machine) PoolOf(resource string) DevicePool {
	for i := range m.Pools {
		if m.Pools[i].Resource == resource {
			return m.Pools[i]
		}
	}
	return DevicePool{}
}

// LinksBetween returns the links that join two devices, given by index.
func (m *Machine) LinksBetween(a, b int) []Link { return m.links[orderedPair(a, b)] }
