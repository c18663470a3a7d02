// Package quota works out what a namespace holds, and what its quota leaves.
//
// It does no I/O and reads no clock.
package quota

import (
	"fmt"
	"maps"
	"math"

	"github.com/topoplace/topoplace/service/fleet"
)

// Account is a namespace's quota, with what its live reservations hold and wait for.
type Account struct {
	Namespace string
	// Quota is nil where the namespace has none.
	Quota *fleet.Quota
	Held  fleet.Resources
	// Waiting is the least that its waiting requests ask for, and Waiters counts them.
	Waiting fleet.Resources
	Waiters int
}

// Charge returns what some members of a reservation count for against its namespace's quota.
//
// A pod that only its node's agent has told of counts for nothing. Otherwise
// one node's agent could spend any namespace's quota.
func Charge(r *fleet.Reservation, members []*fleet.Member) fleet.Resources {
	if r.Manager == fleet.ManagerKubelet {
		return nil
	}
	return Held(members)
}

// Held sums what members hold. That exceeds what they ask for where they keep
// CPUs idle, have claims, or their shares were sized by device memory.
func Held(members []*fleet.Member) fleet.Resources {
	sum := Requested(members)
	for _, m := range members {
		if m.Shape().NamesHardware() || len(m.Claims) > 0 {
			sum = sum.Plus(m.Holds().Minus(m.Shape().Peak))
		}
	}
	return sum
}

// Requested sums what members ask for.
func Requested(members []*fleet.Member) (sum fleet.Resources) {
	if len(members) == 1 {
		return members[0].Shape().Peak
	}
	for len(members) > 0 {
		shape, run := members[0].Shape(), 1
		for run < len(members) && members[run].Shape() == shape {
			run++
		}
		sum, members = sum.Plus(shape.Peak.Times(run)), members[run:]
	}
	return sum
}

// Least returns what a workload asks for at its least size.
func Least(w *fleet.Workload) (sum fleet.Resources) {
	for i := range w.Groups {
		sum = sum.Plus(w.Groups[i].Shape.Asks().Times(w.Groups[i].Least()))
	}
	return sum
}

// Most returns what a workload asks for at its whole size.
func Most(w *fleet.Workload) (sum fleet.Resources) {
	for i := range w.Groups {
		sum = sum.Plus(w.Groups[i].Shape.Asks().Times(w.Groups[i].Count))
	}
	return sum
}

// ExceededError reports that a namespace would exceed its cap on a resource.
type ExceededError struct {
	Namespace, Resource string
	// Need is what the change would add to Used.
	Need, Used, Hard int64
}

func (e *ExceededError) Error() string {
	return fmt.Sprintf("needs %s, but namespace %s already holds %s of its quota of %s",
		fleet.Describe(e.Resource, e.Need), e.Namespace, fleet.RoundQuantity(e.Resource, e.Used), fleet.RoundQuantity(e.Resource, e.Hard))
}

// Capped reports whether the namespace has a cap on any resource.
func (a Account) Capped() bool { return a.Quota != nil && len(a.Quota.Hard) > 0 }

// Cap returns the most of a resource that the namespace may hold, if there is a limit. A cap on CPU or memory
// applies once more to what is lent of it, unless that has its own, so that borrowing is no way around a quota.
func (a Account) Cap(resource string) (hard int64, capped bool) {
	if !a.Capped() {
		return 0, false
	}
	hard, capped = a.Quota.Hard[resource]
	if !capped {
		hard, capped = a.Quota.Hard[fleet.Ordinary(resource)]
	}
	return hard, capped
}

// Check refuses to add more than the caps leave. An amount that does not grow
// passes, even in a namespace that is over its cap.
func (a Account) Check(more fleet.Resources) *ExceededError {
	if !a.Capped() {
		return nil
	}
	for _, amount := range more {
		hard, capped := a.Cap(amount.Resource)
		if used := a.Held.Get(amount.Resource); capped && amount.Value > max(0, hard-used) {
			return &ExceededError{Namespace: a.Namespace, Resource: amount.Resource, Need: amount.Value, Used: used, Hard: hard}
		}
	}
	return nil
}

// Balance returns each cap less what is held, which is negative in a namespace that is over its cap.
func (a Account) Balance() map[string]int64 {
	if !a.Capped() {
		return nil
	}
	balance := maps.Clone(a.Quota.Hard)
	for _, resource := range fleet.LentResources {
		if hard, capped := a.Cap(fleet.Reclaimable(resource)); capped {
			balance[fleet.Reclaimable(resource)] = hard
		}
	}
	for resource := range balance {
		balance[resource] -= a.Held.Get(resource)
	}
	return balance
}

// Left returns how much of each capped resource the namespace may take, once it has given back freed.
func (a Account) Left(freed fleet.Resources) map[string]int64 {
	left := a.Balance()
	for resource, balance := range left {
		left[resource] = max(0, balance) + freed.Get(resource)
	}
	return left
}

// Copies returns how many times the caps allow an amount to be added.
func (a Account) Copies(each fleet.Resources) int {
	most := int64(math.MaxInt32)
	for resource, left := range a.Left(nil) {
		if need := each.Get(resource); need > 0 {
			most = min(most, left/need)
		}
	}
	return int(most)
}
