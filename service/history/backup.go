package history

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/topoplace/topoplace/service/ledger"
)

// MaxBackups bounds the backups in progress, each of which is a copy of the store on disk.
const MaxBackups = 4

// Backup lets send read a backup that has every change acknowledged before the
// call. It is copied to a local file first, so send may take as long as it likes.
func (h *History) Backup(ctx context.Context, send func(io.Reader) error) error {
	defer h.backups.running.Add(-1)
	if h.backups.running.Add(1) > MaxBackups {
		return ledger.Errorf(ledger.ReasonOverloaded, "%d backups are in progress already", MaxBackups)
	}
	spool, err := createSpool(h.options.SpoolFolders)
	if err != nil {
		return ledger.Errorf(ledger.ReasonNotReady, "the server has nowhere to copy its store to: %v", err)
	}
	// Without a name, the file goes with the process however that ends. Some systems keep an open file's.
	if os.Remove(spool.Name()) != nil {
		defer os.Remove(spool.Name())
	}
	defer spool.Close()
	err = h.ledger.Journal().WriteBackup(ctx, spool)
	if err == nil {
		_, err = spool.Seek(0, io.SeekStart)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return ledger.Errorf(ledger.ReasonNotReady, "the server could not copy its store: %v", err)
	}
	err = send(spool)
	if err == nil {
		h.backups.sent.Add(1)
	}
	return err
}

// Backups counts those that were sent whole since the ledger was opened.
func (h *History) Backups() int64 { return h.backups.sent.Load() }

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
