package journal

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// Options configure a journal. Every zero field has a default.
type Options struct {
	// Inventory bounds the history of nodes, and Events that of all else.
	Inventory, Events Retention
}

// The defaults.
const (
	DefaultRetentionAge   = 30 * 24 * time.Hour
	DefaultInventoryBytes = 64 << 20
	DefaultEventBytes     = 256 << 20
)

func (r Retention) or(bytes int64) Retention {
	return Retention{Age: cmp.Or(r.Age, DefaultRetentionAge), Bytes: cmp.Or(r.Bytes, bytes)}
}

// Journal writes changes to a store, and reads them back.
type Journal struct {
	store store.Store
	// There are two logs, so that busy schedulers do not push out the record of a hardware change.
	Inventory, Events *Log

	// The rest is the writer's own.
	revision, checkpoint int64
	// checkpointFailed is set while the store may have a later checkpoint than that one.
	checkpointFailed bool
	// unsaved has what the next checkpoint must write to tableCurrent, by key.
	unsaved    map[string]unsavedRecord
	tombstones tombstones
	// reservations counts the live ones.
	reservations int
	// machines counts the current nodes of each stored machine.
	machines map[fleet.Digest]int
	demand   demand
	// savedGrants is demand.grants as of the last checkpoint. Zero is unknown.
	savedGrants int64
}

type unsavedRecord struct {
	// Record is nil once it has ended.
	Record
	// fresh is set where tableCurrent lacks the key, so that an ending needs no write.
	fresh bool
	// tombstone is set where the ended record stays in tableCurrent for now.
	tombstone bool
}

// Open reads a store, which nothing else may write to from then on, and leaves
// its records in state. state may be empty, or a standby's that has followed the store.
// An older format is migrated first, and a new store gets its epoch.
func Open(ctx context.Context, s store.Store, options Options, state *State) (*Journal, error) {
	j, err := newJournal(ctx, s, options)
	if err == nil {
		err = j.load(ctx, state)
	}
	if err != nil {
		return nil, fmt.Errorf("loading the store: %w", err)
	}
	return j, nil
}

// newJournal reads how far the store has come and its indexes, and migrates it if need be.
func newJournal(ctx context.Context, s store.Store, o Options) (*Journal, error) {
	revision, errRevision := s.Revision(ctx)
	progress, errProgress := readProgress(ctx, s)
	j := &Journal{
		store: s, revision: revision, checkpoint: progress.GetCheckpoint(),
		unsaved: map[string]unsavedRecord{}, machines: map[fleet.Digest]int{},
		Inventory: &Log{
			table: tableInventory, index: tableInventoryIndex, retention: o.Inventory.or(DefaultInventoryBytes),
			compacted: decodeMark(progress.GetInventoryCompacted()),
		},
		Events: &Log{
			table: tableEvents, index: tableEventsIndex, retention: o.Events.or(DefaultEventBytes),
			compacted: decodeMark(progress.GetEventsCompacted()),
		},
	}
	if err := cmp.Or(errRevision, errProgress, j.Inventory.readIndex(ctx, s), j.Events.readIndex(ctx, s)); err != nil {
		return nil, err
	}
	if progress.GetFormat() < store.FormatVersion {
		if err := j.migrate(ctx); err != nil {
			return nil, fmt.Errorf("migrating it to format %d: %w", store.FormatVersion, err)
		}
	}
	return j, nil
}

func (j *Journal) load(ctx context.Context, state *State) error {
	if err := state.Follow(ctx, j.store); err != nil {
		return err
	}
	if err := j.ensureEpoch(ctx, state); err != nil {
		return err
	}
	j.demand = newDemand(state.Learning())
	for e, err := range merge(ctx, j.store, j.checkpoint, j.revision, loadPageBytes, tableInventory, tableEvents) {
		if err != nil {
			return err
		}
		j.logOf(e).add(e)
		if key := string(e.change.GetKey()); key != "" {
			j.unsaved[key] = unsavedRecord{Record: state.records[key]}
		}
		for _, w := range e.change.GetWrites() {
			j.unsaved[string(w.GetKey())] = unsavedRecord{Record: state.records[string(w.GetKey())]}
		}
	}
	for range All[Reservation](state) {
		j.reservations++
	}
	ended, err := readTombstones(ctx, j.store)
	if err := cmp.Or(err, j.readMachines(ctx, state)); err != nil {
		return err
	}
	j.tombstones.waiting = ended
	// These were separate reads, and the previous writer may still have been finishing.
	revision, err := j.store.Revision(ctx)
	if err == nil && (revision != j.revision || revision != state.revision) {
		return fmt.Errorf("%w: it went from %d to %d meanwhile", store.ErrConflict, j.revision, revision)
	}
	return err
}

func (j *Journal) ensureEpoch(ctx context.Context, state *State) error {
	switch {
	case state.Epoch().ID != "":
		return nil
	case j.revision > 0:
		return damaged("it has no epoch")
	}
	first := Epoch{ID: newEpochID()}
	state.records[first.key()] = first
	return j.writeAside(ctx, store.Record{Table: tableCurrent, Key: []byte(first.key()), Value: new(marshaller).bytes(first.encode())})
}

func (j *Journal) readMachines(ctx context.Context, state *State) error {
	keys := store.Range{Table: tableCurrent, From: []byte{byte(stored.Kind_KIND_HARDWARE)}, To: []byte{byte(stored.Kind_KIND_HARDWARE + 1)}}
	err := j.store.Scan(ctx, keys, func(r store.Record) error {
		j.machines[digestFrom(r.Key[1:])] = 0
		return nil
	})
	for n := range All[*Node](state) {
		if n.Report != nil {
			j.machines[n.Hardware]++
		}
	}
	return err
}

// Logs returns both logs.
func (j *Journal) Logs() []*Log { return []*Log{j.Inventory, j.Events} }

func (j *Journal) logOf(e Entry) *Log {
	if e.IsNode() {
		return j.Inventory
	}
	return j.Events
}

// Revision returns that of the last change appended. It is for the writer alone.
func (j *Journal) Revision() int64 { return j.revision }

// Append stores consecutive changes, all or none, and returns once they are on
// disk. After an error the journal must be opened again.
func (j *Journal) Append(ctx context.Context, changes []*Change) error {
	var m marshaller
	var others []store.Record
	entries := make([]Entry, len(changes))
	writes := make([]store.Record, len(changes))
	for i, c := range changes {
		encoded := c.encode(&m)
		others = append(others, j.countMachines(c, encoded, &m)...)
		if c.Request != nil {
			others = append(others, c.Request.record(c, &m))
		}
		value := m.bytes(encoded)
		entries[i] = newEntry(c.Revision, encoded, value)
		writes[i] = store.Record{Table: j.logOf(entries[i]).table, Key: revisionKey(c.Revision), Value: value}
	}
	if m.err != nil {
		return m.err
	}
	last := changes[len(changes)-1].Revision
	if err := j.store.Append(ctx, store.Batch{Expect: j.revision, Revision: last, Writes: append(writes, others...)}); err != nil {
		return err
	}
	j.revision = last
	for i, c := range changes {
		j.logOf(entries[i]).add(entries[i])
		j.demand.add(c.Demand)
		if c.Record != nil {
			j.noteUnsaved(Write{c.Record, c.Deleted}, c.Before == nil)
		}
		for _, w := range c.Writes {
			j.noteUnsaved(w, false)
		}
	}
	return nil
}

// countMachines follows a change to a node, and returns its machine's record if that is not yet stored.
// A machine that no node has any more is kept for history alone, so the change is charged for its size.
func (j *Journal) countMachines(c *Change, encoded *stored.Change, m *marshaller) (missing []store.Record) {
	if n, ok := c.Record.(*Node); ok && n.Report != nil && !c.Deleted {
		if _, isStored := j.machines[n.Hardware]; !isStored {
			value := m.bytes(convert.MachineProto(&n.Machine.Hardware))
			missing = []store.Record{{Table: tableCurrent, Key: hardwareKey(n.Hardware), Value: value}}
		}
		j.machines[n.Hardware]++
	}
	if n, ok := c.Prior().(*Node); ok && n.Report != nil {
		j.machines[n.Hardware]--
		if j.machines[n.Hardware] == 0 {
			encoded.RetiredBytes = int64(proto.Size(convert.MachineProto(&n.Machine.Hardware)))
		}
	}
	return missing
}

func (j *Journal) noteUnsaved(w Write, created bool) {
	key := w.key()
	pending, known := j.unsaved[key]
	r, isReservation := w.Record.(Reservation)
	switch {
	case !w.Deleted:
		j.unsaved[key] = unsavedRecord{Record: w.Record, fresh: pending.fresh || !known && created}
	case pending.fresh:
		delete(j.unsaved, key)
	default:
		j.unsaved[key] = unsavedRecord{tombstone: isReservation && getsTombstone(r.Reservation)}
	}
	switch {
	case isReservation && w.Deleted:
		j.reservations--
	case isReservation && created:
		j.reservations++
	}
}

// Sync makes an empty commit. Once it has succeeded, all that can be read from the store is on disk.
func (j *Journal) Sync(ctx context.Context) error { return j.writeAside(ctx) }

// writeAside makes writes that are no change to the state, and take no revision.
func (j *Journal) writeAside(ctx context.Context, writes ...store.Record) error {
	return j.store.Append(ctx, store.Batch{Expect: j.revision, Revision: j.revision, Writes: writes})
}
