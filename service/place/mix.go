package place

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/packing"
)

const (
	// leastWindow is the fewest grants between freezes of a mature mix. A freeze
	// voids every ranking, so a larger fleet waits for as many grants as it has nodes.
	leastWindow = 4096
	// mostDemands bounds a frozen mix. The rarest kinds are left out.
	mostDemands = 512
	// mostAudiences bounds the sets of node rules that models tell apart.
	// Demands with rarer rules are taken to suit every node.
	mostAudiences = 32
	// weightScale keeps a weight's fraction.
	weightScale = 256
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

// Lesson is what one call of Learn changed, for the caller to store.
type Lesson struct {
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
func (f *Fleet) Learn(w *fleet.Workload) Lesson {
	f.learning.Grants++
	lesson := Lesson{Grants: f.learning.Grants}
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
		lesson.Tallied = append(lesson.Tallied, *f.tally[key])
	}
	window := int64(1) << bits.Len(uint(max(leastWindow, f.Len())-1))
	lesson.Cleared = lesson.Grants%window == 0
	if len(f.tally) > 0 && (lesson.Cleared || lesson.Grants < window && bits.OnesCount64(uint64(lesson.Grants)) == 1) {
		lesson.Mix = f.freeze()
		f.setMix(lesson.Mix)
	}
	if lesson.Cleared {
		clear(f.tally)
		lesson.Tallied = nil
	}
	return lesson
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
	f.learning.Mix, f.models, f.roomsAt, f.snapshot = mix, newModels(mix), 0, nil
}

func (f *Fleet) freeze() fleet.Mix {
	keys := slices.SortedFunc(maps.Keys(f.tally), func(a, b string) int {
		return cmp.Or(cmp.Compare(f.tally[b].Count, f.tally[a].Count), cmp.Compare(a, b))
	})
	mix := make(fleet.Mix, min(len(keys), mostDemands))
	for i := range mix {
		mix[i] = *f.tally[keys[i]]
		mix[i].Weight = mix[i].Count * weightScale
	}
	// A kind that few devices suit presses harder on those few.
	for _, a := range audiencesOf(mix) {
		all, suitable := map[string]int64{}, map[string]int64{}
		for _, state := range f.states {
			if state == nil {
				continue
			}
			suits := a.suits(state.Node)
			for _, amount := range state.Supply.Totals {
				if fleet.IsExtended(amount.Resource) {
					all[amount.Resource] += amount.Value
					if suits {
						suitable[amount.Resource] += amount.Value
					}
				}
			}
		}
		for _, i := range a.demands {
			scarcity := 1.0
			for _, amount := range mix[i].Example().Shape.Peak {
				if suitable[amount.Resource] > 0 {
					scarcity = max(scarcity, float64(all[amount.Resource])/float64(suitable[amount.Resource]))
				}
			}
			mix[i].Weight = int64(float64(mix[i].Weight) * scarcity)
		}
	}
	return mix
}

// An audience is the demands for devices that have the same node rules.
type audience struct {
	rules   *fleet.NodeRules
	demands []int // Positions in the mix.
}

func audiencesOf(mix fleet.Mix) []audience {
	var audiences []audience
	position := map[string]int{}
	for i, d := range mix {
		g := d.Example()
		if !slices.ContainsFunc(g.Shape.Peak, func(a fleet.Amount) bool { return fleet.IsExtended(a.Resource) }) {
			continue
		}
		key := g.NodeRules.Key()
		at, ok := position[key]
		if !ok {
			if len(audiences) == mostAudiences {
				continue
			}
			at, position[key] = len(audiences), len(audiences)
			audiences = append(audiences, audience{rules: &g.NodeRules})
		}
		audiences[at].demands = append(audiences[at].demands, i)
	}
	return audiences
}

// suits ignores what is likely to pass, such as a cordon.
func (a *audience) suits(n *fleet.Node) bool {
	_, tainted := a.rules.Untolerated(n)
	return !tainted && a.rules.Selects(n)
}

// models holds a packing model for each class of node under one frozen mix.
type models struct {
	mix       fleet.Mix
	audiences []audience
	byClass   map[nodeClass]*packing.Model
}

// nodeClass is the nodes that the same demands can use.
type nodeClass struct {
	lead     string
	unsuited uint64 // One bit for each audience.
}

func newModels(mix fleet.Mix) *models {
	return &models{mix: mix, audiences: audiencesOf(mix), byClass: map[nodeClass]*packing.Model{}}
}

func (m *models) forNode(n *fleet.Node, lead string) *packing.Model {
	class := nodeClass{lead: lead}
	for i := range m.audiences {
		if !m.audiences[i].suits(n) {
			class.unsuited |= 1 << i
		}
	}
	if m.byClass[class] == nil {
		m.byClass[class] = packing.NewModel(m.requests(class))
	}
	return m.byClass[class]
}

func (m *models) requests(class nodeClass) []packing.Request {
	excluded := make([]bool, len(m.mix))
	for i, a := range m.audiences {
		for _, demand := range a.demands {
			excluded[demand] = class.unsuited&(1<<i) != 0
		}
	}
	var requests []packing.Request
	for i, d := range m.mix {
		peak := d.Example().Shape.Peak
		if milli := peak.Get(class.lead); milli > 0 && !excluded[i] {
			requests = append(requests, packing.Request{
				Weight: d.Weight, DeviceMilli: milli,
				MilliCPU: peak.Get(fleet.ResourceCPU), MemoryMiB: peak.Get(fleet.ResourceMemory) >> 20,
			})
		}
	}
	return requests
}
