package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/kubeletconfig"
	"github.com/topoplace/topoplace/service/client"
)

func init() { register(newPlaceCommand) }

func newPlaceCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "place",
		Short: "Say where a workload would go, or why it would not",
		Long: `Say where a workload would go, or why it would not. Nothing is held.

The exit status is 0 if it fits, 3 if it does not, and 4 if the search gave up.`,
		Example: `  topoplace place --cpu 8 --memory 32Gi --gpu 2 --alignment single-numa-node
  topoplace place --cpu 16 --gpu 4 --count 8 --within rack
  topoplace place -f pod.yaml --explain
  helm template ./chart | topoplace place -f -`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	workload, format := addWorkloadFlags(cmd), addOutputFlag(cmd)
	request := &pb.PlaceRequest{}
	flags := cmd.Flags()
	flags.BoolVar(&request.Explain, "explain", false, "give every node's verdict on the first member")
	flags.Int32Var(&request.Candidates, "candidates", 0, "list this `number` of the best nodes, with their scores")
	flags.StringSliceVar(&request.Nodes, "nodes", nil, "consider only the nodes of these `names`")
	flags.BoolVar(&request.Preempt, "preempt", false, "if nothing fits, name reservations of lower priority whose release makes room")
	kubeletConfig := flags.String("kubelet-config", "", "answer as if every machine were empty and its kubelet had this configuration `file`")
	dropIns := flags.String("kubelet-config-dir", "", "a `folder` of drop-in files to lay over --kubelet-config")
	completeFlagWith(cmd, "nodes", a.completeNodes)

	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, _ []string) error {
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		request.Workload, request.Namespace = in.Workload, in.Namespace
		if request.WhatIfKubelet, err = a.readWhatIfKubelet(*kubeletConfig, *dropIns); err != nil {
			return err
		}
		answer, err := c.Place(ctx, request)
		if err != nil {
			return err
		}
		a.warn(answer.GetWarnings()...)
		answer.Warnings = slices.Concat(in.Warnings, answer.GetWarnings())
		if err := a.print(*format, answer, func() { a.printPlacement(answer, request.GetPreempt()) }); err != nil || answer.GetFits() {
			return err
		}
		return noFitExit(answer.GetNoFit())
	})
	return cmd
}

func (a *app) readWhatIfKubelet(path, dropIns string) (*pb.KubeletSettings, error) {
	if path == "" && dropIns == "" {
		return nil, nil
	}
	settings, warnings, err := kubeletconfig.Load(path, dropIns)
	if err != nil {
		return nil, usageErrorf("--kubelet-config: %w", err)
	}
	a.warn(warnings...)
	return settings, nil
}

func (a *app) printPlacement(answer *pb.PlaceResponse, preempt bool) {
	switch {
	case answer.GetFits() && len(answer.GetMembers()) == 0:
		a.printf("The workload has no members, so it needs no room.\n")
	case answer.GetFits():
		a.printMembers(answer.GetMembers())
	default:
		a.printf("The workload %s\n", noFitSentence(answer.GetNoFit()))
	}
	victims := newTable("NAMESPACE", "NAME", "UID")
	for _, victim := range answer.GetVictims() {
		victims.row(victim.GetNamespace(), victim.GetName(), victim.GetUid())
	}
	a.printSection("It would fit in place of (see 'topoplace reserve --replace')", victims)
	if preempt && !answer.GetFits() && len(answer.GetVictims()) == 0 {
		a.printf("\nNo reservations of lower priority were found whose release makes room.\n")
	}
	a.printSection("Best nodes (lower is better)", candidateTable(answer.GetCandidates()))
	a.printSection("Nodes", verdictTable(answer.GetNodes()))
}
