package place

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// A picker finds nodes for the members of one group. It stays valid while
// members are added and removed, and sees those changes.
type picker struct {
	f        *Fleet
	request  *Request
	group    int
	spec     *fleet.Group
	need     *need
	rulesKey string
	// ranking is nil until the whole fleet has been searched.
	ranking *ranking
	// view and standings are as of the last call to look.
	view      *interpod.View
	standings *eligibility
	// allowed, where it is set, keeps a search of the whole fleet to some slots.
	allowed []bool
}

// A scope is the slots that a member may use. Nil is all of them.
type scope []int

// A choice is a node with its key, the penalties of pod rules included.
type choice struct {
	key  key
	slot int
}

var noChoice = choice{key: refusedBit, slot: -1}

func (f *Fleet) newPicker(request *Request, group int) *picker {
	spec := &request.Workload.Groups[group]
	return &picker{f: f, request: request, group: group, spec: spec, rulesKey: spec.NodeRules.Key()}
}

// look catches up with the fleet. A search of the whole fleet uses the shape's
// ranking; a search of a few nodes is cheaper without building one.
func (p *picker) look(in scope) {
	f := p.f
	f.refresh()
	if in == nil && p.ranking == nil {
		p.ranking = f.rankingFor(p.spec.Shape, p.rulesKey, p.request.Workload.Strategy)
		p.need = p.ranking.need
	}
	if p.ranking != nil {
		p.standings = f.eligibilityFor(&p.spec.NodeRules, p.rulesKey)
		p.ranking.catchUp(f, p.standings)
	} else if p.need == nil {
		p.need = newNeed(p.spec.Shape, p.request.Workload.Strategy)
	}
	p.view = f.pods.View(p.request.Workload.Namespace, p.spec)
}

// estimate returns a node's estimate afresh.
func (p *picker) estimate(slot int) estimate {
	if p.standings != nil {
		return p.f.rooms[slot].estimate(p.need, p.standings.bySlot[slot])
	}
	return p.f.rooms[slot].estimate(p.need, standingOf(&p.spec.NodeRules, p.f.states[slot].Node))
}

// key returns the best key known for a node, without pod rules.
func (p *picker) key(slot int) key {
	if p.ranking != nil && !p.ranking.keys[slot].rough() {
		return p.ranking.keys[slot]
	}
	k := p.estimate(slot).key
	p.correct(slot, k)
	return k
}

// solve runs the exact solver on a node whose estimate fits, and returns its true key, without pod rules.
func (p *picker) solve(slot int) (key, fleet.Allocation) {
	e, shape := p.estimate(slot), p.spec.Shape
	a, refusal := fit.Member(p.f.states[slot], shape, e.preference())
	if refusal != nil {
		return solverRefusal(shape, refusal), a
	}
	return e.key.plus(weightAlignment*max(0, alignmentPenalty(p.need, &a)-e.alignment) +
		weightPairing*pairingPenalty(shape, &a) + weightCertainty*certaintyPenalty(&a)), a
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
func (p *picker) withPodRules(slot int, k key) key {
	if p.view == nil {
		return k
	}
	if p.view.Cause(slot) != "" {
		return refusedBit
	}
	affinity, spread := p.view.Penalties(slot)
	return k.plus(weightPodAffinity*affinity + weightSpread*spread)
}

func (p *picker) better(a, b choice) bool {
	return a.key < b.key || a.key == b.key && b.slot >= 0 && p.f.rank[a.slot] < p.f.rank[b.slot]
}

// pick returns a member on the best node in scope, or nil where there is none
// or ctx has ended. It changes no node.
func (p *picker) pick(ctx context.Context, in scope, index int) *fleet.Member {
	if len(in) > max(1, p.f.Len()/2) {
		// The ranking spares most of a wide scope its estimate.
		p.allowed = make([]bool, len(p.f.states))
		for _, slot := range in {
			p.allowed[slot] = true
		}
		defer func() { p.allowed = nil }()
		in = nil
	}
	p.look(in)
	if in != nil {
		if best := p.bestOf(ctx, in, 1); len(best) > 0 {
			return p.member(best[0].slot, index, best[0].allocation)
		}
		return nil
	}
	for {
		c := p.hopeful()
		if c.slot < 0 {
			return nil
		}
		k, allocation := p.solve(c.slot)
		if k == p.ranking.keys[c.slot] {
			p.ranking.bar = k
			return p.member(c.slot, index, allocation)
		}
		p.correct(c.slot, k)
		if ctx.Err() != nil {
			return nil
		}
	}
}

// correct keeps a node's truer key until the node next changes.
func (p *picker) correct(slot int, k key) {
	if p.ranking != nil {
		p.ranking.set(slot, k, false)
	}
}

// hopeful returns the node with the best key in the ranking.
func (p *picker) hopeful() choice {
	p.ranking.settle(p.f.rank)
	blocks := p.ranking.blocks
	best := noChoice
	for i := range blocks {
		if b := &blocks[i]; b.key <= best.key {
			if c := (choice{b.key, int(b.slot)}); p.better(c, best) {
				best = c
			}
		}
	}
	if best.slot < 0 || p.view == nil && !best.key.rough() && p.allows(best.slot) {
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

func (p *picker) allows(slot int) bool { return p.allowed == nil || p.allowed[slot] }

func (p *picker) improve(best choice, b int) choice {
	keys := p.ranking.keys
	for slot := b * blockSize; slot < min((b+1)*blockSize, len(keys)); slot++ {
		if k := keys[slot]; k <= best.key && p.allows(slot) && p.better(choice{k, slot}, best) {
			if k = p.key(slot); k.refused() {
				continue
			}
			if c := (choice{p.withPodRules(slot, k), slot}); p.better(c, best) {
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
func (p *picker) bestOf(ctx context.Context, in scope, count int) []solved {
	hopes := make([]choice, 0, len(in))
	for _, slot := range in {
		if k := p.key(slot); !k.refused() {
			if k = p.withPodRules(slot, k); !k.refused() {
				hopes = append(hopes, choice{k, slot})
			}
		}
	}
	compare := func(a, b choice) int {
		if p.better(a, b) {
			return -1
		}
		return 1
	}
	slices.SortFunc(hopes, compare)
	var best []solved
	for _, hope := range hopes {
		if len(best) == count && p.better(best[count-1].choice, hope) {
			break
		}
		if ctx.Err() != nil {
			return nil
		}
		k, allocation := p.solve(hope.slot)
		if p.correct(hope.slot, k); k.refused() {
			continue
		}
		s := solved{choice{p.withPodRules(hope.slot, k), hope.slot}, allocation}
		at, _ := slices.BinarySearchFunc(best, s, func(a, b solved) int { return compare(a.choice, b.choice) })
		best = slices.Insert(best, at, s)
		best = best[:min(len(best), count)]
	}
	return best
}

func (p *picker) member(slot, index int, a fleet.Allocation) *fleet.Member {
	return &fleet.Member{
		Owner: p.request.Owner, Workload: p.request.Workload, Group: p.group, Index: index,
		Node: p.f.states[slot].Name, Allocation: a, Held: p.request.Held,
	}
}

// scopeOf returns the slots that a request is limited to. Unknown names are left out.
func (f *Fleet) scopeOf(request *Request) scope {
	if len(request.Nodes) == 0 {
		return nil
	}
	in := make(scope, 0, len(request.Nodes))
	for _, name := range request.Nodes {
		if slot, ok := f.slots[name]; ok {
			in = append(in, slot)
		}
	}
	slices.Sort(in)
	return slices.Compact(in)
}

// narrow limits a scope to the group's nodeName, which spares a ranking for every node named.
func (p *picker) narrow(in scope) scope {
	if p.spec.NodeRules.NodeName == "" {
		return in
	}
	if slot, ok := p.f.slots[p.spec.NodeRules.NodeName]; ok && (in == nil || slices.Contains(in, slot)) {
		return scope{slot}
	}
	return scope{}
}

// listed returns a scope's slots, spelling out the whole fleet where it is nil.
func (f *Fleet) listed(in scope) scope {
	if in == nil {
		f.sort()
		return f.order
	}
	return in
}
