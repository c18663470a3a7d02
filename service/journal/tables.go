package journal

import (
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// The tables. Their records are defined in proto/topoplace/stored.
const (
	// tableCurrent has the state as of the last checkpoint, by kind and id.
	tableCurrent store.Table = "current"
	// tableInventory logs the changes to nodes, and tableEvents all others, by revision.
	tableInventory store.Table = "inventory"
	tableEvents    store.Table = "events"
	// Each log has a table of stored.Segment.
	tableInventoryIndex store.Table = "inventoryindex"
	tableEventsIndex    store.Table = "eventsindex"
	// tableTombstones has, for each checkpoint, the reservations in tableCurrent that it found ended.
	tableTombstones store.Table = "tombstones"
	// tableRequests has the remembered request ids, by the revision that they made.
	tableRequests store.Table = "requests"
	// tableProgress has the one stored.Progress, under progressKey.
	tableProgress store.Table = "progress"
)

var progressKey = []byte("progress")

func revisionKey(revision int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(revision)) }

// keyRevision returns zero, which no change has, for a malformed key.
func keyRevision(key []byte) int64 {
	if len(key) != 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64(key))
}

// revisions returns the keys of a log's changes in (after, upTo].
func revisions(table store.Table, after, upTo int64) store.Range {
	return store.Range{Table: table, From: revisionKey(after + 1), To: revisionKey(upTo + 1)}
}

// How many bytes scan reads at a time. Thousands of watchers may read history at once, but only one caller loads.
const (
	historyPageBytes = 128 << 10
	loadPageBytes    = 4 << 20
)

// scan yields the records of a range, a page at a time. Unlike a store's own
// visitor, its caller may use the store and may be slow.
func scan(ctx context.Context, s store.Store, keys store.Range, pageBytes int) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for {
			var page []store.Record
			size := 0
			err := s.Scan(ctx, keys, func(r store.Record) error {
				page = append(page, r.Clone())
				size += len(r.Value)
				if size >= pageBytes {
					return store.ErrStop
				}
				return nil
			})
			if err != nil {
				yield(store.Record{}, err)
				return
			}
			for _, r := range page {
				if !yield(r, nil) {
					return
				}
			}
			if size < pageBytes {
				return
			}
			keys.From = keyAfter(page[len(page)-1].Key)
		}
	}
}

func keyAfter(key []byte) []byte { return slices.Concat(key, []byte{0}) }

// readRecord decodes the record under one key, if there is one.
func readRecord(ctx context.Context, s store.Store, table store.Table, key []byte, into proto.Message) (found bool, err error) {
	err = s.Scan(ctx, store.Range{Table: table, From: key, To: keyAfter(key)}, func(r store.Record) error {
		found = true
		return unmarshal(r.Value, into)
	})
	return found, err
}

func readProgress(ctx context.Context, s store.Store) (*stored.Progress, error) {
	progress := &stored.Progress{}
	_, err := readRecord(ctx, s, tableProgress, progressKey, progress)
	return progress, err
}

func unmarshal(value []byte, into proto.Message) error {
	if err := proto.Unmarshal(value, into); err != nil {
		return damaged("a %s is unreadable: %v", into.ProtoReflect().Descriptor().Name(), err)
	}
	return nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", store.ErrDamaged, fmt.Sprintf(format, args...))
}

// marshaller encodes messages, and keeps the first error. Equal messages give equal bytes.
type marshaller struct{ err error }

func (m *marshaller) bytes(message proto.Message) []byte {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if m.err == nil {
		m.err = err
	}
	return encoded
}

func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func timeFrom(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}

// digestBytes stores a zero digest as nothing.
func digestBytes(d fleet.Digest) []byte {
	if d == (fleet.Digest{}) {
		return nil
	}
	return d[:]
}

func digestFrom(stored []byte) (d fleet.Digest) {
	copy(d[:], stored)
	return d
}
