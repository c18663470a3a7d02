package clientcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/store/backup"
)

// Backup returns the command "topoplace backup".
func Backup(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a consistent copy of a running server's store",
		Long: `Save a consistent copy of a running server's store, or write it to standard output
with "-". The file gets its name only once it is whole, checked and on disk. It
replaces an earlier backup of that name, and no other kind of file.`,
		Example: `  topoplace backup topoplace-$(date +%F).backup
  topoplace backup - | gzip > topoplace.backup.gz`,
		Args: cobra.ExactArgs(1),
		RunE: a.Online(func(ctx context.Context, c *client.Client, args []string) (err error) {
			var info backup.Info
			fetch := func(w io.Writer) (err error) {
				info, err = fetchBackup(ctx, a, c, w)
				return err
			}
			switch path := args[0]; {
			case path != "-":
				err = saveBackup(path, fetch)
			case output.IsTerminal(a.Stdout):
				err = cli.UsageErrorf("a backup is not text: name a file, or redirect the output")
			default:
				err = fetch(a.Stdout)
			}
			if err == nil {
				a.Notef("Backed up revision %d, in %d records.", info.Revision, info.Records)
			}
			return err
		}),
	}
}

// fetchBackup checks the backup as it passes.
func fetchBackup(ctx context.Context, a *cli.App, c *client.Client, w io.Writer) (backup.Info, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.OpenBackup(ctx)
	if err != nil {
		return backup.Info{}, err
	}
	stalled := &cli.ExitError{Status: cli.ExitUnavailable, Err: fmt.Errorf("the server at %s sent nothing for %s", a.Connection.Server, a.Connection.Timeout)}
	if a.Connection.Timeout > 0 {
		stream = timeoutReader{stream, a.Connection.Timeout, func() { cancel(stalled) }}
	}
	info, err := backup.Check(io.TeeReader(stream, w))
	if err != nil && errors.Is(context.Cause(ctx), stalled) {
		err = stalled
	}
	return info, err
}

// timeoutReader calls onTimeout when one read takes too long.
type timeoutReader struct {
	io.Reader
	timeout   time.Duration
	onTimeout func()
}

func (r timeoutReader) Read(into []byte) (int, error) {
	defer time.AfterFunc(r.timeout, r.onTimeout).Stop()
	return r.Reader.Read(into)
}

func saveBackup(path string, fetch func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := checkReplaceable(path); err != nil {
		return cli.UsageErrorf("%w", err)
	}
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return cli.UsageErrorf("cannot write in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	defer draft.Cleanup() //nolint:errcheck // A draft that is left behind does no harm.
	if err := fetch(draft); err != nil {
		return err
	}
	if err := draft.CloseAtomicallyReplace(); err != nil {
		return err
	}
	// The new name is durable only once its folder is synced, which renameio leaves to its caller.
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// checkReplaceable refuses any file but an earlier backup, so that a mistyped name cannot destroy the store itself.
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
