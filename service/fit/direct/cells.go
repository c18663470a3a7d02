package direct

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// cellSteps bounds the search for a set of cells that fits. It covers
	// every set on a machine of up to 12 cells.
	cellSteps = 50_000
	// improveSteps bounds the search for a better set, once one fits.
	improveSteps = 2_000
	// fullCoverage is the coverage of a cell that holds one dimension's whole need.
	fullCoverage = 1 << 20
)

// cellSearch is the state of the search for the narrowest set of cells.
type cellSearch struct {
	// order lists the cells that have something to give, largest coverage first.
	order []int
	// coverage is how much of the request a cell holds, summed over dimensions. A
	// set that fits has a coverage of at least needCoverage, which prunes well where
	// some cells are rich in CPUs and others in memory.
	coverage     [fleet.MaxNUMANodes]int64
	needCoverage int64
	// scope is the part of order being searched, and peaks the most that each
	// dimension has in any one cell from each position of it on.
	scope []int
	peaks []int64

	// width is the number of cells being tried. No narrower set fits.
	width  int
	steps  int
	gaveUp bool
	// limit is the widest set that the alignment permits.
	limit int
	// unpaired is set once a set had the amounts but not the required pairs, and
	// unlinked names a resource whose devices there were not joined as required.
	unpaired bool
	unlinked string

	found    bool
	best     fleet.CellMask
	bestCost cellCost
}

func (c *cellSearch) reset(s *solver) {
	*c = cellSearch{order: c.order[:0], scope: c.scope[:0], peaks: c.peaks[:0], steps: cellSteps}
	s.devices.reset()
	for i := range s.dims {
		if s.dims[i].need > 0 {
			c.needCoverage += fullCoverage
		}
	}
	for cell := range s.machine.Cells {
		useful := false
		for i := range s.dims {
			d := &s.dims[i]
			useful = useful || d.have[cell] > 0
			if d.need > 0 && d.have[cell] > 0 {
				// Rounded up, so that a set that fits is never pruned.
				c.coverage[cell] += min(fullCoverage, int64(float64(d.have[cell])/float64(d.need)*fullCoverage)+1)
			}
		}
		if useful {
			c.order = append(c.order, cell)
		}
	}
	slices.SortStableFunc(c.order, func(a, b int) int { return cmp.Compare(c.coverage[b], c.coverage[a]) })
}

// chooseCells finds the best set of cells that the alignment permits.
func (s *solver) chooseCells() bool {
	c := &s.cells
	c.reset(s)
	if c.needCoverage == 0 && s.consider(0) {
		return true
	}
	if s.widen(1) {
		return true
	}
	switch s.shape.Alignment {
	case fleet.AlignSingleNUMANode:
		return false
	case fleet.AlignRestricted:
		width, exact := s.idleWidth()
		if s.widen(max(width, 1)) {
			return true
		}
		c.gaveUp = c.gaveUp || !exact
		return false
	}
	return s.widen(len(c.order)) || c.gaveUp && s.shrink()
}

// widen tries ever wider sets, of up to limit cells.
func (s *solver) widen(limit int) bool {
	c := &s.cells
	c.limit = limit
	for c.width < limit && !c.found && !c.gaveUp {
		c.width++
		if c.width > 1 || s.shape.Alignment == fleet.AlignSingleSocket {
			for i := range s.machine.Sockets {
				if s.permits(&s.machine.Sockets[i]) {
					s.searchIn(s.machine.Sockets[i].Cells)
				}
			}
		}
		if !c.found && (s.idle || s.shape.Alignment != fleet.AlignSingleSocket) {
			s.searchIn(s.machine.AllCells())
		}
	}
	return c.found
}

func (s *solver) permits(socket *fleet.CPUGroup) bool {
	return s.socket.IsEmpty() || s.socket.Equal(socket.CPUs)
}

// searchIn considers the sets of the current width within some cells.
func (s *solver) searchIn(cells fleet.CellMask) {
	c := &s.cells
	c.scope = c.scope[:0]
	for _, cell := range c.order {
		if cells.Has(cell) {
			c.scope = append(c.scope, cell)
		}
	}
	if c.width == 1 {
		for _, cell := range c.scope {
			s.consider(fleet.OneCell(cell))
		}
		return
	}
	dims := len(s.dims)
	c.peaks = slices.Grow(c.peaks[:0], (len(c.scope)+1)*dims)[:(len(c.scope)+1)*dims]
	clear(c.peaks[len(c.scope)*dims:])
	for at := len(c.scope) - 1; at >= 0; at-- {
		for i := range s.dims {
			c.peaks[at*dims+i] = max(c.peaks[(at+1)*dims+i], s.dims[i].have[c.scope[at]])
		}
	}
	s.extend(0, 0, 0)
}

// extend adds cells from position from of the scope on, until the set has the current width.
func (s *solver) extend(set fleet.CellMask, coverage int64, from int) {
	c := &s.cells
	left := c.width - set.Len()
	if left == 0 {
		s.consider(set)
		return
	}
	for at := from; at+left <= len(c.scope) && s.canComplete(set, coverage, at, left); at++ {
		c.steps--
		if c.steps < 0 {
			c.gaveUp = !c.found
			return
		}
		cell := c.scope[at]
		s.extend(set|fleet.OneCell(cell), coverage+c.coverage[cell], at+1)
	}
}

// canComplete reports whether left more cells, from position at on, might make the set fit.
func (s *solver) canComplete(set fleet.CellMask, coverage int64, at, left int) bool {
	c := &s.cells
	for _, cell := range c.scope[at : at+left] {
		coverage += c.coverage[cell]
	}
	if coverage < c.needCoverage {
		return false
	}
	for i := range s.dims {
		if s.dims[i].sum(set)+int64(left)*c.peaks[at*len(s.dims)+i] < s.dims[i].need {
			return false
		}
	}
	return true
}

// shrink is the fallback after the search gave up, for an alignment that permits any width.
// It starts from a set that is too wide and drops the cells that it can do without.
func (s *solver) shrink() bool {
	c := &s.cells
	starts := []fleet.CellMask{s.machine.AllCells()}
	if s.shape.Alignment == fleet.AlignSingleSocket {
		starts = starts[:0]
		for i := range s.machine.Sockets {
			if s.permits(&s.machine.Sockets[i]) {
				starts = append(starts, s.machine.Sockets[i].Cells)
			}
		}
	}
	c.gaveUp = false
	s.devices.reset()
	for _, set := range starts {
		if grown := s.grow(set); s.consider(grown) {
			set = grown
		} else if !s.consider(set) {
			continue
		}
		for _, cell := range slices.Backward(c.order) {
			if smaller := set &^ fleet.OneCell(cell); smaller != set {
				c.found = false
				if s.consider(smaller) {
					set = smaller
				}
			}
		}
		c.found, c.best, c.gaveUp = true, set, true
		return true
	}
	return false
}

// grow gathers, one by one, the cell that has most of what is still missing.
func (s *solver) grow(from fleet.CellMask) (set fleet.CellMask) {
	for {
		best, bestGain := -1, 0.0
		for cell := range (from &^ set).All() {
			gain := 0.0
			for i := range s.dims {
				if d := &s.dims[i]; d.sum(set) < d.need {
					gain += float64(min(d.have[cell], d.need-d.sum(set))) / float64(d.need)
				}
			}
			if gain > bestGain {
				best, bestGain = cell, gain
			}
		}
		if best < 0 {
			return set
		}
		set |= fleet.OneCell(best)
	}
}

// consider reports whether the member fits in a set, and keeps the set if it is the best so far.
func (s *solver) consider(set fleet.CellMask) bool {
	c := &s.cells
	for i := range s.dims {
		if s.dims[i].sum(set) < s.dims[i].need {
			return false
		}
	}
	if (s.shape.WholeCores || s.shape.WholeL3) && s.heldCPUs > 0 && !s.pickCPUs(set, nil) {
		return false
	}
	var cost cellCost
	if !s.rateDevices(set, &cost) {
		return false
	}
	if !s.idle {
		s.rateCells(set, &cost)
	}
	if !c.found {
		c.steps = min(c.steps, improveSteps)
		if s.idle {
			c.steps = 0 // Only the width is wanted.
		}
	}
	if !c.found || cmp.Or(slices.Compare(cost[:], c.bestCost[:]), cmp.Compare(set, c.best)) < 0 {
		c.found, c.gaveUp, c.best, c.bestCost = true, false, set, cost
	}
	return true
}
