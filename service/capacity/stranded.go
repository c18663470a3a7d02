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

// verdict sums, for one part of a node and by resource, the recent demand that
// the part could serve if it were empty, and the demand that it turns away now.
type verdict struct {
	demand, refused []float64
	// blame counts the members that were turned away for lack of each resource.
	blame []float64
}

func newVerdicts(parts, width int) []verdict {
	verdicts := make([]verdict, parts)
	backing := make([]float64, 3*width*parts)
	for i := range verdicts {
		verdicts[i], backing = verdict{backing[:width], backing[width : 2*width], backing[2*width : 3*width]}, backing[3*width:]
	}
	return verdicts
}

// stranded returns the part of a free amount that the recent demand cannot use.
func (v verdict) stranded(i int, free int64) int64 {
	if v.demand[i] == 0 {
		return 0
	}
	return min(free, scale(free, v.refused[i], v.demand[i]))
}

func scale(amount int64, by, of float64) int64 { return int64(float64(amount)*by/of + 0.5) }

// judge returns a verdict for each cell, and then one for the node as a whole.
func (r room) judge(mix fleet.Mix) []verdict {
	verdicts := newVerdicts(len(r.cells)+1, len(r.whole.free))
	need := make(amounts, len(r.whole.free))
	for _, d := range mix {
		g := d.Example()
		if _, tainted := g.NodeRules.Untolerated(r.Node); !tainted && r.need(g.Shape, need) && g.NodeRules.Selects(r.Node) {
			r.judgeShape(g.Shape, need, float64(d.Count), verdicts)
		}
	}
	return verdicts
}

func (r room) judgeShape(s *fleet.Shape, need amounts, count float64, verdicts []verdict) {
	var shortages [fleet.MaxNUMANodes + 1]int
	var suited fleet.CellMask
	whole := len(r.cells)
	shortages[whole] = r.shortageIn(r.allCells(), s, need, freeOf)
	promising := whole == 0 && shortages[whole] == noShortage
	for cell := range r.cells {
		if reach := r.reach(cell, s, need); r.shortageIn(reach, s, need, supplyOf) == noShortage {
			suited |= fleet.OneCell(cell)
			shortages[cell] = r.shortageIn(reach, s, need, freeOf)
			promising = promising || shortages[cell] == noShortage
		}
	}
	if whole > 0 && suited == 0 {
		return
	}
	// Amounts rule most shapes out cheaply. The solver has the last word on the rest.
	refused, doubtful := !promising, len(s.DeviceSelectors)+len(s.Pairings) > 0
	if promising {
		if _, refusal := fit.Member(r.NodeState, s, fit.Preference{}); refusal != nil {
			refused, doubtful = true, true
		}
	}
	if refused && doubtful && !fitsWhenEmpty(r.Node, s) {
		return
	}
	for cell := range suited.All() {
		r.record(verdicts[cell], cell, need, count, refused, shortages[cell])
	}
	r.record(verdicts[whole], -1, need, count, refused, shortages[whole])
}

func fitsWhenEmpty(n *fleet.Node, s *fleet.Shape) bool {
	_, refusal := fit.Member(fleet.NewNodeState(n, nil, nil), s, fit.Preference{})
	return refusal == nil
}

func (r room) record(v verdict, cell int, need amounts, count float64, refused bool, short int) {
	if short != noShortage {
		v.blame[short] += count
	}
	for i, want := range need {
		if want == 0 {
			continue
		}
		demand := count * float64(want)
		v.demand[i] += demand
		if refused || short != noShortage {
			v.refused[i] += demand
		} else {
			v.refused[i] += demand * r.slivers(cell, i, want)
		}
	}
}

// slivers returns the fraction of a cell's free devices that lies in remnants
// too small for a request. Cell -1 has the devices of unknown locality.
func (r room) slivers(cell, i int, want int64) float64 {
	if r.Machine == nil {
		return 0
	}
	var free, small int64
	for _, device := range r.Machine.Pool(r.Supply.Totals[i].Resource) {
		if r.homeOf(device) == cell {
			left := r.FreeDeviceMilli(device)
			free += left
			if left < min(want, fleet.Whole) {
				small += left
			}
		}
	}
	return float64(small) / float64(max(free, 1))
}
