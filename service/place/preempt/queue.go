package preempt

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
)

// A clearance is victims to evict together.
type clearance struct {
	victims []*victim
	// class is the highest of theirs, and members the number of members that they lose.
	class   victimClass
	members int
}

// queue lists every victim once, in batches to evict in order. Class by class,
// it has first the cheapest clearances that each make room on one node, then
// the rest of the class, for what takes several members on a node or other nodes.
func (e *eviction) queue() (batches [][]*victim) {
	clearances := e.clearances()
	queued := map[*victim]bool{}
	add := func(victims ...*victim) {
		if victims = slices.DeleteFunc(victims, func(t *victim) bool { return queued[t] }); len(victims) > 0 {
			batches = append(batches, victims)
		}
		for _, t := range victims {
			queued[t] = true
		}
	}
	for _, t := range e.victims {
		for ; len(clearances) > 0 && clearances[0].class.compare(t.class) <= 0; clearances = clearances[1:] {
			add(clearances[0].victims...)
		}
		add(t)
	}
	return batches
}

// clearances returns each node's clearance for the hardest group, cheapest first.
func (e *eviction) clearances() (all []clearance) {
	spec := gang.New(e.ctx, e.x, e.problem).Hardest()
	for _, slot := range e.x.Listed(e.problem.Scope) {
		if e.ctx.Err() == nil && index.Eligible(&spec.NodeRules, e.before[slot].Node) {
			if c := e.clear(slot, spec.Shape); len(c.victims) > 0 {
				all = append(all, c)
			}
		}
	}
	slices.SortFunc(all, func(a, b clearance) int {
		return cmp.Or(a.class.compare(b.class), a.members-b.members, slices.CompareFunc(a.victims, b.victims, (*victim).compare))
	})
	return all
}

// clear finds who must leave a node for it to take one more member. It empties
// the node and lets victims back in, those with most claim first.
func (e *eviction) clear(slot int, shape *fleet.Shape) (c clearance) {
	members := e.before[slot].Members
	var victims []*victim
	for _, m := range members {
		if t := e.byOwner[m.Owner]; t != nil && !slices.Contains(victims, t) {
			victims = append(victims, t)
		}
	}
	if len(victims) == 0 {
		return c
	}
	had, state := roomAbove(0, e.before[slot], shape), e.vacated(slot, func(*victim) bool { return true })
	if roomAbove(had, state, shape) == 0 {
		return c
	}
	slices.SortFunc(victims, func(a, b *victim) int { return b.compare(a) })
	for _, t := range victims {
		with := state
		for _, m := range members {
			if m.Owner == t.owner {
				with = fit.Add(with, m)
			}
		}
		if roomAbove(had, with, shape) > 0 {
			state = with
		} else {
			c.victims, c.members = append(c.victims, t), c.members+len(t.members)
		}
	}
	if len(c.victims) > 0 {
		c.class = c.victims[0].class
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
