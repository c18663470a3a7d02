package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

func init() { register(newCapacityCommand) }

func newCapacityCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capacity [NODE]",
		Short: "Count how many more of a workload fit, or show what is stranded",
		Long: `With a workload, capacity counts its slots: how many more fit now, how many free
totals alone would promise, and the difference, which is fragmentation.

Without one, it shows what is allocated, free and stranded. Stranded is the part
of what is free that the fleet's recent workloads could not use.`,
		Example: `  topoplace capacity --gpu 4 --cpu 32 --alignment single-numa-node --by rack
  topoplace capacity
  topoplace capacity --by socket -l rack=r1
  topoplace capacity gpu-7`,
		Args: cobra.MaximumNArgs(1),
	}
	workload := addWorkloadFlags(cmd)
	by := cmd.Flags().String("by", "", "break down by node or socket; with a workload also by any node `label`, without one also by numa")
	completeFlag(cmd, "by", "node", "socket", "numa", "rack")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A selector alone picks nodes, and describes no workload.
		selectorFlag := cmd.Flags().Lookup("selector")
		selectorFlag.Changed = false
		if !workload.given() {
			request := &pb.GetFragmentationRequest{LabelSelector: workload.selector, Node: strings.Join(args, "")}
			return a.showFragmentation(cmd.Context(), request, *by, *format)
		}
		if len(args) > 0 {
			return usageErrorf("a workload's slots are not counted for one node by name: use --by node, or a selector with -l")
		}
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		return a.showSlots(cmd.Context(), &pb.GetCapacityRequest{Workload: in.Workload, Namespace: in.Namespace, By: *by}, *format)
	}
	return cmd
}

func (a *app) showSlots(ctx context.Context, request *pb.GetCapacityRequest, format outputFormat) error {
	if request.By == "numa" {
		return usageErrorf("slots are broken down by node, socket or a node label, not by numa")
	}
	c, err := a.Client()
	if err != nil {
		return err
	}
	reply, err := c.GetCapacity(ctx, request)
	if err != nil {
		return err
	}
	return a.print(format, reply, func() {
		a.warn(reply.Warnings...)
		t := newTable(strings.ToUpper(printable(cmp.Or(request.By, "scope"))), "SLOTS", "BY TOTALS", "FRAGMENTED", "EXACT")
		row := func(name string, slots, byTotals int32, exact string) {
			t.row(name, decimal(slots), decimal(byTotals), decimal(max(0, byTotals-slots)), exact)
		}
		exact := map[bool]string{true: "yes", false: "no"}[reply.GetExact()]
		for _, d := range reply.Domains {
			row(d.Name, d.GetSlots(), d.GetSlotsByTotals(), exact)
		}
		row("(fleet)", reply.GetSlots(), reply.GetSlotsByTotals(), exact)
		t.write(a.stdout)
	})
}

func (a *app) showFragmentation(ctx context.Context, request *pb.GetFragmentationRequest, by string, format outputFormat) error {
	if by == "" && request.Node != "" {
		by = "numa"
	}
	if !slices.Contains([]string{"", "node", "socket", "numa"}, by) {
		return usageErrorf("without a workload, --by takes node, socket or numa; to see one domain, use -l %s=VALUE", by)
	}
	reply, err := a.fetchFragmentation(ctx, request, by != "" || format != formatTable)
	if err != nil {
		return err
	}
	return a.print(format, reply, func() {
		switch {
		case len(reply.Total) > 0:
			fragmentationTable(reply, by).write(a.stdout)
		case request.LabelSelector != "":
			a.notef("No node matches %s.", printable(request.LabelSelector))
		default:
			a.notef("No nodes found. Report one with 'topoplace agent'.")
		}
	})
}

// fetchFragmentation returns the totals, and if asked every page of nodes.
func (a *app) fetchFragmentation(ctx context.Context, request *pb.GetFragmentationRequest, withNodes bool) (*pb.GetFragmentationResponse, error) {
	c, err := a.Client()
	if err != nil {
		return nil, err
	}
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

func fragmentationTable(reply *pb.GetFragmentationResponse, by string) *table {
	t := newTable("NODE", "SOCKET", "NUMA", "RESOURCE", "ALLOCATED", "FREE", "STRANDED", "RAN OUT FIRST")
	rows := func(node, socket, numa, limit string, uses []*pb.ResourceUse) {
		for _, u := range uses {
			stranded, cause := roughAmount(u.Resource, u.Stranded), limit
			if stranded == "0" {
				cause = ""
			}
			t.row(node, socket, numa, u.Resource, roughAmount(u.Resource, u.Allocated), roughAmount(u.Resource, u.Free), stranded, cause)
		}
	}
	if by == "" {
		rows("", "", "", "", reply.Total)
	}
	for _, n := range reply.Nodes {
		switch {
		case by == "socket" && len(n.Sockets) > 0:
			for _, part := range n.Sockets {
				rows(n.Name, decimal(part.GetId()), "", part.LimitedBy, part.Resources)
			}
		case by == "numa" && len(n.NumaNodes) > 0:
			for _, part := range n.NumaNodes {
				rows(n.Name, "", decimal(part.GetId()), part.LimitedBy, part.Resources)
			}
		case by != "":
			rows(n.Name, "", "", "", n.Total)
		}
	}
	return t.dropEmpty("NODE", "SOCKET", "NUMA", "RAN OUT FIRST")
}

// roughAmount keeps one decimal of a quantity: stranded amounts are estimates.
func roughAmount(resource, quantity string) string {
	value, err := convert.Quantity(resource, quantity)
	if err != nil {
		return quantity
	}
	if !fleet.InBytes(resource) {
		value -= value % 100
	}
	return fleet.RoundQuantity(resource, value)
}
