package direct

import "github.com/topoplace/topoplace/service/fleet"

// perCell is an amount for each cell of a machine.
type perCell = [fleet.MaxNUMANodes]int64

// deviceWeights returns how much of the member's devices lies on each cell of a
// set, and the cells that have any. NICs count only where it has no other device.
func (s *solver) deviceWeights(set fleet.CellMask, grants []fleet.DeviceGrant) (weights perCell, cells fleet.CellMask) {
	for _, nics := range [...]bool{false, true} {
		for _, grant := range grants {
			device, _ := s.machine.DeviceIndex(grant.DeviceRef)
			local := s.machine.DeviceCells[device] & set
			if (s.machine.Devices[device].Kind == fleet.DeviceNIC) != nics {
				continue
			}
			for cell := range local.All() {
				weights[cell] += max(1, grant.Milli/int64(local.Len()))
			}
			cells |= local
		}
		if cells != 0 {
			break
		}
	}
	return weights, cells
}

// pickCPUsNear picks the exclusive CPUs in proportion to the weights, unless
// that would hold more of them idle than the plain choice does.
func (s *solver) pickCPUsNear(set fleet.CellMask, weights *perCell) {
	s.pickCPUs(set, nil)
	held := s.cpus.held()
	quota := s.apportionCPUs(set, weights)
	if !s.pickCPUs(set, &quota) || s.cpus.held() > held {
		s.pickCPUs(set, nil)
	}
}

// apportionCPUs deals out the exclusive CPUs a core at a time, each to the cell
// that is furthest below its part. Cells without weight get what the others have no room for.
func (s *solver) apportionCPUs(set fleet.CellMask, weights *perCell) (quota perCell) {
	room := &s.dims[0].have // The exclusive CPUs are the first dimension.
	var threads int64
	for i := range s.machine.Cores {
		threads = max(threads, int64(s.machine.Cores[i].CPUs.Len()))
	}
	for left := int64(s.heldCPUs); left > 0; {
		next := -1
		for cell := range set.All() {
			// This is the Sainte-Laguë rule: the most weight for the cores so far and half a core more.
			if quota[cell] < room[cell]/fleet.Whole && (next < 0 || weights[cell]*(2*quota[next]+threads) > weights[next]*(2*quota[cell]+threads)) {
				next = cell
			}
		}
		part := min(left, threads, room[next]/fleet.Whole-quota[next])
		quota[next] += part
		left -= part
	}
	return quota
}
