package kubelet

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

// The twin lists every hint of every manager and multiplies the lists out, as the kubelet does.

func listHints(m *fleet.Machine, set *hintSet) []hint {
	has := func(mask fleet.CellMask, of measure) bool {
		return !slices.ContainsFunc(set.supplies, func(s resourceSupply) bool { return s.on(mask, of) < s.need })
	}
	width := len(m.Cells)
	for mask := fleet.CellMask(1); mask <= m.AllCells(); mask++ {
		if has(mask, capacity) {
			width = min(width, mask.Len())
		}
	}
	var hints []hint
	for mask := fleet.CellMask(1); mask <= m.AllCells(); mask++ {
		loose := slices.ContainsFunc(set.reused, func(reused fleet.CellMask) bool { return reused&mask == 0 })
		if slices.Contains(set.memoryGroups, mask) || within(mask, set.open) && !loose && has(mask, free) {
			hints = append(hints, hint{mask, mask.Len() == width || socketsOf(m, mask) == set.sockets && set.sockets > 0})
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

func naiveMerge(m *fleet.Machine, p *fleet.KubeletPolicy, hintSets []hintSet) (hint, bool) {
	single, aim := p.Topology == fleet.TopologySingleNUMANode, 0
	var lists [][]hint
	for i := range hintSets {
		list := slices.DeleteFunc(listHints(m, &hintSets[i]), func(h hint) bool { return single && (h.cells.Len() > 1 || !h.preferred) })
		if len(list) > 0 {
			aim = max(aim, slices.MinFunc(list, func(a, b hint) int { return a.cells.Len() - b.cells.Len() }).cells.Len())
		}
		for range hintSets[i].supplies {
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
	best.cells = cmp.Or(best.cells, m.AllCells())
	if single && best.cells == m.AllCells() {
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

func randomSupply(r *rand.Rand, cells fleet.CellMask, straddles bool) resourceSupply {
	s := resourceSupply{need: 1 + r.Int64N(int64(1+r.IntN(2*cells.Len())))}
	for cell := range cells.All() {
		l := numaAmount{cells: fleet.OneCell(cell), capacity: r.Int64N(7)}
		l.free = r.Int64N(l.capacity + 1)
		if straddles && r.IntN(4) == 0 {
			l.cells |= fleet.OneCell(r.IntN(8)) & cells
		}
		s.amounts = append(s.amounts, l)
	}
	return s
}

func randomHintSets(r *rand.Rand, m *fleet.Machine, bySocket bool) []hintSet {
	all, withCPUs := m.AllCells(), viewOf(m).CPUCells
	cpus := hintSet{open: withCPUs, supplies: []resourceSupply{randomSupply(r, withCPUs, false)}}
	memory := hintSet{open: all}
	for range 1 + r.IntN(3) {
		memory.supplies = append(memory.supplies, randomSupply(r, all, false))
	}
	for range r.IntN(4) {
		// A group can overlap open cells, once a single-node pod has come and gone.
		group := fleet.CellMask(r.Uint64()&r.Uint64()) & all
		if memory.open &^= group >> r.IntN(2) & group; group != 0 && memory.enough(partialMask{chosen: group}, free) {
			memory.memoryGroups = append(memory.memoryGroups, group)
		}
	}
	hintSets := []hintSet{cpus, memory}
	for range 2 {
		hintSets = append(hintSets, hintSet{open: all, supplies: []resourceSupply{randomSupply(r, all, true)}})
	}
	for i := range hintSets {
		set := &hintSets[i]
		if set.setWidth(all, newBudget()); i != 1 && r.IntN(5) == 0 {
			set.reused = append(set.reused, set.supplies[0].amounts[r.IntN(len(set.supplies[0].amounts))].cells)
		}
	}
	if bySocket {
		hintSets[0].sockets = 1 + r.IntN(2)
	}
	return slices.DeleteFunc(hintSets, func(hintSet) bool { return r.IntN(3) == 0 })
}

func TestMergeAgreesWithTheProduct(t *testing.T) {
	policies := []string{fleet.TopologyBestEffort, fleet.TopologyBestEffort, fleet.TopologyRestricted, fleet.TopologySingleNUMANode}
	outcomes, mostSteps := map[string]int{}, 0
	for seed := range uint64(6000) {
		r := rand.New(rand.NewPCG(seed, 0))
		m, p := randomMachine(r), &fleet.KubeletPolicy{Topology: policies[seed%4], PreferClosest: r.IntN(2) == 0}
		hintSets := randomHintSets(r, m, p.Topology != fleet.TopologySingleNUMANode && r.IntN(4) == 0)
		g := merger{machine: m, policy: p, budget: newBudget(), hintSets: hintSets}
		got, admitted := g.merge()
		want, wantAdmitted := naiveMerge(m, p, hintSets)
		if admitted != wantAdmitted || admitted && got != want {
			t.Fatalf("seed %d, %s: got %+v %v, want %+v %v\n%+v", seed, p.Topology, got, admitted, want, wantAdmitted, hintSets)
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
