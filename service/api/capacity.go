package api

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// GetCapacity counts how many more of a workload fit.
func (s *Service) GetCapacity(ctx context.Context, r *pb.GetCapacityRequest) (*pb.GetCapacityResponse, error) {
	asked, errWorkload := readWorkload(ctx, r)
	selector, errSelector := selectorOf(r.GetLabelSelector())
	whatIf, errWhatIf := readWhatIf(r)
	if err := cmp.Or(errWorkload, errSelector, errWhatIf, convert.LabelKey("by", cmp.Or(r.GetBy(), capacity.ByNode))); err != nil {
		return nil, err
	}
	if asked.workload.Size() == 0 {
		return nil, fleet.Invalid("workload", "has a count of zero, so there is nothing to count")
	}
	if err := s.forks.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.forks.Release(1)
	view, err := s.imagine(ctx, whatIf)
	if err != nil {
		return nil, err
	}
	query := capacity.Query{Workload: asked.workload, Selector: selector, Quota: view.account(asked.workload.Namespace)}
	slots, err := s.analyzer.Slots(ctx, view.Snapshot, query)
	if err != nil {
		return nil, err
	}
	out := &pb.GetCapacityResponse{
		Revision: view.real.Revision, Slots: count(slots.Now), Exact: &slots.Exact, WhatIf: view.outcome(ctx),
		SlotsByTotals: count(slots.ByTotals), Fragmented: count(slots.Fragmented()), Warnings: asked.withWarnings(view.Warnings),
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
	if len(view.Displaced) > 0 {
		out.SlotsAfterRelocation, err = s.countSlots(ctx, view.Relocated, query)
	}
	if !whatIf.IsZero() && err == nil {
		query.Quota = view.real.Account(asked.workload.Namespace)
		out.SlotsUnchanged, err = s.countSlots(ctx, view.real.Snapshot, query)
	}
	return out, err
}

func (s *Service) countSlots(ctx context.Context, snapshot *place.Snapshot, query capacity.Query) (*int32, error) {
	slots, err := s.analyzer.Slots(ctx, snapshot, query)
	if err != nil {
		return nil, err
	}
	return count(slots.Now), nil
}

// GetFragmentation says what is allocated, free and stranded. Each page reads the newest revision.
func (s *Service) GetFragmentation(ctx context.Context, r *pb.GetFragmentationRequest) (*pb.GetFragmentationResponse, error) {
	selector, errSelector := selectorOf(r.GetLabelSelector())
	after, errToken := base64.RawURLEncoding.DecodeString(r.GetPageToken())
	if errToken != nil {
		errToken = fleet.Invalid("pageToken", "is not one that this call returned")
	}
	whatIf, errWhatIf := readWhatIf(r)
	if err := cmp.Or(errSelector, errToken, errWhatIf, convert.LabelKey("by", cmp.Or(r.GetBy(), capacity.ByNode)),
		convert.NotNegative("pageSize", r.GetPageSize()), convert.Text("node", r.GetNode())); err != nil {
		return nil, err
	}
	if !whatIf.IsZero() {
		if err := s.forks.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.forks.Release(1)
	}
	view, err := s.imagine(ctx, whatIf)
	if err != nil {
		return nil, err
	}
	if r.GetNode() != "" && view.Node(r.GetNode()) == nil {
		return nil, Errorf(pb.ErrorReason_NOT_FOUND, "node %q is not known", r.GetNode())
	}
	nodes := slices.DeleteFunc(slices.Clone(s.analyzer.FleetUse(view.Snapshot).Nodes), func(n *capacity.NodeUse) bool {
		return r.GetNode() != "" && n.Node.Name != r.GetNode() || !selector.Matches(n.Node.Labels)
	})
	out := &pb.GetFragmentationResponse{Revision: view.real.Revision, Total: usesProto(capacity.Sum(nodes)), Warnings: view.Warnings}
	if r.GetPageToken() == "" {
		out.WhatIf, out.Domains = view.outcome(ctx), domainUsesProto(nodes, r.GetBy())
	}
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

func domainUsesProto(nodes []*capacity.NodeUse, key string) []*pb.DomainFragmentation {
	if key == "" {
		return nil
	}
	domains := map[string][]*capacity.NodeUse{}
	for _, n := range nodes {
		name := capacity.DomainOf(n.Node.Labels, key)
		domains[name] = append(domains[name], n)
	}
	return convert.Map(slices.Sorted(maps.Keys(domains)), func(name string) *pb.DomainFragmentation {
		return &pb.DomainFragmentation{Name: name, Nodes: int32(len(domains[name])), Total: usesProto(capacity.Sum(domains[name]))}
	})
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
	asked, errWorkload := readWorkload(ctx, r)
	whatIf, errWhatIf := readWhatIf(r)
	if err := cmp.Or(errWorkload, errWhatIf); err != nil {
		return nil, err
	}
	if err := s.longWork.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.longWork.Release(1)
	view, err := s.imagine(ctx, whatIf)
	if err != nil {
		return nil, err
	}
	goal := capacity.Goal{Slots: int(r.GetSlots()), MaxMoves: int(r.GetMaxMoves())}
	plan, err := s.analyzer.Repack(ctx, view.Snapshot, asked.workload, view.account(asked.workload.Namespace), goal)
	if err != nil {
		return nil, err
	}
	out := repackPlanProto(ctx, view.real, plan)
	out.WhatIf, out.Warnings = view.outcome(ctx), asked.withWarnings(view.Warnings)
	return out, nil
}
