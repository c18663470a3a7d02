package index

import (
	"strings"
	"unique"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/packing"
)

// A summary is what a node has free, in the form that estimates read fastest. It
// follows one device resource closely, the main one, and errs only toward having room.
type summary struct {
	kind                 roomKind
	pinsCPU, pinsMemory  bool
	podsInOne, loneInOne bool // The kubelet keeps every pod, or a pod of one container, in one NUMA node.
	full                 bool // At its pod limit.
	members              int32
	resources            uint64 // The resourceBit of all that it has.
	main                 unique.Handle[string]
	model                *packing.Model // Nil without a main device.
	space                               // The whole node.
	cells                []space        // Empty on a machine of one NUMA node.
	shares               []share
	state                *fleet.NodeState
	layout               *layout
	totalMilliCPU        int64
	totalMemory          int64
	totalDeviceMilli     int64
}

type roomKind uint8

const (
	roomAbsent roomKind = iota
	roomDirect
	roomKubelet
	roomNUMATotals
	roomTotals
)

// space is the free capacity of a node or of one NUMA node.
type space struct {
	milliCPU, memory int64
	deviceMilli      int64
	whole, usable    int64
	worth            int64
}

// share is a main device that is partly used.
type share struct {
	free  int64
	cells fleet.CellMask
}

// layout is the part of a summary that members do not change.
type layout struct {
	node   *fleet.Node
	models *models
	// empty is each cell with nothing on it, counting only devices known to be there alone.
	empty []space
	// sockets holds the cells that each socket could draw on.
	sockets []fleet.CellMask
}

// mainResource chooses the device resource that packing protects on a node:
// its GPUs, or else any other device but a NIC.
func mainResource(n *fleet.Node) string {
	main := ""
	for _, amount := range n.Supply.Totals {
		if !fleet.IsExtended(amount.Resource) {
			continue
		}
		var kind fleet.DeviceKind
		var pool []int
		if n.Machine != nil {
			if pool = n.Machine.Pool(amount.Resource); pool != nil {
				kind = n.Machine.Devices[pool[0]].Kind
			}
		}
		if kind == fleet.DeviceGPU || strings.HasSuffix(amount.Resource, "gpu") {
			return amount.Resource
		}
		if main == "" && pool != nil && kind != fleet.DeviceNIC {
			main = amount.Resource
		}
	}
	return main
}

func (r *summary) fill(s *fleet.NodeState, m *models) {
	if s == nil {
		*r = summary{}
		return
	}
	if r.layout == nil || r.layout.node != s.Node || r.layout.models != m {
		r.setNode(s.Node, m)
	}
	r.state, r.members, r.full = s, int32(len(s.Members)), len(s.Members) >= s.Supply.MaxPods
	r.space = space{milliCPU: s.Free(fleet.ResourceCPU), memory: s.Free(fleet.ResourceMemory)}
	for cell := range r.cells {
		r.cells[cell] = r.cellSpace(cell)
	}
	r.shares = r.shares[:0]
	if r.model == nil {
		return
	}
	r.fillDevices()
	r.worth = r.model.Worth(r.pool())
	for cell := range r.cells {
		r.cells[cell].worth = r.model.Worth(r.cells[cell].pool())
	}
}

func (r *summary) setNode(n *fleet.Node, m *models) {
	*r = summary{
		layout: &layout{node: n, models: m}, cells: r.cells[:0], shares: r.shares,
		totalMilliCPU: n.Supply.Totals.Get(fleet.ResourceCPU), totalMemory: n.Supply.Totals.Get(fleet.ResourceMemory),
	}
	for _, amount := range n.Supply.Totals {
		r.resources |= resourceBit(amount.Resource)
	}
	main := mainResource(n)
	if main != "" {
		r.main, r.model, r.totalDeviceMilli = unique.Make(main), m.forNode(n, main), n.Supply.Totals.Get(main)
	}
	switch n.Kind {
	case fleet.KindDirect:
		r.kind, r.pinsCPU, r.pinsMemory = roomDirect, true, true
	case fleet.KindKubelet:
		r.kind, r.pinsCPU, r.pinsMemory = roomKubelet, n.Kubelet.StaticCPU, n.Kubelet.StaticMemory
		r.loneInOne = n.Kubelet.Topology == fleet.TopologySingleNUMANode
		r.podsInOne = r.loneInOne && n.Kubelet.Scope == fleet.ScopePod
	case fleet.KindNUMATotals:
		r.kind = roomNUMATotals
	case fleet.KindTotals:
		r.kind = roomTotals
	}
	if n.Machine != nil && len(n.Machine.Cells) > 1 {
		r.cells = grown(r.cells, len(n.Machine.Cells))
		r.layout.fillCells(main)
	}
}

func (l *layout) fillCells(main string) {
	machine, supply := l.node.Machine, &l.node.Supply
	l.empty = make([]space, len(machine.Cells))
	for cell := range l.empty {
		l.empty[cell].milliCPU = int64(supply.CPUs.Overlap(machine.Cells[cell].CPUs)) * fleet.Whole
		l.empty[cell].memory = supply.Memory[cell].Get(fleet.ResourceMemory)
	}
	for _, device := range machine.Pool(main) {
		if cells := machine.DeviceCells[device]; cells.Len() == 1 && supply.Usable[device] {
			l.empty[cells.First()].deviceMilli += fleet.Whole
		}
	}
	unclaimed := machine.AllCells()
	for _, socket := range machine.Sockets {
		unclaimed &^= socket.Cells
	}
	for _, socket := range machine.Sockets {
		l.sockets = append(l.sockets, socket.Cells|unclaimed)
	}
}

func (r *summary) cellSpace(cell int) space {
	s := r.state
	free := space{milliCPU: r.layout.empty[cell].milliCPU, memory: s.FreeMemory(cell, fleet.ResourceMemory)}
	cpus := s.Machine.Cells[cell].CPUs
	held := s.Used.CPUs.Overlap(cpus)
	if held > 0 && !s.Used.CPUs.IsSubsetOf(s.Supply.CPUs) {
		held = s.Used.CPUs.Intersection(s.Supply.CPUs).Overlap(cpus)
	}
	free.milliCPU -= int64(held) * fleet.Whole
	if r.kind == roomDirect {
		free.milliCPU = max(0, free.milliCPU-s.Used.Booked[cell].Get(fleet.ResourceCPU))
	}
	return free
}

func (r *summary) fillDevices() {
	s, main := r.state, r.main.Value()
	r.deviceMilli = s.Free(main)
	var pool []int
	if s.Machine != nil {
		pool = s.Machine.Pool(main)
	}
	if pool == nil {
		// The main device is only counted here, so any NUMA node may have all of it.
		whole := r.deviceMilli / fleet.Whole
		r.whole, r.usable = whole, whole*r.model.Usable(fleet.Whole)
		for cell := range r.cells {
			r.cells[cell].deviceMilli, r.cells[cell].whole, r.cells[cell].usable = r.deviceMilli, whole, r.usable
		}
		return
	}
	for _, device := range pool {
		free := s.FreeDeviceMilli(device)
		if free == 0 {
			continue
		}
		cells := s.Machine.DeviceCells[device]
		if cells == 0 {
			cells = s.Machine.AllCells()
		}
		usable, whole := r.model.Usable(free), free/fleet.Whole
		if whole == 0 {
			r.shares = append(r.shares, share{free, cells})
		}
		r.usable += usable
		r.whole += whole
		if len(r.cells) > 0 {
			for cell := range cells.All() {
				c := &r.cells[cell]
				c.deviceMilli, c.usable, c.whole = c.deviceMilli+free, c.usable+usable, c.whole+whole
			}
		}
	}
}

func (s *space) pool() packing.Pool {
	return packing.Pool{MilliCPU: s.milliCPU, MemoryMiB: s.memory >> 20, Usable: s.usable, Whole: s.whole}
}
