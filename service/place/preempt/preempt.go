// Package preempt chooses the reservations to evict so that a workload fits.
package preempt

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
)

// Victims returns the members of reservations of lower priority whose release
// makes a gang fit, or nil. It leaves the index as it was.
func Victims(ctx context.Context, x *index.Index, p gang.Problem) (members []*fleet.Member) {
	e := newEviction(ctx, x, p)
	defer e.set(e.victims, false)
	victims := e.enough(e.queue())
	for spared := true; spared && len(victims) > 0; {
		// Affinity and spread can make one reprieve allow another, so go on until none is left.
		slices.SortFunc(victims, func(a, b *victim) int { return b.compare(a) })
		e.spare(victims)
		before := len(victims)
		victims = slices.DeleteFunc(victims, func(t *victim) bool { return !t.evicted })
		spared = len(victims) < before
	}
	for _, t := range victims {
		members = append(members, t.members...)
	}
	return members
}

// A victim is a reservation that may be evicted, which is always as a whole.
type victim struct {
	owner   fleet.Key
	members []*fleet.Member
	class   victimClass
	evicted bool
}

// victimClass orders victims by who gives way first.
type victimClass struct {
	// wanted is set where the workload's affinity picks a member, so that evicting it may do harm.
	wanted   bool
	qos      fleet.QoS
	priority int32
}

func (c victimClass) compare(other victimClass) int {
	if c.wanted != other.wanted {
		if c.wanted {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(c.qos, other.qos), cmp.Compare(c.priority, other.priority))
}

func (t *victim) compare(other *victim) int {
	return cmp.Or(t.class.compare(other.class), len(t.members)-len(other.members), t.owner.Compare(other.owner))
}

// eviction is the state of a search for victims.
type eviction struct {
	x       *index.Index
	ctx     context.Context
	problem gang.Problem
	// victims is sorted by who gives way first.
	victims []*victim
	byOwner map[fleet.Key]*victim
	// before is each slot's state with nobody evicted.
	before []*fleet.NodeState
}

func newEviction(ctx context.Context, x *index.Index, p gang.Problem) *eviction {
	e := &eviction{x: x, ctx: ctx, problem: p, byOwner: map[fleet.Key]*victim{}, before: make([]*fleet.NodeState, x.Slots())}
	for _, slot := range x.Listed(nil) {
		e.before[slot] = x.At(slot)
		for _, m := range x.At(slot).Members {
			if m.Workload.Priority >= p.Template.Workload.Priority {
				continue
			}
			t := e.byOwner[m.Owner]
			if t == nil {
				t = &victim{owner: m.Owner, class: victimClass{priority: m.Workload.Priority}}
				e.byOwner[m.Owner], e.victims = t, append(e.victims, t)
			}
			t.members, t.class.qos = append(t.members, m), max(t.class.qos, m.Shape().QoS)
			t.class.wanted = t.class.wanted || wants(p.Template.Workload, m)
		}
	}
	slices.SortFunc(e.victims, (*victim).compare)
	return e
}

func wants(w *fleet.Workload, m *fleet.Member) bool {
	for i := range w.Groups {
		if slices.ContainsFunc(w.Groups[i].PodRules.Affinity, func(t fleet.PodTerm) bool { return t.Selector.Matches(m.Spec().Labels) }) {
			return true
		}
	}
	return false
}

// set evicts victims or puts them back. Each node is derived anew from its
// first state, since a kubelet's memory groups depend on the way there.
func (e *eviction) set(victims []*victim, evicted bool) {
	var touched index.Scope
	for _, t := range victims {
		if t.evicted != evicted {
			t.evicted = evicted
			for _, m := range t.members {
				slot, _ := e.x.Slot(m.Node)
				touched = append(touched, slot)
			}
		}
	}
	slices.Sort(touched)
	for _, slot := range slices.Compact(touched) {
		e.x.Put(e.vacated(slot, func(t *victim) bool { return t.evicted }))
	}
}

// vacated returns a node's first state less the members of some victims.
func (e *eviction) vacated(slot int, gone func(*victim) bool) *fleet.NodeState {
	state := e.before[slot]
	for _, m := range e.before[slot].Members {
		if t := e.byOwner[m.Owner]; t != nil && gone(t) {
			state = fit.Remove(state, m)
		}
	}
	return state
}

// fits is Place without the cost of explaining a refusal or of growing beyond minCount.
func (e *eviction) fits() bool {
	if e.ctx.Err() != nil {
		return false
	}
	solver := gang.New(e.ctx, e.x, e.problem)
	defer solver.Take()
	return solver.PlaceLeast()
}

// enough evicts the shortest run of batches that makes the workload fit, and returns its victims.
func (e *eviction) enough(batches [][]*victim) []*victim {
	evicted := 0
	fitsAfter := func(count int) bool {
		e.set(slices.Concat(batches[min(count, evicted):max(count, evicted)]...), count > evicted)
		evicted = count
		return e.fits()
	}
	// Evicting a wanted victim can undo a fit, so those come one batch at a time.
	harmless := slices.IndexFunc(batches, func(b []*victim) bool {
		return slices.ContainsFunc(b, func(t *victim) bool { return t.class.wanted })
	})
	if harmless < 0 {
		harmless = len(batches)
	}
	low, high := 0, 1
	for ; high <= len(batches) && !fitsAfter(high); low, high = high, max(high+1, min(2*high, harmless)) {
		if e.ctx.Err() != nil {
			return nil
		}
	}
	if high > len(batches) {
		return nil
	}
	for low+1 < high {
		if middle := (low + high) / 2; fitsAfter(middle) {
			high = middle
		} else {
			low = middle
		}
	}
	fitsAfter(high)
	return slices.Concat(batches[:high]...)
}

// spare puts back every victim that the workload can do with, earlier ones first.
func (e *eviction) spare(victims []*victim) {
	if e.set(victims, false); e.fits() {
		return
	}
	if e.set(victims, true); len(victims) > 1 && e.ctx.Err() == nil {
		e.spare(victims[:len(victims)/2])
		e.spare(victims[len(victims)/2:])
	}
}
