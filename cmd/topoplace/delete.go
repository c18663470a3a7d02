package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

func init() { register(newDeleteCommand) }

func newDeleteCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete (node | quota) NAME...",
		Short: "Remove nodes or quotas",
		Long: `Remove nodes, or the quotas of namespaces. A node comes back if its agent still
runs, or with the next import that lists it.`,
		Example:           "  topoplace delete node gpu-7\n  topoplace delete quota research",
		ValidArgsFunction: a.completeKindAndNames("node", "quota"),
	}
	force := cmd.Flags().Bool("force", false, "remove a node even though it has members; they stay recorded, as degraded")
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, names, err := parseKindAndNames(args)
		switch {
		case err != nil:
			return err
		case kind == kindReservation:
			return usageErrorf("a reservation is ended with 'topoplace release NAME'")
		case len(names) == 0:
			return usageErrorf("name the %s to remove", kind)
		}
		return forEach(ctx, a, names, func(name string) error {
			if kind == kindQuota {
				_, err = c.DeleteQuota(ctx, &pb.DeleteQuotaRequest{Namespace: name})
			} else {
				_, err = c.DeleteNode(ctx, &pb.DeleteNodeRequest{Name: name, Force: *force})
			}
			if client.ErrorReason(err) == pb.ErrorReason_NODE_IN_USE {
				return fmt.Errorf("%w (--force)", err)
			}
			if err == nil {
				a.printf("%s %s deleted\n", kind, printable(name))
			}
			return err
		})
	})
	return cmd
}
