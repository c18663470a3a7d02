package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// hint is the Topology Manager's decision. Zero cells is no affinity.
type hint struct {
	cells     fleet.CellMask
	preferred bool
}

// merger gives the hint that the kubelet would find by intersecting every
// combination of its managers' hints, without forming the combinations.
//
// A merged hint is preferred only if every manager prefers that very mask, so
// one search over masks finds it. Failing that, best-effort ranks the
// intersections by width alone, and a second search asks of each mask in that
// order whether it is one.
type merger struct {
	machine *fleet.Machine
	policy  *fleet.KubeletPolicy
	budget  *budget
	offers  []offer
}

// merge returns the hint, and whether the policy admits with it.
func (g *merger) merge() (hint, bool) {
	all, single := g.machine.AllCells(), g.policy.Topology == fleet.TopologySingleNUMANode
	h := hint{all, true}
	if len(g.offers) > 0 {
		h.cells = g.preferred(single)
		h.preferred = h.cells != 0
	}
	switch {
	case single && h.cells == all:
		h.cells = 0
	case !h.preferred && g.policy.Topology == fleet.TopologyBestEffort:
		return hint{cells: g.fallback()}, true
	}
	return h, h.preferred
}

// distancesFor returns the distances if they can decide between masks of a width.
func (g *merger) distancesFor(width int) *distances {
	if !g.policy.PreferClosest || g.policy.Topology == fleet.TopologySingleNUMANode {
		return nil
	}
	if width == 1 && evenSelfDistances(g.machine) {
		return nil
	}
	return newDistances(g.machine)
}

func evenSelfDistances(m *fleet.Machine) bool {
	first := m.Distance(0, 0)
	for cell := 1; cell < len(m.Cells); cell++ {
		if m.Distance(cell, cell) != first {
			return false
		}
	}
	return true
}

// preferred returns the best mask that every offer prefers, or zero.
func (g *merger) preferred(single bool) fleet.CellMask {
	cells, least, most := allCells, 1, fleet.MaxNUMANodes
	if single {
		most = 1
	}
	for i := range g.offers {
		o := &g.offers[i]
		if o.isEmpty() {
			return 0
		}
		cells, least = cells&o.reach(), max(least, o.width)
		if o.sockets == 0 {
			most = min(most, o.width)
		}
	}
	for width := least; width <= min(most, cells.Len()); width++ {
		if mask := bestMask(g.budget, g.distancesFor(width), cells, width, g.allCouldPrefer); mask != 0 {
			return mask
		}
	}
	return 0
}

func (g *merger) allCouldPrefer(p partial) bool {
	for i := range g.offers {
		o := &g.offers[i]
		if o.width != p.chosen.Len()+p.more {
			if sockets := socketsOf(g.machine, p.chosen); sockets > o.sockets || p.more == 0 && sockets < o.sockets {
				return false
			}
		}
		if !g.budget.spend(o.cost()) || !o.could(p) {
			return false
		}
	}
	return true
}

func socketsOf(m *fleet.Machine, cells fleet.CellMask) int {
	count := 0
	for i := range m.Sockets {
		if m.Sockets[i].Cells&cells != 0 {
			count++
		}
	}
	return count
}

// fallback returns the best intersection that is not preferred. The kubelet
// aims at the width of the widest among the offers' narrowest hints; failing
// that it takes the nearest narrower width, then the nearest wider.
func (g *merger) fallback() fleet.CellMask {
	meet, cells, aim := meeting{budget: g.budget}, g.machine.AllCells(), 0
	for i := range g.offers {
		o := &g.offers[i]
		if o.isEmpty() {
			continue
		}
		cells, aim = cells&o.reach(), max(aim, o.narrowest(0, g.budget).Len())
		// Memory and each size of huge page bring their own copy of the same hints.
		for range o.stocks {
			meet.offers = append(meet.offers, o)
		}
	}
	if aim == 0 {
		return g.machine.AllCells()
	}
	meet.hints = make([]fleet.CellMask, len(meet.offers))
	for attempt := range max(aim, cells.Len()) {
		width := aim - attempt
		if width < 1 {
			width = attempt + 1
		}
		if mask := bestMask(g.budget, g.distancesFor(width), cells, width, meet.possible); mask != 0 {
			return mask
		}
	}
	return g.machine.AllCells()
}

// meeting looks for one hint from each offer such that their intersection has
// all cells of floor and none outside ceiling. It starts from each offer's
// widest hints and has the offers give up the unwanted cells one by one.
type meeting struct {
	budget         *budget
	offers         []*offer
	hints          []fleet.CellMask
	floor, ceiling fleet.CellMask
}

func (t *meeting) possible(p partial) bool {
	t.floor, t.ceiling = p.chosen, p.chosen|p.pool
	return t.start(0)
}

func (t *meeting) start(i int) bool {
	if i == len(t.offers) {
		return t.shed()
	}
	try := func(widest fleet.CellMask) bool {
		t.hints[i] = widest
		return within(t.floor, widest) && t.allows(i, widest) && t.start(i+1)
	}
	return slices.ContainsFunc(t.offers[i].fixed, try) || try(t.offers[i].open)
}

func (t *meeting) allows(i int, mask fleet.CellMask) bool {
	return t.budget.spend(t.offers[i].cost()) && t.offers[i].allows(mask)
}

func (t *meeting) shed() bool {
	unwanted := ^t.ceiling
	for _, mask := range t.hints {
		unwanted &= mask
	}
	if unwanted == 0 {
		return true
	}
	for i, mask := range t.hints {
		if t.allows(i, mask&^unwanted) {
			return true
		}
	}
	cell := t.hardest(unwanted)
	for i, mask := range t.hints {
		if cell != 0 && t.allows(i, mask&^cell) {
			t.hints[i] = mask &^ cell
			done := t.shed()
			if t.hints[i] = mask; done {
				return true
			}
		}
	}
	return false
}

// hardest returns the cell that the fewest offers can give up, or zero if none can.
func (t *meeting) hardest(cells fleet.CellMask) fleet.CellMask {
	var hardest fleet.CellMask
	fewest := len(t.hints) + 1
	for cell := range cells.All() {
		able := 0
		for i, mask := range t.hints {
			if able < fewest && t.allows(i, mask&^fleet.OneCell(cell)) {
				able++
			}
		}
		if able == 0 {
			return 0
		}
		if able < fewest {
			hardest, fewest = fleet.OneCell(cell), able
		}
	}
	return hardest
}
