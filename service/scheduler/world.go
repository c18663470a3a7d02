package scheduler

import (
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/usage"
)

// world is the ledger as a queue.World. Its writes do not wait for the disk: no
// caller hears of one before it is stored, and after a failed commit the line is read anew.
type world struct {
	ledger.Holdings
	scheduler *Scheduler
	cursor    ledger.Cursor
	shares    usage.Shares
	now       time.Time
	version   int64
	paused    bool
	// journal is the ledger's when the world was made. Another one means a reload, after which a lost waiter's uid may be reused.
	journal       *journal.Journal
	hasPrecedence bool
	passBegan     time.Time
	// failed is set once the ledger has been unavailable or reloaded, or the line has panicked.
	failed atomic.Bool
}

func (w *world) Now() time.Time { return w.now }
func (w *world) Version() int64 { return w.version }
func (w *world) Paused() bool   { return w.paused }

func (w *world) NamespaceUse(name string) fleet.Resources { return w.shares.Namespace(name, w.now) }
func (w *world) CreatorUse(name string) fleet.Resources   { return w.shares.Creator(name, w.now) }

func (w *world) apply(change func(*ledger.Txn)) {
	outcome := w.scheduler.ledger.Apply(ledger.Caller{Name: ledger.SystemActor}, func(t *ledger.Txn) error {
		if w.failed.Load() || w.journal != w.scheduler.ledger.Journal() {
			return errConflict
		}
		change(t)
		return nil
	})
	if outcome.Err != nil {
		w.failed.Store(true)
	}
}

func (w *world) Changes() (changes place.Changes) {
	w.apply(func(t *ledger.Txn) { changes = w.advance(t) })
	return changes
}

func (w *world) advance(t *ledger.Txn) place.Changes {
	w.Holdings, w.now, w.version, w.paused = t.CopyHoldings(), t.Now, t.LineVersion(), t.CheckGranting() != nil
	w.shares = t.Shares()
	return t.ChangesSince(&w.cursor)
}

// current returns the latest version of a reservation, or nil if it has ended or has been granted since.
func current(t *ledger.Txn, r *fleet.Reservation) *fleet.Reservation {
	if now := t.Reservation(r.Key); now != nil && now.UID == r.UID && (now.Waiting == nil) == (r.Waiting == nil) {
		return now
	}
	return nil
}

func (w *world) Grant(waiter *fleet.Reservation, confirmBy time.Time, recheck func(place.Changes) []*fleet.Member) (granted bool) {
	if !w.hasPrecedence {
		w.scheduler.grants.RLock()
		defer w.scheduler.grants.RUnlock()
	}
	w.apply(func(t *ledger.Txn) {
		members, old := recheck(w.advance(t)), current(t, waiter)
		granted = len(members) > 0 && old != nil && !w.paused && t.Account(old.Namespace).Check(quota.Held(members)) == nil
		if granted {
			t.Grant(old, old.Granted(members, confirmBy), nil)
		}
	})
	return granted
}

// searchPatience is how long one pass waits for searches in all. A search that ends within it needs no second walk of the line.
const searchPatience = 10 * time.Millisecond

func (w *world) Search(search func(queue.Holdings)) {
	holdings, ended := w.Holdings, make(chan struct{})
	go func() {
		defer w.scheduler.runner.requestPass()
		defer close(ended)
		defer w.scheduler.recoverLine(w)
		search(holdings)
	}()
	select {
	case <-ended:
	case <-time.After(searchPatience - time.Since(w.passBegan)):
	}
}

func (w *world) HoldOtherGrants() (release func()) {
	w.scheduler.grants.Lock()
	w.hasPrecedence = true
	return func() {
		w.hasPrecedence = false
		w.scheduler.grants.Unlock()
	}
}

func (w *world) StoreEarmark(waiter *fleet.Reservation, earmark []*fleet.Member) {
	w.apply(func(t *ledger.Txn) {
		if r := current(t, waiter); r != nil {
			t.Save(r, r.WithEarmark(earmark), journal.CauseEarmarked)
		}
	})
}

func (w *world) Evict(victim *fleet.Reservation, eviction *fleet.Eviction) {
	w.apply(func(t *ledger.Txn) {
		// It may have been told to leave for another reason meanwhile, and that stands.
		if r := current(t, victim); r != nil && (r.Eviction.ForLine() || eviction != nil && !r.MustLeave()) {
			t.Evict(r, eviction)
		}
	})
}
