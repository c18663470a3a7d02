package clientcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/client"
)

// Capacity returns the command "topoplace capacity".
func Capacity(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capacity [NODE]",
		Short: "Count how many more of a workload fit, or show what is stranded",
		Long: `With a workload, capacity counts its slots: how many more fit now, how many free
totals alone would promise, and the difference, which is fragmentation.

Without one, it shows what is allocated, free and stranded. Stranded is the part
of what is free that the fleet's recent workloads could not use.`,
		Example: `  topoplace capacity --gpu 4 --cpu 32 --alignment single-numa-node --by rack
  topoplace capacity --gpu 8 --add 20:gpu-7
  topoplace capacity --without rack=r4
  topoplace capacity --by rack
  topoplace capacity --by socket -l rack=r1
  topoplace capacity gpu-7`,
		Args: cobra.MaximumNArgs(1),
	}
	workload := addWorkloadFlags(cmd)
	by := cmd.Flags().String("by", "", "break down by node, socket or any node `label`; without a workload also by numa")
	cli.CompleteFlag(cmd, "by", "node", "socket", "numa", "rack")
	whatIfFlags, format := addWhatIfFlags(cmd), cli.AddOutputFlag(cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		whatIf, kubelet, err := whatIfFlags.read(a)
		if err != nil {
			return err
		}
		// A selector alone picks nodes, and describes no workload.
		selectorFlag := cmd.Flags().Lookup("selector")
		selectorFlag.Changed = false
		if !workload.given() {
			request := &pb.GetFragmentationRequest{LabelSelector: workload.selector, Node: strings.Join(args, ""), WhatIf: whatIf, WhatIfKubelet: kubelet}
			return showFragmentation(ctx, a, c, request, *by, *format)
		}
		if len(args) > 0 {
			return cli.UsageErrorf("a workload's slots are not counted for one node by name: use --by node, or a selector with -l")
		}
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		return showSlots(ctx, a, c, &pb.GetCapacityRequest{Workload: in.Workload, Namespace: in.Namespace, By: *by, WhatIf: whatIf, WhatIfKubelet: kubelet}, *format)
	})
	return cmd
}

func showSlots(ctx context.Context, a *cli.App, c *client.Client, request *pb.GetCapacityRequest, format output.Format) error {
	if request.By == "numa" {
		return cli.UsageErrorf("slots are broken down by node, socket or a node label, not by numa")
	}
	reply, err := c.GetCapacity(ctx, request)
	if err != nil {
		return err
	}
	return a.Print(format, reply, func() {
		a.Warn(reply.Warnings...)
		t := output.NewTable(strings.ToUpper(output.Printable(cmp.Or(request.By, "scope"))), "SLOTS", "BY TOTALS", "FRAGMENTED", "EXACT")
		row := func(name string, slots, byTotals int32, exact string) {
			t.Row(name, output.Decimal(slots), output.Decimal(byTotals), output.Decimal(max(0, byTotals-slots)), exact)
		}
		exact := map[bool]string{true: "yes", false: "no"}[reply.GetExact()]
		for _, d := range reply.Domains {
			row(d.Name, d.GetSlots(), d.GetSlotsByTotals(), exact)
		}
		row("(fleet)", reply.GetSlots(), reply.GetSlotsByTotals(), exact)
		a.PrintWhatIf(request, reply.GetWhatIf(), format, func() {
			t.Write(a.Stdout)
			a.PrintSlotChange(reply)
		})
	})
}

func showFragmentation(ctx context.Context, a *cli.App, c *client.Client, request *pb.GetFragmentationRequest, by string, format output.Format) error {
	if by == "" && request.Node != "" {
		by = "numa"
	}
	if !slices.Contains([]string{"", "node", "socket", "numa"}, by) {
		request.By = by
	}
	reply, err := fetchFragmentation(ctx, c, request, by != request.By || !format.ForPeople())
	if err != nil {
		return err
	}
	a.Warn(reply.Warnings...)
	if len(reply.Domains) == 1 && reply.Domains[0].Name == capacity.NoDomain {
		a.Warn(fmt.Sprintf("no node has the label %q", by))
	}
	table := func() {
		switch {
		case len(reply.Domains) > 0:
			output.DomainUseTable(reply, by).Write(a.Stdout)
		case len(reply.Total) > 0:
			output.FragmentationTable(reply, by).Write(a.Stdout)
		case reply.GetWhatIf().GetRemovedNodes() > 0:
			a.Notef("No node is left.")
		case request.LabelSelector != "":
			a.Notef("No node matches %s.", output.Printable(request.LabelSelector))
		default:
			a.Notef("No nodes found. Report one with 'topoplace agent'.")
		}
	}
	return a.Print(format, reply, func() { a.PrintWhatIf(request, reply.GetWhatIf(), format, table) })
}

// fetchFragmentation returns the totals, and if asked every page of nodes.
func fetchFragmentation(ctx context.Context, c *client.Client, request *pb.GetFragmentationRequest, withNodes bool) (*pb.GetFragmentationResponse, error) {
	if !withNodes {
		request.PageSize = 1
	}
	all, err := c.GetFragmentation(ctx, request)
	if err != nil {
		return nil, err
	}
	for withNodes && all.NextPageToken != "" {
		request.PageToken = all.NextPageToken
		page, err := c.GetFragmentation(ctx, request)
		if err != nil {
			return nil, err
		}
		all.Nodes, all.NextPageToken = append(all.Nodes, page.Nodes...), page.NextPageToken
	}
	return all, nil
}
