package journal

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// Entries is a sequence of stored changes. It ends after its first error.
type Entries = iter.Seq2[Entry, error]

// merge yields the entries in (after, upTo] of some logs' tables, in order.
func merge(ctx context.Context, s store.Store, after, upTo int64, pageBytes int, tables ...store.Table) Entries {
	return func(yield func(Entry, error) bool) {
		type cursor struct {
			next   func() (store.Record, error, bool)
			record store.Record
		}
		var cursors []*cursor
		for _, table := range tables {
			next, stop := iter.Pull2(scan(ctx, s, revisions(table, after, upTo), pageBytes))
			defer stop()
			cursors = append(cursors, &cursor{next: next})
		}
		for {
			var first *cursor
			for _, c := range cursors {
				var err error
				if c.record.Key == nil {
					c.record, err, _ = c.next()
				}
				if err != nil {
					yield(Entry{}, err)
					return
				}
				if c.record.Key != nil && (first == nil || bytes.Compare(c.record.Key, first.record.Key) < 0) {
					first = c
				}
			}
			if first == nil {
				return
			}
			e, err := parseEntry(first.record)
			if !yield(e, err) || err != nil {
				return
			}
			first.record = store.Record{}
		}
	}
}

// Between yields every change in (after, upTo] of some logs, in order, or fails
// with a CompactedError. It holds a bounded number of bytes at a time.
func (j *Journal) Between(ctx context.Context, after, upTo int64, logs ...*Log) Entries {
	return func(yield func(Entry, error) bool) {
		tables := convert.Map(logs, func(g *Log) store.Table { return g.table })
		for e, err := range merge(ctx, j.store, after, upTo, historyPageBytes, tables...) {
			err = cmp.Or(CheckKept(after, logs...), err)
			if !yield(e, err) || err != nil {
				return
			}
			after = e.Revision
		}
		if err := CheckKept(after, logs...); err != nil && after < upTo {
			yield(Entry{}, err)
		}
	}
}

// Span picks the revisions in (After, UpTo], and an order for them.
type Span struct {
	After, UpTo int64
	NewestFirst bool
}

// OfNode yields the kept changes to a node.
func (j *Journal) OfNode(ctx context.Context, name string, in Span) Entries {
	return j.about(ctx, j.Inventory, nodeSubject(name), in, func(e Entry) bool { return e.Touches(name) })
}

// OfMembersOn yields the kept changes that added, changed or removed a member on a node.
func (j *Journal) OfMembersOn(ctx context.Context, node string, in Span) Entries {
	return j.about(ctx, j.Events, nodeSubject(node), in, func(e Entry) bool { return e.IsReservation() && e.Touches(node) })
}

// OfReservation yields the kept changes to the reservations of one name.
func (j *Journal) OfReservation(ctx context.Context, key fleet.Key, in Span) Entries {
	return j.about(ctx, j.Events, reservationSubject(key), in, func(e Entry) bool { return e.IsReservation() && e.Key() == key })
}

// about reads the changes that the index has for a subject. It skips any that compaction takes meanwhile.
func (j *Journal) about(ctx context.Context, g *Log, s subject, in Span, matches func(Entry) bool) Entries {
	return func(yield func(Entry, error) bool) {
		found := g.find(s, in.After, in.UpTo)
		if in.NewestFirst {
			slices.Reverse(found)
		}
		for _, revision := range found {
			e := Entry{Revision: revision, change: &stored.Change{}}
			exists, err := readRecord(ctx, j.store, g.table, revisionKey(revision), e.change)
			switch {
			case CheckKept(revision-1, g) != nil:
			case err != nil || !exists:
				yield(e, cmp.Or(err, damaged("the change at revision %d is missing", revision)))
				return
			case matches(e) && !yield(e, nil):
				return
			}
		}
	}
}

// RevisionAt returns the last revision, up to a given one, that was made by a time, and whether history reaches back that far.
func (j *Journal) RevisionAt(ctx context.Context, when time.Time, upTo int64) (revision int64, kept bool, err error) {
	for _, g := range j.Logs() {
		after, _ := g.lastBefore(when)
		for e, err := range merge(ctx, j.store, after, upTo, historyPageBytes, g.table) {
			if err != nil {
				return 0, false, err
			}
			if e.Time().After(when) {
				upTo = e.Revision - 1
				break
			}
		}
		if _, kept := g.lastBefore(when); !kept {
			return 0, false, nil
		}
	}
	return upTo, true, nil
}
