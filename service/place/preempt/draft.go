package preempt

import (
	"cmp"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// A draft places a gang's members where they displace least, on node states of
// its own. It keeps required domains and node rules, but of the rules between
// pods only those that one node decides, so its victims are a good guess and no more.
type draft struct {
	*search
	inPool map[*victim]bool
	// states overrides the index, and undo restores it.
	states map[int]*fleet.NodeState
	undo   []func()
	// drafted are the victims so far.
	drafted []*victim
	// clearances caches clear.
	clearances map[clearanceKey]clearance
}

type clearanceKey struct {
	state *fleet.NodeState
	group int
}

// A clearance is who must leave a node for it to take one more member.
type clearance struct {
	victims []*victim
	// after is the node without them and with the member. It is nil where no eviction makes room.
	after *fleet.NodeState
}

// An attempt adds something to the draft on some nodes, and reports whether it could.
type attempt func(in index.Scope) bool

// draft returns the likeliest victims from a pool, and the rest in the order in which to try them.
func (s *search) draft(pool []*victim) (drafted, rest []*victim) {
	defer s.problem.Budget.Cap(s.problem.Budget.Available() / 2)()
	d := &draft{
		search: s, inPool: map[*victim]bool{}, states: map[int]*fleet.NodeState{},
		clearances: map[clearanceKey]clearance{},
	}
	for _, v := range pool {
		d.inPool[v] = !v.partner
	}
	keys, groups := gang.Outline(s.x, s.problem)
	options := d.rate(d.split(s.x.Listed(s.problem.Scope), keys...), func(in index.Scope) bool {
		return !slices.ContainsFunc(groups, func(g gang.GroupOutline) bool { return !d.placeGroup(g, in) })
	})
	chosen, nearby := map[*victim]bool{}, map[*victim]bool{}
	if len(options) > 0 {
		drafted = options[0].victims
		for _, slot := range options[0].nodes {
			for _, m := range s.x.At(slot).Members {
				nearby[s.byMember[m]] = true
			}
		}
	}
	for _, v := range drafted {
		chosen[v] = true
	}
	rest = frontFirst(where(pool, func(v *victim) bool { return !chosen[v] }), func(v *victim) bool { return nearby[v] && !v.partner })
	least := s.problem
	least.Limit = s.limit()
	if over := least.OverLimit(least.Least()); over != nil {
		rest = frontFirst(rest, func(v *victim) bool {
			return !v.partner && s.freesQuota(v) && slices.ContainsFunc(v.members, func(m *fleet.Member) bool { return m.Shape().Peak.Get(over.Resource) > 0 })
		})
	}
	return drafted, rest
}

// split returns the largest parts of a scope that lie in one domain of each key, in the scope's order.
func (d *draft) split(in index.Scope, keys ...string) []index.Scope {
	parts := []index.Scope{in}
	for _, key := range keys {
		domains := d.x.Pods.Domains(key)
		var finer []index.Scope
		for _, part := range parts {
			position := map[int]int{}
			for _, slot := range part.Where(func(slot int) bool { return domains.Of(slot) != interpod.NoDomain }) {
				at, known := position[domains.Of(slot)]
				if !known {
					at, finer = len(finer), append(finer, nil)
					position[domains.Of(slot)] = at
				}
				finer[at] = append(finer[at], slot)
			}
		}
		parts = finer
	}
	return parts
}

// placeGroup drafts a group's minCount: in the cheapest domain, in the cheapest slices of that, on the cheapest nodes of those.
func (d *draft) placeGroup(g gang.GroupOutline, in index.Scope) bool {
	spec := &d.problem.Template.Workload.Groups[g.Group]
	view := d.x.Pods.View(d.problem.Template.Workload.Namespace, spec)
	in = in.Where(func(slot int) bool {
		return index.Eligible(&spec.NodeRules, d.x.At(slot).Node) && (!view.HasAffinityMatch() || view.Cause(slot) != fleet.CausePodAffinity)
	})
	members := func(count int) attempt {
		return func(in index.Scope) bool {
			return d.cheapest(slices.Collect(slices.Chunk(in, 1)), count, func(node index.Scope) bool { return d.placeMember(g.Group, node[0]) })
		}
	}
	all := members(spec.Least())
	if size := spec.Slices.Size; size > 0 {
		all = func(in index.Scope) bool {
			parts, short := d.split(in, spec.Slices.TopologyKey), spec.Least()%size
			return d.cheapest(parts, spec.Least()/size, members(size)) && d.cheapest(parts, min(1, short), members(short))
		}
	}
	if len(g.Keys) == 0 {
		return all(in)
	}
	return d.cheapest(d.split(in, g.Keys...), 1, all)
}

// An option is what an attempt on some nodes would cost now.
type option struct {
	nodes   index.Scope
	victims []*victim
	cost    cost
	// order is its position among the parts, which breaks ties.
	order int
}

func (o *option) compare(other *option) int {
	return cmp.Or(o.cost.compare(other.cost), o.order-other.order)
}

// rate returns the parts in which an attempt succeeds, cheapest first, and leaves the draft as it was.
func (d *draft) rate(parts []index.Scope, try attempt) (options []*option) {
	for i, nodes := range parts {
		if o := (&option{nodes: nodes, order: i}); d.price(o, try) {
			options = append(options, o)
		}
	}
	slices.SortFunc(options, (*option).compare)
	return options
}

// price sets an option's victims and cost, and reports whether the attempt succeeds.
func (d *draft) price(o *option, try attempt) bool {
	changes, victims := len(d.undo), len(d.drafted)
	possible := try(o.nodes)
	o.victims = slices.Clone(d.drafted[victims:])
	o.cost = costOf(o.victims)
	for _, undo := range slices.Backward(d.undo[changes:]) {
		undo()
	}
	d.undo = d.undo[:changes]
	return possible
}

// cheapest makes an attempt so many times, each in the part where it then costs least.
func (d *draft) cheapest(parts []index.Scope, times int, try attempt) bool {
	if times == 0 {
		return true
	}
	options := d.rate(parts, try)
	optionOf := map[string]*option{}
	for _, o := range options {
		for _, slot := range o.nodes {
			optionOf[d.x.At(slot).Name] = o
		}
	}
	for {
		if len(options) == 0 || !try(options[0].nodes) {
			return false
		}
		times--
		if times == 0 {
			return true
		}
		// A victim with members in other parts has made those cheaper.
		changed := map[*option]bool{options[0]: true}
		for _, v := range options[0].victims {
			for _, m := range v.members {
				changed[optionOf[m.Node]] = true
			}
		}
		delete(changed, nil)
		options = slices.DeleteFunc(options, func(o *option) bool { return changed[o] })
		for _, o := range slices.SortedFunc(maps.Keys(changed), (*option).compare) {
			if d.price(o, try) {
				at, _ := slices.BinarySearchFunc(options, o, (*option).compare)
				options = slices.Insert(options, at, o)
			}
		}
	}
}

// placeMember drafts one member on a node, and the victims that it displaces there.
func (d *draft) placeMember(group, slot int) bool {
	if d.ctx.Err() != nil || !d.problem.Budget.Spend(1) {
		return false
	}
	m := d.problem.Template
	m.Group = group
	key := clearanceKey{d.state(slot), group}
	c, known := d.clearances[key]
	if !known {
		c = d.clear(key.state, m)
		d.clearances[key] = c
	}
	if c.after == nil {
		return false
	}
	for _, v := range c.victims {
		v.drafted, d.drafted = true, append(d.drafted, v)
		d.undo = append(d.undo, func() { v.drafted, d.drafted = false, d.drafted[:len(d.drafted)-1] })
	}
	d.set(slot, c.after)
	return true
}

// state returns a node as the draft has it. Victims leave a node only when it is looked at, since a gang's may be many.
func (d *draft) state(slot int) *fleet.NodeState {
	old := cmp.Or(d.states[slot], d.x.At(slot))
	state := d.without(old, func(v *victim) bool { return v.drafted })
	if state != old {
		d.set(slot, state)
	}
	return state
}

func (d *draft) set(slot int, state *fleet.NodeState) {
	old := d.states[slot]
	d.states[slot] = state
	d.undo = append(d.undo, func() { d.states[slot] = old })
}

// clear empties a node and lets victims back in for as long as a member still fits.
func (d *draft) clear(n *fleet.NodeState, m fleet.Member) clearance {
	if after := d.with(n, m); after != nil {
		return clearance{after: after}
	}
	membersOf := map[*victim][]*fleet.Member{}
	for _, other := range n.Members {
		if v := d.byMember[other]; d.inPool[v] {
			membersOf[v] = append(membersOf[v], other)
		}
	}
	if len(membersOf) == 0 {
		return clearance{}
	}
	empty := d.without(n, func(v *victim) bool { return d.inPool[v] })
	alone := d.with(empty, m)
	if alone == nil {
		return clearance{}
	}
	d.problem.Budget.Spend(len(membersOf) / 2)
	readmit := func(order []*victim) clearance {
		c, state := clearance{after: alone}, empty
		for i, v := range order {
			back := fit.Add(state, membersOf[v]...)
			if n.Zones != nil {
				// What an imported pod holds of a zone is known only to Evict.
				back = d.without(n, func(other *victim) bool {
					return slices.Contains(c.victims, other) || slices.Contains(order[i+1:], other)
				})
			}
			if after := d.with(back, m); after != nil {
				state, c.after = back, after
			} else {
				c.victims = append(c.victims, v)
			}
		}
		return c
	}
	order := slices.SortedFunc(maps.Keys(membersOf), func(a, b *victim) int { return b.compare(a) })
	best := readmit(order)
	if len(best.victims) == 1 || len(best.victims) == len(order) {
		return best
	}
	// Within a priority, sparing the large first evicts several small ones where one large might cost less.
	slices.SortStableFunc(order, func(a, b *victim) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.work, b.work))
	})
	if other := readmit(order); cheaper(other.victims, best.victims) {
		return other
	}
	return best
}

// with returns a node with one more member, or nil where it has no room or somebody on it may not share a node with the member.
func (d *draft) with(n *fleet.NodeState, m fleet.Member) *fleet.NodeState {
	if fit.Room(n, m.Shape()) == 0 ||
		slices.ContainsFunc(n.Members, func(other *fleet.Member) bool { return d.repels(n, &m, other) || d.repels(n, other, &m) }) {
		return nil
	}
	allocation, refusal := fit.Member(n, m.Shape(), fit.Preference{})
	if refusal != nil {
		return nil
	}
	m.Allocation = allocation
	return fit.Add(n, &m)
}

func (d *draft) repels(n *fleet.NodeState, m, other *fleet.Member) bool {
	terms := m.Spec().PodRules.AntiAffinity
	for i := range terms {
		if _, labelled := n.Labels[terms[i].TopologyKey]; labelled && d.x.Pods.AllMatch(terms[i:i+1], other.Workload.Namespace, other.Spec().Labels) {
			return true
		}
	}
	return false
}
