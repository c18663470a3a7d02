// Package preempt chooses the reservations to evict so that a gang fits.
//
// The gang solver is the only judge of whether a set of victims is enough. The
// search asks it as seldom as it can:
//
//  1. A draft picks the cheapest domains and nodes by arithmetic, and names their victims.
//  2. More victims are added, the cheapest first, until the gang fits.
//  3. Every victim whose room the gang does not need is spared.
//  4. The same is tried without the highest priority among the victims, and then
//     without each victim in turn, for as long as a small allowance of steps lasts.
//     Where few victims are in question, that ends with the cheapest set of all.
package preempt

import (
	"context"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
)

// refineSteps is the allowance for looking beyond the first set of victims of the lowest priority.
const refineSteps = 10_000

// Result is the outcome of a search.
type Result struct {
	// Evicted are all members of the victims. It is empty where no set was found.
	Evicted []*fleet.Member
	// Limit is the problem's, with what the victims of the gang's own namespace give back.
	Limit map[string]int64
	// GaveUp is set where the steps ran out: before any set was found, or before it was shown that none of it can be spared.
	GaveUp bool
}

// Victims finds the reservations, among those that mayEvict allows, whose release
// lets a gang's minCount fit at the least cost. It leaves the index as it was.
func Victims(ctx context.Context, x *index.Index, p gang.Problem, mayEvict func(fleet.Key, *fleet.Workload) bool) Result {
	// The caller needs steps to place the gang afterwards.
	defer p.Budget.Cap(p.Budget.Available() * 2 / 3)()
	s := newSearch(ctx, x, p, mayEvict)
	defer s.evictOnly(nil)
	best := s.find(nil, s.victims)
	if len(best) == 0 {
		return Result{GaveUp: s.gaveUp}
	}
	result := Result{GaveUp: s.stopped()}
	for !s.stopped() {
		highest := costOf(best).losses[0].priority
		lower := s.find(nil, where(s.victims, func(v *victim) bool { return v.priority < highest }))
		if len(lower) == 0 || s.stopped() {
			break
		}
		best = lower
	}
	lift := p.Budget.Cap(refineSteps)
	s.best = best
	s.refine(nil, best, s.victims)
	lift()
	if cheaper(s.best, best) {
		// A set that refine built around some victims may not need them all.
		s.evictOnly(s.best)
		best = s.spare(s.best)
	}
	s.evictOnly(best)
	result.Limit = s.limit()
	for _, v := range best {
		result.Evicted = append(result.Evicted, v.members...)
	}
	return result
}

// search is the state of a search for victims.
type search struct {
	ctx     context.Context
	x       *index.Index
	problem gang.Problem
	// victims is sorted by who gives way first, except that partners come last.
	victims  []*victim
	byMember map[*fleet.Member]*victim
	// before is each slot's state with nobody evicted.
	before []*fleet.NodeState

	evicted []*victim
	// used has the nodes of the gang where it last fitted.
	used map[string]bool
	// gaveUp is set once the gang solver has left a question open.
	gaveUp bool
	// best is the cheapest set that refine knows.
	best []*victim
}

func newSearch(ctx context.Context, x *index.Index, p gang.Problem, mayEvict func(fleet.Key, *fleet.Workload) bool) *search {
	s := &search{ctx: ctx, x: x, problem: p, byMember: map[*fleet.Member]*victim{}, before: make([]*fleet.NodeState, x.Slots())}
	var largest fleet.Resources
	for _, slot := range x.Listed(nil) {
		s.before[slot] = x.At(slot)
		largest = largest.Max(x.At(slot).Supply.Totals)
	}
	w, byOwner := p.Template.Workload, map[fleet.Key]*victim{}
	for _, slot := range x.Listed(nil) {
		for _, m := range x.At(slot).Members {
			v := byOwner[m.Owner]
			if v == nil {
				if !mayEvict(m.Owner, m.Workload) {
					continue
				}
				v = &victim{owner: m.Owner, priority: m.Workload.Priority}
				byOwner[m.Owner], s.victims = v, append(s.victims, v)
			}
			s.byMember[m] = v
			v.members, v.qos, v.work = append(v.members, m), max(v.qos, m.Shape().QoS), v.work+workOf(m, largest)
			v.partner = v.partner || slices.ContainsFunc(w.Groups, func(g fleet.Group) bool {
				return len(g.PodRules.Affinity) > 0 && x.Pods.AllMatch(g.PodRules.Affinity, m.Workload.Namespace, m.Spec().Labels)
			})
		}
	}
	for _, v := range s.victims {
		v.work = max(v.work, leastWork)
	}
	slices.SortFunc(s.victims, (*victim).compare)
	s.victims = frontFirst(s.victims, func(v *victim) bool { return !v.partner })
	return s
}

func where(victims []*victim, keep func(*victim) bool) []*victim {
	return slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool { return !keep(v) })
}

// frontFirst moves some victims to the front, and otherwise keeps their order.
func frontFirst(victims []*victim, front func(*victim) bool) []*victim {
	return append(where(victims, front), where(victims, func(v *victim) bool { return !front(v) })...)
}

func (s *search) stopped() bool { return s.problem.Budget.Spent() || s.ctx.Err() != nil }

// evictOnly takes just these victims out of the index, and puts all others back.
func (s *search) evictOnly(victims []*victim) {
	wanted := make(map[*victim]bool, len(victims))
	for _, v := range victims {
		wanted[v] = true
	}
	touched := map[int]bool{}
	for _, v := range slices.Concat(s.evicted, victims) {
		if v.evicted != wanted[v] {
			v.evicted = wanted[v]
			for _, m := range v.members {
				slot, _ := s.x.Slot(m.Node)
				touched[slot] = true
			}
		}
	}
	s.evicted = slices.Clone(victims)
	s.problem.Budget.Spend(len(touched)/2 + len(victims)/256)
	// Each node is derived anew from its first state, since a kubelet's memory groups depend on the way there.
	for _, slot := range slices.Sorted(maps.Keys(touched)) {
		s.x.Set(slot, s.without(s.before[slot], func(v *victim) bool { return v.evicted }))
	}
}

// without returns a node's state less the members of some victims.
func (s *search) without(n *fleet.NodeState, gone func(*victim) bool) *fleet.NodeState {
	var members []*fleet.Member
	for _, m := range n.Members {
		if v := s.byMember[m]; v != nil && gone(v) {
			members = append(members, m)
		}
	}
	return fit.Evict(n, members...)
}

// freesQuota reports whether a victim counts against the gang's own limit.
func (s *search) freesQuota(v *victim) bool {
	return v.members[0].Workload.Namespace == s.problem.Template.Workload.Namespace
}

// limit returns the gang's limit, with what the evicted victims give back.
func (s *search) limit() map[string]int64 {
	limit := maps.Clone(s.problem.Limit)
	for resource := range limit {
		for _, v := range where(s.evicted, s.freesQuota) {
			for _, m := range v.members {
				limit[resource] += m.Holds().Get(resource)
			}
		}
	}
	return limit
}

// fitsWithout evicts just these victims, and reports whether the gang then fits.
func (s *search) fitsWithout(victims []*victim) bool {
	s.evictOnly(victims)
	p := s.problem
	p.Limit = s.limit()
	placed, fits, gaveUp := gang.Probe(s.ctx, s.x, p)
	s.gaveUp = s.gaveUp || gaveUp
	if fits {
		s.used = map[string]bool{}
		for _, m := range placed {
			s.used[m.Node] = true
		}
	}
	return fits
}

// find returns the forced victims and enough others from a pool, none of which can be spared. It returns nil if it finds no such set.
func (s *search) find(forced, pool []*victim) []*victim {
	if len(forced)+len(pool) == 0 {
		return nil
	}
	s.evictOnly(forced)
	drafted, queue := s.draft(pool)
	first := slices.Concat(forced, drafted)
	fitsAfter := func(count int) bool { return s.fitsWithout(slices.Concat(first, queue[:count])) }
	// The count doubles, except that evicting a partner can undo a fit, so those come one at a time.
	harmless := len(where(queue, func(v *victim) bool { return !v.partner }))
	low, high := -1, 0
	for ; !fitsAfter(high); low, high = high, max(high+1, min(4*high, harmless)) {
		if high == len(queue) || s.stopped() {
			return nil
		}
	}
	used := s.used
	for low+1 < high {
		if middle := (low + high) / 2; fitsAfter(middle) {
			high, used = middle, s.used
		} else {
			low = middle
		}
	}
	chosen := slices.Concat(drafted, queue[:high])
	// Those that are on none of the gang's nodes can usually be spared all at once.
	inTheWay := where(chosen, func(v *victim) bool {
		return slices.ContainsFunc(v.members, func(m *fleet.Member) bool { return used[m.Node] })
	})
	if len(inTheWay) < len(chosen) && s.fitsWithout(slices.Concat(forced, inTheWay)) {
		chosen = inTheWay
	}
	s.evictOnly(slices.Concat(forced, chosen))
	return slices.Concat(forced, s.spare(chosen))
}

// spare puts back every one of some evicted victims that the gang can do with, the dearest first, and returns the others.
func (s *search) spare(victims []*victim) []*victim {
	// Putting victims back makes no room, so the nodes that have none now are out of the question.
	scope := s.problem.Scope
	defer func() { s.problem.Scope = scope }()
	s.problem.Scope = s.x.Listed(scope).Where(func(slot int) bool {
		return slices.ContainsFunc(s.problem.Template.Workload.Groups, func(g fleet.Group) bool { return fit.Room(s.x.At(slot), g.Shape) > 0 })
	})
	victims = slices.SortedFunc(slices.Values(victims), func(a, b *victim) int { return b.compare(a) })
	// Affinity and spread can make one reprieve allow another, so go on until a round spares nobody.
	for before := 0; len(victims) != before && len(victims) > 0; {
		before = len(victims)
		s.spareSome(victims)
		victims = where(victims, func(v *victim) bool { return v.evicted })
	}
	return victims
}

func (s *search) spareSome(victims []*victim) {
	if s.stopped() {
		return
	}
	evicted, spared := s.evicted, map[*victim]bool{}
	for _, v := range victims {
		spared[v] = true
	}
	if s.fitsWithout(where(evicted, func(v *victim) bool { return !spared[v] })) {
		return
	}
	s.evictOnly(evicted)
	if len(victims) > 1 {
		s.spareSome(victims[:len(victims)/2])
		s.spareSome(victims[len(victims)/2:])
	}
}

// refine looks for a set that is cheaper than the best, given one that works and
// begins with the forced victims. Any other set that needs all its victims lacks
// one of that set's, so the branches are: without the first; with the first and
// without the second; and so on.
func (s *search) refine(forced, known, pool []*victim) {
	for _, v := range known[len(forced):] {
		bound := costOf(s.best)
		if s.stopped() || costOf(forced).compare(bound) >= 0 {
			return
		}
		s.problem.Budget.Spend(1 + len(pool)/16)
		pool = where(pool, func(other *victim) bool {
			return other != v && costOf(append(slices.Clip(forced), other)).compare(bound) < 0
		})
		if found := s.find(forced, pool); found != nil && !s.stopped() {
			if cheaper(found, s.best) {
				s.best = found
			}
			s.refine(forced, found, pool)
		}
		forced = append(slices.Clip(forced), v)
	}
}
