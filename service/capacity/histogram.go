package capacity

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// mostBins bounds the bins for amounts that fall short.
const mostBins = 8

// Histogram shows how one resource's free amount is spread over the places that
// could each hold one member: NUMA nodes, sockets or whole nodes, as the
// member's alignment and each node's policy have it.
type Histogram struct {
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

// Fragmented reports whether enough is free in all, but in no one place.
func (h Histogram) Fragmented() bool { return h.Free >= h.Need && h.Most < h.Need }

// FreeHistogram returns the histogram that best explains why a member of a group
// finds no room: that of the first resource which is fragmented, or else of the
// first that it asks for. It has no bins where no node could hold the member.
func FreeHistogram(snap *place.Snapshot, g *fleet.Group) Histogram {
	var first Histogram
	for i, need := range SortedAmounts(g.Shape.Peak) {
		h := histogramOf(snap, g, need.Resource)
		if h.Fragmented() {
			return h
		}
		if i == 0 && slices.ContainsFunc(h.Bins, func(b Bin) bool { return b.Places > 0 }) {
			first = h
		}
	}
	return first
}

func histogramOf(snap *place.Snapshot, g *fleet.Group, resource string) Histogram {
	h := Histogram{Resource: resource, Need: g.Shape.Peak.Get(resource), WholeNodes: true}
	step := binStep(resource, h.Need)
	for from := int64(0); from < h.Need; from += step {
		h.Bins = append(h.Bins, Bin{From: from})
	}
	h.Bins = append(h.Bins, Bin{From: h.Need})
	for _, n := range snap.Nodes {
		if n.Supply.Totals.Get(resource) < h.Need || !place.Eligible(&g.NodeRules, n.Node) {
			continue
		}
		r, ok := newRequest(fit.Summarize(n), g.Shape)
		if !ok {
			continue
		}
		for _, cells := range r.places() {
			free := r.Available(cells, g.Shape, r.Column(resource)).Free
			h.Free += free
			h.Most = max(h.Most, free)
			h.WholeNodes = h.WholeNodes && cells == r.AllCells()
			if free >= h.Need {
				h.Bins[len(h.Bins)-1].Places++
			} else {
				h.Bins[free/step].Places++
			}
		}
	}
	return h
}

// binStep keeps CPUs and devices whole.
func binStep(resource string, need int64) int64 {
	if fleet.InBytes(resource) || need < fleet.Whole {
		return (need + 3) / 4
	}
	return (need + mostBins*fleet.Whole - 1) / (mostBins * fleet.Whole) * fleet.Whole
}
