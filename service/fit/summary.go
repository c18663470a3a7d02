package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Summary is a node's supply and free space, in all and by NUMA node, as a
// table. The figures are those of fleet.NodeState's Free and CellSpace, which
// suit a caller that wants only a few.
type Summary struct {
	*fleet.NodeState
	// Total, and each cell's row of Cells, is parallel to Supply.Totals. A node
	// whose NUMA nodes are unknown has no rows.
	Total []fleet.Space
	Cells [][]fleet.Space
}

// Summarize returns the summary of a node.
func Summarize(n *fleet.NodeState) Summary {
	width := len(n.Supply.Totals)
	table := make([]fleet.Space, width*(1+n.CellCount()))
	s := Summary{NodeState: n, Total: table[:width], Cells: make([][]fleet.Space, n.CellCount())}
	for cell := range s.Cells {
		s.Cells[cell] = table[width*(cell+1):][:width]
	}
	for i, total := range n.Supply.Totals {
		s.Total[i] = fleet.Space{Supply: total.Value, Free: min(total.Value, n.Free(total.Resource))}
		for cell, row := range s.Cells {
			row[i] = n.CellSpace(cell, total.Resource)
		}
	}
	return s
}

// Column returns a resource's position in each row, or -1 if the node has none of it.
func (s Summary) Column(resource string) int {
	return slices.IndexFunc(s.Supply.Totals, func(a fleet.Amount) bool { return a.Resource == resource })
}

// AllCells returns the mask of every row of Cells.
func (s Summary) AllCells() fleet.CellMask { return fleet.OneCell(len(s.Cells)) - 1 }

// In adds up a column over some cells.
func (s Summary) In(cells fleet.CellMask, column int) (sum fleet.Space) {
	for cell := range cells.All() {
		sum.Supply += s.Cells[cell][column].Supply
		sum.Free += s.Cells[cell][column].Free
	}
	return sum
}

// Ties reports whether the node takes what a shape uses of a column's resource from particular NUMA nodes.
func (s Summary) Ties(shape *fleet.Shape, column int) bool {
	resource, inCells := s.Supply.Totals[column].Resource, s.In(s.AllCells(), column).Supply
	if resource == fleet.ResourceCPU || fleet.IsMemory(resource) {
		return inCells > 0 && kindOf(s.Node).pins(s.Node, shape, resource)
	}
	return inCells == s.Total[column].Supply
}

// Available returns how much of a column's resource a shape can draw on while it stays within some cells.
func (s Summary) Available(cells fleet.CellMask, shape *fleet.Shape, column int) fleet.Space {
	total := s.Total[column]
	if cells == s.AllCells() || !s.Ties(shape, column) {
		return total
	}
	part := s.In(cells, column)
	return fleet.Space{Supply: min(total.Supply, part.Supply), Free: min(total.Free, part.Free)}
}

// Confinement returns the alignment that binds a whole member on a node: the
// shape's own, or the node's policy.
func Confinement(n *fleet.Node, s *fleet.Shape) fleet.Alignment {
	if !n.Policy.Strict() || !n.PodScope && len(s.Containers) > 1 || s.Alignment == fleet.AlignSingleNUMANode {
		return s.Alignment
	}
	return n.Policy
}
