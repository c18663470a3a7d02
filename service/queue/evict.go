package queue

import (
	"maps"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// evictFor asks work to leave for a waiter that may have that done, and returns
// the place that this clears, or nil. current is the waiter's earmark, if it still has one.
//
// The evictions that it does not keep stay in w.victims, and are withdrawn when the walk ends.
func (w *walk) evictFor(each *waiter, guaranteed bool, current *assessment) (found *assessment, searching bool) {
	if each.Workload.NeverPreempts || !each.Waiting.Preempt && !guaranteed {
		return nil, false
	}
	rule := evictionRule{waiter: *each, guaranteed: guaranteed, deadline: w.now.Add(-w.options.EvictionDeadline)}.on(w.world)
	var pending, unneeded []*fleet.Reservation
	stubborn := 0
	for _, r := range w.victims[each.UID] {
		switch {
		case rule.reason(r) == "":
			unneeded = append(unneeded, r)
		case rule.missedDeadline(r):
			// It stays asked to leave, but is no longer counted on, and so is never chosen again.
			stubborn++
		default:
			pending = append(pending, r)
		}
	}
	w.victims[each.UID] = unneeded
	if stubborn != each.stubborn || len(unneeded) > 0 || len(pending) == 0 && (each.evicting || w.anyChanged(each.quotas)) {
		each.victimSearch = searchMark{}
	} else if len(pending) > 0 && current != nil {
		return current, false
	}
	var s *search
	if w.isStale(each.victimSearch) {
		s = w.searchFor(&each.victimSearch, rule.findVictims)
		if s == nil {
			return nil, true
		}
	}
	each.stubborn, each.evicting = stubborn, false
	chosen := map[fleet.Key]bool{}
	if s != nil {
		found = w.evictVictims(each, rule, s, chosen)
	}
	for _, r := range pending {
		if !chosen[r.Key] {
			w.victims[each.UID] = append(w.victims[each.UID], r)
		}
	}
	if found == nil && stubborn > 0 {
		return current, false // No other victims would do, so it goes on waiting for these.
	}
	return found, false
}

func (w *walk) anyChanged(quotas map[string]*fleet.Quota) bool {
	for namespace, q := range quotas {
		if w.world.Account(namespace).Quota != q {
			return true
		}
	}
	return false
}

// findVictims names the reservations whose leaving costs least, and the place that they clear.
func (e evictionRule) findVictims(f *finder) searchResult {
	rule, c := e.on(f.holdings), e.waiter.class
	keys, plan := f.fleet.Victims(f.ctx, place.Request{
		Workload: c.smallest, Owner: e.waiter.Key, Nodes: c.nodes,
		MayEvict: func(key fleet.Key, _ *fleet.Workload) bool {
			r := f.holdings.Reservation(key)
			return r != nil && !rule.missedDeadline(r) && rule.reason(r) != ""
		},
	})
	result := searchResult{victims: map[fleet.Key]string{}, quotas: map[string]*fleet.Quota{e.waiter.Namespace: f.holdings.Account(e.waiter.Namespace).Quota}}
	for namespace := range rule.protected {
		result.quotas[namespace] = f.holdings.Account(namespace).Quota
	}
	for _, key := range keys {
		result.victims[key] = f.holdings.Reservation(key).UID
	}
	if len(keys) > 0 {
		result.earmark = newEarmark(e.waiter.Key, plan.Members)
	}
	return result
}

// evictVictims asks those that a search has named to leave, notes them as chosen, and returns the place that they clear.
func (w *walk) evictVictims(each *waiter, rule evictionRule, s *search, chosen map[fleet.Key]bool) *assessment {
	each.quotas = s.quotas
	var victims []*fleet.Reservation
	for _, key := range slices.SortedFunc(maps.Keys(s.victims), fleet.Key.Compare) {
		// While the search ran, one may have left, and its name been used again.
		if r := w.world.Reservation(key); r != nil && r.UID == s.victims[key] {
			victims = append(victims, r)
		}
	}
	found := w.finder.assess(each.class, s.earmark)
	if slices.ContainsFunc(victims, func(r *fleet.Reservation) bool { return rule.reason(r) == "" }) {
		each.victimSearch, w.due = searchMark{}, true
		return nil
	}
	if found == nil {
		return nil
	}
	for _, r := range victims {
		chosen[r.Key] = true
		// One that is leaving for another reason keeps that reason.
		if !r.MustLeave() {
			w.world.Evict(r, &fleet.Eviction{Reason: rule.reason(r), For: each.Key, ForUID: each.UID, Since: w.now})
			each.evicting = true
		}
	}
	return found
}

// An evictionRule says who may be asked to leave for one waiter.
type evictionRule struct {
	// waiter is a copy, since a search reads it while the line moves on.
	waiter     waiter
	guaranteed bool
	// deadline is the time before which a victim that is still there must have been asked, for it to be passed over.
	deadline time.Time
	holdings Holdings
	// protected has, for the namespaces looked at so far, the reservations within their guarantee.
	protected map[string]map[fleet.Key]bool
}

// on returns the rule for some holdings.
func (e evictionRule) on(holdings Holdings) evictionRule {
	e.holdings, e.protected = holdings, map[string]map[fleet.Key]bool{}
	return e
}

func (e evictionRule) missedDeadline(r *fleet.Reservation) bool {
	return r.MustLeave() && !r.Eviction.Since.After(e.deadline)
}

// reason returns why a reservation may be asked to leave, or nothing.
func (e evictionRule) reason(r *fleet.Reservation) fleet.EvictionReason {
	if !r.Answerable() {
		return ""
	}
	foreign := r.Namespace != e.waiter.Namespace
	switch {
	case foreign && e.isProtected(r):
		return ""
	case foreign && e.guaranteed && e.borrowsWhatIsNeeded(r):
		return fleet.EvictionReclaimed
	case e.waiter.Waiting.Preempt && e.hasLowerPriority(r):
		return fleet.EvictionPreempted
	}
	return ""
}

func (e evictionRule) isProtected(r *fleet.Reservation) bool {
	protected, known := e.protected[r.Namespace]
	if !known {
		protected = e.holdings.Account(r.Namespace).Protected(e.holdings.ReservationsIn(r.Namespace))
		e.protected[r.Namespace] = protected
	}
	return protected[r.Key]
}

func (e evictionRule) borrowsWhatIsNeeded(r *fleet.Reservation) bool {
	held := quota.Charge(r, r.Members)
	for resource := range e.holdings.Account(e.waiter.Namespace).Guaranteed() {
		if e.waiter.class.least.Get(resource) > 0 && held.Get(resource) > 0 {
			return true
		}
	}
	return false
}

// hasLowerPriority lets a user's priorities count in full only against their own work in the same namespace.
func (e evictionRule) hasLowerPriority(r *fleet.Reservation) bool {
	if r.Creator == e.waiter.Creator && r.Namespace == e.waiter.Namespace {
		return r.Workload.Priority < e.waiter.Workload.Priority
	}
	return e.holdings.Account(r.Namespace).Priority(r.Workload.Priority, r.ByUser) < e.waiter.priority
}
