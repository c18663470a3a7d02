package clientcmd

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Queue returns the command "topoplace queue".
func Queue(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queue",
		Short: "List the requests that wait, in order, and say why",
		Long: `List the requests that wait for room, first in line first, in every namespace unless -n names one.

STARTS is when time limits will have freed the room that is kept for a request.
'topoplace describe reservation NAME' says in words why one waits, and 'topoplace release NAME' cancels it.`,
		Args: cobra.NoArgs,
	}
	format := cli.AddOutputFlag(cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		list, err := c.AllReservations(ctx, &pb.ListReservationsRequest{Namespace: a.GivenNamespace, OnlyWaiting: true})
		if err != nil {
			return err
		}
		// As unsigned numbers less one, the requests that have no position yet come last.
		slices.SortStableFunc(list.GetReservations(), func(x, y *pb.Reservation) int {
			return cmp.Compare(uint32(x.GetWaiting().GetPosition()-1), uint32(y.GetWaiting().GetPosition()-1))
		})
		return a.Print(*format, list, func() {
			if len(list.GetReservations()) == 0 {
				a.Notef("Nobody waits.")
				return
			}
			output.LineTable(list.GetReservations()).Write(a.Stdout)
		})
	})
	return cmd
}
