package history_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store/backup"
)

func TestStalledBackupsHoldUpNothingAndAreBounded(t *testing.T) {
	spool := t.TempDir()
	r := NewWith(t, api.BackendOptions{History: history.Options{SpoolFolders: []string{filepath.Join(spool, "missing"), spool}}})
	r.Run("node a1")
	var stall func(left int)
	stall = func(left int) {
		if left == 0 {
			r.Refused(r.Backup(r.Ctx, nil), ledger.ReasonOverloaded)
			r.Run("reserve job | cpu=2\nrestart") // Closing bbolt would wait for a read that was still open.
			return
		}
		r.OK(r.Backup(r.Ctx, func(file io.Reader) error {
			stall(left - 1)
			Equal(t, "the revision", Must(backup.Check(file)).Revision, 1)
			return nil
		}))
	}
	first := r.History
	stall(history.MaxBackups)
	Equal(t, "backups sent", first.Backups(), history.MaxBackups)
	Equal(t, "files left behind", len(Must(os.ReadDir(spool))), 0)
}
