// Package clientcmd has the commands that people use on a fleet: they place
// workloads, look at the ledger and change it. All but simulate and why call a server.
package clientcmd

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

// Place returns the command "topoplace place".
func Place(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "place",
		Short: "Say where a workload would go, or why it would not",
		Long: `Say where a workload would go, or why it would not. Nothing is held.

The exit status is 0 if it fits, 3 if it does not, and 4 if the search gave up.`,
		Example: `  topoplace place --cpu 8 --memory 32Gi --gpu 2 --alignment single-numa-node
  topoplace place --cpu 16 --gpu 4 --count 8 --within rack
  topoplace place -f pod.yaml --explain
  topoplace place -f job.yaml --add 16:gpu-7:rack=r9
  helm template ./chart | topoplace place -f -`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	workload, format := addWorkloadFlags(cmd), cli.AddOutputFlag(cmd)
	request := &pb.PlaceRequest{}
	flags := cmd.Flags()
	flags.BoolVar(&request.Explain, "explain", false, "give every node's verdict on the first member")
	flags.Int32Var(&request.Candidates, "candidates", 0, "list this `number` of the best nodes, with their scores")
	flags.StringSliceVar(&request.Nodes, "nodes", nil, "consider only the nodes of these `names`")
	flags.BoolVar(&request.Preempt, "preempt", false, "if nothing fits, name reservations of lower priority whose release makes room")
	whatIf := addWhatIfFlags(cmd)
	cli.CompleteFlagWith(cmd, "nodes", a.CompleteNodes)

	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		request.Workload, request.Namespace, request.Name = in.Workload, in.Namespace, in.Name
		request.TimeLimit = convert.DurationProto(in.TimeLimit)
		request.WhatIf, request.WhatIfKubelet, err = whatIf.read(a)
		if err != nil {
			return err
		}
		answer, err := c.Place(ctx, request)
		if err != nil {
			return err
		}
		a.Warn(answer.GetWarnings()...)
		answer.Warnings = slices.Concat(in.Warnings, answer.GetWarnings())
		if err := a.Print(*format, answer, func() {
			view := memberView(ctx, c, *format, in.Workload, answer.GetMembers())
			view.LabelAdded(request.GetWhatIf(), answer.GetWhatIf())
			a.PrintWhatIf(request, answer.GetWhatIf(), *format, func() { a.PrintPlacement(answer, request.GetPreempt(), view) })
		}); err != nil || answer.GetFits() {
			return err
		}
		return noFitExit(answer.GetNoFit())
	})
	return cmd
}

func noFitExit(noFit *pb.NoFit) error {
	if noFit.GetGaveUp() {
		return &cli.ExitError{Status: cli.ExitGaveUp}
	}
	return &cli.ExitError{Status: cli.ExitNoFit}
}
