package clientcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Describe returns the command "topoplace describe".
func Describe(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe (node | reservation) NAME...",
		Short: "Show a node or a reservation in full",
		Example: `  topoplace describe node gpu-7
  topoplace describe node gpu-7 --revision 42
  topoplace describe reservation train`,
		ValidArgsFunction: completeKindAndNames(a, "node", "reservation"),
	}
	revision := cmd.Flags().Int64("revision", 0, "show a node as it was at this `revision`")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, names, err := parseKindAndNames(args)
		switch {
		case err != nil:
			return err
		case kind == kindQuota:
			return cli.UsageErrorf("'topoplace get quotas' shows all there is to a quota")
		case len(names) == 0:
			return cli.UsageErrorf("name the %s; 'topoplace get %[1]ss' lists them", kind)
		case kind != kindNode && *revision != 0:
			return cli.UsageErrorf("--revision does not apply to %ss", kind)
		}
		return cli.ForEach(ctx, a, names, func(name string) error {
			if name != names[0] {
				a.Printf("\n\n")
			}
			if kind == kindReservation {
				return describeReservation(ctx, a, c, name)
			}
			node, err := c.GetNode(ctx, &pb.GetNodeRequest{Name: name, Revision: *revision})
			if err == nil {
				a.PrintNode(node)
			}
			return err
		})
	})
	return cmd
}

func describeReservation(ctx context.Context, a *cli.App, c *client.Client, name string) error {
	r, err := getReservation(ctx, a, c, name)
	if err != nil {
		return err
	}
	history, err := c.GetReservationHistory(ctx, &pb.GetReservationHistoryRequest{Namespace: r.GetNamespace(), Name: r.GetName()})
	if err != nil {
		return err
	}
	return a.PrintReservation(r, history.GetEvents())
}
