package ledger

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// A checkpoint is due when the tail reaches any of these. They bound the replay
// at start-up, and the pause that one step of upkeep puts between two commits.
const (
	checkpointChanges = 2048
	checkpointBytes   = 2 << 20
	checkpointAge     = time.Hour
	// History is dropped a segment at a time, so a segment is at most this part of what is kept.
	segmentsPerRetention = 8
)

func (j *journal) checkpointDue(now time.Time) bool {
	return j.revision-j.checkpoint >= checkpointChanges || j.inventory.tailFull(now) || j.events.tailFull(now)
}

func (g *changeLog) tailFull(now time.Time) bool {
	return g.tail.first != 0 && (g.tail.bytes >= min(checkpointBytes, g.retention.Bytes/segmentsPerRetention) ||
		now.Sub(g.tail.opened) >= min(checkpointAge, g.retention.Age/segmentsPerRetention))
}

// expired returns the oldest segments that are past the retention, as many as one step drops.
func (g *changeLog) expired(now time.Time) []*segment {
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

func (j *journal) upkeepDue(now time.Time) bool {
	return j.checkpointDue(now) || len(j.inventory.expired(now))+len(j.events.expired(now)) > 0
}

// logStep is what one step of upkeep does to a log.
type logStep struct {
	*changeLog
	sealed  *segment
	dropped []*segment
	// floor is how far the log is compacted afterwards.
	floor mark
}

func (g *changeLog) plan(now time.Time, seal bool) logStep {
	step := logStep{changeLog: g, dropped: g.expired(now), floor: g.compacted}
	if n := len(step.dropped); n > 0 {
		step.floor = mark{step.dropped[n-1].last, step.dropped[n-1].closed}
	}
	if seal && g.tail.first != 0 {
		step.sealed = new(g.tail)
		step.sealed.entries = slices.Clone(g.tail.entries)
		slices.Sort(step.sealed.entries)
	}
	return step
}

func (s logStep) writes(m *marshaller) (writes []store.Record) {
	for _, old := range s.dropped {
		writes = append(writes, store.Record{Table: s.index, Key: revisionKey(old.first)})
	}
	if in := s.sealed; in != nil {
		value := m.bytes(&stored.Segment{Last: in.last, Time: nanos(in.closed), Bytes: in.bytes, Entries: in.entries})
		writes = append(writes, store.Record{Table: s.index, Key: revisionKey(in.first), Value: value})
	}
	return writes
}

func (s logStep) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, old := range s.dropped {
		s.bytes -= old.bytes
	}
	s.segments, s.compacted = slices.Delete(s.segments, 0, len(s.dropped)), s.floor
	if s.sealed != nil {
		s.segments, s.tail = append(s.segments, s.sealed), segment{}
	}
}

// upkeep makes a checkpoint if one is due, and drops some expired history.
// Whether or not a failed step reached the disk, taking it again is safe.
func (j *journal) upkeep(ctx context.Context, now time.Time) error {
	var m marshaller
	var writes []store.Record
	checkpoint, due := j.checkpoint, j.checkpointDue(now)
	if due {
		checkpoint, writes = j.revision, j.unsavedWrites()
		if j.demand.unsaved {
			writes = append(writes, store.Record{Table: tableCurrent, Key: demandKey, Value: m.bytes(j.demand.encode(&m))})
		}
	}
	inventory, events := j.inventory.plan(now, due), j.events.plan(now, due)
	progress := &stored.Progress{Checkpoint: checkpoint, InventoryCompacted: inventory.floor.encode(), EventsCompacted: events.floor.encode()}
	writes = slices.Concat(writes, inventory.writes(&m), events.writes(&m),
		[]store.Record{{Table: tableProgress, Key: progressKey, Value: m.bytes(progress)}})
	if m.err != nil {
		return m.err
	}
	if err := j.appendAside(ctx, writes...); err != nil {
		for key, r := range j.unsaved {
			j.unsaved[key] = unsavedRecord{value: r.value}
		}
		return err
	}
	if j.checkpoint = checkpoint; due {
		clear(j.unsaved)
		j.demand.unsaved = false
	}
	inventory.finish()
	events.finish()
	for _, step := range []logStep{inventory, events} {
		if len(step.dropped) == 0 {
			continue
		}
		if err := j.store.Compact(ctx, store.Range{Table: step.table, To: revisionKey(step.floor.revision + 1)}); err != nil {
			return err
		}
	}
	if len(inventory.dropped) > 0 {
		return j.dropUnusedMachines(ctx)
	}
	return nil
}

// appendAside makes writes that are no change to the state, and take no revision.
func (j *journal) appendAside(ctx context.Context, writes ...store.Record) error {
	return j.store.Append(ctx, store.Batch{Expect: j.revision, Revision: j.revision, Writes: writes})
}

func (j *journal) unsavedWrites() []store.Record {
	writes := make([]store.Record, 0, len(j.unsaved))
	for _, key := range slices.Sorted(maps.Keys(j.unsaved)) {
		writes = append(writes, store.Record{Table: tableCurrent, Key: []byte(key), Value: j.unsaved[key].value})
	}
	return writes
}

// dropUnusedMachines deletes those that no node has, at present or in a kept version.
func (j *journal) dropUnusedMachines(ctx context.Context) error {
	var writes []store.Record
	for id, users := range j.machines {
		if users == 0 && len(j.inventory.find(hardwareSubject(id), 0, j.revision)) == 0 {
			writes = append(writes, store.Record{Table: tableCurrent, Key: hardwareKey(id)})
			delete(j.machines, id)
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return j.appendAside(ctx, writes...)
}
