package clientcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Defrag returns the command "topoplace defrag".
func Defrag(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "defrag",
		Short: "List the moves that would open slots for a workload, or have them made",
		Long: `defrag gives a short ordered list of moves after which a workload has the slots
asked for. Each move is valid after the ones before it and keeps the moved
workload's rules. Unmovable workloads and holds stay where they are.

Without --apply it changes nothing. With it, each destination is held, the owners
are asked to move, and the room that opens is kept for the workload or waiter.
The exit status is 3 if the plan falls short; such a plan is not applied.`,
		Example: `  topoplace defrag --gpu 4 --slots 3
  topoplace defrag --gpu 4 --cpu 32 --alignment single-numa-node
  topoplace defrag -f job.yaml --apply
  topoplace defrag --apply --for research/large`,
		Args: cobra.NoArgs,
	}
	workload := addWorkloadFlags(cmd)
	request := &pb.PlanRepackRequest{}
	cmd.Flags().Int32Var(&request.Slots, "slots", 1, "how many slots there should be afterwards")
	cmd.Flags().Int32Var(&request.MaxMoves, "max-moves", 0, "the most moves (default 20)")
	whatIf, format := addWhatIfFlags(cmd), cli.AddOutputFlag(cmd)
	apply := addApplyFlags(a, cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		if request.Slots < 1 {
			return cli.UsageErrorf("--slots must be at least 1")
		}
		if err := apply.check(); err != nil {
			return err
		}
		if apply.given() {
			return apply.run(ctx, a, c, workload, request, *format)
		}
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		request.Workload, request.Namespace = in.Workload, in.Namespace
		request.WhatIf, request.WhatIfKubelet, err = whatIf.read(a)
		if err != nil {
			return err
		}
		plan, err := c.PlanRepack(ctx, request)
		if err != nil {
			return err
		}
		a.Warn(plan.GetWarnings()...)
		if err := a.Print(*format, plan, func() {
			a.PrintWhatIf(request, plan.GetWhatIf(), *format, func() { a.PrintRepackPlan(plan, request.Slots) })
		}); err != nil || plan.GetComplete() {
			return err
		}
		return &cli.ExitError{Status: cli.ExitNoFit}
	})
	return cmd
}
