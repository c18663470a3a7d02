package quota

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Weight returns the namespace's share of what no guarantee covers.
func (a Account) Weight() int32 {
	if a.Quota == nil {
		return 1
	}
	return max(1, a.Quota.Weight)
}

// Priority returns what a priority counts for against anyone else's work. A user's counts only as far as the quota allows.
func (a Account) Priority(asked int32, byUser bool) int32 {
	switch {
	case !byUser:
		return asked
	case a.Quota == nil:
		return min(asked, 0)
	}
	return min(asked, a.Quota.MaxPriority)
}

// Guaranteed returns the namespace's guarantee, which may be nil.
func (a Account) Guaranteed() map[string]int64 {
	if a.Quota == nil {
		return nil
	}
	return a.Quota.Guaranteed
}

// WithinGuarantee reports whether a request asks for a resource that the
// guarantee names, and stays within all that it names, beside what is held and what waits ahead of it.
func (a Account) WithinGuarantee(asked, ahead fleet.Resources) bool {
	return within(a.Guaranteed(), asked, a.Held, ahead)
}

func within(guaranteed map[string]int64, asked fleet.Resources, beside ...fleet.Resources) (named bool) {
	for resource, amount := range guaranteed {
		named = named || asked.Get(resource) > 0
		amount -= asked.Get(resource)
		for _, other := range beside {
			amount -= other.Get(resource)
		}
		if amount < 0 {
			return false
		}
	}
	return named
}

// Protected returns those of the namespace's reservations that lie within its
// guarantee. They are counted by priority and then by age. One that crosses the guarantee is borrowed whole.
func (a Account) Protected(reservations iter.Seq[*fleet.Reservation]) map[fleet.Key]bool {
	if len(a.Guaranteed()) == 0 {
		return nil
	}
	protected := map[fleet.Key]bool{}
	var counted fleet.Resources
	for _, r := range slices.SortedFunc(reservations, func(x, y *fleet.Reservation) int {
		return cmp.Or(
			cmp.Compare(a.Priority(y.Workload.Priority, y.ByUser), a.Priority(x.Workload.Priority, x.ByUser)),
			cmp.Compare(x.CreateRevision, y.CreateRevision))
	}) {
		if held := Charge(r, r.Members); within(a.Guaranteed(), held, counted) {
			protected[r.Key], counted = true, counted.Plus(held)
		}
	}
	return protected
}

// Borrowed returns what the namespace holds beyond its guarantee, of the resources that the guarantee names.
func (a Account) Borrowed() map[string]int64 {
	borrowed := map[string]int64{}
	for resource, amount := range a.Guaranteed() {
		borrowed[resource] = max(0, a.Held.Get(resource)-amount)
	}
	return borrowed
}

// Share returns the largest part of any resource of the fleet that an amount is.
func Share(use, fleetTotals fleet.Resources) (share float64) {
	for _, amount := range use {
		if total := fleetTotals.Get(amount.Resource); total > 0 {
			share = max(share, float64(amount.Value)/float64(total))
		}
	}
	return share
}

// Named returns the resources that a quota caps or guarantees, in order.
func Named(q *fleet.Quota) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(q.Hard)), maps.Keys(q.Guaranteed))
	slices.Sort(names)
	return slices.Compact(names)
}
