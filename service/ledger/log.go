package ledger

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// subject is what a change is about, hashed into the top bits of a word. Two
// may collide, so readers check the changes that they are led to.
type subject uint64

// offsetMask covers the bits of an index entry that hold a revision.
const offsetMask = 1<<24 - 1

// subjectOf is FNV-1a, which is part of the stored format.
func subjectOf(kind stored.Kind, names ...string) subject {
	const basis, prime = 14695981039346656037, 1099511628211
	hash := (basis ^ uint64(kind)) * prime
	for _, name := range names {
		for i := range len(name) {
			hash = (hash ^ uint64(name[i])) * prime
		}
		hash *= prime
	}
	return subject(hash * prime &^ offsetMask)
}

func nodeSubject(name string) subject { return subjectOf(stored.Kind_KIND_NODE, name) }
func hardwareSubject(id fleet.Digest) subject {
	return subjectOf(stored.Kind_KIND_HARDWARE, string(id[:]))
}
func reservationSubject(key fleet.Key) subject {
	return subjectOf(stored.Kind_KIND_RESERVATION, key.Namespace, key.Name)
}

// subjects appends what a change is about, perhaps more than once.
func (c *change) subjects(to []subject) []subject {
	for _, r := range [...]record{c.record, c.before} {
		switch r := r.(type) {
		case *nodeRecord:
			if to = append(to, nodeSubject(r.name)); r.hardware != nil {
				to = append(to, hardwareSubject(r.hardware.id))
			}
		case *fleet.Reservation:
			to = append(to, reservationSubject(r.Key))
			for _, m := range r.Members {
				to = append(to, nodeSubject(m.Node))
			}
		}
	}
	return to
}

// segment indexes a stretch of a log. An index on disk, updated by every
// change, would dirty a page for each; a segment is written once, whole.
type segment struct {
	first, last int64
	// opened and closed are the times of the first and last change.
	opened, closed time.Time
	bytes          int64
	// entries each have a subject and a revision less first. They are sorted, except in the tail.
	entries []uint64
}

// mark is the revision and time of the last change that a log has dropped.
type mark struct {
	revision int64
	time     time.Time
}

// changeLog is one kept history and its index. The committer alone changes it,
// and so reads it without the lock.
type changeLog struct {
	table, index store.Table
	retention    Retention

	mu        sync.RWMutex
	compacted mark
	segments  []*segment
	// tail covers the changes since the last checkpoint. Its first is zero while there are none.
	tail  segment
	bytes int64
}

func (g *changeLog) add(c *change, size int) {
	var buffer [8]subject
	subjects := c.subjects(buffer[:0])
	slices.Sort(subjects)
	g.mu.Lock()
	defer g.mu.Unlock()
	tail := &g.tail
	if tail.first == 0 {
		tail.first, tail.opened = c.revision, c.time
	}
	tail.last, tail.closed = c.revision, c.time
	tail.bytes += int64(size)
	g.bytes += int64(size)
	for _, s := range slices.Compact(subjects) {
		tail.entries = append(tail.entries, uint64(s)|uint64(c.revision-tail.first))
	}
}

// find returns, in order, the kept revisions in (after, upTo] that may be about a subject.
func (g *changeLog) find(s subject, after, upTo int64) (revisions []int64) {
	keep := func(in *segment, entry uint64) {
		if revision := in.first + int64(entry&offsetMask); after < revision && revision <= upTo {
			revisions = append(revisions, revision)
		}
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, in := range g.segments {
		if in.last <= after || in.first > upTo {
			continue
		}
		at, _ := slices.BinarySearch(in.entries, uint64(s))
		for ; at < len(in.entries) && subject(in.entries[at]&^offsetMask) == s; at++ {
			keep(in, in.entries[at])
		}
	}
	for _, entry := range g.tail.entries {
		if subject(entry&^offsetMask) == s {
			keep(&g.tail, entry)
		}
	}
	return revisions
}

// firstAfter returns a revision shortly before the first change after a time.
func (g *changeLog) firstAfter(when time.Time) int64 {
	g.mu.RLock()
	defer g.mu.RUnlock()
	revision := g.compacted.revision
	for _, in := range g.segments {
		if in.closed.After(when) {
			break
		}
		revision = in.last
	}
	return revision + 1
}

// droppedAfter reports whether a change made after a time has been dropped.
func (g *changeLog) droppedAfter(when time.Time) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.compacted.time.After(when)
}

// oldestKept returns the oldest revision after which the logs are whole.
func oldestKept(logs ...*changeLog) (revision int64) {
	for _, g := range logs {
		g.mu.RLock()
		revision = max(revision, g.compacted.revision)
		g.mu.RUnlock()
	}
	return revision
}

// checkKept fails unless the logs have every change after a revision. Readers
// call it after reading, since compaction does not wait for them.
func checkKept(revision int64, logs ...*changeLog) error {
	if oldest := oldestKept(logs...); revision < oldest {
		err := refuse(ReasonCompacted, "revision %d is no longer kept; the oldest is %d", revision, oldest)
		err.Revision = oldest
		return err
	}
	return nil
}

func checkReached(revision, current int64) error {
	if revision > current {
		return refuse(ReasonCompacted, "revision %d has not been reached; the newest is %d", revision, current)
	}
	return nil
}

// entry is a change as it is stored.
type entry struct {
	*stored.Change
	revision int64
	size     int
}

// readEntries returns the changes in (after, upTo], in order.
func readEntries(ctx context.Context, s store.Store, after, upTo int64, logs ...*changeLog) (entries []entry, err error) {
	for _, g := range logs {
		keys := store.Range{Table: g.table, From: revisionKey(after + 1), To: revisionKey(upTo + 1)}
		if err := s.Scan(ctx, keys, func(r store.Record) error {
			entries = append(entries, entry{&stored.Change{}, keyRevision(r.Key), len(r.Value)})
			return unmarshal(r.Value, entries[len(entries)-1].Change)
		}); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.revision, b.revision) })
	return entries, nil
}
