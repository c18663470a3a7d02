package clientcmd

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

// History returns the command "topoplace history".
func History(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history NODE [FROM [TO]]",
		Short: "Show how a node has changed, or compare two of its revisions",
		Long: `List the kept versions of a node, newest first, with what changed in each.
Given revisions, compare the node at FROM with the node at TO, or with now.
Given reservation/NAME or NAMESPACE/NAME, list the events of that name.`,
		Example: `  topoplace history gpu-7
  topoplace history gpu-7 12 40
  topoplace history reservation/train`,
		Args:              cobra.RangeArgs(1, 3),
		ValidArgsFunction: cli.OnlyFirst(a.CompleteNodes),
	}
	format := cli.AddOutputFlag(cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, name := kindNode, args[0]
		if word, rest, found := strings.Cut(name, "/"); found {
			kind, name = kindWords[word], rest
		}
		// A node's name has no slash, so what starts with no kind is NAMESPACE/NAME.
		if kind == "" {
			kind, name = kindReservation, args[0]
		}
		revisions, err := parseEach(args[1:], parseRevision)
		switch {
		case err != nil:
			return err
		case kind == kindNode && len(revisions) == 0:
			return listVersions(ctx, a, c, *format, name)
		case kind == kindNode:
			revisions = append(revisions, 0)
			return compareVersions(ctx, a, c, *format, &pb.CompareNodeVersionsRequest{Name: name, FromRevision: revisions[0], ToRevision: revisions[1]})
		case kind == kindReservation && len(revisions) == 0:
			return listEvents(ctx, a, c, *format, parseReservationRef(name, a.Namespace()))
		default:
			return cli.UsageErrorf("give NODE, with up to two revisions, or reservation/NAME")
		}
	})
	return cmd
}

func listVersions(ctx context.Context, a *cli.App, c *client.Client, format output.Format, name string) error {
	list, err := c.AllNodeVersions(ctx, name)
	if err != nil {
		return err
	}
	return a.Print(format, list, func() {
		t := output.NewTable("REVISION", "TIME", "BY", "CHANGE")
		for _, version := range list.GetVersions() {
			changes := convert.Map(version.GetChanges(), output.ChangeSentence)
			if version.GetDeleted() {
				changes = []string{"node deleted"}
			} else if len(changes) == 0 {
				changes = []string{""}
			}
			for _, change := range changes {
				t.Row(output.Decimal(version.GetRevision()), output.LocalTime(version.GetTime()), version.GetActor(), change)
			}
		}
		t.DropEmpty("BY").Write(a.Stdout)
	})
}

func compareVersions(ctx context.Context, a *cli.App, c *client.Client, format output.Format, request *pb.CompareNodeVersionsRequest) error {
	difference, err := c.CompareNodeVersions(ctx, request)
	if err != nil {
		return err
	}
	return a.Print(format, difference, func() {
		if len(difference.GetChanges()) == 0 {
			a.Notef("No difference.")
		}
		for _, change := range difference.GetChanges() {
			a.Printf("%s\n", output.Printable(output.ChangeSentence(change)))
		}
	})
}

func listEvents(ctx context.Context, a *cli.App, c *client.Client, format output.Format, ref *pb.ReservationRef) error {
	history, err := c.GetReservationHistory(ctx, &pb.GetReservationHistoryRequest{Namespace: ref.GetNamespace(), Name: ref.GetName()})
	if err != nil {
		return err
	}
	return a.Print(format, history, func() {
		if len(history.GetEvents()) == 0 {
			a.Notef("No events are kept for reservation %s/%s.", ref.GetNamespace(), ref.GetName())
			return
		}
		output.EventTable(history.GetEvents()).Write(a.Stdout)
	})
}
