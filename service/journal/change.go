package journal

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/store"
)

// Change is one entry of a log. It is immutable once it has been appended.
type Change struct {
	Revision int64
	Time     time.Time
	Actor    string
	Cause    Cause
	// Record is the value afterwards, or as it ended. It is nil where a change has only Writes or a Request.
	Record Record
	// Before is set where a record was modified.
	Before  Record
	Deleted bool
	// Writes are records that change along with it, and keep no history.
	Writes []Write
	// Demand is what a grant taught the packing score. It is zero for other changes.
	Demand place.DemandDelta
	// Request is stored beside the log, since it is kept for a time of its own.
	Request *Request
}

// Write sets or deletes a record.
type Write struct {
	Record
	Deleted bool
}

// Prior returns the record that the change replaced or ended, or nil.
func (c *Change) Prior() Record {
	if c.Deleted {
		return c.Record
	}
	return c.Before
}

// Cause says in one word why a change was made.
type Cause string

// The causes.
const (
	CauseReserved  Cause = "reserved"
	CauseQueued    Cause = "queued"
	CauseEarmarked Cause = "earmarked"
	CauseEvicted   Cause = "evicted"
	CauseWithdrawn Cause = "withdrawn"
	CauseConfirmed Cause = "confirmed"
	CauseRenewed   Cause = "renewed"
	CauseResized   Cause = "resized"
	CauseDrained   Cause = "drained"
	CauseRepacked  Cause = "repacked"
	CauseObserved  Cause = "observed"
	CauseDegraded  Cause = "degraded"
	CauseRecovered Cause = "recovered"
	CauseReleased  Cause = "released"
	CauseExpired   Cause = "expired"
	CauseReplaced  Cause = "replaced"
	CauseReported  Cause = "reported"
	CauseUpdated   Cause = "updated"
	CauseStale     Cause = "stale"
	CauseDeleted   Cause = "deleted"
	CauseImported  Cause = "imported"
	CauseSynced    Cause = "synced"
	CauseVanished  Cause = "vanished"
	CauseRestored  Cause = "restored"
	CauseResumed   Cause = "resumed"
)

func (c *Change) encode(m *marshaller) *stored.Change {
	out := &stored.Change{Time: nanos(c.Time), Actor: c.Actor, Cause: string(c.Cause), Deleted: c.Deleted, Lesson: encodeDemandDelta(c.Demand, m)}
	for _, w := range c.Writes {
		write := &stored.Write{Key: []byte(w.key())}
		if !w.Deleted {
			write.Value = m.bytes(w.encode())
		}
		out.Writes = append(out.Writes, write)
	}
	if c.Record == nil {
		return out
	}
	out.Key = []byte(c.Record.key())
	var before, after proto.Message
	if old, modified := c.Before.(Reservation); modified {
		before, after = encodeDifference(old.Reservation, c.Record.(Reservation).Reservation)
	} else if after = c.Record.encode(); c.Before != nil {
		before = c.Before.encode()
	}
	setRecords(out, before, after, m)
	return out
}

// setRecords stores both sides of a change, of which before may be nil. It also
// notes what they are about, so that indexes and filters need not decode them.
func setRecords(c *stored.Change, before, after proto.Message, m *marshaller) {
	c.Record = m.bytes(after)
	if before != nil {
		c.Before = m.bytes(before)
	}
	c.Nodes, c.Hardware = nil, nil
	for _, side := range [...]proto.Message{before, after} {
		switch side := side.(type) {
		case *stored.Node:
			c.Nodes = append(c.Nodes, side.GetName())
			if id := side.GetReport().GetHardware(); id != nil {
				c.Hardware = append(c.Hardware, id)
			}
		case *stored.Quota:
			c.Namespace = side.GetNamespace()
		case *stored.Reservation:
			c.Namespace, c.Name = side.GetNamespace(), side.GetName()
			for _, member := range side.GetMembers() {
				c.Nodes = append(c.Nodes, member.GetNode())
			}
		}
	}
	slices.Sort(c.Nodes)
	c.Nodes, c.Hardware = slices.Compact(c.Nodes), slices.CompactFunc(c.Hardware, bytes.Equal)
}

// Entry is a stored change whose records are not yet decoded.
type Entry struct {
	Revision int64
	change   *stored.Change
	// size is what it counts for against the log's retention.
	size int64
}

func newEntry(revision int64, c *stored.Change, encoded []byte) Entry {
	return Entry{revision, c, int64(len(encoded)) + c.GetRetiredBytes()}
}

func parseEntry(r store.Record) (Entry, error) {
	c := &stored.Change{}
	err := unmarshal(r.Value, c)
	return newEntry(keyRevision(r.Key), c, r.Value), err
}

// Time returns when the change was made.
func (e Entry) Time() time.Time { return timeFrom(e.change.GetTime()) }

// Deleted reports whether its record ended.
func (e Entry) Deleted() bool { return e.change.GetDeleted() }

// IsNode reports whether it is a change to a node.
func (e Entry) IsNode() bool { return kindOf(e.change.GetKey()) == stored.Kind_KIND_NODE }

// IsQuota reports whether it is a change to a quota.
func (e Entry) IsQuota() bool { return kindOf(e.change.GetKey()) == stored.Kind_KIND_QUOTA }

// IsReservation reports whether it is a change to a reservation.
func (e Entry) IsReservation() bool { return kindOf(e.change.GetKey()) == stored.Kind_KIND_RESERVATION }

// Key names its reservation, or the namespace of its quota.
func (e Entry) Key() fleet.Key {
	return fleet.Key{Namespace: e.change.GetNamespace(), Name: e.change.GetName()}
}

// Modifies reports whether its record existed before, and still does.
func (e Entry) Modifies() bool { return len(e.change.GetBefore()) > 0 }

// Nodes names its node, or the nodes of the members that it added, changed or removed.
func (e Entry) Nodes() []string { return e.change.GetNodes() }

// Touches reports whether it changed a node, or a member on it.
func (e Entry) Touches(node string) bool {
	_, found := slices.BinarySearch(e.change.GetNodes(), node)
	return found
}

// reservations returns both sides of a change to a reservation. before is nil unless it was modified.
func (e Entry) reservations() (before, after *stored.Reservation, err error) {
	after = &stored.Reservation{}
	err = unmarshal(e.change.GetRecord(), after)
	if err == nil && len(e.change.GetBefore()) > 0 {
		before = &stored.Reservation{}
		err = unmarshal(e.change.GetBefore(), before)
	}
	return before, after, err
}
