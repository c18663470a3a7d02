package ledger

import (
	"iter"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
)

// Holdings is what the namespaces hold and wait for. Its trees are copied on write, so a copy costs nothing.
type Holdings struct {
	// A live reservation is in granted or in waiters. One that is asked to leave is in evicted too.
	granted, waiters, evicted *btree.BTreeG[*fleet.Reservation]
	accounts                  *btree.BTreeG[quota.Account]
	repacks                   []*fleet.Repack
	kept                      *queue.Kept
}

const treeDegree = 16

// NewHoldings returns those of an empty ledger.
func NewHoldings() Holdings {
	byKey := func(a, b *fleet.Reservation) bool { return a.Compare(b.Key) < 0 }
	return Holdings{
		granted: btree.NewG(treeDegree, byKey), waiters: btree.NewG(treeDegree, byKey), evicted: btree.NewG(treeDegree, byKey),
		accounts: btree.NewG(treeDegree, func(a, b quota.Account) bool { return a.Namespace < b.Namespace }),
	}
}

// CopyHoldings returns a copy that later changes leave as it is, and that may be read off the lock.
func (s *State) CopyHoldings() Holdings {
	return Holdings{s.granted.Clone(), s.waiters.Clone(), s.evicted.Clone(), s.accounts.Clone(), s.repacks, s.kept}
}

// Reservation returns the live reservation of a name, or nil. It may be one that waits.
func (h Holdings) Reservation(key fleet.Key) *fleet.Reservation {
	return h.find(&fleet.Reservation{Key: key})
}

func (h Holdings) find(probe *fleet.Reservation) *fleet.Reservation {
	r, found := h.granted.Get(probe)
	if !found {
		r, _ = h.waiters.Get(probe)
	}
	return r
}

// Reservations yields those that are held or active, by namespace and name.
func (h Holdings) Reservations() iter.Seq[*fleet.Reservation] { return ascend(h.granted) }

// ReservationsFrom is Reservations, starting at a key.
func (h Holdings) ReservationsFrom(key fleet.Key) iter.Seq[*fleet.Reservation] {
	return func(yield func(*fleet.Reservation) bool) {
		h.granted.AscendGreaterOrEqual(&fleet.Reservation{Key: key}, yield)
	}
}

// ReservationsIn is Reservations, in one namespace.
func (h Holdings) ReservationsIn(namespace string) iter.Seq[*fleet.Reservation] {
	return func(yield func(*fleet.Reservation) bool) {
		h.ReservationsFrom(fleet.Key{Namespace: namespace})(func(r *fleet.Reservation) bool { return r.Namespace == namespace && yield(r) })
	}
}

// ReservationCount returns the number of those that are held or active.
func (h Holdings) ReservationCount() int { return h.granted.Len() }

// Waiters yields the requests that wait, by namespace and name.
func (h Holdings) Waiters() iter.Seq[*fleet.Reservation] { return ascend(h.waiters) }

// WaiterCount returns the number of requests that wait.
func (h Holdings) WaiterCount() int { return h.waiters.Len() }

// Evicted yields the reservations that are asked to leave.
func (h Holdings) Evicted() iter.Seq[*fleet.Reservation] { return ascend(h.evicted) }

// Account returns a namespace's quota, and what it holds and waits for.
func (h Holdings) Account(namespace string) quota.Account {
	account, _ := h.accounts.Get(quota.Account{Namespace: namespace})
	account.Namespace = namespace
	return account
}

// Accounts yields, in order, those of the namespaces that have a quota, hold something or wait.
func (h Holdings) Accounts() iter.Seq[quota.Account] { return ascend(h.accounts) }

func (h Holdings) putAccount(a quota.Account) {
	if a.Quota == nil && len(a.Held) == 0 && a.Waiters == 0 {
		h.accounts.Delete(a)
	} else {
		h.accounts.ReplaceOrInsert(a)
	}
}

// charge adds to what a namespace holds. Negative amounts give back.
func (h Holdings) charge(namespace string, amounts fleet.Resources) {
	if len(amounts) > 0 {
		account := h.Account(namespace)
		account.Held = account.Held.Plus(amounts)
		h.putAccount(account)
	}
}

// put files a version of a reservation in place of the one before. It reports whether either waits or is asked to leave.
func (h Holdings) put(r *fleet.Reservation) (concernsLine bool) {
	waits, evicted := r.State == fleet.Waiting, r.Live() && r.Eviction != nil
	file(h.granted, r, r.Live() && !waits)
	wasEvicted, waiter := file(h.evicted, r, evicted) != nil, file(h.waiters, r, waits)
	switch {
	case waits && waiter == nil:
		h.countWaiter(r, +1)
	case !waits && waiter != nil:
		h.countWaiter(waiter, -1)
	}
	return waits || waiter != nil || evicted || wasEvicted
}

func (h Holdings) countWaiter(r *fleet.Reservation, sign int) {
	account := h.Account(r.Namespace)
	account.Waiters += sign
	account.Waiting = account.Waiting.Plus(quota.Least(r.Workload).Times(sign))
	h.putAccount(account)
}

// file puts a reservation in a tree or takes its name out, and returns what had the name there.
func file(tree *btree.BTreeG[*fleet.Reservation], r *fleet.Reservation, belongs bool) (old *fleet.Reservation) {
	if belongs {
		old, _ = tree.ReplaceOrInsert(r)
	} else {
		old, _ = tree.Delete(r)
	}
	return old
}
