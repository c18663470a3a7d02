package journal

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// A subject is what a change is about, hashed into the top bits of a word. Two
// may collide, so readers check the changes that the index leads them to.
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

func nodeSubject(name string) subject   { return subjectOf(stored.Kind_KIND_NODE, name) }
func hardwareSubject(id []byte) subject { return subjectOf(stored.Kind_KIND_HARDWARE, string(id)) }

func reservationSubject(key fleet.Key) subject {
	return subjectOf(stored.Kind_KIND_RESERVATION, key.Namespace, key.Name)
}

// A segment indexes a run of a log's changes. An index on disk that every change
// updated would dirty a page for each; a segment is written once, whole.
type segment struct {
	first, last int64
	// opened and closed are the time of the first change, and the latest time of any.
	opened, closed time.Time
	bytes          int64
	// entries each have a subject and a revision less first. They are sorted, except in a log's tail.
	entries []uint64
}

func (s *segment) add(e Entry) {
	if s.first == 0 {
		s.first, s.opened = e.Revision, e.Time()
	}
	s.last = e.Revision
	// A change that was made while the clock was set back must not age the ones before it.
	if made := e.Time(); made.After(s.closed) {
		s.closed = made
	}
	s.bytes += e.size
	index := func(about subject) { s.entries = append(s.entries, uint64(about)|uint64(e.Revision-s.first)) }
	if e.IsReservation() {
		index(reservationSubject(e.Key()))
	}
	for _, node := range e.change.GetNodes() {
		index(nodeSubject(node))
	}
	for _, id := range e.change.GetHardware() {
		index(hardwareSubject(id))
	}
}

// sealed returns a sorted copy.
func (s *segment) sealed() *segment {
	sorted := *s
	sorted.entries = slices.Sorted(slices.Values(s.entries))
	return &sorted
}

func (s *segment) record(index store.Table, m *marshaller) store.Record {
	value := m.bytes(&stored.Segment{Last: s.last, Time: nanos(s.closed), Bytes: s.bytes, Entries: s.entries})
	return store.Record{Table: index, Key: revisionKey(s.first), Value: value}
}

// A mark is the revision and time of the last change that a log has dropped.
type mark struct {
	revision int64
	time     time.Time
}

func (m mark) encode() *stored.Mark   { return &stored.Mark{Revision: m.revision, Time: nanos(m.time)} }
func decodeMark(in *stored.Mark) mark { return mark{in.GetRevision(), timeFrom(in.GetTime())} }

// Retention bounds one log. Whichever bound is met first applies.
type Retention struct {
	Age   time.Duration
	Bytes int64
}

// Log is one kept history and its index.
type Log struct {
	table, index store.Table
	retention    Retention

	// mu guards the rest. The writer alone changes it, and so reads it without the lock.
	mu        sync.RWMutex
	compacted mark
	segments  []*segment
	// tail covers the changes since the last checkpoint. Its first is zero while there are none.
	tail  segment
	bytes int64
}

func (g *Log) readIndex(ctx context.Context, s store.Store) error {
	return s.Scan(ctx, store.Range{Table: g.index}, func(r store.Record) error {
		var in stored.Segment
		err := unmarshal(r.Value, &in)
		g.bytes += in.GetBytes()
		g.segments = append(g.segments, &segment{
			first: keyRevision(r.Key), last: in.GetLast(), closed: timeFrom(in.GetTime()), bytes: in.GetBytes(), entries: in.GetEntries(),
		})
		return err
	})
}

func (g *Log) add(e Entry) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tail.add(e)
	g.bytes += e.size
}

// find returns, in order, the kept revisions in (after, upTo] that may be about a subject.
func (g *Log) find(s subject, after, upTo int64) (found []int64) {
	keep := func(in *segment, entry uint64) {
		if revision := in.first + int64(entry&offsetMask); after < revision && revision <= upTo {
			found = append(found, revision)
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
	return slices.Compact(found)
}

// lastBefore returns a revision shortly before the first change after a time,
// and whether every change after that time is still kept.
func (g *Log) lastBefore(when time.Time) (revision int64, kept bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	revision = g.compacted.revision
	for _, in := range g.segments {
		if in.closed.After(when) {
			break
		}
		revision = in.last
	}
	return revision, !g.compacted.time.After(when)
}

// OldestKept returns the oldest revision after which the logs have every change.
func OldestKept(logs ...*Log) (revision int64) {
	for _, g := range logs {
		g.mu.RLock()
		revision = max(revision, g.compacted.revision)
		g.mu.RUnlock()
	}
	return revision
}

// DroppedUntil returns the time of the last change that the log has dropped, or zero.
func (g *Log) DroppedUntil() time.Time {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.compacted.time
}

// CompactedError reports that some of the changes after a revision have been dropped.
type CompactedError struct{ Asked, Oldest int64 }

func (e *CompactedError) Error() string {
	return fmt.Sprintf("revision %d is no longer kept; the oldest is %d", e.Asked, e.Oldest)
}

// CheckKept fails unless the logs have every change after a revision. Readers
// call it after reading, since compaction does not wait for them.
func CheckKept(revision int64, logs ...*Log) error {
	if oldest := OldestKept(logs...); revision < oldest {
		return &CompactedError{revision, oldest}
	}
	return nil
}
