package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/usage"
)

// Usage returns the readings as they are now, once they are on disk.
func (l *Ledger) Usage(ctx context.Context) (readings usage.Readings, err error) {
	err = l.Write(ctx, Caller{}, func(t *Txn) error {
		readings = t.usage.Readings(t.steady.at(t.Now))
		return nil
	})
	return readings, err
}

// Shares returns the use that orders the line. It may be read off the lock.
func (s *State) Shares() usage.Shares { return s.usage.Shares() }

func ownerOf(r *fleet.Reservation) usage.Owner {
	return usage.Owner{Namespace: r.Namespace, Creator: r.Creator}
}

// countUsage changes what an owner holds. The reading is stored with the turn's last change.
func (s *State) countUsage(owner usage.Owner, change fleet.Resources, now time.Time) {
	s.addReading(owner, change, s.steady.at(now))
}

func (s *State) addReading(owner usage.Owner, change fleet.Resources, at time.Time) {
	if len(change) == 0 {
		return
	}
	next := s.usage.Add(owner, change, at)
	if last := len(s.unsavedUsage) - 1; last >= 0 && s.unsavedUsage[last].Owner == owner && s.unsavedUsage[last].Day() == next.Day() {
		s.unsavedUsage = s.unsavedUsage[:last]
	}
	s.unsavedUsage = append(s.unsavedUsage, next)
}

// saveUsage makes no change of its own, so usage never takes a revision.
func (t *Txn) saveUsage() {
	if len(t.changes) == 0 {
		return
	}
	last := t.changes[len(t.changes)-1]
	for _, r := range t.unsavedUsage {
		last.Writes = append(last.Writes, journal.Write{Record: journal.Usage{Reading: r}})
	}
	t.unsavedUsage = nil
	for _, r := range t.usage.Expire(t.steady.at(t.Now)) {
		last.Writes = append(last.Writes, journal.Write{Record: journal.Usage{Reading: r}, Deleted: true})
	}
}

// restoreUsage reads the stored readings, and then counts what they lack of the
// live reservations, which in a store from format 1 is everything. That has been
// held at least since the store's last change, so it counts from then. Until the
// next change stores the new readings, every restart works out the same ones.
func (s *State) restoreUsage(records *journal.State, lastChanged time.Time) {
	var lastReading time.Time
	for u := range journal.All[journal.Usage](records) {
		if u.Time.After(lastReading) {
			lastReading = u.Time
		}
	}
	s.steady = newSteadyClock(time.Now(), lastReading)
	// Shares stand still until their time has come, and the wall clock may have been ahead at the last change.
	sharesFrom := slices.MinFunc([]time.Time{lastChanged, s.steady.base}, time.Time.Compare)
	s.usage = usage.NewBook(func(yield func(*usage.Reading) bool) {
		journal.All[journal.Usage](records)(func(u journal.Usage) bool { return yield(u.Reading) })
	}, sharesFrom)
	uncounted := map[usage.Owner]fleet.Resources{}
	for r := range journal.All[journal.Reservation](records) {
		owner := ownerOf(r.Reservation)
		uncounted[owner] = uncounted[owner].Plus(quota.Charge(r.Reservation, r.Members))
	}
	for owner, held := range s.usage.Holders() {
		uncounted[owner] = uncounted[owner].Minus(held)
	}
	for owner, change := range uncounted {
		s.addReading(owner, change, lastChanged)
	}
}
