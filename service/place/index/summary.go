package index

import (
	"slices"
	"strings"
	"unique"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/packing"
)

// A summary copies what a node says it has free into the form that estimates read fastest. It
// follows one device resource closely, the main one, and errs only toward having room.
type summary struct {
	fleet.Traits
	// kubelet is set where a kubelet chooses among known hardware, and numaUnknown where only totals are known.
	kubelet, numaUnknown bool
	full                 bool       // At its pod limit.
	reserved             bool       // One of the last idle nodes of its class.
	idle                 *idleNodes // Nil unless it is idle.
	// breaksLink is fit.BreaksLink, and mostPeers is as in fleet.DevicePool. Both are for the main device.
	breaksLink       bool
	mostPeers        int32
	members          int32
	resources        uint64 // The resourceBit of all that it has.
	main             unique.Handle[string]
	model            *packing.Model // Nil without a main device.
	space                           // The whole node.
	cells            []space        // Empty on a machine of one NUMA node.
	shares           []share
	state            *fleet.NodeState // Nil in a free slot.
	layout           *layout
	totalMilliCPU    int64
	totalMemory      int64
	totalDeviceMilli int64
}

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
	class  nodeClass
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
			pool = n.Machine.Pool(amount.Resource)
			if pool != nil {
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
	if main == "" && n.DRA != nil {
		// Drivers do not say what their devices are, but those of GPUs are named so.
		gpu := slices.IndexFunc(n.DRA.Devices, func(d fleet.PublishedDevice) bool { return strings.HasPrefix(d.Resource, "gpu.") })
		return n.DRA.Devices[max(0, gpu)].Resource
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
	r.state, r.members, r.full = s, int32(len(s.Members)-s.Used.Reclaimable), s.FreePods() == 0
	r.space = space{milliCPU: s.Free(fleet.ResourceCPU), memory: s.Free(fleet.ResourceMemory)}
	for cell := range r.cells {
		r.cells[cell] = space{milliCPU: s.FreeMilliCPU(cell), memory: s.FreeMemory(cell, fleet.ResourceMemory)}
	}
	r.shares = r.shares[:0]
	if r.model == nil {
		return
	}
	r.fillDevices()
	r.breaksLink = r.mostPeers > 0 && fit.BreaksLink(s, r.main.Value())
	r.worth = r.model.Worth(r.pool())
	for cell := range r.cells {
		r.cells[cell].worth = r.model.Worth(r.cells[cell].pool())
	}
}

func (r *summary) setNode(n *fleet.Node, m *models) {
	*r = summary{
		Traits: n.Traits, kubelet: n.Kubelet != nil, numaUnknown: n.CellCount() == 0,
		layout: &layout{node: n, models: m}, cells: r.cells[:0], shares: r.shares,
		totalMilliCPU: n.Supply.Totals.Get(fleet.ResourceCPU), totalMemory: n.Supply.Totals.Get(fleet.ResourceMemory),
	}
	for _, amount := range n.Supply.Totals {
		r.resources |= resourceBit(amount.Resource)
	}
	main := mainResource(n)
	if main != "" {
		r.layout.class = m.classOf(n, main)
		r.main, r.model, r.totalDeviceMilli = unique.Make(main), m.forClass(r.layout.class), n.Supply.Totals.Get(main)
	}
	if n.Machine != nil {
		r.mostPeers = int32(n.Machine.PoolOf(main).MostPeers)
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
