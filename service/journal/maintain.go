package journal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// A checkpoint is due when the changes since the last reach any of these. They
// bound the replay at start-up, and the pause that Maintain puts between two commits.
const (
	checkpointChanges = 256
	checkpointBytes   = 2 << 20
	checkpointAge     = time.Hour
	// History is dropped a segment at a time, so the retention is split into at least this many.
	segmentsPerRetention = 8
)

// MaintenanceDue reports whether Maintain has anything to do.
func (j *Journal) MaintenanceDue(now time.Time) bool {
	return j.checkpointDue(now) || len(j.Inventory.expired(now))+len(j.Events.expired(now)) > 0
}

// Maintain takes one short step: it makes a checkpoint if one is due, and drops
// some expired history. Whether or not a failed step reached the disk, taking it again is safe.
func (j *Journal) Maintain(ctx context.Context, now time.Time) error {
	if j.checkpointDue(now) {
		if err := j.Checkpoint(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(j.tombstones.dropSweptLists(ctx, j.store), j.compact(ctx, j.Inventory, now), j.compact(ctx, j.Events, now))
}

// checkpointDue holds from a failed checkpoint until the next that succeeds, whatever the clock does.
// Compaction stores j.checkpoint, which must not be older than the records in tableCurrent.
func (j *Journal) checkpointDue(now time.Time) bool {
	return j.checkpointFailed || j.revision-j.checkpoint >= checkpointChanges || j.Inventory.tailFull(now) || j.Events.tailFull(now)
}

func (g *Log) tailFull(now time.Time) bool {
	return g.tail.first != 0 && (g.tail.bytes >= min(checkpointBytes, g.retention.Bytes/segmentsPerRetention) ||
		now.Sub(g.tail.opened) >= min(checkpointAge, g.retention.Age/segmentsPerRetention))
}

// Checkpoint saves the records that have changed since the last one, and the index of those changes.
func (j *Journal) Checkpoint(ctx context.Context) error {
	var m marshaller
	writes := make([]store.Record, 0, len(j.unsaved))
	var ended []int64
	for _, key := range slices.Sorted(maps.Keys(j.unsaved)) {
		write := store.Record{Table: tableCurrent, Key: []byte(key)}
		if j.unsaved[key].tombstone {
			ended = append(ended, keyRevision(write.Key[1:]))
			continue
		}
		if r := j.unsaved[key].Record; r != nil {
			write.Value = m.bytes(r.encode())
			// Even a checkpoint that fails may put the key in the table.
			j.unsaved[key] = unsavedRecord{Record: r}
		}
		writes = append(writes, write)
	}
	if j.demand.grants != j.savedGrants {
		writes = append(writes, store.Record{Table: tableCurrent, Key: demandKey, Value: j.demand.encode(&m)})
	}
	writes = append(writes, j.tombstones.writes(j.revision, ended, &m)...)
	sealed := map[*Log]*segment{}
	for _, g := range j.Logs() {
		if g.tail.first != 0 {
			sealed[g] = g.tail.sealed()
			writes = append(writes, sealed[g].record(g.index, &m))
		}
	}
	writes = append(writes, progressRecord(j.revision, j.Inventory.compacted, j.Events.compacted))
	if m.err != nil {
		return m.err
	}
	if err := j.writeAside(ctx, writes...); err != nil {
		j.checkpointFailed = true
		return err
	}
	j.checkpoint, j.checkpointFailed, j.savedGrants = j.revision, false, j.demand.grants
	clear(j.unsaved)
	j.tombstones.written(j.revision, ended, j.reservations)
	for g, s := range sealed {
		g.mu.Lock()
		g.segments, g.tail = append(g.segments, s), segment{}
		g.mu.Unlock()
	}
	return nil
}

func progressRecord(checkpoint int64, inventory, events mark) store.Record {
	progress := &stored.Progress{
		Format: store.FormatVersion, Checkpoint: checkpoint, InventoryCompacted: inventory.encode(), EventsCompacted: events.encode(),
	}
	return store.Record{Table: tableProgress, Key: progressKey, Value: new(marshaller).bytes(progress)}
}

// expired returns the oldest segments that are past the retention, as many as one step drops.
func (g *Log) expired(now time.Time) []*segment {
	const maxSegments = 64
	n, bytes := 0, int64(0)
	for n < min(len(g.segments), maxSegments) && bytes < checkpointBytes {
		s := g.segments[n]
		if g.bytes-bytes <= g.retention.Bytes && now.Sub(s.closed) <= g.retention.Age {
			break
		}
		n, bytes = n+1, bytes+s.bytes
	}
	return g.segments[:n]
}

// compact first records that some segments are dropped, and then deletes their changes.
func (j *Journal) compact(ctx context.Context, g *Log, now time.Time) error {
	dropped := g.expired(now)
	if len(dropped) == 0 {
		return nil
	}
	last := dropped[len(dropped)-1]
	// The mark moves first and never back: a write that fails may still have taken the segments' index.
	g.mu.Lock()
	if last.last > g.compacted.revision {
		g.compacted = mark{last.last, last.closed}
	}
	g.mu.Unlock()
	writes := []store.Record{progressRecord(j.checkpoint, j.Inventory.compacted, j.Events.compacted)}
	var bytes int64
	for _, s := range dropped {
		writes = append(writes, store.Record{Table: g.index, Key: revisionKey(s.first)})
		bytes += s.bytes
	}
	if err := j.writeAside(ctx, writes...); err != nil {
		return err
	}
	g.mu.Lock()
	g.segments, g.bytes = slices.Delete(g.segments, 0, len(dropped)), g.bytes-bytes
	g.mu.Unlock()
	if err := j.store.Compact(ctx, revisions(g.table, 0, last.last)); err != nil || g != j.Inventory {
		return err
	}
	return j.dropUnusedMachines(ctx)
}

// dropUnusedMachines deletes those that no node has, at present or in a kept version.
func (j *Journal) dropUnusedMachines(ctx context.Context) error {
	var writes []store.Record
	for id, nodes := range j.machines {
		if nodes == 0 && len(j.Inventory.find(hardwareSubject(id[:]), 0, j.revision)) == 0 {
			writes = append(writes, store.Record{Table: tableCurrent, Key: hardwareKey(id)})
			delete(j.machines, id)
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return j.writeAside(ctx, writes...)
}
