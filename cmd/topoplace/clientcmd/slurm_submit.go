package clientcmd

import (
	"context"
	"errors"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/slurm"
)

// nonSlurmFlags are the workload flags that sbatch cannot be made to follow.
var nonSlurmFlags = []string{
	"filename", "resource", "min-count", "pair", "device-selector", "whole-l3", "cpu-kind", "memory-kind", "linked-devices", "device-memory",
	"cache-ways", "reclaimable", "spares",
}

func newSlurmSubmitCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit [flags] [--] [SBATCH-OPTION...] SCRIPT [ARG...]",
		Short: "Reserve nodes and submit a job to them with sbatch",
		Long: `Reserve a place and submit a job to its nodes with sbatch. Each member is one node.
Slurm picks the cores and GPUs there, and the hooks record its choice.

Options for sbatch follow "--". Its output and exit status pass through. The exit
status is 3 if the job does not fit, and nothing is submitted then.`,
		Example: `  topoplace slurm submit --cpu 8 --memory 32Gi --gpu 1 train.sh
  topoplace slurm submit --wait --count 4 --within rack --cpu 16 --memory 64Gi -- --time 2:00:00 train.sh`,
	}
	workload := addWorkloadFlags(cmd)
	s, f := &slurm.Submission{}, cmd.Flags()
	f.SetInterspersed(false)
	f.IntVar(&s.TasksPerNode, "tasks-per-node", 1, "the `number` of tasks that share each node's CPUs")
	f.BoolVar(&s.Wait, "wait", false, "wait in line for room, and wait for the server, before submitting")
	f.DurationVar(&s.WaitTimeout, "wait-timeout", 0, "wait, but for at most this long")
	f.DurationVar(&s.HoldTTL, "hold-ttl", slurm.DefaultHoldTTL, "how long the place outlasts the last look by 'topoplace slurm sync'")
	f.Lookup("whole-cores").Hidden = true // It always holds.
	for _, name := range nonSlurmFlags {
		f.Lookup(name).Hidden = true
	}
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		if err := checkSlurmSubmitFlags(workload, s); err != nil {
			return err
		}
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		s.Client, s.Namespace, s.Workload, s.Wait = c, in.Namespace, in.Workload, s.Wait || s.WaitTimeout > 0
		s.Args, s.Stdin, s.Stdout, s.Stderr = args, a.Stdin, a.Stdout, a.Stderr
		s.Inform, s.Warn = func(text string) { a.Notef("%s", text) }, func(text string) { a.Warn(text) }
		err = s.Submit(ctx)
		// sbatch has given its own reason.
		if failed, ok := errors.AsType[*exec.ExitError](err); ok && failed.ExitCode() > 0 {
			return &cli.ExitError{Status: failed.ExitCode()}
		}
		return err
	})
	return cmd
}

func checkSlurmSubmitFlags(workload *workloadFlags, s *slurm.Submission) error {
	for _, name := range nonSlurmFlags {
		if workload.flags.Changed(name) {
			return cli.UsageErrorf("--%s does not apply to Slurm, which takes a number of nodes with equal CPUs, memory and GPUs", name)
		}
	}
	switch {
	case workload.cpu == "" || workload.memory == "":
		return cli.UsageErrorf("say what the job needs on each node, with --cpu and --memory")
	case s.HoldTTL <= 0:
		return cli.UsageErrorf("--hold-ttl must be more than zero")
	}
	return nil
}
