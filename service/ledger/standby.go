package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

const (
	// maxStandbyLag is how far behind a standby may be before the checkpoint is the shorter way.
	maxStandbyLag = 1 << 15
	// maxStandbyWords bounds what a decoder remembers of records that may be long gone.
	maxStandbyWords = 1 << 18
)

var errDiverged = errors.New("the store's history is not the one that was followed")

// Standby keeps the current records of a store decoded while another process
// writes it, so that Open has only the newest changes left to read. Its zero
// value is empty. It is not safe for concurrent use.
type Standby struct {
	decoder *decoder
	// records is keyed as tableCurrent is. It is nil while the standby is empty.
	records map[string]record
	groups  map[string]fleet.MemoryGroups
	// revision is that of the last change taken, and stamp its time, which tells it from one of another epoch.
	revision, stamp int64
}

// Revision returns how far the standby has followed.
func (b *Standby) Revision() int64 { return b.revision }

// Follow catches up with a store, which must not change meanwhile.
func (b *Standby) Follow(ctx context.Context, s store.Store) error {
	upTo, err := s.Revision(ctx)
	if err != nil {
		return err
	}
	if b.records != nil && b.revision <= upTo && upTo-b.revision <= maxStandbyLag {
		if len(b.decoder.words) > maxStandbyWords {
			b.forget()
		}
		b.decoder.store = s
		if err := b.advance(ctx, upTo); !errors.Is(err, errDiverged) {
			return err
		}
	}
	*b = Standby{decoder: newDecoder(s), records: map[string]record{}, groups: map[string]fleet.MemoryGroups{}}
	if err = b.readCheckpoint(ctx); err == nil {
		err = b.advance(ctx, upTo)
	}
	if err != nil {
		*b = Standby{}
	}
	return err
}

func (b *Standby) forget() {
	b.decoder = newDecoder(b.decoder.store)
	for _, r := range b.records {
		if n, ok := r.(*nodeRecord); ok && n.hardware != nil {
			b.decoder.hardware[n.hardware.id] = n.hardware
		}
	}
}

func (b *Standby) readCheckpoint(ctx context.Context) error {
	s := b.decoder.store
	var progress stored.Progress
	if _, err := readRecord(ctx, s, tableProgress, progressKey, &progress); err != nil {
		return err
	}
	b.revision = progress.GetCheckpoint()
	// Nodes are decoded after the scan, because they read their machines from the store.
	var nodes []store.Record
	err := s.Scan(ctx, store.Range{Table: tableCurrent}, func(r store.Record) error {
		switch kindOf(r.Key) {
		case stored.Kind_KIND_HARDWARE, stored.Kind_KIND_DEMAND:
			return nil
		case stored.Kind_KIND_NODE:
			nodes = append(nodes, store.Record{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
			return nil
		case stored.Kind_KIND_MEMORY_GROUPS:
			var in stored.MemoryGroups
			err := unmarshal(r.Value, &in)
			b.keepGroups(&in)
			return err
		}
		return b.keep(ctx, r.Key, r.Value)
	})
	for _, r := range nodes {
		if err == nil {
			err = b.keep(ctx, r.Key, r.Value)
		}
	}
	return err
}

func (b *Standby) keep(ctx context.Context, key, value []byte) error {
	decoded, err := b.decoder.record(ctx, kindOf(key), value)
	if err == nil {
		b.records[string(key)] = decoded
	}
	return err
}

func (b *Standby) keepGroups(in *stored.MemoryGroups) {
	if b.groups[in.GetNode()] = b.decoder.groups(in); len(in.GetGroups()) == 0 {
		delete(b.groups, in.GetNode())
	}
}

// advance reads the last change that it has taken again, to see that the store still has the same history.
func (b *Standby) advance(ctx context.Context, upTo int64) error {
	entries, err := readEntries(ctx, b.decoder.store, b.revision-1, upTo, newJournal(nil, Options{}).logs()...)
	if err != nil {
		return err
	}
	if len(entries) > 0 && entries[0].revision == b.revision {
		if b.stamp != 0 && b.stamp != entries[0].GetTime() {
			return errDiverged
		}
		b.stamp, entries = entries[0].GetTime(), entries[1:]
	} else if err := b.checkEpoch(ctx); err != nil {
		return err
	}
	for _, e := range entries {
		if e.revision != b.revision+1 {
			break
		}
		if err := b.take(ctx, e); err != nil {
			return err
		}
	}
	if b.revision != upTo {
		return fmt.Errorf("%w: change %d is missing", errDiverged, b.revision+1)
	}
	return nil
}

// checkEpoch is for when that change is compacted. The checkpoint is then past it, and tells the epoch.
func (b *Standby) checkEpoch(ctx context.Context) error {
	key := keyOf(new(identity))
	var in stored.Identity
	if _, err := readRecord(ctx, b.decoder.store, tableCurrent, key, &in); err != nil {
		return err
	}
	var epoch string
	if known, ok := b.records[string(key)].(*identity); ok {
		epoch = known.epoch
	}
	if epoch != in.GetEpoch() {
		return errDiverged
	}
	return nil
}

func (b *Standby) take(ctx context.Context, e entry) error {
	switch {
	case e.GetDeleted():
		delete(b.records, string(e.GetKey()))
	case len(e.GetRecord()) > 0:
		if err := b.keep(ctx, e.GetKey(), e.GetRecord()); err != nil {
			return err
		}
	}
	for _, groups := range e.GetMemoryGroups() {
		b.keepGroups(groups)
	}
	b.revision, b.stamp = e.revision, e.GetTime()
	return nil
}

// adopt takes the place of readCurrent, and leaves the standby empty.
func (l *loader) adopt(ctx context.Context, b *Standby) error {
	if err := b.Follow(ctx, l.store); err != nil {
		return err
	}
	records := b.records
	l.decoder, l.groups, *b = b.decoder, b.groups, Standby{}
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if err := l.takeRecord(records[key]); err != nil {
			return err
		}
	}
	machines := store.Range{Table: tableCurrent, From: currentKey(stored.Kind_KIND_HARDWARE, ""), To: currentKey(stored.Kind_KIND_HARDWARE+1, "")}
	return l.store.Scan(ctx, machines, func(r store.Record) error { return l.take(ctx, r) })
}
