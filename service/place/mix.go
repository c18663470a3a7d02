package place

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// leastWindow is the fewest grants between freezes of a mature mix. A freeze
	// voids every ranking, so a larger fleet waits for as many grants as it has nodes.
	leastWindow = 4096
	// mostDemands bounds a frozen mix. The rarest kinds are left out.
	mostDemands = 512
)

// Learning is what the fleet has learned of its demand. It is part of the stored state.
type Learning struct {
	// Grants counts calls of Learn.
	Grants int64
	// Tally is the demand since the window began, in no order.
	Tally []fleet.Demand
	// Mix is the tally as it was last frozen.
	Mix fleet.Mix
}

// DemandDelta is what one call of Learn changed, for the caller to store.
type DemandDelta struct {
	Grants int64
	// Tallied are the entries of the tally that changed, identified by Demand.Key.
	Tallied []fleet.Demand
	// Mix is the new mix where one was frozen, and otherwise nil.
	Mix fleet.Mix
	// Cleared is set where a new window began: the whole tally is gone, and Tallied is empty.
	Cleared bool
}

// Learn counts a granted workload toward the mix. The mix is frozen at grants
// 1, 2, 4 and so on, and from then on once in every window.
func (f *Fleet) Learn(w *fleet.Workload) DemandDelta {
	if w.Reclaimable() {
		return DemandDelta{Grants: f.learning.Grants} // It must not change where ordinary work is packed.
	}
	f.learning.Grants++
	delta := DemandDelta{Grants: f.learning.Grants}
	for group := range w.Groups {
		if w.Groups[group].Count == 0 {
			continue
		}
		example := fleet.Demand{Workload: w, Group: group}
		key := example.Key()
		if f.tally[key] == nil {
			first := example
			f.tally[key] = &first
		}
		f.tally[key].Count += int64(w.Groups[group].Count)
		delta.Tallied = append(delta.Tallied, *f.tally[key])
	}
	window := int64(1) << bits.Len(uint(max(leastWindow, f.Len())-1))
	delta.Cleared = delta.Grants%window == 0
	if len(f.tally) > 0 && (delta.Cleared || delta.Grants < window && bits.OnesCount64(uint64(delta.Grants)) == 1) {
		delta.Mix = f.freeze()
		f.setMix(delta.Mix)
	}
	if delta.Cleared {
		clear(f.tally)
		delta.Tallied = nil
	}
	return delta
}

// SetLearning restores what was stored.
func (f *Fleet) SetLearning(l Learning) {
	f.learning.Grants = l.Grants
	clear(f.tally)
	for _, d := range l.Tally {
		f.tally[d.Key()] = &d
	}
	f.setMix(l.Mix)
}

// Learning returns what the fleet has learned so far.
func (f *Fleet) Learning() Learning {
	l := f.learning
	for _, key := range slices.Sorted(maps.Keys(f.tally)) {
		l.Tally = append(l.Tally, *f.tally[key])
	}
	return l
}

func (f *Fleet) setMix(mix fleet.Mix) {
	f.learning.Mix, f.snapshot = mix, noSnapshot
	f.index.SetMix(mix)
	f.versions.mix++
}

func (f *Fleet) freeze() fleet.Mix {
	keys := slices.SortedFunc(maps.Keys(f.tally), func(a, b string) int {
		return cmp.Or(cmp.Compare(f.tally[b].Count, f.tally[a].Count), cmp.Compare(a, b))
	})
	mix := make(fleet.Mix, min(len(keys), mostDemands))
	for i := range mix {
		mix[i] = *f.tally[keys[i]]
	}
	f.index.Weigh(mix)
	return mix
}
