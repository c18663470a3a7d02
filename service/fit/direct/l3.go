package direct

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// idleL3CPUs returns the CPUs of the L3 groups that are wholly free.
func idleL3CPUs(m *fleet.Machine, free fleet.CPUSet) (idle fleet.CPUSet) {
	for _, group := range m.L3Groups {
		if group.CPUs.IsSubsetOf(free) {
			idle = idle.Union(group.CPUs)
		}
	}
	return idle
}

// withL3Groups returns some CPUs together with the rest of their L3 groups. It reports false if one of them is in none.
func withL3Groups(m *fleet.Machine, cpus fleet.CPUSet) (whole fleet.CPUSet, known bool) {
	for _, group := range m.L3Groups {
		if group.CPUs.Overlap(cpus) > 0 {
			whole = whole.Union(group.CPUs)
		}
	}
	return whole, cpus.IsSubsetOf(whole)
}

// pickL3Groups returns the CPUs of idle L3 groups that together have the
// member's CPUs within a set of cells. It takes the smallest group that has all
// that is left, or else the one that has most.
func (s *solver) pickL3Groups(set fleet.CellMask, quota *perCell) (held fleet.CPUSet, ok bool) {
	for have := 0; have < s.shape.ExclusiveCPUs; have = s.runnable(held, set, quota) {
		var best fleet.CPUSet
		bestRank := [2]int{s.shape.ExclusiveCPUs - have, 0}
		for _, group := range s.machine.L3Groups {
			if group.Cells&set == 0 || !group.CPUs.IsSubsetOf(s.freeCPUs) {
				continue
			}
			more := held.Union(group.CPUs)
			rank := [2]int{max(0, s.shape.ExclusiveCPUs-s.runnable(more, set, quota)), more.Len()}
			if slices.Compare(rank[:], bestRank[:]) < 0 && s.canHold(more) {
				best, bestRank = more, rank
			}
		}
		if best.IsEmpty() {
			return held, false
		}
		held = best
	}
	return held, true
}

// runnable counts the CPUs among some that the member may run on within a set of cells.
func (s *solver) runnable(cpus fleet.CPUSet, set fleet.CellMask, quota *perCell) (count int) {
	cpus = cpus.Intersection(s.usableCPUs)
	for cell := range set.All() {
		count += min(s.machine.Cells[cell].CPUs.Overlap(cpus), s.quotaOf(cell, quota))
	}
	return count
}

// canHold reports whether every cell can give up its part of some CPUs.
func (s *solver) canHold(cpus fleet.CPUSet) bool {
	for cell := range s.machine.Cells {
		if s.machine.Cells[cell].CPUs.Overlap(cpus) > s.cpuCap(cell) {
			return false
		}
	}
	return true
}
