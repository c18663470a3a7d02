package gang

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// nodeRoom is one node's room for one group.
type nodeRoom struct {
	// state is the one that count holds for.
	state *fleet.NodeState
	count int32
	// initial is the count before any member is placed.
	initial int32
	// most bounds count in every state. It is zero where the node is ruled out.
	most int16
	// penalty is that of the workload's own preferences, before any member is placed.
	penalty int16
}

// survey finds the nodes that each group might use. No member may be placed.
func (s *Solver) survey() {
	if s.open != nil {
		return
	}
	counts := make([]*index.RoomCounts, len(s.order))
	for i, g := range s.order {
		g.Refresh(s.Scope)
		counts[i] = s.x.RoomCounts(g.Spec.Shape)
		g.rooms = make([]nodeRoom, s.x.Slots())
	}
	listed := s.x.Listed(s.Scope)
	s.open = make(index.Scope, 0, len(listed))
	for _, slot := range listed {
		open := false
		for i, g := range s.order {
			open = s.surveyNode(g, slot, counts[i]) || open
		}
		if open {
			s.open = append(s.open, slot)
		}
	}
}

func (s *Solver) surveyNode(g *groupState, slot int, counts *index.RoomCounts) bool {
	if !g.MayFit(slot) {
		return false
	}
	// Members yet to be placed can satisfy an affinity or even out a spread, but lift no anti-affinity.
	if cause := g.View.Cause(slot); cause == fleet.CauseAntiAffinity || cause == fleet.CausePodAffinity && !g.hasOtherPartner() {
		return false
	}
	r, state := &g.rooms[slot], g.x.At(slot)
	r.penalty = int16(g.Penalty(slot))
	r.most = fleet.MaxMembers
	for i := range g.Spec.PodRules.AntiAffinity {
		term := g.Spec.PodRules.AntiAffinity[i : i+1]
		if _, inDomain := state.Labels[term[0].TopologyKey]; inDomain && s.matches(term, g) {
			r.most = 1
		}
	}
	r.state, r.count = state, min(int32(r.most), counts.Of(slot, state))
	r.initial = r.count
	return r.count > 0
}

// matches reports whether all terms match the members of a group.
func (s *Solver) matches(terms []fleet.PodTerm, g *groupState) bool {
	return s.x.Pods.AllMatch(terms, s.workload.Namespace, g.Spec.Labels)
}

// room bounds how many more of the group's members a node takes as it is now.
func (g *groupState) room(slot int) int {
	r := &g.rooms[slot]
	if state := g.x.At(slot); r.most > 0 && r.state != state {
		r.state, r.count = state, int32(min(int(r.most), fit.Room(state, g.Spec.Shape)))
	}
	return int(r.count)
}

func (g *groupState) roomOn(in index.Scope) (sum int) {
	for _, slot := range in {
		sum += g.room(slot)
	}
	return sum
}

// recount replaces the arithmetic count of some nodes by the solver's, and reports whether any was too high.
func (s *Solver) recount(g *groupState, in index.Scope) (lowered bool) {
	for _, slot := range in {
		state, count, most := s.x.At(slot), 0, min(g.room(slot), len(g.ranks))
		for ; count < most && s.spend(1); count++ {
			a, refusal := fit.Member(state, g.Spec.Shape, fit.Preference{})
			if refusal != nil {
				g.rooms[slot].count, lowered = int32(count), true
				break
			}
			state = fit.Add(state, g.Member(slot, 0, a))
		}
	}
	return lowered
}

// slicedRoom is roomOn, counting only whole slices and a short last one.
func (s *Solver) slicedRoom(g *groupState, in index.Scope) (sum int) {
	size := g.Spec.Slices.Size
	if size == 0 || g.partial {
		return g.roomOn(in)
	}
	leftOver := 0
	for _, part := range s.partition(in, s.x.Pods.Domains(g.Spec.Slices.TopologyKey)) {
		room := g.roomOn(part.nodes)
		sum, leftOver = sum+room/size*size, max(leftOver, room%size)
	}
	if g.want%size != 0 || len(g.ranks)%size != 0 {
		sum += leftOver
	}
	return sum
}

// roomFor bounds the group's members in a scope, under the group's own rules.
func (s *Solver) roomFor(g *groupState, in index.Scope) (most int) {
	if len(g.constraints) == 0 {
		return s.slicedRoom(g, in)
	}
	for _, part := range s.split(in, requiredOf(g.constraints)) {
		most = max(most, s.slicedRoom(g, part.nodes))
	}
	return most
}

// mostFor bounds the group's members under all rules.
func (s *Solver) mostFor(g *groupState) (most int) {
	if len(g.ranks) == 0 {
		return 0
	}
	for _, part := range s.split(s.open, requiredOf(s.constraints)) {
		most = max(most, s.roomFor(g, part.nodes))
	}
	return most
}

// slack is how many times over a scope has room for the group that is shortest of it.
func (s *Solver) slack(groups []*groupState, in index.Scope) float64 {
	least := float64(fleet.NoPodLimit)
	for _, g := range groups {
		if g.want > 0 {
			least = min(least, float64(s.roomFor(g, in))/float64(g.want))
		}
	}
	return least
}

// penaltyIn sums the preferences' penalties over the best places that a scope has for some members.
func (g *groupState) penaltyIn(in index.Scope, members int) (sum int) {
	if !slices.ContainsFunc(in, func(slot int) bool { return g.rooms[slot].penalty > 0 }) {
		return 0
	}
	for _, slot := range slices.SortedFunc(slices.Values(in), func(a, b int) int { return int(g.rooms[a].penalty - g.rooms[b].penalty) }) {
		here := min(members, g.room(slot))
		sum, members = sum+here*int(g.rooms[slot].penalty), members-here
	}
	return sum
}

// mayFit reports false if the members still to be placed surely do not fit in a
// scope: each group by itself, or the hardest few groups together.
func (s *Solver) mayFit(in index.Scope) bool { return s.mayAllFit(s.order, in) }

func (s *Solver) mayAllFit(groups []*groupState, in index.Scope) bool {
	var together []*groupState
	for _, g := range groups {
		if g.left() == 0 {
			continue
		}
		together = append(together, g)
		if g.roomOn(in) < g.left() || len(together) > 1 && !s.mayShare(together, in) {
			return false
		}
	}
	return true
}

func (s *Solver) mayShare(groups []*groupState, in index.Scope) bool {
	var total fleet.Resources
	members := 0
	for _, g := range groups {
		total, members = total.Plus(g.Spec.Shape.Peak.Times(min(g.left(), fleet.MaxMembers))), members+g.left()
	}
	smallest := make([]int64, len(total))
	for i, amount := range total {
		smallest[i] = amount.Value
		for _, g := range groups {
			smallest[i] = min(smallest[i], g.Spec.Shape.Peak.Get(amount.Resource))
		}
	}
	for _, slot := range in {
		state, room := s.x.At(slot), 0
		for _, g := range groups {
			room += g.room(slot)
		}
		if room == 0 {
			continue
		}
		room = min(room, state.FreePods())
		for i := range total {
			if !state.Counts(total[i].Resource) {
				total[i].Value = 0
				continue
			}
			var usable int64
			free := state.Free(total[i].Resource)
			for _, g := range groups {
				if each := g.Spec.Shape.Peak.Get(total[i].Resource); each > 0 {
					usable = min(free, usable+each*min(int64(g.room(slot)), free/each))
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
