package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
)

// RoomByTotals counts the members of a shape that a node has room for, as a
// scheduler would that sees only its sums, its pod limit and its host ports.
func RoomByTotals(n *fleet.NodeState, s *fleet.Shape) int {
	room := int64(n.FreePods())
	if _, taken := takenPort(n, s); taken {
		return 0
	}
	if len(s.HostPorts) > 0 {
		room = min(room, 1)
	}
	for _, amount := range s.Peak {
		if room > 0 && n.Counts(amount.Resource) {
			room = min(room, n.Free(amount.Resource)/amount.Value)
		}
	}
	if room > 0 {
		room = min(room, int64(claims.Room(n, s)))
	}
	for _, sized := range s.DeviceMemory {
		room = min(room, roomByDeviceMemory(n, s, sized))
	}
	return int(room)
}

// roomByDeviceMemory counts the members that the free memory of a resource's devices would hold, if it lay together.
func roomByDeviceMemory(n *fleet.NodeState, s *fleet.Shape, need fleet.Amount) int64 {
	if n.Machine == nil {
		return 0
	}
	var room float64
	for _, device := range n.Machine.Pool(need.Resource) {
		d, free := &n.Machine.Devices[device], float64(n.FreeDeviceMilli(device))
		byBytes := free * float64(d.Memory()) / (float64(need.Value) * fleet.Whole)
		if s.Selects(d) {
			// A share that is rounded down leaves room for a little more than its bytes do.
			byBytes = max(byBytes, free/float64(s.LeastShare(d)))
		}
		room += byBytes
	}
	return int64(min(room, fleet.NoPodLimit))
}

// FollowsTotals reports whether a node that takes one member of a shape takes
// as many as RoomByTotals says, which spares solving each of them.
func FollowsTotals(n *fleet.NodeState, s *fleet.Shape) bool {
	if s.Reclaimable {
		return !s.Alignment.Strict()
	}
	return !claims.Wanted(n.Node, s) && kindOf(n.Node).followsTotals(n, s)
}

// DependsOnOrder reports whether the number of members of a shape that a node
// takes can depend on where each of them is steered.
func DependsOnOrder(n *fleet.NodeState, s *fleet.Shape) bool {
	return !s.Reclaimable && (kindOf(n.Node).dependsOnOrder(n, s) || claims.DependsOnOrder(n, s))
}

// asksOnlyAmounts reports whether a shape asks for no strict alignment, particular hardware, devices or huge pages.
func asksOnlyAmounts(s *fleet.Shape) bool {
	return !s.Alignment.Strict() && !s.NamesHardware() && !slices.ContainsFunc(s.Peak, func(a fleet.Amount) bool {
		return fleet.IsExtended(a.Resource) || fleet.IsHugepages(a.Resource)
	})
}

// Room bounds how many more members of a shape a node takes, by arithmetic
// alone. It never counts too few, but may count too many: it ignores whole cores, L3 groups, CPU kinds,
// device links, pairings, and how many NUMA nodes the restricted policy allows.
func Room(n *fleet.NodeState, s *fleet.Shape) int {
	room := int64(RoomByTotals(n, s))
	switch {
	case room == 0, n.Machine == nil && n.Zones == nil && s.Alignment.Strict():
		return 0
	case n.Machine == nil, s.Reclaimable && !s.Alignment.Strict():
		return int(room)
	case s.Reclaimable:
		var inCells int64
		for cell := range n.Machine.Cells {
			inCells += lendingRoomIn(n, s, cell)
		}
		return int(min(room, inCells))
	case s.CacheWays > 0:
		room = min(room, int64(n.FreeCacheClasses()))
	}
	room = min(room, roomIn(n, s, n.Machine.AllCells()))
	var inParts int64
	switch {
	case room == 0 || len(n.Machine.Cells) == 1:
		return int(room)
	case Confinement(n.Node, s) == fleet.AlignSingleNUMANode:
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

// roomIn counts the members that the pinned resources of some cells would serve.
func roomIn(n *fleet.NodeState, s *fleet.Shape, cells fleet.CellMask) int64 {
	room := int64(fleet.NoPodLimit)
	for _, amount := range s.Peak {
		if amount.Resource != fleet.ResourceCPU && !fleet.IsMemory(amount.Resource) {
			room = min(room, deviceRoomIn(n, s, amount, cells))
			continue
		}
		need := pinnedNeed(n.Node, s, amount)
		if need == 0 {
			continue
		}
		var free int64
		for cell := range cells.All() {
			free += n.CellSpace(cell, amount.Resource).Free
		}
		room = min(room, free/need)
	}
	return room
}

// pinnedNeed returns the least of a shape's CPU or memory that is sure to come from its NUMA nodes.
func pinnedNeed(n *fleet.Node, s *fleet.Shape, amount fleet.Amount) int64 {
	switch {
	case !kindOf(n).pins(n, s, amount.Resource):
		return 0
	case n.Steerable:
		return amount.Value
	case amount.Resource == fleet.ResourceCPU:
		return int64(s.ExclusiveCPUs) * fleet.Whole
	}
	return 0 // How much memory a kubelet pins depends on what its init containers leave.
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
		d := &n.Machine.Devices[device]
		if at := n.Machine.DeviceCells[device]; (at == 0 || at&cells != 0) && s.Selects(d) {
			// A member takes at least the share that has the device memory asked for.
			if least := s.LeastShare(d); least > amount.Value {
				free += n.FreeDeviceMilli(device) / least * amount.Value
				continue
			}
			free += n.FreeDeviceMilli(device) / unit * unit
		}
	}
	return free / amount.Value
}
