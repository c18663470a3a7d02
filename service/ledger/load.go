package ledger

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// loader builds the state from a store, exactly as it was recorded.
type loader struct {
	*decoder
	state   *state
	journal *journal
	// Nodes are decoded after the scan, because they read their machines from the store.
	nodes   [][]byte
	decoded []*nodeRecord
	members map[string][]*fleet.Member
	groups  map[string]fleet.MemoryGroups
	holds   []*fleet.Reservation
}

// load returns all of a store's state or none. It gives an empty store its epoch.
func load(ctx context.Context, s store.Store, o Options) (*state, *journal, error) {
	l := &loader{
		decoder: newDecoder(s), state: newState(o.Levels), journal: newJournal(s, o),
		members: map[string][]*fleet.Member{}, groups: map[string]fleet.MemoryGroups{},
	}
	current := l.readCurrent
	if o.Standby != nil {
		current = func(ctx context.Context) error { return l.adopt(ctx, o.Standby) }
	}
	for _, step := range []func(context.Context) error{
		l.readIndexes, l.readDemand, l.replayTail, current, l.readIdentity, l.buildFleet, l.readRequests, l.readEnded, l.checkUnchanged,
	} {
		if err := step(ctx); err != nil {
			return nil, nil, fmt.Errorf("loading the store: %w", err)
		}
	}
	l.startClocks()
	return l.state, l.journal, nil
}

func (l *loader) readIndexes(ctx context.Context) (err error) {
	if l.state.revision, err = l.store.Revision(ctx); err != nil {
		return err
	}
	var progress stored.Progress
	if _, err := readRecord(ctx, l.store, tableProgress, progressKey, &progress); err != nil {
		return err
	}
	j := l.journal
	j.revision, j.checkpoint = progress.GetCheckpoint(), progress.GetCheckpoint()
	j.inventory.compacted, j.events.compacted = decodeMark(progress.GetInventoryCompacted()), decodeMark(progress.GetEventsCompacted())
	for _, g := range j.logs() {
		if err := l.store.Scan(ctx, store.Range{Table: g.index}, func(r store.Record) error {
			var in stored.Segment
			err := unmarshal(r.Value, &in)
			g.bytes += in.GetBytes()
			g.segments = append(g.segments, &segment{
				first: keyRevision(r.Key), last: in.GetLast(), closed: timeFrom(in.GetTime()), bytes: in.GetBytes(), entries: in.GetEntries(),
			})
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) replayTail(ctx context.Context) error {
	j := l.journal
	entries, err := readEntries(ctx, l.store, j.checkpoint, l.state.revision, j.logs()...)
	if err != nil {
		return err
	}
	var m marshaller
	for _, e := range entries {
		if e.revision != j.revision+1 {
			break
		}
		c, err := l.change(ctx, e)
		if err != nil {
			return err
		}
		j.note(c, e, &m)
	}
	if j.revision != l.state.revision {
		return damaged("it is at revision %d, but its changes end at %d", l.state.revision, j.revision)
	}
	return m.err
}

// readCurrent reads the checkpoint, overlaid with the tail.
func (l *loader) readCurrent(ctx context.Context) error {
	unsaved := l.journal.unsaved
	if err := l.store.Scan(ctx, store.Range{Table: tableCurrent}, func(r store.Record) error {
		if _, superseded := unsaved[string(r.Key)]; superseded {
			return nil
		}
		return l.take(ctx, r)
	}); err != nil {
		return err
	}
	for _, r := range l.journal.unsavedWrites() {
		if r.Value == nil {
			continue
		}
		if err := l.take(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) take(ctx context.Context, r store.Record) error {
	switch kindOf(r.Key) {
	case stored.Kind_KIND_HARDWARE:
		l.journal.machines[digestFrom(r.Key[1:])] = 0
		return nil
	case stored.Kind_KIND_NODE:
		l.nodes = append(l.nodes, bytes.Clone(r.Value))
		return nil
	case stored.Kind_KIND_DEMAND:
		return nil // It was read before the tail, which builds on it.
	case stored.Kind_KIND_MEMORY_GROUPS:
		var in stored.MemoryGroups
		err := unmarshal(r.Value, &in)
		l.groups[in.GetNode()] = l.decoder.groups(&in)
		return err
	}
	decoded, err := l.record(ctx, kindOf(r.Key), r.Value)
	if err != nil {
		return err
	}
	return l.takeRecord(decoded)
}

func (l *loader) takeRecord(decoded record) error {
	switch r := decoded.(type) {
	case *nodeRecord:
		l.decoded = append(l.decoded, r)
	case *fleet.Reservation:
		return l.takeReservation(r)
	case *namespace:
		l.state.keepNamespace(r)
	case *fleet.Quota:
		l.state.quotas[r.Namespace] = r
	case *identity:
		l.state.identity = r
	}
	return nil
}

func (l *loader) takeReservation(r *fleet.Reservation) error {
	if _, twice := l.state.reservations.ReplaceOrInsert(r); twice {
		return damaged("reservation %s is recorded twice", r.Key)
	}
	l.state.account(r, +1)
	for _, m := range r.Members {
		l.members[m.Node] = append(l.members[m.Node], m)
	}
	if r.State == fleet.Held {
		l.holds = append(l.holds, r)
	}
	return nil
}

func (l *loader) readIdentity(ctx context.Context) error {
	switch {
	case l.state.identity != nil:
		return nil
	case l.state.revision > 0:
		return damaged("it has no epoch")
	}
	first := &identity{epoch: newEpoch()}
	l.state.identity = first
	return l.journal.appendAside(ctx, store.Record{Table: tableCurrent, Key: keyOf(first), Value: new(marshaller).bytes(first.encode())})
}

func (l *loader) buildFleet(ctx context.Context) error {
	s := l.state
	for _, value := range l.nodes {
		n, err := l.node(ctx, value)
		if err != nil {
			return err
		}
		l.decoded = append(l.decoded, n)
	}
	for _, n := range l.decoded {
		s.nodes.ReplaceOrInsert(n)
		s.fleet.Put(fleet.NewNodeState(n.Node, l.members[n.name], l.groups[n.name]))
		delete(l.members, n.name)
		if s.useHardware(n.hardware, +1); n.hardware != nil {
			l.journal.machines[n.hardware.id]++
		}
	}
	maps.Copy(s.orphans, l.members)
	s.fleet.SetLearning(l.journal.demand.learning())
	return nil
}

func (l *loader) readRequests(ctx context.Context) error {
	return l.store.Scan(ctx, store.Range{Table: tableRequests}, func(r store.Record) error {
		var in stored.Request
		err := unmarshal(r.Value, &in)
		l.state.requests[digestFrom(in.GetId())] = keyRevision(r.Key)
		return err
	})
}

func (l *loader) readEnded(ctx context.Context) error {
	s := l.state
	entries, err := readEntries(ctx, l.store, max(0, s.revision-windowRevisions), s.revision, l.journal.events)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.GetDeleted() && kindOf(e.GetKey()) == stored.Kind_KIND_RESERVATION {
			r, err := l.reservation(e.GetRecord())
			if err != nil {
				return err
			}
			s.ended.add(r)
		}
	}
	return nil
}

// checkUnchanged guards the separate reads against a writer that was still finishing.
func (l *loader) checkUnchanged(ctx context.Context) error {
	revision, err := l.store.Revision(ctx)
	if err == nil && revision != l.state.revision {
		return fmt.Errorf("%w: it went from %d to %d meanwhile", store.ErrConflict, l.state.revision, revision)
	}
	return err
}

// startClocks gives every hold, heartbeat and toleration a full interval.
func (l *loader) startClocks() {
	l.state.start = time.Now()
	t := &txn{state: l.state, now: l.state.start}
	for _, r := range l.holds {
		t.startHold(r)
	}
	t.nodes.Ascend(func(n *nodeRecord) bool {
		t.trackNode(n.Node)
		t.heard(n.Node)
		if v := t.vitals[n.name]; len(v.tainted) > 0 {
			t.alarms.set(&v.eviction, 0)
		}
		return true
	})
}
