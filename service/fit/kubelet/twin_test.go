package kubelet

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

// The twin lists every hint of every offer and multiplies the lists out, as the kubelet does.

func listHints(m *fleet.Machine, o *offer) []hint {
	has := func(mask fleet.CellMask, of measure) bool {
		return !slices.ContainsFunc(o.stocks, func(s stock) bool { return s.on(mask, of) < s.need })
	}
	width := len(m.Cells)
	for mask := fleet.CellMask(1); mask <= m.AllCells(); mask++ {
		if has(mask, capacity) {
			width = min(width, mask.Len())
		}
	}
	var hints []hint
	for mask := fleet.CellMask(1); mask <= m.AllCells(); mask++ {
		loose := slices.ContainsFunc(o.anchors, func(anchor fleet.CellMask) bool { return anchor&mask == 0 })
		if slices.Contains(o.fixed, mask) || within(mask, o.open) && !loose && has(mask, free) {
			hints = append(hints, hint{mask, mask.Len() == width || socketsOf(m, mask) == o.sockets && o.sockets > 0})
		}
	}
	return hints
}

// multiply folds the lists in one at a time. Dropping repeats as it goes changes no result.
func multiply(all fleet.CellMask, lists [][]hint) map[hint]bool {
	merged, first := map[hint]bool{{all, true}: true}, true
	for _, list := range lists {
		next := map[hint]bool{}
		for so := range merged {
			if len(list) == 0 {
				next[hint{so.cells, false}] = true
			}
			for _, h := range list {
				next[hint{so.cells & h.cells, so.preferred && h.preferred && (first || so.cells == h.cells)}] = true
			}
		}
		merged, first = next, first && len(list) == 0
	}
	return merged
}

func naiveMerge(m *fleet.Machine, p *fleet.KubeletPolicy, offers []offer) (hint, bool) {
	single, aim := p.Topology == fleet.TopologySingleNUMANode, 0
	var lists [][]hint
	for i := range offers {
		list := slices.DeleteFunc(listHints(m, &offers[i]), func(h hint) bool { return single && (h.cells.Len() > 1 || !h.preferred) })
		if len(list) > 0 {
			aim = max(aim, slices.MinFunc(list, func(a, b hint) int { return a.cells.Len() - b.cells.Len() }).cells.Len())
		}
		for range offers[i].stocks {
			lists = append(lists, list)
		}
	}
	rank := func(h hint) []int {
		class, width, distance := 0, h.cells.Len(), 0
		if !h.preferred && width <= aim {
			class, width = 1, -width
		} else if !h.preferred {
			class = 2
		}
		for a := range h.cells.All() {
			for b := range h.cells.All() {
				if p.PreferClosest && !single {
					distance += m.Distance(a, b)
				}
			}
		}
		return []int{class, width, distance, int(h.cells)}
	}
	var best hint
	for h := range multiply(m.AllCells(), lists) {
		if h.cells != 0 && (best.cells == 0 || slices.Compare(rank(h), rank(best)) < 0) {
			best = h
		}
	}
	if best.cells = cmp.Or(best.cells, m.AllCells()); single && best.cells == m.AllCells() {
		best.cells = 0
	}
	return best, best.preferred || p.Topology == fleet.TopologyBestEffort
}

func randomMachine(r *rand.Rand) *fleet.Machine {
	var h fleet.Hardware
	cells, perSocket := 1+r.IntN(8), 1+r.IntN(4)
	for id := range cells {
		node := fleet.NUMANode{ID: id, Distances: map[int]int{}}
		for to := range cells {
			node.Distances[to] = 10 + r.IntN(3)
		}
		h.NUMANodes = append(h.NUMANodes, node)
		if id == 0 || r.IntN(8) > 0 {
			h.CPUs = append(h.CPUs, fleet.CPU{ID: id, Core: id, NUMA: id, Socket: id / perSocket})
		}
	}
	m, err := fleet.NewMachine(h)
	if err != nil {
		panic(err)
	}
	return m
}

func randomStock(r *rand.Rand, cells fleet.CellMask, straddles bool) stock {
	s := stock{need: 1 + r.Int64N(int64(1+r.IntN(2*cells.Len())))}
	for cell := range cells.All() {
		l := lot{cells: fleet.OneCell(cell), capacity: r.Int64N(7)}
		if l.free = r.Int64N(l.capacity + 1); straddles && r.IntN(4) == 0 {
			l.cells |= fleet.OneCell(r.IntN(8)) & cells
		}
		s.lots = append(s.lots, l)
	}
	return s
}

func randomOffers(r *rand.Rand, m *fleet.Machine, bySocket bool) []offer {
	all, withCPUs := m.AllCells(), viewOf(m).CPUCells
	cpus := offer{open: withCPUs, stocks: []stock{randomStock(r, withCPUs, false)}}
	memory := offer{open: all}
	for range 1 + r.IntN(3) {
		memory.stocks = append(memory.stocks, randomStock(r, all, false))
	}
	for range r.IntN(4) {
		// A group can overlap open cells, once a single-node pod has come and gone.
		group := fleet.CellMask(r.Uint64()&r.Uint64()) & all
		if memory.open &^= group >> r.IntN(2) & group; group != 0 && memory.enough(partial{chosen: group}, free) {
			memory.fixed = append(memory.fixed, group)
		}
	}
	offers := []offer{cpus, memory}
	for range 2 {
		offers = append(offers, offer{open: all, stocks: []stock{randomStock(r, all, true)}})
	}
	for i := range offers {
		o := &offers[i]
		if o.setWidth(all, newBudget()); i != 1 && r.IntN(5) == 0 {
			o.anchors = append(o.anchors, o.stocks[0].lots[r.IntN(len(o.stocks[0].lots))].cells)
		}
	}
	if bySocket {
		offers[0].sockets = 1 + r.IntN(2)
	}
	return slices.DeleteFunc(offers, func(offer) bool { return r.IntN(3) == 0 })
}

func TestMergeAgreesWithTheProduct(t *testing.T) {
	policies := []string{fleet.TopologyBestEffort, fleet.TopologyBestEffort, fleet.TopologyRestricted, fleet.TopologySingleNUMANode}
	outcomes, mostSteps := map[string]int{}, 0
	for seed := range uint64(6000) {
		r := rand.New(rand.NewPCG(seed, 0))
		m, p := randomMachine(r), &fleet.KubeletPolicy{Topology: policies[seed%4], PreferClosest: r.IntN(2) == 0}
		offers := randomOffers(r, m, p.Topology != fleet.TopologySingleNUMANode && r.IntN(4) == 0)
		g := merger{machine: m, policy: p, budget: newBudget(), offers: offers}
		got, admitted := g.merge()
		want, wantAdmitted := naiveMerge(m, p, offers)
		if admitted != wantAdmitted || admitted && got != want {
			t.Fatalf("seed %d, %s: got %+v %v, want %+v %v\n%+v", seed, p.Topology, got, admitted, want, wantAdmitted, offers)
		}
		outcomes[fmt.Sprintf("admitted=%v preferred=%v wide=%v", admitted, got.preferred, got.cells.Len() > 1)]++
		mostSteps = max(mostSteps, searchSteps-g.budget.steps)
	}
	if t.Logf("at most %d steps; outcomes %v", mostSteps, outcomes); len(outcomes) != 5 {
		t.Errorf("the cases miss a kind of outcome: %v", outcomes)
	}
	if mostSteps > searchSteps/16 {
		t.Errorf("a merge on at most 8 NUMA nodes took %d of %d steps", mostSteps, searchSteps)
	}
}
