package ledger

import (
	"context"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// journal is the ledger's view of its store. Readers use its store and logs;
// the rest is the committer's.
type journal struct {
	store             store.Store
	inventory, events *changeLog

	revision, checkpoint int64
	// unsaved has what the next checkpoint must write to tableCurrent, by key.
	unsaved map[string]unsavedRecord
	// machines counts the current nodes of each stored machine.
	machines map[fleet.Digest]int
	demand   demand
}

type unsavedRecord struct {
	// value is nil for a record that has ended.
	value []byte
	// fresh is set where tableCurrent lacks the key, so that an ending needs no write.
	fresh bool
}

func newJournal(s store.Store, o Options) *journal {
	return &journal{
		store:     s,
		inventory: &changeLog{table: tableInventory, index: tableInventoryIndex, retention: o.Inventory},
		events:    &changeLog{table: tableEvents, index: tableEventsIndex, retention: o.Events},
		unsaved:   map[string]unsavedRecord{}, machines: map[fleet.Digest]int{},
		demand: demand{tally: map[string]fleet.Demand{}},
	}
}

func (j *journal) logs() []*changeLog { return []*changeLog{j.inventory, j.events} }

func (j *journal) logOf(c *change) *changeLog {
	if _, isNode := c.record.(*nodeRecord); isNode {
		return j.inventory
	}
	return j.events
}

// commit appends changes to the logs. After an error the journal must be loaded again.
func (j *journal) commit(ctx context.Context, changes []*change) error {
	var m marshaller
	entries := make([]entry, len(changes))
	writes := make([]store.Record, len(changes))
	for i, c := range changes {
		encoded := c.encode(&m)
		writes[i] = store.Record{Table: j.logOf(c).table, Key: revisionKey(c.revision), Value: m.bytes(encoded)}
		entries[i] = entry{encoded, c.revision, len(writes[i].Value)}
	}
	for i, c := range changes {
		if c.request != nil {
			writes = append(writes, store.Record{Table: tableRequests, Key: writes[i].Key, Value: m.bytes(&stored.Request{
				Id: c.request.id[:], Content: c.request.content[:], Time: nanos(c.time), Uid: c.request.uid,
			})})
		}
		if h := j.countMachines(c); h != nil {
			writes = append(writes, store.Record{Table: tableCurrent, Key: hardwareKey(h.id), Value: m.bytes(h.encode())})
		}
	}
	if m.err != nil {
		return m.err
	}
	last := changes[len(changes)-1].revision
	if err := j.store.Append(ctx, store.Batch{Expect: j.revision, Revision: last, Writes: writes}); err != nil {
		return err
	}
	for i, c := range changes {
		j.note(c, entries[i], &m)
	}
	return m.err
}

// countMachines returns the machine of a node's change, if it is not yet stored.
func (j *journal) countMachines(c *change) (missing *hardware) {
	if n, ok := c.prior().(*nodeRecord); ok && n.hardware != nil {
		j.machines[n.hardware.id]--
	}
	if n, ok := c.record.(*nodeRecord); ok && n.hardware != nil && !c.deleted {
		if _, isStored := j.machines[n.hardware.id]; !isStored {
			missing = n.hardware
		}
		j.machines[n.hardware.id]++
	}
	return missing
}

// note takes a durable change into the index, and into what the next checkpoint saves.
func (j *journal) note(c *change, e entry, m *marshaller) {
	j.revision = c.revision
	j.logOf(c).add(c, e.size)
	j.demand.learn(c.lesson)
	for _, groups := range e.GetMemoryGroups() {
		var pending unsavedRecord
		if len(groups.GetGroups()) > 0 {
			pending.value = m.bytes(groups)
		}
		j.unsaved[string(currentKey(stored.Kind_KIND_MEMORY_GROUPS, groups.GetNode()))] = pending
	}
	if c.record == nil {
		return
	}
	pending, known := j.unsaved[string(e.GetKey())]
	switch {
	case !c.deleted:
		j.unsaved[string(e.GetKey())] = unsavedRecord{e.GetRecord(), pending.fresh || !known && c.before == nil}
	case pending.fresh:
		delete(j.unsaved, string(e.GetKey()))
	default:
		j.unsaved[string(e.GetKey())] = unsavedRecord{}
	}
}
