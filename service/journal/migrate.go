package journal

import (
	"bytes"
	"cmp"
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/format1"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// migrate rewrites a store of format 1, in which reasons are sentences, a pod's
// identity is in its reservation's name and annotations, and a change does not
// say what it is about. For a new store it only records the format.
//
// Each batch leaves records that can be migrated again, and the format is
// recorded last. So a migration that is killed loses nothing, and starts over.
func (j *Journal) migrate(ctx context.Context) error {
	for _, g := range j.Logs() {
		g.bytes = 0
		for i, old := range g.segments {
			migrated, err := j.migrateChanges(ctx, g, old.first-1, old.last, true)
			if err != nil {
				return err
			}
			g.segments[i] = migrated
			g.bytes += migrated.bytes
		}
		if _, err := j.migrateChanges(ctx, g, j.checkpoint, j.revision, false); err != nil {
			return err
		}
	}
	if err := j.migrateReservations(ctx); err != nil {
		return err
	}
	return j.writeAside(ctx, progressRecord(j.checkpoint, j.Inventory.compacted, j.Events.compacted))
}

// migrateChanges rewrites the changes in (after, upTo], together with their segment if they have one.
func (j *Journal) migrateChanges(ctx context.Context, g *Log, after, upTo int64, hasSegment bool) (*segment, error) {
	var m marshaller
	var index segment
	var writes []store.Record
	for e, err := range merge(ctx, j.store, after, upTo, loadPageBytes, g.table) {
		if err == nil {
			err = migrateChange(e.change, &m)
		}
		if err != nil {
			return nil, err
		}
		value := m.bytes(e.change)
		index.add(newEntry(e.Revision, e.change, value))
		writes = append(writes, store.Record{Table: g.table, Key: revisionKey(e.Revision), Value: value})
	}
	sealed := index.sealed()
	if hasSegment && (sealed.first != after+1 || sealed.last != upTo) {
		return nil, damaged("changes from revision %d to %d are missing", after+1, upTo)
	}
	if hasSegment {
		writes = append(writes, sealed.record(g.index, &m))
	}
	if m.err != nil || len(writes) == 0 {
		return sealed, m.err
	}
	return sealed, j.writeAside(ctx, writes...)
}

func migrateChange(c *stored.Change, m *marshaller) error {
	for _, groups := range c.GetMemoryGroups() {
		write := &stored.Write{Key: []byte(recordKey(stored.Kind_KIND_MEMORY_GROUPS, groups.GetNode()))}
		if len(groups.GetGroups()) > 0 {
			write.Value = m.bytes(groups)
		}
		c.Writes = append(c.Writes, write)
	}
	c.MemoryGroups = nil
	after, errAfter := migrateRecord(kindOf(c.GetKey()), c.GetRecord())
	before, errBefore := migrateRecord(kindOf(c.GetKey()), c.GetBefore())
	if after != nil {
		setRecords(c, before, after, m)
	}
	return cmp.Or(errAfter, errBefore)
}

// migrateRecord returns nil for no record, and for the kinds that need neither a change nor an index.
func migrateRecord(kind stored.Kind, value []byte) (proto.Message, error) {
	var record proto.Message
	switch {
	case len(value) == 0:
		return nil, nil
	case kind == stored.Kind_KIND_NODE:
		record = &stored.Node{}
	case kind == stored.Kind_KIND_QUOTA:
		record = &stored.Quota{}
	case kind == stored.Kind_KIND_RESERVATION:
		record = &stored.Reservation{}
	default:
		return nil, nil
	}
	err := unmarshal(value, record)
	if r, ok := record.(*stored.Reservation); ok {
		migrateReservation(r)
	}
	return record, err
}

func migrateReservation(r *stored.Reservation) {
	code := func(sentence string) *stored.Reason { return encodeReason(format1.Reason(sentence)) }
	for _, m := range r.GetMembers() {
		m.CaveatCodes, m.Caveats = append(m.CaveatCodes, convert.Map(m.GetCaveats(), code)...), nil
		m.DegradedCodes, m.Degraded = append(m.DegradedCodes, convert.Map(m.GetDegraded(), code)...), nil
		if r.GetSource() == fleet.ManagerKubernetes || r.GetSource() == fleet.ManagerKubelet {
			name, _, _ := strings.Cut(r.GetName(), "@")
			m.Pod = &stored.Pod{Name: name, Uid: r.GetAnnotations()["topoplace/pod-uid"], StaticUid: r.GetAnnotations()["topoplace/static-pod-uid"]}
		}
	}
}

func (j *Journal) migrateReservations(ctx context.Context) error {
	var m marshaller
	var writes []store.Record
	size := 0
	keys := store.Range{Table: tableCurrent, From: []byte{byte(stored.Kind_KIND_RESERVATION)}, To: []byte{byte(stored.Kind_KIND_RESERVATION + 1)}}
	for r, err := range scan(ctx, j.store, keys, loadPageBytes) {
		migrated, errRecord := migrateRecord(stored.Kind_KIND_RESERVATION, r.Value)
		if err := cmp.Or(err, errRecord); err != nil {
			return err
		}
		if value := m.bytes(migrated); !bytes.Equal(value, r.Value) {
			writes = append(writes, store.Record{Table: tableCurrent, Key: r.Key, Value: value})
			size += len(value)
		}
		if m.err != nil {
			return m.err
		}
		if size >= checkpointBytes {
			if err := j.writeAside(ctx, writes...); err != nil {
				return err
			}
			writes, size = nil, 0
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return j.writeAside(ctx, writes...)
}
