package index

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/packing"
)

// mostRuleSets bounds the node rules that models tell apart. Demands with
// rarer rules are taken to accept every node.
const mostRuleSets = 32

// weightScale keeps a weight's fraction.
const weightScale = 256

// models holds a packing model for each class of node under one frozen mix.
type models struct {
	mix fleet.Mix
	// ruleSets are the distinct node rules of the demands for devices, and
	// ruleSetOf has, for each demand, the bit of its own.
	ruleSets  []*fleet.NodeRules
	ruleSetOf []uint64

	// wantsSeveral is set where some demand is for more than one device.
	wantsSeveral bool
	idle         map[nodeClass]*idleNodes

	byClass map[nodeClass]*packing.Model
	// byDemands lets classes that suit the same demands share a model.
	byDemands map[string]*packing.Model
}

// A nodeClass is all that decides which demands a node suits.
type nodeClass struct {
	main string
	// Memory is in whole GiB, since equal machines report slightly different totals.
	milliCPU, memoryGiB, deviceMilli int64
	// refusedBy has a bit for each rule set.
	refusedBy uint64
}

func newModels(mix fleet.Mix) *models {
	m := &models{
		mix: mix, ruleSetOf: make([]uint64, len(mix)),
		idle: map[nodeClass]*idleNodes{}, byClass: map[nodeClass]*packing.Model{}, byDemands: map[string]*packing.Model{},
	}
	bitOf := map[string]uint64{}
	for i, d := range mix {
		g := d.Example()
		if !slices.ContainsFunc(g.Shape.Peak, func(a fleet.Amount) bool { return fleet.IsExtended(a.Resource) }) {
			continue
		}
		m.wantsSeveral = m.wantsSeveral || slices.ContainsFunc(g.Shape.Peak, func(a fleet.Amount) bool {
			return fleet.IsExtended(a.Resource) && a.Value > fleet.Whole
		})
		key := g.NodeRules.Key()
		if bitOf[key] == 0 && len(m.ruleSets) < mostRuleSets {
			bitOf[key] = 1 << len(m.ruleSets)
			m.ruleSets = append(m.ruleSets, &g.NodeRules)
		}
		m.ruleSetOf[i] = bitOf[key]
	}
	return m
}

// classOf ignores what is likely to pass, such as a cordon.
func (m *models) classOf(n *fleet.Node, main string) nodeClass {
	totals := n.Supply.Totals
	class := nodeClass{
		main: main, deviceMilli: totals.Get(main),
		milliCPU: totals.Get(fleet.ResourceCPU), memoryGiB: totals.Get(fleet.ResourceMemory) >> 30,
	}
	for i, rules := range m.ruleSets {
		if _, tainted := rules.Untolerated(n); tainted || !rules.Selects(n) {
			class.refusedBy |= 1 << i
		}
	}
	return class
}

// suits reports whether a demand wants a class's main device, and could have it on an empty node.
func (m *models) suits(class nodeClass, demand int) bool {
	peak := m.mix[demand].Example().Shape.Peak
	devices := peak.Get(class.main)
	return devices > 0 && devices <= class.deviceMilli && m.ruleSetOf[demand]&class.refusedBy == 0 &&
		peak.Get(fleet.ResourceCPU) <= class.milliCPU && peak.Get(fleet.ResourceMemory)>>30 <= class.memoryGiB
}

func (m *models) forClass(class nodeClass) *packing.Model {
	main := class.main
	if model := m.byClass[class]; model != nil {
		return model
	}
	var requests []packing.Request
	var demands fleet.Identity
	demands.Text(main)
	var average int64
	for i, d := range m.mix {
		peak := d.Example().Shape.Peak
		if peak.Get(main) > 0 {
			average += d.Count * weightScale
		}
		if m.suits(class, i) {
			demands.Int(int64(i))
			requests = append(requests, packing.Request{
				Weight: d.Weight, DeviceMilli: peak.Get(main),
				MilliCPU: peak.Get(fleet.ResourceCPU), MemoryMiB: peak.Get(fleet.ResourceMemory) >> 20,
			})
		}
	}
	if m.byDemands[string(demands)] == nil {
		m.byDemands[string(demands)] = packing.NewModel(requests, average)
	}
	m.byClass[class] = m.byDemands[string(demands)]
	return m.byClass[class]
}

// SetMix makes packing judge by a new mix, which voids every summary and ranking.
func (x *Index) SetMix(mix fleet.Mix) {
	x.models, x.summariesAt = newModels(mix), 0
}

// Weigh sets the weights of a mix from its counts. It raises the weight of each kind that few devices suit, since it presses harder on those few.
func (x *Index) Weigh(mix fleet.Mix) {
	m := newModels(mix)
	nodes := map[nodeClass]int64{}
	for _, state := range x.states {
		if state != nil {
			if main := mainResource(state.Node); main != "" {
				nodes[m.classOf(state.Node, main)]++
			}
		}
	}
	for i := range mix {
		mix[i].Weight = mix[i].Count * weightScale
		var all, suitable int64
		for class, count := range nodes {
			if mix[i].Example().Shape.Peak.Get(class.main) > 0 {
				all += count * class.deviceMilli
				if m.suits(class, i) {
					suitable += count * class.deviceMilli
				}
			}
		}
		if suitable > 0 {
			mix[i].Weight = int64(float64(mix[i].Weight) * (float64(all) / float64(suitable)))
		}
	}
}
