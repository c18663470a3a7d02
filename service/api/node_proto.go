package api

import (
	"context"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// nodeRecordProto describes a node apart from its hardware and its use.
func nodeRecordProto(ctx context.Context, n ledger.Node) *pb.Node {
	out := &pb.Node{
		Name: n.Name, Revision: n.Revision, Kind: string(n.Kind), Labels: n.Labels, Taints: convert.TaintsProto(n.Taints),
		Cordoned: n.Cordoned, Stale: n.Status.Stale, NotReady: n.NotReady(), Nri: n.NRI(), Allocatable: convert.ResourcesProto(n.Supply.Totals),
		CordonReason: n.Operator.CordonReason, Drain: drainProto(n.Operator.Drain),
		UnhealthyDevices: convert.Map(n.Operator.Unhealthy, convert.DeviceRefProto), ForeignUses: convert.ForeignUsesProto(n.Status.Foreign),
	}
	if access.FromContext(ctx).Limited() {
		// Nothing says that these processes belong to the reader's namespaces.
		for _, use := range out.GetForeignUses() {
			use.User, use.Command, use.Pid = "", "", 0
		}
	}
	if n.Supply.MaxPods != fleet.NoPodLimit {
		out.MaxPods = int32(n.Supply.MaxPods)
	}
	if r := n.Report; r != nil {
		out.Kubelet, out.SystemReserve = convert.KubeletProto(r.Kubelet), convert.SystemReserveProto(r.System)
		out.ReportInterval, out.BootId, out.Warnings = convert.DurationProto(r.Interval), r.BootID, r.Warnings
	}
	if n.Fault != "" {
		out.Warnings = append(slices.Clip(out.Warnings), n.Fault)
	}
	if n.Cluster != nil {
		out.Source = n.Cluster.Manager
		if out.Kubelet != nil {
			out.Kubelet.Version = n.KubeletVersion()
		}
	}
	return out
}

// nodeProto adds what is free, and counts the members in the reader's namespaces.
func nodeProto(ctx context.Context, n ledger.Node) *pb.Node {
	out := nodeRecordProto(ctx, n)
	reader, members := access.FromContext(ctx), 0
	for _, m := range n.Members {
		if reader.InNamespace(m.Owner.Namespace) {
			members++
		}
	}
	if n.DrainPhase() == fleet.DrainStarted {
		out.Drain.Empty = !slices.ContainsFunc(n.Members, func(m *fleet.Member) bool { return !m.BelongsToNode() })
	}
	out.MemberCount, out.Free = count(members), map[string]string{}
	for _, total := range n.Supply.Totals {
		out.Free[total.Resource] = fleet.FormatQuantity(total.Resource, n.Free(total.Resource))
	}
	nodeUse := capacity.NodeUseOf(n.NodeState, nil)
	addLending(out, n.NodeState, nodeUse)
	for cell, part := range nodeUse.NUMANodes {
		status := &pb.NUMAStatus{Id: count(part.ID), Allocatable: map[string]string{}, Free: map[string]string{}}
		for _, use := range part.Uses {
			status.Allocatable[use.Resource] = fleet.FormatQuantity(use.Resource, use.Total())
			status.Free[use.Resource] = fleet.FormatQuantity(use.Resource, use.Free)
		}
		if m := n.Machine; m != nil {
			status.FreeCpus = n.FreeCPUs().Intersection(m.Cells[cell].CPUs).String()
			for _, socket := range m.Sockets {
				if socket.Cells.Has(cell) {
					status.Sockets = append(status.Sockets, int32(socket.ID))
				}
			}
		}
		out.Numa = append(out.Numa, status)
	}
	return out
}

// fullNodeProto adds the hardware, and the members in the reader's namespaces.
func fullNodeProto(ctx context.Context, n ledger.Node) *pb.Node {
	if n.MembersCompacted {
		out := nodeRecordProto(ctx, n)
		out.Machine = machineProto(n)
		out.Warnings = append(slices.Clip(out.Warnings), "the members at this revision are no longer kept")
		return out
	}
	out := nodeProto(ctx, n)
	out.Machine, out.PublishedDevices = machineProto(n), convert.PublishedProto(n.NodeState)
	for _, m := range slices.SortedFunc(slices.Values(n.Members), fleet.CompareMembers) {
		if access.FromContext(ctx).InNamespace(m.Owner.Namespace) {
			out.Members = append(out.Members, &pb.NodeMember{
				Namespace: m.Owner.Namespace, Name: m.Owner.Name, Member: convert.MemberProto(m, visibleTo(ctx)), Held: m.Held, Reclaimable: m.Shape().Reclaimable,
			})
		}
	}
	return out
}

func machineProto(n ledger.Node) *pb.Machine {
	if n.Machine == nil {
		return nil
	}
	return convert.MachineProto(&n.Machine.Hardware)
}
