package clientcmd

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/slurm"
)

// Slurm returns the command "topoplace slurm".
func Slurm(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "slurm",
		Short: "Configure Slurm, submit jobs to it, and record what it gives them",
		Long: `Work with a Slurm cluster. topoplace chooses a job's nodes. Slurm picks the cores
and GPUs on them, and topoplace records what it picked.`,
	}
	return withSubcommands(cmd, newSlurmConfigCommand(a), newSlurmSubmitCommand(a), newSlurmHookCommand(a), newSlurmSyncCommand(a))
}

func newSyncer(a *cli.App, c *client.Client) *slurm.Syncer {
	return &slurm.Syncer{Client: c, Namespace: a.Namespace(), Log: slog.New(slog.NewTextHandler(a.Stderr, nil))}
}

func newSlurmHookCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hook",
		Short: "Record the job that is starting, or release the one that has ended",
		Long: `Bring the reservation of the job $SLURM_JOB_ID up to date. Slurm calls this through
the script deploy/slurm/topoplace-hook, which keeps a failure from reaching the job.`,
		Args: cobra.NoArgs,
	}
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		id := a.Getenv("SLURM_JOB_ID")
		if _, err := strconv.ParseUint(id, 10, 32); err != nil {
			return cli.UsageErrorf("SLURM_JOB_ID is %q, not a job id; this command is for PrologSlurmctld and EpilogSlurmctld", id)
		}
		return newSyncer(a, c).Hook(ctx, id)
	})
	return cmd
}

func newSlurmSyncCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync",
		Short: "Keep the ledger in step with Slurm's queue",
		Long: `Do what the hooks cannot: renew the holds of waiting jobs, release those of jobs
cancelled before they started, and catch up after an outage. Run it beside
slurmctld, as SlurmUser.`,
		Args: cobra.NoArgs,
	}
	interval := cmd.Flags().Duration("interval", 15*time.Second, "the time between looks at the queue")
	once := cmd.Flags().Bool("once", false, "look once and exit")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		if *interval <= 0 {
			return cli.UsageErrorf("--interval must be more than zero")
		}
		syncer := newSyncer(a, c)
		if *once {
			return syncer.Sync(ctx)
		}
		return syncForever(ctx, a, syncer, *interval)
	})
	return cmd
}

// syncForever logs a failure when it begins and when it ends, not at every interval.
func syncForever(ctx context.Context, a *cli.App, syncer *slurm.Syncer, interval time.Duration) error {
	for last := "starting"; ; {
		err, failure := syncer.Sync(ctx), ""
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Being told to stop is how it ends.
		case errors.Is(err, slurm.ErrUnprivileged):
			return err
		case err != nil:
			failure = a.Explain(err)
			if failure != last {
				syncer.Log.Warn("not in step with Slurm", "why", failure)
			}
		case last != "":
			syncer.Log.Info("in step with Slurm")
		}
		last = failure
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}
