package place

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// nodeRoom is one node's room for one crew.
type nodeRoom struct {
	// state is the one that count holds for.
	state *fleet.NodeState
	count int32
	// most bounds count in every state. It is zero where the node is ruled out.
	most int16
	// penalty is that of the workload's own preferences, before any member is placed.
	penalty int16
}

// survey finds the nodes that each crew might use. No member may be placed.
func (g *gang) survey() {
	if g.open != nil {
		return
	}
	counts := make([]*roomCounts, len(g.order))
	for i, c := range g.order {
		c.look(g.in)
		counts[i] = g.f.roomCountsFor(c.spec.Shape)
		c.rooms = make([]nodeRoom, len(g.f.states))
	}
	listed := g.f.listed(g.in)
	g.open = make(scope, 0, len(listed))
	for _, slot := range listed {
		open := false
		for i, c := range g.order {
			open = c.surveyNode(slot, counts[i], len(g.order) == 1) || open
		}
		if open {
			g.open = append(g.open, slot)
		}
	}
	if g.in != nil {
		slices.SortFunc(g.open, func(a, b int) int { return cmp.Compare(g.f.rank[a], g.f.rank[b]) })
	}
}

func (c *crew) surveyNode(slot int, counts *roomCounts, alone bool) bool {
	// The solver's own refusals are left out: which of them are cached depends on earlier requests.
	if k := c.key(slot); k.refused() && k.stage() != stageSolver {
		return false
	}
	// Members yet to be placed can satisfy an affinity or even out a spread, but lift no anti-affinity.
	if cause := c.view.Cause(slot); cause == fleet.CauseAntiAffinity || cause == fleet.CausePodAffinity && alone {
		return false
	}
	r, state := &c.rooms[slot], c.f.states[slot]
	affinity, spread := c.view.Penalties(slot)
	r.penalty = int16(int(c.standing(slot)) + weightPodAffinity*affinity + weightSpread*spread)
	r.most = fleet.MaxMembers
	for i := range c.spec.PodRules.AntiAffinity {
		term := &c.spec.PodRules.AntiAffinity[i]
		if _, inDomain := state.Labels[term.TopologyKey]; inDomain && c.picksOwn(term) {
			r.most = 1
		}
	}
	r.state, r.count = state, min(int32(r.most), counts.of(slot, state))
	return r.count > 0
}

func (c *crew) standing(slot int) standing {
	if c.standings != nil {
		return c.standings.bySlot[slot]
	}
	return standingOf(&c.spec.NodeRules, c.f.states[slot].Node)
}

// picksOwn reports whether a term surely picks the crew's own members.
func (c *crew) picksOwn(term *fleet.PodTerm) bool {
	return term.Selector.Matches(c.spec.Labels) &&
		(slices.Contains(term.Namespaces, c.request.Workload.Namespace) || term.NamespaceSelector.IsEverything())
}

// room bounds how many more of the crew's members a node takes as it is now.
func (c *crew) room(slot int) int {
	r := &c.rooms[slot]
	if state := c.f.states[slot]; r.most > 0 && r.state != state {
		r.state, r.count = state, int32(min(int(r.most), fit.Room(state, c.spec.Shape)))
	}
	return int(r.count)
}

func (c *crew) roomOn(in scope) (sum int) {
	for _, slot := range in {
		sum += c.room(slot)
	}
	return sum
}

// recount replaces the arithmetic count of some nodes by the solver's, and reports whether any was too high.
func (g *gang) recount(c *crew, in scope) (lowered bool) {
	for _, slot := range in {
		state, count, most := g.f.states[slot], 0, min(c.room(slot), len(c.ranks))
		for ; count < most && g.spend(1); count++ {
			a, refusal := fit.Member(state, c.spec.Shape, fit.Preference{})
			if refusal != nil {
				c.rooms[slot].count, lowered = int32(count), true
				break
			}
			state = fit.Add(state, c.member(slot, 0, a))
		}
	}
	return lowered
}

// slicedRoom is roomOn, counting only whole slices.
func (g *gang) slicedRoom(c *crew, in scope) (sum int) {
	size := c.spec.Slices.Size
	if size == 0 || c.ragged {
		return c.roomOn(in)
	}
	for _, part := range g.partition(in, g.f.pods.Domains(c.spec.Slices.TopologyKey)) {
		sum += c.roomOn(part.nodes) / size * size
	}
	return sum
}

// roomFor bounds the crew's members in a scope, under the group's own rules.
func (g *gang) roomFor(c *crew, in scope) (most int) {
	if len(c.bonds) == 0 {
		return g.slicedRoom(c, in)
	}
	for _, part := range g.split(in, requiredOf(c.bonds)) {
		most = max(most, g.slicedRoom(c, part.nodes))
	}
	return most
}

// mostFor bounds the crew's members under all rules.
func (g *gang) mostFor(c *crew) (most int) {
	if len(c.ranks) == 0 {
		return 0
	}
	for _, part := range g.split(g.open, requiredOf(g.bonds)) {
		most = max(most, g.roomFor(c, part.nodes))
	}
	return most
}

// slack is how many times over a scope has room for the crew that is shortest of it.
func (g *gang) slack(crews []*crew, in scope) float64 {
	least := float64(fleet.NoPodLimit)
	for _, c := range crews {
		if c.want > 0 {
			least = min(least, float64(g.roomFor(c, in))/float64(c.want))
		}
	}
	return least
}

// penaltyIn sums the preferences' penalties over the best places that a scope has for some members.
func (c *crew) penaltyIn(in scope, members int) (sum int) {
	if !slices.ContainsFunc(in, func(slot int) bool { return c.rooms[slot].penalty > 0 }) {
		return 0
	}
	for _, slot := range slices.SortedFunc(slices.Values(in), func(a, b int) int { return int(c.rooms[a].penalty - c.rooms[b].penalty) }) {
		here := min(members, c.room(slot))
		sum, members = sum+here*int(c.rooms[slot].penalty), members-here
	}
	return sum
}

// mayFit reports false if the members still to be placed surely do not fit in a
// scope: each crew by itself, or the hardest few crews together.
func (g *gang) mayFit(in scope) bool {
	var together []*crew
	for _, c := range g.order {
		if c.left() == 0 {
			continue
		}
		if together = append(together, c); c.roomOn(in) < c.left() || len(together) > 1 && !g.mayShare(together, in) {
			return false
		}
	}
	return true
}

func (g *gang) mayShare(crews []*crew, in scope) bool {
	var total fleet.Resources
	members := 0
	for _, c := range crews {
		total, members = total.Plus(c.spec.Shape.Peak.Times(min(c.left(), fleet.MaxMembers))), members+c.left()
	}
	total = total.With(fleet.ResourceEphemeralStorage, 0) // Not every node knows its storage.
	smallest := make([]int64, len(total))
	for i, amount := range total {
		smallest[i] = amount.Value
		for _, c := range crews {
			smallest[i] = min(smallest[i], c.spec.Shape.Peak.Get(amount.Resource))
		}
	}
	for _, slot := range in {
		state, room := g.f.states[slot], 0
		for _, c := range crews {
			room += c.room(slot)
		}
		if room == 0 {
			continue
		}
		room = min(room, state.Supply.MaxPods-len(state.Members))
		for i := range total {
			var usable int64
			free := state.Free(total[i].Resource)
			for _, c := range crews {
				if each := c.spec.Shape.Peak.Get(total[i].Resource); each > 0 {
					usable = min(free, usable+each*min(int64(c.room(slot)), free/each))
				}
			}
			total[i].Value = max(0, total[i].Value-usable)
			if smallest[i] > 0 {
				room = int(min(int64(room), free/smallest[i]))
			}
		}
		members -= room
	}
	return members <= 0 && !slices.ContainsFunc(total, func(a fleet.Amount) bool { return a.Value > 0 })
}
