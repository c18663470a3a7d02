package clientcmd

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Resize returns the command "topoplace resize".
func Resize(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resize NAME",
		Short: "Add, drop or replace members of a gang, and move no other",
		Long: `Add, drop or replace members of a gang in one commit, under the gang's own rules.
Every other member keeps its rank, its node and its devices, and is shown only with -o wide.
--move-slices may move the rest of a slice. A replacement takes a spare of the gang first.`,
		Example: `  topoplace resize train --count 12
  topoplace resize train --count workers=12
  topoplace resize train --replace-node gpu-7
  topoplace resize train --replace-degraded --move-slices
  topoplace resize train --replace-evicted`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cli.OnlyFirst(a.CompleteReservations),
	}
	request := &pb.ResizeRequest{}
	format, flags := cli.AddOutputFlag(cmd), cmd.Flags()
	counts := flags.StringSlice("count", nil, "the new `number` of members, or GROUP=NUMBER; the highest ranks go first")
	replace := flags.StringSlice("replace", nil, "place these `members` on other nodes: [GROUP/]INDEX")
	drop := flags.StringSlice("drop", nil, "drop these `members`: [GROUP/]INDEX")
	flags.StringSliceVar(&request.ReplaceNodes, "replace-node", nil, "place elsewhere every member on the nodes of these `names`")
	flags.BoolVar(&request.ReplaceDegraded, "replace-degraded", false, "place every degraded member again")
	flags.BoolVar(&request.ReplaceEvicted, "replace-evicted", false, "place again the members that a drain or a repacking plan has asked to move")
	flags.BoolVar(&request.MoveSlices, "move-slices", false, "move a whole slice where it cannot be repaired in its domain")
	flags.StringVar(&request.RequestId, "request-id", "", "an `id` that makes a retry of --replace, or of --drop with --count, change nothing")
	flags.StringVar(&request.Uid, "uid", "", "refuse if the reservation has another `uid`")
	cmd.MarkFlagsOneRequired("count", "replace", "drop", "replace-node", "replace-degraded", "replace-evicted")
	cli.CompleteFlagWith(cmd, "replace-node", a.CompleteNodes)

	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		ref := parseReservationRef(args[0], a.Namespace())
		request.Namespace, request.Name, request.Uid = ref.GetNamespace(), ref.GetName(), cmp.Or(request.GetUid(), ref.GetUid())
		var errReplace, errDrop error
		request.Replace, errReplace = parseEach(*replace, parseMemberRef)
		request.Drop, errDrop = parseEach(*drop, parseMemberRef)
		if err := cmp.Or(errReplace, errDrop, setCounts(ctx, c, request, *counts)); err != nil {
			return err
		}
		if len(request.GetReplace())+len(request.GetDrop()) > 0 && request.GetRequestId() == "" {
			request.RequestId = rand.Text()
		}
		return resize(ctx, a, c, request, *format)
	})
	return cmd
}

// resize shows only the members that changed, unless the format asks for all.
func resize(ctx context.Context, a *cli.App, c *client.Client, request *pb.ResizeRequest, format output.Format) error {
	before, errBefore := c.GetReservation(ctx, &pb.GetReservationRequest{Namespace: request.GetNamespace(), Name: request.GetName()})
	after, err := c.Resize(ctx, request)
	if err != nil {
		return err
	}
	if format != output.FormatTable || errBefore != nil || before.GetUid() != after.GetUid() {
		return a.PrintGrant(format, after, nil, output.MemberView{})
	}
	change := output.CompareMembers(before.GetMembers(), after.GetMembers())
	a.PrintResize(after, change, memberView(ctx, c, format, after.GetWorkload(), change.Placed))
	return nil
}

// setCounts reads [GROUP=]COUNT words, and looks up the group where none is named.
func setCounts(ctx context.Context, c *client.Client, request *pb.ResizeRequest, words []string) error {
	request.Counts = map[string]int32{}
	for _, word := range words {
		group, number := cutResource(word)
		count, err := strconv.ParseInt(number, 10, 32)
		if err != nil {
			return cli.UsageErrorf("--count: %q is not COUNT or GROUP=COUNT", word)
		}
		if group == "" {
			r, err := c.GetReservation(ctx, &pb.GetReservationRequest{Namespace: request.GetNamespace(), Name: request.GetName()})
			if err != nil {
				return err
			}
			groups := r.GetWorkload().GetGroups()
			if len(groups) != 1 {
				return cli.UsageErrorf("--count: write GROUP=COUNT, for one of the groups %s", output.Printable(output.JoinEach(groups, ", ", (*pb.Group).GetName)))
			}
			group = groups[0].GetName()
		}
		request.Counts[group] = int32(count)
	}
	return nil
}
