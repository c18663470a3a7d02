package main

import (
	"context"
	"errors"
	"fmt"
	"os/user"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/bolt"
	"github.com/topoplace/topoplace/store/etcd"
)

func init() {
	register(newRestoreCommand)
	register(newResumeCommand)
}

func newRestoreCommand(a *app) *cobra.Command {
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
			return usageErrorf("%w", err)
		case config != nil:
			return a.restore(ctx, args[0], "etcd under "+config.Prefix, func() (store.Store, error) { return etcd.Open(ctx, *config) })
		case *data == "":
			return usageErrorf("say where to restore to, with --data or --etcd")
		}
		return a.restore(ctx, args[0], *data, func() (store.Store, error) { return bolt.Open(*data) })
	}
	return cmd
}

// restore opens the target last, so that a bad backup leaves nothing behind.
func (a *app) restore(ctx context.Context, path, target string, openTarget func() (store.Store, error)) error {
	from, err := a.openCopy(path)
	if errors.Is(err, bolt.ErrSpoiltHeader) {
		a.warn(fileLabel(path) + ": " + bolt.ErrSpoiltHeader.Error())
		from, err = bolt.Salvage(storeFolder(path))
	}
	if err != nil {
		return err
	}
	defer from.Close()
	found, err := ledger.Verify(ctx, from)
	if err != nil {
		return fmt.Errorf("%s: %w", fileLabel(path), err)
	}
	a.warn(firstProblems(found)...)
	into, err := openTarget()
	if errors.Is(err, store.ErrDamaged) {
		return usageErrorf("%s holds a damaged store, which is left alone: restore to another place", target)
	}
	if err != nil {
		return err
	}
	epoch, err := ledger.Restore(ctx, from, into, localCaller())
	if err = errors.Join(err, into.Close()); errors.Is(err, ledger.ErrNotEmpty) {
		return usageErrorf("%s already holds a store, which is left alone: restore to another place", target)
	}
	if err != nil {
		return fmt.Errorf("restoring to %s: %w", target, err)
	}
	found.Epoch, found.Paused = epoch, true
	a.printFindings(from, found)
	a.printf("\nRestored to %s. Start the server, account for the jobs placed since, and then run 'topoplace resume'.\n", printable(target))
	return nil
}

func localCaller() ledger.Caller {
	if me, err := user.Current(); err == nil {
		return ledger.Caller{Name: me.Username}
	}
	return ledger.Caller{Name: ledger.SystemActor}
}

func newResumeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "Let a restored server grant again",
		Long: `Let a restored server grant again. It knows nothing of reservations made after the
backup, so first make sure that those jobs have ended or have been recorded again.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			before, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
			if err != nil {
				return err
			}
			resumed, err := c.Resume(ctx, &pb.ResumeRequest{})
			switch {
			case err != nil:
				return err
			case before.GetPaused():
				a.printf("Resumed at revision %d.\n", resumed.GetRevision())
			default:
				a.printf("The server was not paused.\n")
			}
			return nil
		}),
	}
}
