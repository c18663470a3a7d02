package fleet

import (
	"iter"
	"math/bits"
)

// CellMask is a set of one machine's NUMA nodes. Bit i stands for
// Machine.NUMANodes[i], whatever that node's id.
type CellMask uint64

// OneCell returns the mask of a single cell.
func OneCell(cell int) CellMask { return 1 << cell }

// Has reports whether the cell is in the set.
func (m CellMask) Has(cell int) bool { return m&OneCell(cell) != 0 }

// Len returns the number of cells.
func (m CellMask) Len() int { return bits.OnesCount64(uint64(m)) }

// First returns the lowest cell of a set, or MaxNUMANodes if it is empty.
func (m CellMask) First() int { return bits.TrailingZeros64(uint64(m)) }

// All yields the cells in ascending order.
func (m CellMask) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := m; rest != 0; rest &= rest - 1 {
			if !yield(rest.First()) {
				return
			}
		}
	}
}
