package clientcmd

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// mostListedMembers is the size above which a gang is summarised.
const mostListedMembers = 16

// memberView fetches what it takes to summarise a large gang by the server's topology levels and the workload's own.
// The members may already have been granted, so a failed call only leaves the summary without its domains.
func memberView(ctx context.Context, c *client.Client, format output.Format, w *pb.Workload, members []*pb.Member) output.MemberView {
	if format != output.FormatTable || len(members) <= mostListedMembers {
		return output.MemberView{}
	}
	status, _ := c.GetStatus(ctx, &pb.GetStatusRequest{})
	list, _ := c.AllNodes(ctx, &pb.ListNodesRequest{})
	view := output.MemberView{Keys: status.GetTopologyLevels(), Labels: map[string]map[string]string{}}
	for _, n := range list.GetNodes() {
		view.Labels[n.GetName()] = n.GetLabels()
	}
	add := func(key string) {
		if key != "" && !slices.Contains(view.Keys, key) {
			view.Keys = append(view.Keys, key)
		}
	}
	for _, g := range w.GetGroups() {
		for _, within := range slices.Concat(w.GetWithin(), g.GetWithin()) {
			add(within.GetTopologyKey())
		}
		add(g.GetSlices().GetTopologyKey())
	}
	return view
}
