package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/store/backup"
)

func init() {
	register(newBackupCommand)
	serveOptions = append(serveOptions, spoolFlag)
}

func spoolFlag(_ *app, cmd *cobra.Command, config *server.Config) func() error {
	folder := cmd.Flags().String("backup-spool", "",
		"the `folder` that a backup is copied to before it is sent (default: the temporary folder, or --data if that is read-only)")
	return func() error {
		// The data folder comes last, since a copy that filled its disk would fail commits.
		config.Ledger.SpoolFolders = []string{os.TempDir(), config.Data}
		if *folder == "" {
			return nil
		}
		config.Ledger.SpoolFolders = []string{*folder}
		if info, err := os.Stat(*folder); err != nil || !info.IsDir() {
			return fleet.Invalid("--backup-spool", "%q is not a folder", *folder)
		}
		return nil
	}
}

func newBackupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a consistent copy of a running server's store",
		Long: `Save a consistent copy of a running server's store, or write it to standard output
with "-". The file gets its name only once it is whole, checked and on disk. It
replaces an earlier backup of that name, and no other kind of file.`,
		Example: `  topoplace backup topoplace-$(date +%F).backup
  topoplace backup - | gzip > topoplace.backup.gz`,
		Args: cobra.ExactArgs(1),
		RunE: a.online(func(ctx context.Context, c *client.Client, args []string) (err error) {
			var info backup.Info
			fetch := func(w io.Writer) (err error) {
				info, err = a.fetchBackup(ctx, c, w)
				return err
			}
			switch path := args[0]; {
			case path != "-":
				err = saveBackup(path, fetch)
			case isTerminal(a.stdout):
				err = usageErrorf("a backup is not text: name a file, or redirect the output")
			default:
				err = fetch(a.stdout)
			}
			if err == nil {
				a.notef("Backed up revision %d, in %d records.", info.Revision, info.Records)
			}
			return err
		}),
	}
}

// fetchBackup checks the backup as it passes.
func (a *app) fetchBackup(ctx context.Context, c *client.Client, w io.Writer) (backup.Info, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.OpenBackup(ctx)
	if err != nil {
		return backup.Info{}, err
	}
	stalled := &exitError{status: exitUnavailable, err: fmt.Errorf("the server at %s sent nothing for %s", a.connection.Server, a.connection.Timeout)}
	if a.connection.Timeout > 0 {
		stream = impatientReader{stream, a.connection.Timeout, func() { cancel(stalled) }}
	}
	info, err := backup.Check(io.TeeReader(stream, w))
	if err != nil && errors.Is(context.Cause(ctx), stalled) {
		err = stalled
	}
	return info, err
}

// impatientReader calls giveUp when one read takes too long.
type impatientReader struct {
	io.Reader
	patience time.Duration
	giveUp   func()
}

func (r impatientReader) Read(into []byte) (int, error) {
	defer time.AfterFunc(r.patience, r.giveUp).Stop()
	return r.Reader.Read(into)
}

func saveBackup(path string, fetch func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := checkReplaceable(path); err != nil {
		return usageErrorf("%w", err)
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return usageErrorf("cannot write in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	if err := fetch(draft); err != nil {
		return errors.Join(err, draft.Close())
	}
	if err := errors.Join(draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// checkReplaceable keeps a slip of the hand from costing a file, such as the store itself.
func checkReplaceable(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf(`%s is not a plain file: name one, or give "-" for standard output`, path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, int64(len(backup.Magic))))
	if err == nil && len(start) > 0 && string(start) != backup.Magic {
		return fmt.Errorf("%s exists and is not a backup, so it is left alone", path)
	}
	return err
}
