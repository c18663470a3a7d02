package index

import (
	"container/heap"
	"context"
	"slices"
	"sort"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// A Picker finds nodes for the members of one group. It stays valid while
// members are added and removed, and sees those changes.
type Picker struct {
	// Spec is the group.
	Spec *fleet.Group
	// View has the pod rules that bear on the next member, as of the last Refresh.
	View *interpod.View

	x        *Index
	template fleet.Member
	need     *need
	rulesKey string
	// ranking and ruleScores are nil until the whole fleet has been searched.
	ranking    *ranking
	ruleScores *ruleScores
	// allowed, where it is set, keeps a search of the whole fleet to some slots.
	allowed []bool
}

// A choice is a node with its key, the penalties of pod rules included.
type choice struct {
	key  key
	slot int
}

var noChoice = choice{key: refusedBit, slot: -1}

// Picker returns a picker for members like the template, which lacks only a rank and a place.
func (x *Index) Picker(template fleet.Member) *Picker {
	spec := template.Spec()
	return &Picker{x: x, template: template, Spec: spec, rulesKey: spec.NodeRules.Key()}
}

// Refresh catches up with the fleet. A search of the whole fleet uses the shape's
// ranking; a search of a few nodes is cheaper without building one.
func (p *Picker) Refresh(in Scope) {
	x := p.x
	x.Refresh()
	if in == nil && p.ranking == nil {
		p.ranking = x.rankingFor(p.Spec.Shape, p.rulesKey, p.template.Workload.Strategy)
		p.need = p.ranking.need
	}
	if p.ranking != nil {
		p.ruleScores = x.ruleScoresFor(&p.Spec.NodeRules, p.rulesKey)
		p.ranking.catchUp(x, p.ruleScores)
	} else if p.need == nil {
		p.need = newNeed(p.Spec.Shape, p.template.Workload.Strategy)
	}
	p.View = x.Pods.View(p.template.Workload.Namespace, p.Spec)
}

func (p *Picker) ruleScore(slot int) ruleScore {
	if p.ruleScores != nil {
		return p.ruleScores.bySlot[slot]
	}
	return ruleScoreOf(&p.Spec.NodeRules, p.x.states[slot].Node)
}

// estimate returns a node's estimate afresh.
func (p *Picker) estimate(slot int) estimate {
	return p.x.summaries[slot].estimate(p.need, p.ruleScore(slot))
}

// key returns the best key known for a node, without pod rules.
func (p *Picker) key(slot int) key {
	if p.ranking != nil && !p.ranking.keys[slot].rough() {
		return p.ranking.keys[slot]
	}
	k := p.estimate(slot).key
	p.correct(slot, k)
	return k
}

// solve runs the exact solver on a node whose estimate fits, and returns its true key, without pod rules.
func (p *Picker) solve(slot int) (key, fleet.Allocation) {
	e, shape := p.estimate(slot), p.Spec.Shape
	a, refusal := fit.Member(p.x.states[slot], shape, e.preference())
	if refusal != nil {
		return solverRefusal(shape, refusal), a
	}
	return e.key.plus(weightAlignment*max(0, alignmentPenalty(p.need, &a)-e.alignment) +
		weightLinks*max(0, p.x.summaries[slot].linksPenaltyOf(e.devices, &a)-e.links) +
		weightPairing*pairingPenalty(shape, &a) + weightCertainty*certaintyPenalty(&a) +
		weightClaims*max(0, claimsPenalty(p.x.states[slot].Node, &a)-e.claims)), a
}

func solverRefusal(s *fleet.Shape, r *fleet.Refusal) key {
	at := slices.IndexFunc(s.Peak, func(a fleet.Amount) bool { return a.Resource == r.Resource })
	if at < 0 {
		at = noResource
	}
	shortfall := 0
	if r.Need > r.Free && r.Free >= 0 {
		shortfall = int(worstShortfall * float64(r.Need-r.Free) / float64(r.Need))
	}
	return refusalKey(stageSolver, causeCode(r.Cause), at, shortfall)
}

// withPodRules adds the penalties of pod rules to a node's key, or turns it into their refusal.
func (p *Picker) withPodRules(slot int, k key) key {
	if p.View == nil || k.refused() {
		return k
	}
	if p.View.Cause(slot) != "" {
		return refusedBit
	}
	affinity, spread := p.View.Penalties(slot)
	return k.plus(weightPodAffinity*affinity + weightSpread*spread)
}

func (p *Picker) better(a, b choice) bool {
	return a.key < b.key || a.key == b.key && b.slot >= 0 && p.x.rank[a.slot] < p.x.rank[b.slot]
}

// Pick returns a member on the best node in Scope, or nil where there is none
// or ctx has ended. It changes no node.
func (p *Picker) Pick(ctx context.Context, in Scope, rank int) *fleet.Member {
	if len(in) > max(1, p.x.Len()/2) {
		// The ranking spares most of a wide scope its estimate.
		p.allowed = make([]bool, len(p.x.states))
		for _, slot := range in {
			p.allowed[slot] = true
		}
		defer func() { p.allowed = nil }()
		in = nil
	}
	p.Refresh(in)
	if in != nil {
		if best := p.bestOf(ctx, in, 1); len(best) > 0 {
			return p.Member(best[0].slot, rank, best[0].allocation)
		}
		return nil
	}
	for {
		c := p.candidate()
		if c.slot < 0 {
			return nil
		}
		k, allocation := p.solve(c.slot)
		if k == p.ranking.keys[c.slot] {
			p.ranking.threshold = k
			return p.Member(c.slot, rank, allocation)
		}
		p.correct(c.slot, k)
		if ctx.Err() != nil {
			return nil
		}
	}
}

// correct keeps a node's truer key until the node next changes.
func (p *Picker) correct(slot int, k key) {
	if p.ranking != nil {
		p.ranking.set(slot, k, false)
	}
}

// candidate returns the node with the best key in the ranking, which the solver has yet to confirm.
func (p *Picker) candidate() choice {
	p.ranking.rescanDirty(p.x.rank)
	blocks := p.ranking.blocks
	best := noChoice
	for i := range blocks {
		if b := &blocks[i]; b.key <= best.key {
			if c := (choice{b.key, int(b.slot)}); p.better(c, best) {
				best = c
			}
		}
	}
	if best.slot < 0 || p.View == nil && !best.key.rough() && p.allows(best.slot) {
		return best
	}
	// Estimates and pod rules only make keys worse, so a block whose best cannot
	// win is skipped. Starting at the likeliest block lets most of them be.
	best = p.improve(noChoice, best.slot/blockSize)
	for i := range blocks {
		if b := &blocks[i]; b.key <= best.key && p.better(choice{b.key, int(b.slot)}, best) {
			best = p.improve(best, i)
		}
	}
	return best
}

func (p *Picker) allows(slot int) bool { return p.allowed == nil || p.allowed[slot] }

func (p *Picker) improve(best choice, b int) choice {
	keys := p.ranking.keys
	for slot := b * blockSize; slot < min((b+1)*blockSize, len(keys)); slot++ {
		if k := keys[slot]; k <= best.key && p.allows(slot) && p.better(choice{k, slot}, best) {
			if c := (choice{p.withPodRules(slot, p.key(slot)), slot}); !c.key.refused() && p.better(c, best) {
				best = c
			}
		}
	}
	return best
}

type solved struct {
	choice
	allocation fleet.Allocation
}

// bestOf returns the best few nodes of a scope that is not nil, best first.
func (p *Picker) bestOf(ctx context.Context, in Scope, count int) []solved {
	queue := nodeHeap{p, make([]choice, 0, len(in))}
	for _, slot := range in {
		if k := p.withPodRules(slot, p.key(slot)); !k.refused() {
			queue.choices = append(queue.choices, choice{k, slot})
		}
	}
	heap.Init(&queue)
	var best []solved
	for queue.Len() > 0 && (len(best) < count || p.better(queue.choices[0], best[count-1].choice)) {
		if ctx.Err() != nil {
			return nil
		}
		slot := heap.Pop(&queue).(choice).slot
		k, allocation := p.solve(slot)
		p.correct(slot, k)
		if k.refused() {
			continue
		}
		s := solved{choice{p.withPodRules(slot, k), slot}, allocation}
		at := sort.Search(len(best), func(i int) bool { return p.better(s.choice, best[i].choice) })
		best = slices.Insert(best, at, s)
		best = best[:min(len(best), count)]
	}
	return best
}

// Member returns a member of the group with a rank and a place.
func (p *Picker) Member(slot, rank int, a fleet.Allocation) *fleet.Member {
	m := p.template
	m.Index, m.Node, m.Allocation = rank, p.x.states[slot].Name, a
	return &m
}

// MayFit reports false if a node's rules or its summary rule the member out. It leaves
// out the solver's own refusals, since which of them are cached depends on earlier requests.
func (p *Picker) MayFit(slot int) bool {
	k := p.key(slot)
	return !k.refused() || k.stage() == stageSolver
}

// Penalty is the weighted sum of the workload's own preferences against a node that may fit.
func (p *Picker) Penalty(slot int) int {
	affinity, spread := p.View.Penalties(slot)
	return int(p.ruleScore(slot)) + weightPodAffinity*affinity + weightSpread*spread
}

// Narrow limits a scope to the group's nodeName, which spares a ranking for every node named.
func (p *Picker) Narrow(in Scope) Scope {
	if p.Spec.NodeRules.NodeName == "" {
		return in
	}
	if slot, ok := p.x.slots[p.Spec.NodeRules.NodeName]; ok && (in == nil || slices.Contains(in, slot)) {
		return Scope{slot}
	}
	return Scope{}
}
