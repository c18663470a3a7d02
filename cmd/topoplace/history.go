package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

func init() { register(newHistoryCommand) }

func newHistoryCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history NODE [FROM [TO]]",
		Short: "Show how a node has changed, or compare two of its revisions",
		Long: `List the kept versions of a node, newest first, with what changed in each.
Given revisions, compare the node at FROM with the node at TO, or with now.
Given reservation/NAME, list the events of that name.`,
		Example: `  topoplace history gpu-7
  topoplace history gpu-7 12 40
  topoplace history reservation/train`,
		Args:              cobra.RangeArgs(1, 3),
		ValidArgsFunction: onlyFirst(a.completeNodes),
	}
	format := addOutputFlag(cmd)
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		kind, name := kindNode, args[0]
		if word, rest, found := strings.Cut(name, "/"); found {
			kind, name = kindWords[word], rest
		}
		revisions, err := parseEach(args[1:], parseRevision)
		switch {
		case err != nil:
			return err
		case kind == kindNode && len(revisions) == 0:
			return a.listVersions(ctx, c, *format, name)
		case kind == kindNode:
			revisions = append(revisions, 0)
			return a.compareVersions(ctx, c, *format, &pb.CompareNodeVersionsRequest{Name: name, FromRevision: revisions[0], ToRevision: revisions[1]})
		case kind == kindReservation && len(revisions) == 0:
			return a.listEvents(ctx, c, *format, parseReservationRef(name, a.Namespace()))
		default:
			return usageErrorf("give NODE, with up to two revisions, or reservation/NAME")
		}
	})
	return cmd
}

func (a *app) listVersions(ctx context.Context, c *client.Client, format outputFormat, name string) error {
	list, err := c.AllNodeVersions(ctx, name)
	if err != nil {
		return err
	}
	return a.print(format, list, func() {
		t := newTable("REVISION", "TIME", "BY", "CHANGE")
		for _, version := range list.GetVersions() {
			changes := namesOf(version.GetChanges(), changeSentence)
			if version.GetDeleted() {
				changes = []string{"node deleted"}
			} else if len(changes) == 0 {
				changes = []string{""}
			}
			for _, change := range changes {
				t.row(decimal(version.GetRevision()), localTime(version.GetTime()), version.GetActor(), change)
			}
		}
		t.dropEmpty("BY").write(a.stdout)
	})
}

func changeSentence(change *pb.NodeChange) string {
	switch {
	case change.GetBefore() == "":
		return "+ " + change.GetSubject() + ": " + change.GetAfter()
	case change.GetAfter() == "":
		return "- " + change.GetSubject() + ": " + change.GetBefore()
	default:
		return "~ " + change.GetSubject() + ": " + change.GetBefore() + " -> " + change.GetAfter()
	}
}

func (a *app) compareVersions(ctx context.Context, c *client.Client, format outputFormat, request *pb.CompareNodeVersionsRequest) error {
	difference, err := c.CompareNodeVersions(ctx, request)
	if err != nil {
		return err
	}
	return a.print(format, difference, func() {
		if len(difference.GetChanges()) == 0 {
			a.notef("No difference.")
		}
		for _, change := range difference.GetChanges() {
			a.printf("%s\n", printable(changeSentence(change)))
		}
	})
}

func (a *app) listEvents(ctx context.Context, c *client.Client, format outputFormat, ref *pb.ReservationRef) error {
	history, err := c.GetReservationHistory(ctx, &pb.GetReservationHistoryRequest{Namespace: ref.GetNamespace(), Name: ref.GetName()})
	if err != nil {
		return err
	}
	return a.print(format, history, func() {
		if len(history.GetEvents()) == 0 {
			a.notef("No events are kept for reservation %s/%s.", ref.GetNamespace(), ref.GetName())
			return
		}
		eventTable(history.GetEvents()).write(a.stdout)
	})
}
