package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

func init() { register(newDescribeCommand) }

func newDescribeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe (node | reservation) NAME...",
		Short: "Show a node or a reservation in full",
		Example: `  topoplace describe node gpu-7
  topoplace describe node gpu-7 --revision 42
  topoplace describe reservation train`,
		ValidArgsFunction: a.completeKindAndNames("node", "reservation"),
	}
	revision := cmd.Flags().Int64("revision", 0, "show a node as it was at this `revision`")
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, names, err := parseKindAndNames(args)
		switch {
		case err != nil:
			return err
		case kind == kindQuota:
			return usageErrorf("'topoplace get quotas' shows all there is to a quota")
		case len(names) == 0:
			return usageErrorf("name the %s; 'topoplace get %[1]ss' lists them", kind)
		case kind != kindNode && *revision != 0:
			return usageErrorf("--revision does not apply to %ss", kind)
		}
		return forEach(ctx, a, names, func(name string) error {
			if name != names[0] {
				a.printf("\n\n")
			}
			if kind == kindReservation {
				return a.describeReservation(ctx, c, name)
			}
			node, err := c.GetNode(ctx, &pb.GetNodeRequest{Name: name, Revision: *revision})
			if err == nil {
				a.describeNode(node)
			}
			return err
		})
	})
	return cmd
}

// printField prints a label with its values in a column beside it. Empty values are left out.
func (a *app) printField(label string, values ...string) {
	label += ":"
	for _, value := range values {
		if value != "" {
			a.printf("%-16s %s\n", label, printable(value))
			label = ""
		}
	}
}

func (a *app) describeReservation(ctx context.Context, c *client.Client, name string) error {
	r, err := a.getReservation(ctx, c, name)
	if err != nil {
		return err
	}
	history, err := c.GetReservationHistory(ctx, &pb.GetReservationHistoryRequest{Namespace: r.GetNamespace(), Name: r.GetName()})
	if err != nil {
		return err
	}
	a.printField("Name", r.GetName())
	a.printField("Namespace", r.GetNamespace())
	a.printField("UID", r.GetUid())
	a.printField("State", reservationCondition(r))
	if left := holdLeft(r); left != "" {
		a.printField("Expires", "in "+left+" (ttl "+r.GetTtl().AsDuration().String()+")")
	}
	a.printField("Created", localTime(r.GetCreateTime()))
	a.printField("Creator", r.GetCreator())
	a.printField("Ended", localTime(r.GetEndTime()))
	a.printField("Source", r.GetSource())
	a.printField("Revision", decimal(r.GetRevision()))
	a.printField("Labels", pairWords(r.GetLabels())...)
	a.printField("Annotations", pairWords(r.GetAnnotations())...)
	if err := a.printWorkload(r.GetWorkload()); err != nil {
		return err
	}
	a.printf("\n")
	a.printMembers(r.GetMembers())
	// The name's earlier owners have events too.
	a.printSection("Events", eventTable(slices.DeleteFunc(history.GetEvents(), func(e *pb.Event) bool {
		return e.GetReservation().GetUid() != r.GetUid()
	})))
	return nil
}

// printWorkload shows a workload as indented YAML, which -f reads.
func (a *app) printWorkload(workload *pb.Workload) error {
	var text strings.Builder
	if err := writeMessage(&text, formatYAML, workload); err != nil {
		return err
	}
	a.printf("\nWorkload:\n")
	for line := range strings.Lines(text.String()) {
		a.printf("  %s", line)
	}
	return nil
}

func eventTable(events []*pb.Event) *table {
	t := newTable("REVISION", "TIME", "EVENT", "BY", "NODES")
	for _, e := range events {
		t.row(decimal(e.GetRevision()), localTime(e.GetTime()), e.GetCause(), e.GetActor(), nodeList(e.GetReservation().GetMembers()))
	}
	return t.dropEmpty("BY")
}
