package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// numaAmount is some of a resource that is local to some cells. It counts for
// any mask that has one of them.
type numaAmount struct {
	cells          fleet.CellMask
	free, capacity int64
}

// resourceSupply is how much of one resource is needed, and where the node has it.
type resourceSupply struct {
	resource string
	need     int64
	amounts  []numaAmount
}

// measure selects which figure of a numaAmount counts.
type measure bool

const (
	free     measure = false
	capacity measure = true
)

func (l *numaAmount) amount(of measure) int64 {
	if of == capacity {
		return l.capacity
	}
	return l.free
}

func (s *resourceSupply) on(mask fleet.CellMask, of measure) int64 {
	var sum int64
	for i := range s.amounts {
		if s.amounts[i].cells&mask != 0 {
			sum += s.amounts[i].amount(of)
		}
	}
	return sum
}

// atMost bounds what a finished mask can have, by adding the richest cells of the pool.
func (s *resourceSupply) atMost(p partialMask, of measure) int64 {
	sum := s.on(p.chosen, of)
	if p.more == 0 {
		return sum
	}
	var byCell [fleet.MaxNUMANodes]int64
	for i := range s.amounts {
		if l := &s.amounts[i]; l.cells&p.chosen == 0 {
			for cell := range (l.cells & p.pool).All() {
				byCell[cell] += l.amount(of)
			}
		}
	}
	gains := byCell[:0]
	for cell := range p.pool.All() {
		gains = append(gains, byCell[cell])
	}
	slices.Sort(gains)
	for _, gain := range gains[max(0, len(gains)-p.more):] {
		sum += gain
	}
	return sum
}

// hintSet is the hints of one manager for one request. The kubelet lists them,
// up to 2^n masks; a hintSet is the rule that the list follows.
//
// A mask is a hint if it is one of memoryGroups, or if it lies within open, touches
// every mask of reused, and has enough of each resource free. So among masks within open,
// adding a cell to a hint gives another hint.
type hintSet struct {
	// supplies has one entry, except that memory and huge pages share their hints.
	supplies []resourceSupply
	open     fleet.CellMask
	// reused are where an init container left CPUs or devices to reuse.
	reused []fleet.CellMask
	// memoryGroups are the memory groups that have room. They can neither grow nor shrink.
	memoryGroups []fleet.CellMask
	// width is that of preferred hints: the fewest cells that would do on the empty node.
	width int
	// sockets is set under align-by-socket, where a hint on this many sockets is preferred too.
	sockets int
}

// cost is the steps that one test of a mask takes.
func (set *hintSet) cost() int {
	return len(set.supplies)*len(set.supplies[0].amounts) + len(set.memoryGroups)
}

func (set *hintSet) allows(mask fleet.CellMask) bool { return set.mayAllow(partialMask{chosen: mask}) }

// mayAllow reports whether the partial mask may yet become a hint.
func (set *hintSet) mayAllow(p partialMask) bool {
	for _, group := range set.memoryGroups {
		if within(p.chosen, group) && within(group, p.chosen|p.pool) && group.Len() == p.chosen.Len()+p.more {
			return true
		}
	}
	p.pool &= set.open
	if !within(p.chosen, set.open) || p.pool.Len() < p.more {
		return false
	}
	for _, reused := range set.reused {
		if reused&(p.chosen|p.pool) == 0 {
			return false
		}
	}
	return set.enough(p, free)
}

func (set *hintSet) enough(p partialMask, of measure) bool {
	for i := range set.supplies {
		if set.supplies[i].atMost(p, of) < set.supplies[i].need {
			return false
		}
	}
	return true
}

func (set *hintSet) isEmpty() bool { return len(set.memoryGroups) == 0 && !set.allows(set.open) }

// reach is every cell that some hint may have.
func (set *hintSet) reach() fleet.CellMask {
	cells := set.open
	for _, group := range set.memoryGroups {
		cells |= group
	}
	return cells
}

// setWidth finds the preferred width among the given cells.
func (set *hintSet) setWidth(cells fleet.CellMask, b *budget) {
	viable := func(p partialMask) bool { return b.spend(set.cost()) && set.enough(p, capacity) }
	if !set.enough(partialMask{chosen: cells}, capacity) {
		set.width = cells.Len()
		return
	}
	set.width = 1
	for set.width < cells.Len() && bestMask(b, nil, cells, set.width, viable) == 0 {
		set.width++
	}
}

// narrowest returns the narrowest and then lowest hint that has the given cells, or zero.
func (set *hintSet) narrowest(having fleet.CellMask, b *budget) fleet.CellMask {
	viable := func(p partialMask) bool {
		missing := having &^ p.chosen
		return within(missing, p.pool) && missing.Len() <= p.more && b.spend(set.cost()) && set.mayAllow(p)
	}
	cells := set.reach()
	for width := max(set.width, having.Len()); width <= cells.Len(); width++ {
		if mask := bestMask(b, nil, cells, width, viable); mask != 0 {
			return mask
		}
	}
	return 0
}
