package direct

import "github.com/topoplace/topoplace/service/fleet"

// cellCost ranks sets of equal width. Lower is better, field by field.
type cellCost [costFields]int64

const (
	costUnpreferred = iota
	costWorstPair
	costPairing
	costLinks
	costPeersLost
	costUnpacked
	costDistance
	// The rest is best fit: use up what is nearly full, so that large members keep their place.
	costShare
	costDevicesLeft
	costCPULeft
	costUnwantedLeft
	costSocketDevicesLeft
	costSocketCPULeft
	costMemoryLeft
	costFields
)

func (s *solver) rateCells(set fleet.CellMask, cost *cellCost) {
	if set != s.prefer.Cell {
		cost[costUnpreferred] = 1
	}
	if set&^s.prefer.Packed != 0 {
		cost[costUnpacked] = 1
	}
	if set.Len() > 1 {
		s.cells.steps -= set.Len() * set.Len() / 4
		for a := range set.All() {
			for b := range set.All() {
				cost[costDistance] += int64(s.machine.Distance(a, b))
			}
		}
	}
	cost[costDevicesLeft] = s.devicesLeft(set)
	for i := range s.dims {
		if d := &s.dims[i]; d.kind != deviceMilli {
			// CPU comes first among the dimensions. Without it, huge pages decide.
			cost[costCPULeft] = d.sum(set)
			break
		}
	}
	s.rateNeighbours(set, cost)
}

// rateNeighbours tells apart cells that are equally full. It keeps away from free
// huge pages and devices that the member does not ask for, then from an idle socket, then from large memory.
func (s *solver) rateNeighbours(set fleet.CellMask, cost *cellCost) {
	for cell := range set.All() {
		for _, amount := range s.node.Supply.Memory[cell] {
			switch free := s.node.FreeMemory(cell, amount.Resource); {
			case amount.Resource == fleet.ResourceMemory:
				cost[costMemoryLeft] += free
			case free > 0 && s.shape.Peak.Get(amount.Resource) == 0:
				cost[costUnwantedLeft]++
			}
		}
	}
	for i := range s.machine.Pools {
		if pool := &s.machine.Pools[i]; s.shape.Peak.Get(pool.Resource) == 0 && s.hasFree(pool.Devices, set) {
			cost[costUnwantedLeft]++
		}
	}
	sockets := set
	for i := range s.machine.Sockets {
		if cells := s.machine.Sockets[i].Cells; cells&set != 0 {
			sockets |= cells
		}
	}
	if sockets == set {
		cost[costSocketDevicesLeft], cost[costSocketCPULeft] = cost[costDevicesLeft], cost[costCPULeft]
		return
	}
	cost[costSocketDevicesLeft] = s.devicesLeft(sockets)
	for cell := range sockets.All() {
		cost[costSocketCPULeft] += s.node.FreeMilliCPU(cell)
	}
}

func (s *solver) hasFree(devices []int, set fleet.CellMask) bool {
	for _, device := range devices {
		if s.machine.DeviceCells[device]&set != 0 && s.node.FreeDeviceMilli(device) > 0 {
			return true
		}
	}
	return false
}

// devicesLeft sums the free devices of the kinds asked for. A member that asks
// for none counts the accelerators, whose CPUs and memory it should leave alone.
func (s *solver) devicesLeft(set fleet.CellMask) int64 {
	var left int64
	for i := range s.dims {
		if s.dims[i].kind == deviceMilli {
			left += s.dims[i].sum(set)
		}
	}
	if len(s.pools) > 0 {
		return left
	}
	for device, cells := range s.machine.DeviceCells {
		if cells&set != 0 && s.machine.Devices[device].Kind != fleet.DeviceNIC {
			left += s.node.FreeDeviceMilli(device)
		}
	}
	return left
}
