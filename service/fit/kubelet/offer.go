package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// lot is an amount that counts for any mask that has one of its cells.
type lot struct {
	cells          fleet.CellMask
	free, capacity int64
}

// stock is a request for one resource, and where that resource lies.
type stock struct {
	resource string
	need     int64
	lots     []lot
}

// measure selects which amount of a lot counts.
type measure bool

const (
	free     measure = false
	capacity measure = true
)

func (l *lot) amount(of measure) int64 {
	if of == capacity {
		return l.capacity
	}
	return l.free
}

func (s *stock) on(mask fleet.CellMask, of measure) int64 {
	var sum int64
	for i := range s.lots {
		if s.lots[i].cells&mask != 0 {
			sum += s.lots[i].amount(of)
		}
	}
	return sum
}

// atMost bounds what a finished mask can have, by adding the richest cells of the pool.
func (s *stock) atMost(p partial, of measure) int64 {
	sum := s.on(p.chosen, of)
	if p.more == 0 {
		return sum
	}
	var byCell [fleet.MaxNUMANodes]int64
	for i := range s.lots {
		if l := &s.lots[i]; l.cells&p.chosen == 0 {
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

// offer is the hints of one manager for one request. The kubelet lists them,
// up to 2^n masks; an offer is the rule that the list follows.
//
// A mask is a hint if it is one of fixed, or if it lies within open, touches
// every anchor, and has enough of each stock free. So among masks within open,
// adding a cell to a hint gives another hint.
type offer struct {
	// stocks has one entry, except that memory and huge pages are offered together.
	stocks []stock
	open   fleet.CellMask
	// anchors are where an init container left CPUs or devices to reuse.
	anchors []fleet.CellMask
	// fixed are the memory groups that have room. They can neither grow nor shrink.
	fixed []fleet.CellMask
	// width is that of preferred hints: the fewest cells that would do on the empty node.
	width int
	// sockets is set under align-by-socket, where a hint on this many sockets is preferred too.
	sockets int
}

// cost is the steps that one test of a mask takes.
func (o *offer) cost() int { return len(o.stocks)*len(o.stocks[0].lots) + len(o.fixed) }

func (o *offer) allows(mask fleet.CellMask) bool { return o.could(partial{chosen: mask}) }

// could reports whether the partial mask may yet become a hint.
func (o *offer) could(p partial) bool {
	for _, group := range o.fixed {
		if within(p.chosen, group) && within(group, p.chosen|p.pool) && group.Len() == p.chosen.Len()+p.more {
			return true
		}
	}
	p.pool &= o.open
	if !within(p.chosen, o.open) || p.pool.Len() < p.more {
		return false
	}
	for _, anchor := range o.anchors {
		if anchor&(p.chosen|p.pool) == 0 {
			return false
		}
	}
	return o.enough(p, free)
}

func (o *offer) enough(p partial, of measure) bool {
	for i := range o.stocks {
		if o.stocks[i].atMost(p, of) < o.stocks[i].need {
			return false
		}
	}
	return true
}

func (o *offer) isEmpty() bool { return len(o.fixed) == 0 && !o.allows(o.open) }

// reach is every cell that some hint may have.
func (o *offer) reach() fleet.CellMask {
	cells := o.open
	for _, group := range o.fixed {
		cells |= group
	}
	return cells
}

// setWidth finds the preferred width among the given cells.
func (o *offer) setWidth(cells fleet.CellMask, b *budget) {
	viable := func(p partial) bool { return b.spend(o.cost()) && o.enough(p, capacity) }
	if !o.enough(partial{chosen: cells}, capacity) {
		o.width = cells.Len()
		return
	}
	o.width = 1
	for o.width < cells.Len() && bestMask(b, nil, cells, o.width, viable) == 0 {
		o.width++
	}
}

// narrowest returns the narrowest and then lowest hint that has the given cells, or zero.
func (o *offer) narrowest(having fleet.CellMask, b *budget) fleet.CellMask {
	viable := func(p partial) bool {
		missing := having &^ p.chosen
		return within(missing, p.pool) && missing.Len() <= p.more && b.spend(o.cost()) && o.could(p)
	}
	cells := o.reach()
	for width := max(o.width, having.Len()); width <= cells.Len(); width++ {
		if mask := bestMask(b, nil, cells, width, viable); mask != 0 {
			return mask
		}
	}
	return 0
}
