package queue

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// A finder judges and finds earmarks on one state of the fleet.
type finder struct {
	ctx      context.Context
	fleet    *place.Fleet
	holdings Holdings
	now      time.Time
	// leaversOf keeps what leavers has worked out.
	leaversOf map[*fleet.NodeState][]leaver
}

func newFinder(ctx context.Context, f *place.Fleet, holdings Holdings, now time.Time) *finder {
	return &finder{ctx: ctx, fleet: f, holdings: holdings, now: now, leaversOf: map[*fleet.NodeState][]leaver{}}
}

// A search looks through the whole fleet for a waiter's earmark or victims. That
// can take seconds, so it runs beside the passes, one at a time, and holds up no grant.
type search struct {
	// purpose is the waiter's mark for this kind of search, and made what that becomes.
	purpose *searchMark
	made    searchMark
	// beside are the earmarks that it had to keep out of.
	beside []*Earmark
	ended  atomic.Bool
	searchResult
}

// A searchResult may be out of date, and must be assessed before it is used.
type searchResult struct {
	earmark  *Earmark
	tooLarge bool
	// victims has their uids.
	victims map[fleet.Key]string
	// quotas has those that the choice of victims rested on.
	quotas map[string]*fleet.Quota
}

// searchFor returns the search for a purpose once that has ended. Until then it returns nil, and starts it if no other runs.
func (w *walk) searchFor(purpose *searchMark, find func(*finder) searchResult) *search {
	s := w.ended
	if s != nil && s.purpose == purpose {
		w.ended, *purpose = nil, s.made
		return s
	}
	if w.search != nil {
		return nil
	}
	s = &search{purpose: purpose, made: searchMark{w.now, w.changes}, beside: w.mirror.binding.Earmarks}
	ctx, own, snapshot := w.ctx, w.searchFleet, w.mirror.Snapshot()
	w.world.Search(func(holdings Holdings) {
		defer s.ended.Store(true)
		own.Restore(snapshot)
		s.searchResult = find(newFinder(ctx, own, indexed(holdings), s.made.time))
	})
	if !s.ended.Load() {
		w.search = s
		return nil
	}
	*purpose = s.made
	return s
}

// indexedHoldings finds a reservation by hashing. A search looks up every member's, which in a tree would be most of its cost.
type indexedHoldings struct {
	Holdings
	byKey map[fleet.Key]*fleet.Reservation
}

func indexed(h Holdings) indexedHoldings {
	byKey := map[fleet.Key]*fleet.Reservation{}
	for r := range h.Reservations() {
		byKey[r.Key] = r
	}
	return indexedHoldings{h, byKey}
}

func (h indexedHoldings) Reservation(key fleet.Key) *fleet.Reservation { return h.byKey[key] }

// isSearchedFor reports whether a search for a waiter has ended, and awaits use.
func (w *walk) isSearchedFor(each *waiter) bool {
	return w.ended != nil && (w.ended.purpose == &each.earmarkSearch || w.ended.purpose == &each.victimSearch)
}

// A searchMark says when a search was made. Its zero value is never.
type searchMark struct {
	time    time.Time
	changes int
}

// isStale reports whether the fleet has changed enough since a search to make another worth its cost.
// A search reads every member, so under heavy traffic it waits for changes, or for time, in proportion.
func (w *walk) isStale(last searchMark) bool {
	const membersPerChange, pausePerMember = 8, time.Millisecond
	changes, period := w.changes-last.changes, max(reviewPeriod, time.Duration(w.members)*pausePerMember)
	return last.time.IsZero() || changes > 0 && w.now.Sub(last.time) >= period || w.now.Sub(last.time) >= w.options.EvictionDeadline ||
		changes > w.members/membersPerChange*max(1, len(w.status.Claims))
}
