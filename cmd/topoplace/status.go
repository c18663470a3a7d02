package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

func init() { register(newStatusCommand) }

func newStatusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status",
		Short:             "Show the server's state, and who it takes you to be",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	format := addOutputFlag(cmd)
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, _ []string) error {
		s, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
		if err != nil {
			return err
		}
		return a.print(*format, s, func() {
			state := "serving"
			if s.GetPaused() {
				state = "restored from a backup; grants nothing until 'topoplace resume'"
			}
			a.printField("Server", a.connection.Server)
			a.printField("Version", s.GetVersion())
			a.printField("State", state)
			a.printField("Replica", s.GetReplica())
			a.printField("Leader", s.GetLeader())
			a.printField("Revision", decimal(s.GetRevision()))
			a.printField("History from", decimal(s.GetCompactedRevision()))
			a.printField("Epoch", s.GetEpoch())
			a.printField("Nodes", decimal(s.GetNodes()))
			a.printField("Reservations", decimal(s.GetReservations()))
			a.printField("Topology", strings.Join(s.GetTopologyLevels(), " > "))
			a.printField("Caller", s.GetCaller())
			a.printField("Role", s.GetRole())
		})
	})
	return cmd
}
