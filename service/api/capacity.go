package api

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// GetCapacity counts how many more of a workload fit.
func (s *Service) GetCapacity(ctx context.Context, r *pb.GetCapacityRequest) (*pb.GetCapacityResponse, error) {
	asked, errWorkload := readWorkload(ctx, r)
	selector, errSelector := selectorOf(r.GetLabelSelector())
	if err := cmp.Or(errWorkload, errSelector, convert.LabelKey("by", cmp.Or(r.GetBy(), capacity.ByNode))); err != nil {
		return nil, err
	}
	if asked.workload.Size() == 0 {
		return nil, fleet.Invalid("workload", "has a count of zero, so there is nothing to count")
	}
	if err := s.forks.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.forks.Release(1)
	snapshot, err := s.backend.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	query := capacity.Query{Workload: asked.workload, Selector: selector, Quota: snapshot.Account(asked.workload.Namespace)}
	slots, err := s.analyzer.Slots(ctx, snapshot.Snapshot, query)
	if err != nil {
		return nil, err
	}
	out := &pb.GetCapacityResponse{
		Revision: snapshot.Revision, Slots: count(slots.Now), Exact: &slots.Exact,
		SlotsByTotals: count(slots.ByTotals), Fragmented: count(slots.Fragmented()), Warnings: asked.warnings,
	}
	if slots.Now < slots.InFleet {
		out.Warnings = append(out.Warnings, fmt.Sprintf("the fleet has room for %d, but the quota of namespace %s for %d", slots.InFleet, asked.workload.Namespace, slots.Now))
	}
	if !slots.Exact {
		out.Warnings = append(out.Warnings, slots.Caveat.String())
	}
	if r.GetBy() != "" {
		out.Domains = convert.Map(slots.By(r.GetBy()), func(d capacity.Domain) *pb.DomainCapacity {
			return &pb.DomainCapacity{Name: d.Name, Slots: count(d.Now), SlotsByTotals: count(d.ByTotals)}
		})
	}
	return out, nil
}

// GetFragmentation says what is allocated, free and stranded. Each page reads the newest revision.
func (s *Service) GetFragmentation(ctx context.Context, r *pb.GetFragmentationRequest) (*pb.GetFragmentationResponse, error) {
	selector, errSelector := selectorOf(r.GetLabelSelector())
	after, errToken := base64.RawURLEncoding.DecodeString(r.GetPageToken())
	if errToken != nil {
		errToken = fleet.Invalid("pageToken", "is not one that this call returned")
	}
	if err := cmp.Or(errSelector, errToken, convert.NotNegative("pageSize", r.GetPageSize()), convert.Text("node", r.GetNode())); err != nil {
		return nil, err
	}
	snapshot, err := s.backend.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	if r.GetNode() != "" && snapshot.Snapshot.Node(r.GetNode()) == nil {
		return nil, Errorf(pb.ErrorReason_NOT_FOUND, "node %q is not known", r.GetNode())
	}
	nodes := slices.DeleteFunc(slices.Clone(s.analyzer.FleetUse(snapshot.Snapshot).Nodes), func(n *capacity.NodeUse) bool {
		return r.GetNode() != "" && n.Node.Name != r.GetNode() || !selector.Matches(n.Node.Labels)
	})
	out := &pb.GetFragmentationResponse{Revision: snapshot.Revision, Total: usesProto(capacity.Sum(nodes))}
	nodes = slices.DeleteFunc(nodes, func(n *capacity.NodeUse) bool { return n.Node.Name <= string(after) })
	if size := pageSize(r.GetPageSize()); len(nodes) > size {
		nodes = nodes[:size]
		out.NextPageToken = base64.RawURLEncoding.EncodeToString([]byte(nodes[size-1].Node.Name))
	}
	out.Nodes = convert.Map(nodes, func(n *capacity.NodeUse) *pb.NodeFragmentation {
		return &pb.NodeFragmentation{Name: n.Node.Name, Total: usesProto(n.Total), Sockets: partsProto(n.Sockets), NumaNodes: partsProto(n.NUMANodes)}
	})
	return out, nil
}

func partsProto(parts []capacity.Part) []*pb.PartFragmentation {
	return convert.Map(parts, func(p capacity.Part) *pb.PartFragmentation {
		return &pb.PartFragmentation{Id: count(p.ID), Resources: usesProto(p.Uses), LimitedBy: p.LimitedBy}
	})
}

func usesProto(uses capacity.Uses) []*pb.ResourceUse {
	return convert.Map(uses, func(u capacity.Use) *pb.ResourceUse {
		return &pb.ResourceUse{
			Resource: u.Resource, Allocated: fleet.FormatQuantity(u.Resource, u.Allocated),
			Free: fleet.FormatQuantity(u.Resource, u.Free), Stranded: fleet.FormatQuantity(u.Resource, u.Stranded),
		}
	})
}

// PlanRepack plans moves that open slots, and changes nothing.
func (s *Service) PlanRepack(ctx context.Context, r *pb.PlanRepackRequest) (*pb.PlanRepackResponse, error) {
	asked, err := readWorkload(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := s.longWork.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.longWork.Release(1)
	snapshot, err := s.backend.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	goal := capacity.Goal{Slots: int(r.GetSlots()), MaxMoves: int(r.GetMaxMoves())}
	plan, err := s.analyzer.Repack(ctx, snapshot.Snapshot, asked.workload, snapshot.Account(asked.workload.Namespace), goal)
	if err != nil {
		return nil, err
	}
	return &pb.PlanRepackResponse{
		Revision: snapshot.Revision, SlotsBefore: count(plan.Before), SlotsAfter: count(plan.After), Complete: &plan.Complete, Message: plan.Obstacle.String(),
		Moves: convert.Map(plan.Moves, func(m capacity.Move) *pb.Move {
			owner := ledger.Ref{Key: m.From.Owner, UID: snapshot.Reservation(m.From.Owner).UID}
			return &pb.Move{Reservation: refProto(owner), From: convert.MemberProto(m.From, visibleTo(ctx)), To: convert.MemberProto(m.To, visibleTo(ctx))}
		}),
	}, nil
}
