package capacity

import (
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// mostBins bounds the bins for amounts that fall short.
const mostBins = 8

// Scatter shows how one resource's free amount is spread over the places that
// could each hold one member: NUMA nodes, sockets or whole nodes, as the
// member's alignment and each node's policy have it.
type Scatter struct {
	Resource   string
	Need, Free int64
	// Most is the most that is free in one place.
	Most int64
	// Bins ascend. The last one has the places with enough.
	Bins []Bin
	// WholeNodes is set where every place is a whole node.
	WholeNodes bool
}

// Bin counts the places that have at least From free, and less than the next bin.
type Bin struct {
	From   int64
	Places int
}

// ScatterOf returns how a resource is spread for a member of a group.
func ScatterOf(snap *place.Snapshot, g *fleet.Group, resource string) Scatter {
	s := Scatter{Resource: resource, Need: g.Shape.Peak.Get(resource), WholeNodes: true}
	if s.Need == 0 {
		return s
	}
	step := binStep(resource, s.Need)
	for from := int64(0); from < s.Need; from += step {
		s.Bins = append(s.Bins, Bin{From: from})
	}
	s.Bins = append(s.Bins, Bin{From: s.Need})
	for _, n := range snap.Nodes {
		if n.Supply.Totals.Get(resource) < s.Need || !place.Eligible(&g.NodeRules, n.Node) {
			continue
		}
		r := roomOf(n)
		for _, cells := range r.places(g.Shape) {
			i := r.position(resource)
			free := r.available(cells, g.Shape, i, freeOf)
			s.Free += free
			s.Most = max(s.Most, free)
			s.WholeNodes = s.WholeNodes && cells == r.allCells()
			if free >= s.Need {
				s.Bins[len(s.Bins)-1].Places++
			} else {
				s.Bins[free/step].Places++
			}
		}
	}
	return s
}

// binStep keeps CPUs and devices whole.
func binStep(resource string, need int64) int64 {
	if fleet.InBytes(resource) || need < fleet.Whole {
		return (need + 3) / 4
	}
	return (need + mostBins*fleet.Whole - 1) / (mostBins * fleet.Whole) * fleet.Whole
}

// places returns the sets of cells that could each hold a member if the node were empty.
func (r room) places(s *fleet.Shape) []fleet.CellMask {
	need := make(amounts, len(r.whole.free))
	if !r.need(s, need) {
		return nil
	}
	if len(r.cells) == 0 {
		return []fleet.CellMask{0}
	}
	var places []fleet.CellMask
	var covered fleet.CellMask
	for cell := range r.cells {
		if covered.Has(cell) {
			continue
		}
		if reach := r.reach(cell, s, need); r.shortageIn(reach, s, need, supplyOf) == noShortage {
			places, covered = append(places, reach), covered|reach
		}
	}
	return places
}
