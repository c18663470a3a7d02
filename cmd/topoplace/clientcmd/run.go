package clientcmd

import (
	"cmp"
	"errors"
	"io/fs"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/service/agent/enforce/wrapper"
)

// A shell's statuses for a program that cannot be run, and for one that is not there.
const (
	exitNotRunnable = 126
	exitNoProgram   = 127
)

// fleetOnlyFlags are the workload flags that mean nothing for one process on one machine.
var fleetOnlyFlags = []string{"filename", "count", "min-count", "spares", "within", "slices", "selector", "strategy"}

// Run returns the command "topoplace run".
func Run(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command on this machine, pinned to CPUs, memory and GPUs of its own",
		Long: `Reserve on this machine, run the command pinned to what was granted, and release
afterwards. Signals and the exit status pass through. The machine needs an agent.`,
		Example: `  topoplace run --cpu 8 --memory 32Gi --gpu 1 -- python train.py
  topoplace run --wait --cpu 16 --alignment single-numa-node -- make -j16`,
		Args: cobra.MinimumNArgs(1),
	}
	workload := addWorkloadFlags(cmd)
	c, f := &wrapper.Command{}, cmd.Flags()
	f.SetInterspersed(false) // The command's flags are its own, even without "--".
	f.BoolVar(&c.Wait, "wait", false, "wait in line for room, and wait for the server")
	f.DurationVar(&c.WaitTimeout, "wait-timeout", 0, "wait, but for at most this long")
	f.BoolVar(&c.Preempt, "preempt", false, "wait, and ask work of lower priority to leave")
	f.DurationVar(&c.TimeLimit, "time-limit", 0, "stop the command after this long; short work can start sooner")
	f.StringVar(&c.Name, "name", "", "the reservation's `name`, or NAMESPACE/NAME (default: made from the command's)")
	f.BoolVar(&c.NoCgroup, "no-cgroup", false, "stay in the caller's cgroup, even where a new one could be made")
	cli.AddNodeFlag(a, cmd, &c.Node)
	quiet := f.BoolP("quiet", "q", false, "do not say what is reserved and enforced")
	for _, name := range fleetOnlyFlags {
		f.Lookup(name).Hidden = true
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(checkRunFlags(cmd, workload), checkTimeLimit(f, c.TimeLimit)); err != nil {
			return err
		}
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		c.Client, err = a.Client()
		if err != nil {
			return err
		}
		c.Namespace, c.Name = cutNamespace(c.Name, in.Namespace)
		c.Workload, c.Wait = in.Workload, c.Wait || c.WaitTimeout > 0 || c.Preempt
		c.Args, c.Stdin, c.Stdout, c.Stderr = args, a.Stdin, a.Stdout, a.Stderr
		c.Warn = func(text string) { a.Warn(text) }
		c.Inform = func(text string) {
			if !*quiet {
				a.Notef("%s", text)
			}
		}
		return runOutcome(c.Run(cmd.Context()))
	}
	return cmd
}

func checkRunFlags(cmd *cobra.Command, workload *workloadFlags) error {
	for _, name := range fleetOnlyFlags {
		if cmd.Flags().Changed(name) {
			return cli.UsageErrorf("--%s does not apply to run, which starts one command on this machine", name)
		}
	}
	if resources, err := workload.quantities(); err == nil && len(resources) == 0 {
		return cli.UsageErrorf("say what the command needs, with --cpu, --memory, --gpu or --resource")
	}
	return nil
}

func runOutcome(status int, err error) error {
	_, unstarted := errors.AsType[*wrapper.StartError](err)
	_, busy := errors.AsType[*wrapper.BusyError](err)
	switch {
	case busy:
		return &cli.ExitError{Status: cli.ExitNoFit, Err: err}
	case unstarted && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist)):
		return &cli.ExitError{Status: exitNoProgram, Err: err}
	case unstarted:
		return &cli.ExitError{Status: exitNotRunnable, Err: err}
	case status != 0:
		return &cli.ExitError{Status: status}
	default:
		return err
	}
}
