package ledger

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// Evict asks the owner of a reservation to release it, or with nil withdraws that.
func (t *Txn) Evict(r *fleet.Reservation, eviction *fleet.Eviction) {
	next := new(*r)
	next.Eviction = eviction
	t.saveEviction(r, next)
	if eviction == nil {
		t.markBorrowers(r.Members)
	}
}

func (t *Txn) saveEviction(old, next *fleet.Reservation) {
	next.Eviction = t.dueEviction(next)
	if next.Eviction == nil {
		t.Save(old, next, journal.CauseWithdrawn)
	} else {
		t.Save(old, next, journal.CauseEvicted)
	}
}

// dueEviction returns the eviction that a reservation should have. One that asks for a release stands until it
// is withdrawn. Those of drains and moves follow from where the members are, so they end with their cause.
func (t *Txn) dueEviction(r *fleet.Reservation) *fleet.Eviction {
	if !r.Live() || r.MustLeave() {
		return r.Eviction
	}
	had, due := r.Eviction, cmp.Or(t.drainEviction(r), t.moveEviction(r))
	switch {
	case due == nil:
	case had == nil || had.Reason != due.Reason:
		due.Since = t.Now
	case slices.Equal(had.Members, due.Members):
		return had
	default:
		due.Since = had.Since
	}
	return due
}

// reviewEvictions starts, changes or withdraws the evictions of the reservations in evictionsToReview.
func (t *Txn) reviewEvictions() {
	keys, caller := t.evictionsToReview, t.Caller
	// The caller may be of another namespace, and must not show in these reservations' histories.
	t.evictionsToReview, t.Caller = nil, Caller{Name: SystemActor}
	defer func() { t.Caller = caller }()
	slices.SortFunc(keys, fleet.Key.Compare)
	for _, key := range slices.Compact(keys) {
		r := t.Reservation(key)
		if r == nil {
			continue
		}
		// No work runs in a spare, so nobody need be asked before it leaves a drained node.
		next := new(*r)
		next.Members = slices.DeleteFunc(slices.Clone(r.Members), func(m *fleet.Member) bool { return m.Spare() && t.drainOf(m, fleet.DrainStarted) != nil })
		if t.dueEviction(next) != r.Eviction {
			t.saveEviction(r, next)
		} else if len(next.Members) < len(r.Members) {
			t.Save(r, next, journal.CauseResized)
		}
	}
}
