package kubelet

import (
	"math"

	"github.com/topoplace/topoplace/service/fleet"
)

const allCells = ^fleet.CellMask(0)

// searchSteps bounds one prediction. A step is about one look at one NUMA node.
const searchSteps = 4 << 20

// budget counts the steps that are left. Once it is spent every search comes
// back empty, so a caller must check it before it believes "none".
type budget struct{ steps int }

func newBudget() *budget { return &budget{searchSteps} }

func (b *budget) spend(steps int) bool {
	b.steps -= steps
	return !b.spent()
}

func (b *budget) spent() bool { return b.steps < 0 }

// partialMask is a mask being built: more cells are yet to be chosen from pool.
type partialMask struct {
	chosen, pool fleet.CellMask
	more         int
}

func within(inner, outer fleet.CellMask) bool { return inner&^outer == 0 }

// maskSearch finds the mask of a given width that the kubelet likes best: the
// lowest as a number, or with prefer-closest-numa-nodes the lowest of those
// with the least distance.
//
// It picks the highest cell first and tries low cells before high ones, so
// masks come up in ascending order.
type maskSearch struct {
	budget *budget
	// distances is nil unless they count.
	distances *distances
	best      fleet.CellMask
	least     int
}

// bestMask returns zero if no mask passes. viable must be exact for a finished
// mask, and may accept an unfinished one that leads to none.
func bestMask(b *budget, d *distances, cells fleet.CellMask, width int, viable func(partialMask) bool) fleet.CellMask {
	s := maskSearch{budget: b, distances: d, least: math.MaxInt}
	s.extend(partialMask{pool: cells, more: width}, 0, viable)
	return s.best
}

func (s *maskSearch) extend(p partialMask, distance int, viable func(partialMask) bool) {
	if p.more == 0 {
		s.best, s.least = p.chosen, distance
		return
	}
	for rest := p.pool; rest != 0 && (s.best == 0 || s.distances != nil); rest &= rest - 1 {
		cell := rest.First()
		next := partialMask{p.chosen | fleet.OneCell(cell), p.pool &^ rest, p.more - 1}
		if next.pool.Len() < next.more {
			continue
		}
		if next.more == 0 {
			next.pool = 0
		}
		if !s.budget.spend(1 + next.chosen.Len()) {
			return
		}
		sum := distance
		if s.distances != nil {
			sum += s.distances.added(cell, p.chosen)
			if sum+s.distances.leastToCome(next) >= s.least {
				continue
			}
		}
		if viable(next) {
			s.extend(next, sum, viable)
		}
	}
}

// distances scores a mask by the sum over all ordered pairs of its cells.
// Among masks of one width that orders them as the kubelet's average does.
type distances struct {
	cells int
	// table holds a cell's distance to itself, and for two cells the sum of both directions.
	table                []int
	leastSelf, leastPair int
}

func newDistances(m *fleet.Machine) *distances {
	n := len(m.Cells)
	d := &distances{cells: n, table: make([]int, n*n), leastSelf: math.MaxInt32, leastPair: math.MaxInt32}
	for a := range n {
		d.table[a*n+a] = m.Distance(a, a)
		d.leastSelf = min(d.leastSelf, d.table[a*n+a])
		for b := range a {
			pair := m.Distance(a, b) + m.Distance(b, a)
			d.table[a*n+b], d.table[b*n+a], d.leastPair = pair, pair, min(d.leastPair, pair)
		}
	}
	return d
}

func (d *distances) added(cell int, to fleet.CellMask) int {
	sum := 0
	for other := range (to | fleet.OneCell(cell)).All() {
		sum += d.table[cell*d.cells+other]
	}
	return sum
}

// leastToCome is a lower bound on what finishing the mask adds.
func (d *distances) leastToCome(p partialMask) int {
	pairs := p.more*p.chosen.Len() + p.more*(p.more-1)/2
	return p.more*d.leastSelf + pairs*d.leastPair
}
