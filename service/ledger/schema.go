package ledger

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/store"
)

// The tables. Their records are defined in proto/topoplace/stored.
const (
	// tableCurrent has the state as of the last checkpoint, by stored.Kind and id.
	tableCurrent store.Table = "current"
	// tableInventory logs the changes to nodes, and tableEvents all others, by revision.
	tableInventory store.Table = "inventory"
	tableEvents    store.Table = "events"
	// Each log has a table of stored.Segment.
	tableInventoryIndex store.Table = "inventoryindex"
	tableEventsIndex    store.Table = "eventsindex"
	tableRequests       store.Table = "requests"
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

func currentKey[ID string | []byte](kind stored.Kind, id ID) []byte {
	return append(append(make([]byte, 0, 1+len(id)), byte(kind)), id...)
}

func kindOf(key []byte) stored.Kind {
	if len(key) == 0 {
		return stored.Kind_KIND_UNSPECIFIED
	}
	return stored.Kind(key[0])
}

// record is a value that has a place in tableCurrent.
type record any

// change is one entry of a log. It is immutable once its turn has ended.
type change struct {
	revision int64
	time     time.Time
	actor    string
	cause    Cause
	// record is the value afterwards, or as it ended. It is nil where only memory groups or a request are recorded.
	record record
	// before is set where a record was modified.
	before  record
	deleted bool
	groups  []nodeGroups
	// lesson has no Grants unless the change is a grant.
	lesson place.DemandDelta
	// request is stored beside the log, since it is kept for a time of its own.
	request *request
}

// prior returns the record that the change replaced or ended, or nil.
func (c *change) prior() record {
	if c.deleted {
		return c.record
	}
	return c.before
}

type nodeGroups struct {
	node   string
	groups fleet.MemoryGroups
}

// readRecord decodes the record under one key, if there is one.
func readRecord(ctx context.Context, s store.Store, table store.Table, key []byte, into proto.Message) (found bool, err error) {
	next := slices.Concat(key, []byte{0})
	err = s.Scan(ctx, store.Range{Table: table, From: key, To: next}, func(r store.Record) error {
		found = true
		return unmarshal(r.Value, into)
	})
	return found, err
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

// marshaller encodes messages until one fails.
type marshaller struct{ err error }

func (m *marshaller) bytes(message proto.Message) []byte {
	encoded, err := proto.Marshal(message)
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

// digestFrom reads a stored digest. An absent one is zero.
func digestFrom(stored []byte) (d fleet.Digest) {
	copy(d[:], stored)
	return d
}
