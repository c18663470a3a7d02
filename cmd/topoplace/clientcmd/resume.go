package clientcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Resume returns the command "topoplace resume".
func Resume(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "Let a restored server grant again",
		Long: `Let a restored server grant again. It knows nothing of reservations made after the
backup, so first make sure that those jobs have ended or have been recorded again.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
			before, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
			if err != nil {
				return err
			}
			resumed, err := c.Resume(ctx, &pb.ResumeRequest{})
			switch {
			case err != nil:
				return err
			case before.GetPaused():
				a.Printf("Resumed at revision %d.\n", resumed.GetRevision())
			default:
				a.Printf("The server was not paused.\n")
			}
			return nil
		}),
	}
}
