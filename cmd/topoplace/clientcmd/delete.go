package clientcmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Delete returns the command "topoplace delete".
func Delete(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete (node | quota) NAME...",
		Short: "Remove nodes or quotas",
		Long: `Remove nodes, or the quotas of namespaces. A node comes back if its agent still
runs, or with the next import that lists it.`,
		Example:           "  topoplace delete node gpu-7\n  topoplace delete quota research",
		ValidArgsFunction: completeKindAndNames(a, "node", "quota"),
	}
	force := cmd.Flags().Bool("force", false, "remove a node even though it has members; they stay recorded, as degraded")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, names, err := parseKindAndNames(args)
		switch {
		case err != nil:
			return err
		case kind == kindReservation:
			return cli.UsageErrorf("a reservation is ended with 'topoplace release NAME'")
		case len(names) == 0:
			return cli.UsageErrorf("name the %s to remove", kind)
		}
		return cli.ForEach(ctx, a, names, func(name string) error {
			if kind == kindQuota {
				_, err = c.DeleteQuota(ctx, &pb.DeleteQuotaRequest{Namespace: name})
			} else {
				_, err = c.DeleteNode(ctx, &pb.DeleteNodeRequest{Name: name, Force: *force})
			}
			if client.ErrorReason(err) == pb.ErrorReason_NODE_IN_USE {
				return fmt.Errorf("%w (--force)", err)
			}
			if err == nil {
				a.Printf("%s %s deleted\n", kind, output.Printable(name))
			}
			return err
		})
	})
	return cmd
}
