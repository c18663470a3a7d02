package journal

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
	"github.com/topoplace/topoplace/store/memory"
)

// ErrNotEmpty refuses to restore over a store that has been used.
var ErrNotEmpty = errors.New("the store is not empty")

// Restore copies a store of any format, which it leaves as it is, into an empty
// one. The copy has a new epoch and is paused. One batch writes it all, so that
// an interrupted restore cannot leave a copy that grants.
func Restore(ctx context.Context, from, into store.Store, actor string) (epoch string, err error) {
	if _, err := into.Load(ctx, func(store.Record) error { return ErrNotEmpty }); err != nil {
		return "", err
	}
	draft := memory.New()
	if err := copyStore(ctx, from, draft); err != nil {
		return "", err
	}
	var state State
	j, err := Open(ctx, draft, Options{}, &state)
	if err != nil {
		return "", err
	}
	next := Epoch{ID: newEpochID(), Paused: true}
	restored := &Change{Revision: j.revision + 1, Time: time.Now(), Actor: actor, Cause: CauseRestored, Record: next, Before: state.Epoch()}
	if err := j.Append(ctx, []*Change{restored}); err != nil {
		return "", err
	}
	return next.ID, copyStore(ctx, draft, into)
}

func copyStore(ctx context.Context, from, into store.Store) error {
	var records []store.Record
	revision, err := from.Load(ctx, func(r store.Record) error {
		records = append(records, r.Clone())
		return nil
	})
	if err != nil {
		return err
	}
	return into.Append(ctx, store.Batch{Revision: revision, Writes: records})
}

// WriteBackup writes a backup that has every change appended before the call. The writer must not be slow.
func (j *Journal) WriteBackup(ctx context.Context, to io.Writer) error {
	_, err := backup.Write(ctx, to, j.store)
	return err
}
