package queue

import (
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// evictFor asks work to leave for a waiter that may have that done, and returns
// the place that this clears, or nil. current is the waiter's earmark, if it still has one.
//
// The evictions that it does not keep stay in w.victims, and are withdrawn when the walk ends.
func (w *walk) evictFor(each *waiter, guaranteed bool, current *assessment) *assessment {
	if each.Workload.NeverPreempts || !each.Waiting.Preempt && !guaranteed {
		return nil
	}
	rule := &evictionRule{walk: w, waiter: each, guaranteed: guaranteed, protected: map[string]map[fleet.Key]bool{}}
	var pending, unneeded []*fleet.Reservation
	stubborn := 0
	for _, r := range w.victims[each.UID] {
		switch {
		case rule.reason(r) == "":
			unneeded = append(unneeded, r)
		case w.missedDeadline(r):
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
		return current
	}
	each.stubborn, each.evicting = stubborn, false
	var found *assessment
	chosen := map[fleet.Key]bool{}
	if w.searchDue(&each.victimSearch) {
		found = w.chooseVictims(rule, chosen)
	}
	for _, r := range pending {
		if !chosen[r.Key] {
			w.victims[each.UID] = append(w.victims[each.UID], r)
		}
	}
	if found == nil && stubborn > 0 {
		return current // No other victims would do, so it goes on waiting for these.
	}
	return found
}

func (w *walk) anyChanged(quotas map[string]*fleet.Quota) bool {
	for namespace, q := range quotas {
		if w.world.Account(namespace).Quota != q {
			return true
		}
	}
	return false
}

func (w *walk) missedDeadline(r *fleet.Reservation) bool {
	return r.Eviction != nil && w.now.Sub(r.Eviction.Since) >= w.options.EvictionDeadline
}

// chooseVictims asks the reservations to leave that cost least, notes them as chosen, and returns the place that they clear.
func (w *walk) chooseVictims(rule *evictionRule, chosen map[fleet.Key]bool) *assessment {
	each := rule.waiter
	keys, plan := w.mirror.Victims(w.ctx, place.Request{
		Workload: each.class.smallest, Owner: each.Key, Nodes: each.class.nodes,
		MayEvict: func(key fleet.Key, _ *fleet.Workload) bool {
			r := w.world.Reservation(key)
			return r != nil && !w.missedDeadline(r) && rule.reason(r) != ""
		},
	})
	each.quotas = map[string]*fleet.Quota{each.Namespace: w.world.Account(each.Namespace).Quota}
	for namespace := range rule.protected {
		each.quotas[namespace] = w.world.Account(namespace).Quota
	}
	if len(keys) == 0 {
		return nil
	}
	found := w.assess(each.class, newEarmark(each.Key, plan.Members))
	if found == nil {
		return nil
	}
	for _, key := range keys {
		chosen[key] = true
		// One that is leaving for another reason keeps that reason.
		if r := w.world.Reservation(key); r.Eviction == nil {
			w.world.Evict(r, &fleet.Eviction{Reason: rule.reason(r), For: each.Key, ForUID: each.UID, Since: w.now})
			each.evicting = true
		}
	}
	return found
}

// An evictionRule says who may be asked to leave for one waiter.
type evictionRule struct {
	*walk
	waiter     *waiter
	guaranteed bool
	// protected has, for the namespaces looked at so far, the reservations within their guarantee.
	protected map[string]map[fleet.Key]bool
}

// reason returns why a reservation may be asked to leave, or nothing.
func (e *evictionRule) reason(r *fleet.Reservation) fleet.EvictionReason {
	// Nobody would act on an eviction of a pod that a cluster or an import has told of.
	if r.Manager == fleet.ManagerKubernetes || r.Manager == fleet.ManagerKubelet || strings.HasPrefix(r.Manager, fleet.ManagerImport) {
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

func (e *evictionRule) isProtected(r *fleet.Reservation) bool {
	protected, known := e.protected[r.Namespace]
	if !known {
		protected = e.world.Account(r.Namespace).Protected(e.world.ReservationsIn(r.Namespace))
		e.protected[r.Namespace] = protected
	}
	return protected[r.Key]
}

func (e *evictionRule) borrowsWhatIsNeeded(r *fleet.Reservation) bool {
	held := quota.Charge(r, r.Members)
	for resource := range e.world.Account(e.waiter.Namespace).Guaranteed() {
		if e.waiter.class.least.Get(resource) > 0 && held.Get(resource) > 0 {
			return true
		}
	}
	return false
}

// hasLowerPriority lets a user's priorities count in full only against their own work in the same namespace.
func (e *evictionRule) hasLowerPriority(r *fleet.Reservation) bool {
	if r.Creator == e.waiter.Creator && r.Namespace == e.waiter.Namespace {
		return r.Workload.Priority < e.waiter.Workload.Priority
	}
	return e.world.Account(r.Namespace).Priority(r.Workload.Priority, r.ByUser) < e.waiter.priority
}
