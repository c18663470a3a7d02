package usage

import (
	"cmp"
	"iter"
	"time"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/service/fleet"
)

const treeDegree = 16

// Book has the readings of every owner. It is not safe for concurrent use, but what Readings and Shares return is.
type Book struct {
	readings *btree.BTreeG[*Reading]
	latest   map[Owner]*Reading
	shares   Shares
	// expired is the oldest kept day as of the last whole pass of Expire, and resume is where the next pass has come to.
	expired Day
	resume  Reading
}

// NewBook returns a book with readings that were stored, which may come in any order.
func NewBook(stored iter.Seq[*Reading], now time.Time) *Book {
	b := &Book{latest: map[Owner]*Reading{}, shares: NewShares(), readings: btree.NewG(treeDegree, func(a, b *Reading) bool {
		return cmp.Or(a.compare(b.Owner), cmp.Compare(a.Day(), b.Day())) < 0
	})}
	for r := range stored {
		b.readings.ReplaceOrInsert(r)
	}
	var weighted Seconds
	for r, next := range pairs(b.readings, &Reading{}) {
		weighted = weighted.addUsed(r.Used, weightOf(r.Day(), DayOf(now))).addHeld(r.Held, weightedSeconds(r.Time, endOf(next, now), DayOf(now)))
		if next == nil {
			b.latest[r.Owner] = r
			b.shares.add(r.Owner, weighted, r.Held, now)
			weighted = nil
		}
	}
	return b
}

// pairs yields the readings from one on, each with its owner's next reading or with nil.
func pairs(readings *btree.BTreeG[*Reading], from *Reading) iter.Seq2[*Reading, *Reading] {
	return func(yield func(r, next *Reading) bool) {
		var last *Reading
		more := true
		readings.AscendGreaterOrEqual(from, func(r *Reading) bool {
			switch {
			case last == nil:
			case last.Owner == r.Owner:
				more = yield(last, r)
			default:
				more = yield(last, nil)
			}
			last = r
			return more
		})
		if more && last != nil {
			yield(last, nil)
		}
	}
}

// endOf returns until when a reading's Held counts, given the reading after it.
func endOf(next *Reading, now time.Time) time.Time {
	if next == nil {
		return now
	}
	return earlier(next.Day().Start(), now)
}

// Add changes what an owner holds, and returns the reading to store. Negative amounts give back.
func (b *Book) Add(owner Owner, change fleet.Resources, now time.Time) *Reading {
	// Only the wall clock outlasts a restart. Where it is set back, no time passes until it has caught up.
	next := &Reading{Owner: owner, Time: now.Round(0).UTC(), Held: change}
	if last := b.latest[owner]; last != nil {
		next.Time, next.Held = later(next.Time, last.Time), last.Held.Plus(change)
		day := next.Day()
		if last.Day() == day {
			next.Used = next.Used.addUsed(last.Used, 1)
		}
		next.Used = next.Used.addHeld(last.Held, next.Time.Sub(later(last.Time, day.Start())).Seconds())
	}
	b.latest[owner] = next
	b.readings.ReplaceOrInsert(next)
	b.shares.Add(owner, change, now)
	return next
}

// Holders yields what each owner holds, in no order.
func (b *Book) Holders() iter.Seq2[Owner, fleet.Resources] {
	return func(yield func(Owner, fleet.Resources) bool) {
		for owner, r := range b.latest {
			if len(r.Held) > 0 && !yield(owner, r.Held) {
				return
			}
		}
	}
}

// Shares returns the shares, which follow the book's changes.
func (b *Book) Shares() Shares { return b.shares }

// Expire takes one short step of dropping the readings that say nothing about a kept day, and returns those that it dropped.
func (b *Book) Expire(now time.Time) (dropped []*Reading) {
	const readingsPerStep = 256
	oldest := OldestKept(now)
	if oldest <= b.expired {
		return nil
	}
	seen, finished := 0, true
	for r, next := range pairs(b.readings, &b.resume) {
		if seen == readingsPerStep {
			b.resume, finished = *r, false
			break
		}
		seen++
		if r.Day() < oldest && (len(r.Held) == 0 || next != nil && next.Day() <= oldest) {
			dropped = append(dropped, r)
		}
	}
	if finished {
		b.expired, b.resume = oldest, Reading{}
	}
	for _, r := range dropped {
		b.readings.Delete(r)
		if b.latest[r.Owner] == r {
			delete(b.latest, r.Owner)
			b.shares.forgetIdle(r.Owner, now)
		}
	}
	return dropped
}
