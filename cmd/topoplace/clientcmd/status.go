package clientcmd

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Status returns the command "topoplace status".
func Status(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status",
		Short:             "Show the server's state, and who it takes you to be",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	format := cli.AddOutputFlag(cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		s, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
		if err != nil {
			return err
		}
		return a.Print(*format, s, func() {
			state := "serving"
			if s.GetPaused() {
				state = "restored from a backup; grants nothing until 'topoplace resume'"
			}
			a.PrintField("Server", a.Connection.Server)
			a.PrintField("Version", s.GetVersion())
			a.PrintField("State", state)
			a.PrintField("Replica", s.GetReplica())
			a.PrintField("Leader", s.GetLeader())
			a.PrintField("Revision", output.Decimal(s.GetRevision()))
			a.PrintField("History from", output.Decimal(s.GetCompactedRevision()))
			a.PrintField("Epoch", s.GetEpoch())
			a.PrintField("Nodes", output.Decimal(s.GetNodes()))
			a.PrintField("Reservations", output.Decimal(s.GetReservations()))
			a.PrintField("Topology", strings.Join(s.GetTopologyLevels(), " > "))
			a.PrintField("Caller", s.GetCaller())
			a.PrintField("Role", s.GetRole())
		})
	})
	return cmd
}
