package capacity

import (
	"cmp"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// shapesPerResource bounds the recent shapes that each resource is judged by.
const shapesPerResource = 12

// topShapes returns, for each resource, the shapes that recently took the most of it.
func topShapes(mix fleet.Mix) fleet.Mix {
	askers := map[string][]int{}
	for i, d := range mix {
		for _, amount := range d.Example().Shape.Peak {
			askers[amount.Resource] = append(askers[amount.Resource], i)
		}
	}
	chosen := map[int]bool{}
	for resource, list := range askers {
		taken := func(i int) float64 { return float64(mix[i].Count) * float64(mix[i].Example().Shape.Peak.Get(resource)) }
		slices.SortStableFunc(list, func(a, b int) int { return cmp.Compare(taken(b), taken(a)) })
		for _, i := range list[:min(len(list), shapesPerResource)] {
			chosen[i] = true
		}
	}
	var kept fleet.Mix
	for _, i := range slices.Sorted(maps.Keys(chosen)) {
		kept = append(kept, mix[i])
	}
	return kept
}

// demand sums, for one part of a node and one resource, what the recent shapes that suit the part ask for.
type demand struct {
	// asked is all of it, and refused what the part cannot serve now.
	asked, refused float64
	// short counts the members that are refused for lack of this resource.
	short float64
}

// stranded returns the part of a free amount that the demand cannot use.
func (d demand) stranded(free int64) int64 {
	if d.asked == 0 {
		return 0
	}
	return min(free, scale(free, d.refused, d.asked))
}

func scale(amount int64, by, of float64) int64 { return int64(float64(amount)*by/of + 0.5) }

// demandTable has the rows and columns of a node's summary.
type demandTable struct {
	total []demand
	cells [][]demand
}

func demandOn(node fit.Summary, mix fleet.Mix) demandTable {
	width := len(node.Total)
	rows := make([]demand, width*(1+len(node.Cells)))
	table := demandTable{total: rows[:width], cells: make([][]demand, len(node.Cells))}
	for cell := range table.cells {
		table.cells[cell] = rows[width*(1+cell):][:width]
	}
	for _, d := range mix {
		g := d.Example()
		if _, tainted := g.NodeRules.Untolerated(node.Node); tainted || !g.NodeRules.Selects(node.Node) {
			continue
		}
		if r, ok := newRequest(node, g.Shape); ok {
			table.add(r, float64(d.Count))
		}
	}
	return table
}

// add counts a shape in each cell that would serve it if the node were empty, and in the total.
func (t demandTable) add(r request, count float64) {
	var shortages [fleet.MaxNUMANodes]int
	var suited fleet.CellMask
	inAll := r.shortage(r.AllCells())
	enough := len(r.Cells) == 0 && inAll == noShortage
	for cell := range r.Cells {
		if reach := r.reach(cell); r.suits(reach) {
			suited |= fleet.OneCell(cell)
			shortages[cell] = r.shortage(reach)
			enough = enough || shortages[cell] == noShortage
		}
	}
	if len(r.Cells) > 0 && suited == 0 {
		return
	}
	// Amounts rule most shapes out cheaply, and the solver decides on the rest.
	refused := !enough || !fits(r.NodeState, r.shape)
	// Where more than amounts may be in the way, the node might never take the shape.
	if refused && (enough || len(r.shape.DeviceSelectors)+len(r.shape.Pairings) > 0) && !fits(emptied(r.NodeState), r.shape) {
		return
	}
	record := func(row []demand, cell, shortage int) {
		if shortage != noShortage {
			row[shortage].short += count
		}
		for column, need := range r.need {
			asked := count * float64(need)
			row[column].asked += asked
			if refused || shortage != noShortage {
				row[column].refused += asked
			} else if need > 0 {
				row[column].refused += asked * r.remnants(cell, column)
			}
		}
	}
	for cell := range suited.All() {
		record(t.cells[cell], cell, shortages[cell])
	}
	record(t.total, fleet.CellMask(0).First(), inAll)
}

// remnants returns the fraction of a cell's free devices that lies in shares too
// small for the request. The First of no cells stands for unknown locality.
func (r request) remnants(cell, column int) float64 {
	if r.Machine == nil {
		return 0
	}
	var free, small int64
	for _, device := range r.Machine.Pool(r.Supply.Totals[column].Resource) {
		if r.Machine.DeviceCells[device].First() == cell {
			left := r.FreeDeviceMilli(device)
			free += left
			if left < min(r.need[column], fleet.Whole) {
				small += left
			}
		}
	}
	return float64(small) / float64(max(free, 1))
}

// limit returns the resource whose lack turns the most members away from some cells, if any does.
func (t demandTable) limit(n *fleet.Node, cells fleet.CellMask) (resource string) {
	var most float64
	for column, total := range n.Supply.Totals {
		var short float64
		for cell := range cells.All() {
			short += t.cells[cell][column].short
		}
		if short > most {
			resource, most = total.Resource, short
		}
	}
	return resource
}
