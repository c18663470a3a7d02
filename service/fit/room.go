package fit

import (
	"github.com/topoplace/topoplace/service/fleet"
)

// Room bounds how many more members of a shape a node takes, by arithmetic
// alone. It never counts too few, but leaves out cores, pairings and the width of restricted.
func Room(n *fleet.NodeState, s *fleet.Shape) int {
	room := int64(n.Supply.MaxPods - len(n.Members))
	if len(s.HostPorts) > 0 {
		room = min(room, 1)
	}
	for _, amount := range s.Peak {
		if amount.Resource == fleet.ResourceEphemeralStorage && n.Machine != nil && n.Supply.Totals.Get(amount.Resource) == 0 {
			continue
		}
		if room = min(room, n.Free(amount.Resource)/amount.Value); room <= 0 {
			return 0
		}
	}
	switch {
	case room <= 0, n.Kind == fleet.KindTotals && s.Alignment.Strict():
		return 0
	case n.Machine == nil:
		return int(room)
	}
	room = min(room, roomIn(n, s, n.Machine.AllCells()))
	var inParts int64
	switch {
	case room == 0 || len(n.Machine.Cells) == 1:
		return int(room)
	case staysInOneCell(n, s):
		for cell := range n.Machine.Cells {
			inParts += roomIn(n, s, fleet.OneCell(cell))
		}
	case s.Alignment == fleet.AlignSingleSocket:
		for i := range n.Machine.Sockets {
			inParts += roomIn(n, s, n.Machine.Sockets[i].Cells)
		}
	default:
		return int(room)
	}
	return int(min(room, inParts))
}

func staysInOneCell(n *fleet.NodeState, s *fleet.Shape) bool {
	k := n.Kubelet
	return s.Alignment == fleet.AlignSingleNUMANode ||
		k != nil && k.Topology == fleet.TopologySingleNUMANode && (k.Scope == fleet.ScopePod || len(s.Containers) == 1)
}

// roomIn counts the members that the pinned resources of some cells would serve.
func roomIn(n *fleet.NodeState, s *fleet.Shape, cells fleet.CellMask) int64 {
	room, direct := int64(fleet.NoPodLimit), n.Kind == fleet.KindDirect
	for _, amount := range s.Peak {
		switch {
		case amount.Resource == fleet.ResourceCPU:
			if direct && s.Pinned() || !direct && n.Kubelet.StaticCPU && s.ExclusiveCPUs > 0 {
				room = min(room, cpuRoomIn(n, s, cells))
			}
		case fleet.IsMemory(amount.Resource):
			if direct && s.Pinned() {
				var free int64
				for cell := range cells.All() {
					free += n.FreeMemory(cell, amount.Resource)
				}
				room = min(room, free/amount.Value)
			}
		default:
			room = min(room, deviceRoomIn(n, s, amount, cells))
		}
	}
	return room
}

func cpuRoomIn(n *fleet.NodeState, s *fleet.Shape, cells fleet.CellMask) int64 {
	need := int64(s.ExclusiveCPUs) * fleet.Whole
	if n.Kind == fleet.KindDirect {
		need += s.SharedMilliCPU
	}
	var free int64
	for cell := range cells.All() {
		free += max(0, int64(n.FreeCPUCount(cell))*fleet.Whole-n.Used.Booked[cell].Get(fleet.ResourceCPU))
	}
	return free / need
}

func deviceRoomIn(n *fleet.NodeState, s *fleet.Shape, amount fleet.Amount, cells fleet.CellMask) int64 {
	pool := n.Machine.Pool(amount.Resource)
	if pool == nil {
		return fleet.NoPodLimit
	}
	// The one container's share lies on one device. Several containers' shares may lie anywhere.
	unit := int64(1)
	if len(s.Containers) == 1 && (amount.Value < fleet.Whole || amount.Value%fleet.Whole == 0) {
		unit = min(amount.Value, fleet.Whole)
	}
	var free int64
	for _, device := range pool {
		if at := n.Machine.DeviceCells[device]; (at == 0 || at&cells != 0) && s.Selects(&n.Machine.Devices[device]) {
			free += n.FreeDeviceMilli(device) / unit * unit
		}
	}
	return free / amount.Value
}
