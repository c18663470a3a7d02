package place

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// A clearance is tenants to evict together.
type clearance struct {
	tenants []*tenant
	// class is the highest of theirs, and members the number of members that they lose.
	class   tenantClass
	members int
}

// queue lists every tenant once, in batches to evict in order. Class by class,
// it has first the cheapest clearances that each make room on one node, then
// the rest of the class, for what takes several members on a node or other nodes.
func (e *eviction) queue() (batches [][]*tenant) {
	clearances := e.clearances()
	queued := map[*tenant]bool{}
	add := func(tenants ...*tenant) {
		if tenants = slices.DeleteFunc(tenants, func(t *tenant) bool { return queued[t] }); len(tenants) > 0 {
			batches = append(batches, tenants)
		}
		for _, t := range tenants {
			queued[t] = true
		}
	}
	for _, t := range e.tenants {
		for ; len(clearances) > 0 && clearances[0].class.compare(t.class) <= 0; clearances = clearances[1:] {
			add(clearances[0].tenants...)
		}
		add(t)
	}
	return batches
}

// clearances returns each node's clearance for the hardest group, cheapest first.
func (e *eviction) clearances() (all []clearance) {
	g := e.f.newWholeGang(e.ctx, e.request)
	spec := g.order[0].spec
	for _, slot := range e.f.listed(g.in) {
		if e.ctx.Err() == nil && Eligible(&spec.NodeRules, e.before[slot].Node) {
			if c := e.clear(slot, spec.Shape); len(c.tenants) > 0 {
				all = append(all, c)
			}
		}
	}
	slices.SortFunc(all, func(a, b clearance) int {
		return cmp.Or(a.class.compare(b.class), a.members-b.members, slices.CompareFunc(a.tenants, b.tenants, (*tenant).compare))
	})
	return all
}

// clear finds who must leave a node for it to take one more member. It empties
// the node and lets tenants back in, those with most claim first.
func (e *eviction) clear(slot int, shape *fleet.Shape) (c clearance) {
	members := e.before[slot].Members
	var tenants []*tenant
	for _, m := range members {
		if t := e.byOwner[m.Owner]; t != nil && !slices.Contains(tenants, t) {
			tenants = append(tenants, t)
		}
	}
	if len(tenants) == 0 {
		return c
	}
	had, state := roomAbove(0, e.before[slot], shape), e.vacated(slot, func(*tenant) bool { return true })
	if roomAbove(had, state, shape) == 0 {
		return c
	}
	slices.SortFunc(tenants, func(a, b *tenant) int { return b.compare(a) })
	for _, t := range tenants {
		with := state
		for _, m := range members {
			if m.Owner == t.owner {
				with = fit.Add(with, m)
			}
		}
		if roomAbove(had, with, shape) > 0 {
			state = with
		} else {
			c.tenants, c.members = append(c.tenants, t), c.members+len(t.members)
		}
	}
	if len(c.tenants) > 0 {
		c.class = c.tenants[0].class
	}
	return c
}

// roomAbove returns a node's room for a shape if that is more than least and a member really fits, or else zero.
func roomAbove(least int, n *fleet.NodeState, shape *fleet.Shape) int {
	room := fit.Room(n, shape)
	if room <= least {
		return 0
	}
	if _, refusal := fit.Member(n, shape, fit.Preference{}); refusal != nil {
		return 0
	}
	return room
}
