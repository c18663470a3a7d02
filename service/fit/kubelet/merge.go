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
	machine  *fleet.Machine
	policy   *fleet.KubeletPolicy
	budget   *budget
	hintSets []hintSet
}

// merge returns the hint, and whether the policy admits with it.
func (g *merger) merge() (hint, bool) {
	all, single := g.machine.AllCells(), g.policy.Topology == fleet.TopologySingleNUMANode
	h := hint{all, true}
	if len(g.hintSets) > 0 {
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

// preferred returns the best mask that every manager prefers, or zero.
func (g *merger) preferred(single bool) fleet.CellMask {
	cells, least, most := allCells, 1, fleet.MaxNUMANodes
	if single {
		most = 1
	}
	for i := range g.hintSets {
		set := &g.hintSets[i]
		if set.isEmpty() {
			return 0
		}
		cells, least = cells&set.reach(), max(least, set.width)
		if set.sockets == 0 {
			most = min(most, set.width)
		}
	}
	for width := least; width <= min(most, cells.Len()); width++ {
		if mask := bestMask(g.budget, g.distancesFor(width), cells, width, g.allCouldPrefer); mask != 0 {
			return mask
		}
	}
	return 0
}

func (g *merger) allCouldPrefer(p partialMask) bool {
	for i := range g.hintSets {
		set := &g.hintSets[i]
		if set.width != p.chosen.Len()+p.more {
			if sockets := socketsOf(g.machine, p.chosen); sockets > set.sockets || p.more == 0 && sockets < set.sockets {
				return false
			}
		}
		if !g.budget.spend(set.cost()) || !set.mayAllow(p) {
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
// aims at the width of the widest among the managers' narrowest hints; failing
// that it takes the nearest narrower width, then the nearest wider.
func (g *merger) fallback() fleet.CellMask {
	search, cells, aim := intersectionSearch{budget: g.budget}, g.machine.AllCells(), 0
	for i := range g.hintSets {
		set := &g.hintSets[i]
		if set.isEmpty() {
			continue
		}
		cells, aim = cells&set.reach(), max(aim, set.narrowest(0, g.budget).Len())
		// Memory and each size of huge page bring their own copy of the same hints.
		for range set.supplies {
			search.hintSets = append(search.hintSets, set)
		}
	}
	if aim == 0 {
		return g.machine.AllCells()
	}
	search.hints = make([]fleet.CellMask, len(search.hintSets))
	for attempt := range max(aim, cells.Len()) {
		width := aim - attempt
		if width < 1 {
			width = attempt + 1
		}
		if mask := bestMask(g.budget, g.distancesFor(width), cells, width, search.possible); mask != 0 {
			return mask
		}
	}
	return g.machine.AllCells()
}

// intersectionSearch looks for one hint from each manager such that their intersection has
// all cells of required and none outside permitted. It starts from each manager's
// widest hints and has the managers give up the unwanted cells one by one.
type intersectionSearch struct {
	budget              *budget
	hintSets            []*hintSet
	hints               []fleet.CellMask
	required, permitted fleet.CellMask
}

func (t *intersectionSearch) possible(p partialMask) bool {
	t.required, t.permitted = p.chosen, p.chosen|p.pool
	return t.start(0)
}

func (t *intersectionSearch) start(i int) bool {
	if i == len(t.hintSets) {
		return t.dropUnwanted()
	}
	try := func(widest fleet.CellMask) bool {
		t.hints[i] = widest
		return within(t.required, widest) && t.allows(i, widest) && t.start(i+1)
	}
	return slices.ContainsFunc(t.hintSets[i].memoryGroups, try) || try(t.hintSets[i].open)
}

func (t *intersectionSearch) allows(i int, mask fleet.CellMask) bool {
	return t.budget.spend(t.hintSets[i].cost()) && t.hintSets[i].allows(mask)
}

func (t *intersectionSearch) dropUnwanted() bool {
	unwanted := ^t.permitted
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
			done := t.dropUnwanted()
			t.hints[i] = mask
			if done {
				return true
			}
		}
	}
	return false
}

// hardest returns the cell that the fewest managers can give up, or zero if none can.
func (t *intersectionSearch) hardest(cells fleet.CellMask) fleet.CellMask {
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
