package ledger

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
)

// MaxBackups bounds the backups in progress, each of which is a copy of the store on disk.
const MaxBackups = 4

// Backup lets send read a backup that has every change acknowledged before the
// call. It is copied to a local file first, so send may take as long as it likes.
func (l *Ledger) Backup(ctx context.Context, send func(io.Reader) error) error {
	defer l.backups.running.Add(-1)
	if l.backups.running.Add(1) > MaxBackups {
		return refuse(ReasonOverloaded, "%d backups are in progress already", MaxBackups)
	}
	spool, err := createSpool(l.options.SpoolFolders)
	if err != nil {
		return refuse(ReasonNotReady, "the server has nowhere to copy its store to: %v", err)
	}
	// Without a name, the file goes with the process however that ends. Some systems keep an open file's.
	if os.Remove(spool.Name()) != nil {
		defer os.Remove(spool.Name())
	}
	defer spool.Close()
	if _, err = backup.Write(ctx, spool, l.store); err == nil {
		_, err = spool.Seek(0, io.SeekStart)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return refuse(ReasonNotReady, "the server could not copy its store: %v", err)
	}
	if err = send(spool); err == nil {
		l.backups.sent.Add(1)
	}
	return err
}

// Backups counts those that were sent whole since the ledger was opened.
func (l *Ledger) Backups() int64 { return l.backups.sent.Load() }

func createSpool(folders []string) (_ *os.File, failures error) {
	for _, folder := range folders {
		file, err := os.CreateTemp(folder, "topoplace-backup-*")
		if err == nil {
			return file, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

// ErrNotEmpty refuses to restore over a store that has been used.
var ErrNotEmpty = errors.New("the store is not empty")

// Restore copies a store, which it leaves as it is, into an empty one. The copy
// has a new epoch and is paused until Resume. One batch writes it all, so that
// an interrupted restore cannot leave a copy that grants.
func Restore(ctx context.Context, from, into store.Store, by Caller) (epoch string, err error) {
	if _, err := into.Load(ctx, func(store.Record) error { return ErrNotEmpty }); err != nil {
		return "", err
	}
	copied := &draft{Store: from}
	loaded, j, err := load(ctx, copied, Options{}.withDefaults())
	if err != nil {
		return "", err
	}
	if _, err := from.Load(ctx, func(r store.Record) error {
		copied.writes = append(copied.writes, r.Clone())
		return nil
	}); err != nil {
		return "", err
	}
	t := &txn{state: loaded, by: by, now: time.Now()}
	t.setIdentity(&identity{epoch: newEpoch(), paused: true}, CauseRestored)
	if err := j.commit(ctx, t.changes); err != nil {
		return "", err
	}
	return t.identity.epoch, into.Append(ctx, store.Batch{Revision: t.revision, Writes: copied.writes})
}

// draft reads a store, and keeps to itself what is appended.
type draft struct {
	store.Store
	writes []store.Record
}

func (d *draft) Append(_ context.Context, batch store.Batch) error {
	d.writes = append(d.writes, batch.Writes...)
	return nil
}
