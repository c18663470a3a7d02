package usage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/btree"
)

// MaxRows bounds one report.
const MaxRows = 100_000

// ErrTooManyRows refuses a report that is longer than MaxRows.
var ErrTooManyRows = fmt.Errorf("gives more than %d rows; ask for fewer days, one namespace or fewer groups", MaxRows)

// Readings is a book as it was at one moment. Any number of goroutines may read it.
type Readings struct {
	tree *btree.BTreeG[*Reading]
	now  time.Time
}

// Readings returns a copy, at no cost, that later changes leave as it is.
func (b *Book) Readings(now time.Time) Readings { return Readings{b.readings.Clone(), now} }

// OldestKept returns the first day that reports count.
func (all Readings) OldestKept() Day { return OldestKept(all.now) }

// Query says what a report counts, and what it has a row for.
type Query struct {
	// Since and Until are the first and the last day.
	Since, Until Day
	// Namespaces, if set, picks those that count.
	Namespaces                    func(string) bool
	ByNamespace, ByCreator, ByDay bool
}

// Group names a row. What the report is not grouped by is zero.
type Group struct {
	Day Day
	Owner
}

// Row is the use of one group.
type Row struct {
	Group
	Used Seconds
}

// Report sums the kept use, that of work which still runs included. Its rows are sorted by day, namespace and creator.
func (all Readings) Report(q Query) ([]Row, error) {
	since, until := max(q.Since, all.OldestKept()), min(q.Until, DayOf(all.now))
	if until < since {
		return nil, nil
	}
	sums := map[Group]Seconds{}
	for r, next := range pairs(all.tree, &Reading{}) {
		if r.Day() > until || q.Namespaces != nil && !q.Namespaces(r.Namespace) {
			continue
		}
		if r.Day() >= since && len(r.Used) > 0 {
			group := q.group(r.Owner, r.Day())
			sums[group] = sums[group].addUsed(r.Used, 1)
		}
		from, end := later(r.Time, since.Start()), earlier(endOf(next, all.now), (until+1).Start())
		for len(r.Held) > 0 && from.Before(end) {
			group, to := q.group(r.Owner, DayOf(from)), end
			if q.ByDay {
				to = earlier(end, (DayOf(from) + 1).Start())
			}
			sums[group] = sums[group].addHeld(r.Held, to.Sub(from).Seconds())
			from = to
		}
		if len(sums) > MaxRows {
			return nil, ErrTooManyRows
		}
	}
	rows := make([]Row, 0, len(sums))
	for _, group := range slices.SortedFunc(maps.Keys(sums), func(a, b Group) int { return cmp.Or(cmp.Compare(a.Day, b.Day), a.compare(b.Owner)) }) {
		rows = append(rows, Row{group, sums[group]})
	}
	return rows, nil
}

func (q Query) group(owner Owner, day Day) (group Group) {
	if q.ByNamespace {
		group.Namespace = owner.Namespace
	}
	if q.ByCreator {
		group.Creator = owner.Creator
	}
	if q.ByDay {
		group.Day = day
	}
	return group
}
