package servercmd

import (
	"context"
	"errors"
	"fmt"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/bolt"
	"github.com/topoplace/topoplace/store/etcd"
)

// Restore returns the command "topoplace restore".
func Restore(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore BACKUP|FOLDER (--data FOLDER | --etcd ENDPOINTS)",
		Short: "Make a new store from a backup, with no server running",
		Long: `Make a new store from a backup, or from the data folder of a stopped server. The new
store must be empty. It gets a new epoch, and grants nothing until 'topoplace resume',
because jobs that were placed after the backup may still be running.`,
		Example: `  topoplace restore monday.backup --data /var/lib/topoplace
  topoplace restore monday.backup --etcd etcd-1:2379,etcd-2:2379,etcd-3:2379`,
		Args: cobra.ExactArgs(1),
	}
	data := cmd.Flags().String("data", "", "the `folder` of the new store, created if need be")
	inEtcd := etcdFlags(cmd, "restore into the etcd at these `endpoints`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		switch config, err := inEtcd(); {
		case err != nil:
			return cli.UsageErrorf("%w", err)
		case config != nil:
			return restore(ctx, a, args[0], "etcd under "+config.Prefix, func() (store.Store, error) { return etcd.Open(ctx, *config) })
		case *data == "":
			return cli.UsageErrorf("say where to restore to, with --data or --etcd")
		}
		return restore(ctx, a, args[0], *data, func() (store.Store, error) { return bolt.Open(*data) })
	}
	return cmd
}

// restore opens the target last, so that a bad backup leaves nothing behind.
func restore(ctx context.Context, a *cli.App, path, target string, openTarget func() (store.Store, error)) error {
	from, err := openCopy(a, path)
	if errors.Is(err, bolt.ErrSpoiltHeader) {
		a.Warn(cli.FileLabel(path) + ": " + bolt.ErrSpoiltHeader.Error())
		from, err = bolt.Salvage(storeFolder(path))
	}
	if err != nil {
		return err
	}
	defer from.Close()
	found, err := journal.Verify(ctx, from)
	if err != nil {
		return fmt.Errorf("%s: %w", cli.FileLabel(path), err)
	}
	a.Warn(firstProblems(found)...)
	into, err := openTarget()
	if errors.Is(err, store.ErrDamaged) {
		return cli.UsageErrorf("%s holds a damaged store, which is left alone: restore to another place", target)
	}
	if err != nil {
		return err
	}
	epoch, err := journal.Restore(ctx, from, into, localUser())
	err = errors.Join(err, into.Close())
	if errors.Is(err, journal.ErrNotEmpty) {
		return cli.UsageErrorf("%s already holds a store, which is left alone: restore to another place", target)
	}
	if err != nil {
		return fmt.Errorf("restoring to %s: %w", target, err)
	}
	found.Epoch = journal.Epoch{ID: epoch, Paused: true}
	printFindings(a, from, found)
	a.Printf("\nRestored to %s. Start the server, account for the jobs placed since, and then run 'topoplace resume'.\n", output.Printable(target))
	return nil
}

func localUser() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ledger.SystemActor
}
