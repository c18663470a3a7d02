package place

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// Victims names reservations of lower priority whose release makes a workload
// fit, and gives the answer that Place would then give. None of them can be
// spared, and none is of a higher class than need be: BestEffort gives way
// before Burstable before Guaranteed, and within a class the lowest priority.
//
// There are no victims where the workload fits already, or would not anyway.
// It reads every member, so on a large fleet call it on a fork.
func (f *Fleet) Victims(ctx context.Context, request Request) ([]fleet.Key, Answer) {
	f.begin(&request)
	defer f.without(request.Without).undoTo(0)
	asIs := f.Place(ctx, request)
	if asIs.NoFit == nil || asIs.NoFit.OverLimit != nil || ctx.Err() != nil {
		return nil, asIs
	}
	e := f.newEviction(ctx, &request)
	defer e.set(e.tenants, false)
	victims := e.enough(e.queue())
	for spared := true; spared && len(victims) > 0; {
		// Affinity and spread can make one reprieve allow another, so go on until none is left.
		slices.SortFunc(victims, func(a, b *tenant) int { return b.compare(a) })
		e.spare(victims)
		before := len(victims)
		victims = slices.DeleteFunc(victims, func(t *tenant) bool { return !t.evicted })
		spared = len(victims) < before
	}
	if len(victims) == 0 && ctx.Err() == nil && !request.Budget.Spent() {
		return nil, asIs
	}
	answer := f.Place(ctx, request)
	if ctx.Err() != nil || answer.NoFit != nil {
		asIs.NoFit.GaveUp = true
		return nil, asIs
	}
	keys := make([]fleet.Key, len(victims))
	for i, t := range victims {
		keys[i] = t.owner
	}
	slices.SortFunc(keys, fleet.Key.Compare)
	return keys, answer
}

// A tenant is a reservation that may be evicted, which is always as a whole.
type tenant struct {
	owner   fleet.Key
	members []*fleet.Member
	class   tenantClass
	evicted bool
}

// tenantClass orders tenants by who gives way first.
type tenantClass struct {
	// wanted is set where the workload's affinity picks a member, so that evicting it may do harm.
	wanted   bool
	qos      fleet.QoS
	priority int32
}

func (c tenantClass) compare(other tenantClass) int {
	if c.wanted != other.wanted {
		if c.wanted {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(c.qos, other.qos), cmp.Compare(c.priority, other.priority))
}

func (t *tenant) compare(other *tenant) int {
	return cmp.Or(t.class.compare(other.class), len(t.members)-len(other.members), t.owner.Compare(other.owner))
}

// eviction is the state of a search for victims.
type eviction struct {
	f       *Fleet
	ctx     context.Context
	request *Request
	// tenants is sorted by who gives way first.
	tenants []*tenant
	byOwner map[fleet.Key]*tenant
	// before is each slot's state with nobody evicted.
	before []*fleet.NodeState
}

func (f *Fleet) newEviction(ctx context.Context, request *Request) *eviction {
	e := &eviction{f: f, ctx: ctx, request: request, byOwner: map[fleet.Key]*tenant{}, before: slices.Clone(f.states)}
	for _, slot := range f.listed(nil) {
		for _, m := range f.states[slot].Members {
			if m.Workload.Priority >= request.Workload.Priority {
				continue
			}
			t := e.byOwner[m.Owner]
			if t == nil {
				t = &tenant{owner: m.Owner, class: tenantClass{priority: m.Workload.Priority}}
				e.byOwner[m.Owner], e.tenants = t, append(e.tenants, t)
			}
			t.members, t.class.qos = append(t.members, m), max(t.class.qos, m.Shape().QoS)
			t.class.wanted = t.class.wanted || wants(request.Workload, m)
		}
	}
	slices.SortFunc(e.tenants, (*tenant).compare)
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

// set evicts tenants or puts them back. Each node is derived anew from its
// first state, since a kubelet's memory groups depend on the way there.
func (e *eviction) set(tenants []*tenant, evicted bool) {
	var touched scope
	for _, t := range tenants {
		if t.evicted != evicted {
			t.evicted = evicted
			for _, m := range t.members {
				touched = append(touched, e.f.slots[m.Node])
			}
		}
	}
	slices.Sort(touched)
	for _, slot := range slices.Compact(touched) {
		e.f.Put(e.vacated(slot, func(t *tenant) bool { return t.evicted }))
	}
}

// vacated returns a node's first state less the members of some tenants.
func (e *eviction) vacated(slot int, gone func(*tenant) bool) *fleet.NodeState {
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
	g := e.f.newWholeGang(e.ctx, e.request)
	defer g.undoTo(0)
	for _, c := range g.crews {
		c.want = c.spec.Least()
	}
	return g.solve()
}

// enough evicts the shortest run of batches that makes the workload fit, and returns its tenants.
func (e *eviction) enough(batches [][]*tenant) []*tenant {
	evicted := 0
	fitsAfter := func(count int) bool {
		e.set(slices.Concat(batches[min(count, evicted):max(count, evicted)]...), count > evicted)
		evicted = count
		return e.fits()
	}
	// Evicting a wanted tenant can undo a fit, so those come one batch at a time.
	harmless := slices.IndexFunc(batches, func(b []*tenant) bool {
		return slices.ContainsFunc(b, func(t *tenant) bool { return t.class.wanted })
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

// spare puts back every tenant that the workload can do with, earlier ones first.
func (e *eviction) spare(tenants []*tenant) {
	if e.set(tenants, false); e.fits() {
		return
	}
	if e.set(tenants, true); len(tenants) > 1 && e.ctx.Err() == nil {
		e.spare(tenants[:len(tenants)/2])
		e.spare(tenants[len(tenants)/2:])
	}
}
