package capacity

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// A request is one shape set against one node's summary. It judges by amounts
// alone, so the solver may still refuse what it finds room for.
type request struct {
	fit.Summary
	shape *fleet.Shape
	// need is the shape's peak, by the summary's columns.
	need []int64
}

// newRequest returns false where even the empty node has too little of something.
func newRequest(node fit.Summary, s *fleet.Shape) (request, bool) {
	if tooSmall(node.Node, s) {
		return request{}, false
	}
	r := request{node, s, make([]int64, len(node.Total))}
	for column, total := range node.Supply.Totals {
		r.need[column] = s.Peak.Get(total.Resource)
	}
	return r, true
}

func tooSmall(n *fleet.Node, s *fleet.Shape) bool {
	return slices.ContainsFunc(s.Peak, func(a fleet.Amount) bool {
		return a.Value > n.Supply.Totals.Get(fleet.Ordinary(a.Resource)) && n.Counts(a.Resource)
	})
}

// noShortage is the column of no resource.
const noShortage = -1

// shortage returns the column of the resource whose free amount in some cells
// covers the least of the need, if any falls short.
func (r request) shortage(cells fleet.CellMask) int {
	worst, least := noShortage, 1.0
	for column, need := range r.need {
		if need == 0 {
			continue
		}
		if covered := float64(r.Available(cells, r.shape, column).Free) / float64(need); covered < least {
			worst, least = column, covered
		}
	}
	return worst
}

// suits reports whether some cells would hold the shape if the node were empty.
func (r request) suits(cells fleet.CellMask) bool {
	for column, need := range r.need {
		if need > 0 && r.Available(cells, r.shape, column).Supply < need {
			return false
		}
	}
	return true
}

// reach returns the cells that a member could draw on together with the given one.
func (r request) reach(cell int) fleet.CellMask {
	alone := fleet.OneCell(cell)
	switch fit.Confinement(r.Node, r.shape) {
	case fleet.AlignSingleNUMANode:
		return alone
	case fleet.AlignRestricted:
		for other := range r.Cells {
			if r.suits(fleet.OneCell(other)) {
				return alone
			}
		}
	case fleet.AlignSingleSocket:
		if r.Machine == nil {
			return alone
		}
		var socket fleet.CellMask
		for _, candidate := range r.Machine.Sockets {
			if candidate.Cells.Has(cell) {
				socket |= candidate.Cells
			}
		}
		return cmp.Or(socket, alone)
	}
	return r.AllCells()
}

// places returns the sets of cells that could each hold a member if the node were empty.
func (r request) places() []fleet.CellMask {
	if len(r.Cells) == 0 {
		return []fleet.CellMask{r.AllCells()}
	}
	var places []fleet.CellMask
	var covered fleet.CellMask
	for cell := range r.Cells {
		if reach := r.reach(cell); !covered.Has(cell) && r.suits(reach) {
			places = append(places, reach)
			covered |= reach
		}
	}
	return places
}

// fits asks the solver.
func fits(n *fleet.NodeState, s *fleet.Shape) bool {
	if fit.RoomByTotals(n, s) == 0 {
		return false
	}
	_, refusal := fit.Member(n, s, fit.Preference{})
	return refusal == nil
}

func emptied(n *fleet.NodeState) *fleet.NodeState {
	if n.Zones != nil {
		// What a zone has available leaves out the pods that were imported with it.
		n = fit.Evict(n, n.Members...)
	}
	return fleet.NewNodeState(n.Node, nil, nil)
}
