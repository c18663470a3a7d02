package api

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/kube/pods"
)

// WatchNode streams what it takes to make a node match the ledger.
func (s *Service) WatchNode(r *pb.WatchNodeRequest, stream grpc.ServerStreamingServer[pb.NodePlan]) error {
	ctx := stream.Context()
	if err := checkNode(ctx, r.GetName()); err != nil {
		return err
	}
	var sent *pb.NodePlan
	return s.backend.WatchNode(ctx, r.GetName(), func(work history.NodeWork) error {
		plan := planProto(ctx, work)
		if proto.Equal(plan, sent) {
			return nil
		}
		sent = plan
		return stream.Send(plan)
	})
}

func planProto(ctx context.Context, n history.NodeWork) *pb.NodePlan {
	if n.NodeState == nil || !n.Steerable || n.Fault != "" {
		return &pb.NodePlan{}
	}
	machine, control := n.Machine, n.Machine.CacheControl
	plan := &pb.NodePlan{
		SharedCpus: n.SharedCPUs().String(), HeldCpus: n.Used.CPUs.String(), SystemCpus: n.Report.System.CPUs.String(),
		ReclaimableBandwidthPercent: int32(control.ReclaimableBandwidthPercent()),
	}
	for i, cell := range machine.Cells {
		memory := cell.Memory.Get(fleet.ResourceMemory)
		plan.Numa = append(plan.Numa, &pb.PlannedNUMANode{
			Id: count(machine.NUMANodes[i].ID), Cpus: cell.CPUs.String(),
			MemoryBytes: memory, SystemMemoryBytes: memory - n.Supply.Memory[i].Get(fleet.ResourceMemory),
		})
	}
	if control != nil {
		plan.Caches = convert.Map(control.Caches, func(c fleet.L3Cache) *pb.PlannedCache {
			return &pb.PlannedCache{
				L3: count(c.L3), Domain: count(c.Domain), SharedWays: c.SharedWays(n.HeldWays(c.L3)).String(), ReclaimableWays: c.ReclaimableWays().String(),
			}
		})
	}
	for _, m := range slices.SortedFunc(slices.Values(n.Members), func(a, b *fleet.Member) int {
		return cmp.Or(cmp.Compare(n.Reservations[a.Owner].CreateRevision, n.Reservations[b.Owner].CreateRevision), fleet.CompareMembers(a, b))
	}) {
		if m.Nominated() || !access.FromContext(ctx).InNamespace(m.Owner.Namespace) {
			continue
		}
		amounts := m.Shape().Peak.Renamed(fleet.Ordinary)
		planned := &pb.PlannedMember{
			Namespace: m.Owner.Namespace, Name: m.Owner.Name, Member: convert.MemberProto(m, visibleTo(ctx)),
			MilliCpu: amounts.Get(fleet.ResourceCPU), MemoryBytes: amounts.Get(fleet.ResourceMemory), Reclaimable: m.Shape().Reclaimable,
		}
		if r := n.Reservations[m.Owner]; r.Manager == sourceRun {
			planned.RunAnnotations = r.Annotations
		}
		plan.Members = append(plan.Members, planned)
	}
	return plan
}

func pinnedPod(p *pb.PinnedPod) (pods.PinnedPod, error) {
	cpus, errCPUs := convert.CPUSet("cpus", p.GetCpus())
	containers, errContainers := convert.Containers(p.GetContainers())
	gaps, errGaps := convert.Each("gaps", p.GetGaps(), convert.MaxTerms, func(g *pb.PinGap) (pods.Gap, error) {
		return pods.Gap{Container: g.GetContainer(), Count: int(g.GetCount()), Failure: g.GetFailure()},
			cmp.Or(convert.Text("container", g.GetContainer()), convert.NotNegative("count", g.GetCount()), convert.Text("failure", g.GetFailure()))
	})
	return pods.PinnedPod{UID: p.GetUid(), CPUs: cpus, Containers: containers, Gaps: gaps}, cmp.Or(convert.Text("uid", p.GetUid()), errCPUs, errContainers, errGaps)
}
