package api

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
)

// UpdateNode changes the operator's layer of a node.
func (s *Service) UpdateNode(ctx context.Context, r *pb.UpdateNodeRequest) (*pb.Node, error) {
	update := ledger.NodeUpdate{SetLabels: r.GetSetLabels(), Cordoned: r.Cordoned, CordonReason: r.GetCordonReason(), IfRevision: r.IfRevision}
	var errLabels, errSet, errRemove, errUnhealthy, errHealthy error
	update.RemoveLabels, errLabels = convert.Each("removeLabels", r.GetRemoveLabels(), fleet.MaxLabels,
		func(key string) (string, error) { return key, convert.LabelKey("", key) })
	update.SetTaints, errSet = convert.Taints(r.GetSetTaints())
	update.RemoveTaints, errRemove = convert.TaintPatterns(r.GetRemoveTaints())
	update.SetUnhealthy, errUnhealthy = convert.DeviceRefs("setUnhealthy", r.GetSetUnhealthy())
	update.RemoveUnhealthy, errHealthy = convert.DeviceRefs("removeUnhealthy", r.GetRemoveUnhealthy())
	if update.CordonReason != "" && !r.GetCordoned() {
		return nil, fleet.Invalid("cordonReason", "needs cordoned to be true")
	}
	if err := cmp.Or(checkNode(ctx, r.GetName()), convert.Text("cordonReason", update.CordonReason), convert.Labels("setLabels", update.SetLabels), errLabels,
		fleet.Under("setTaints", errSet), fleet.Under("removeTaints", errRemove), errUnhealthy, errHealthy); err != nil {
		return nil, err
	}
	node, err := s.backend.UpdateNode(ctx, callerOf(ctx), r.GetName(), update)
	if err != nil {
		return nil, err
	}
	return fullNodeProto(ctx, node), nil
}

// GetNode reads a node, now or at a past revision.
func (s *Service) GetNode(ctx context.Context, r *pb.GetNodeRequest) (*pb.Node, error) {
	if err := cmp.Or(checkNode(ctx, r.GetName()), convert.NotNegative("revision", r.GetRevision())); err != nil {
		return nil, err
	}
	node, err := s.backend.GetNode(ctx, r.GetName(), r.GetRevision())
	if err != nil {
		return nil, err
	}
	return fullNodeProto(ctx, node), nil
}

// ListNodes lists nodes by name.
func (s *Service) ListNodes(ctx context.Context, r *pb.ListNodesRequest) (*pb.ListNodesResponse, error) {
	selector, errSelector := selectorOf(r.GetLabelSelector())
	request, errPage := pageRequest(ctx, r.GetPageSize(), r.GetPageToken())
	if err := cmp.Or(errSelector, errPage); err != nil {
		return nil, err
	}
	describe := nodeProto
	if r.GetFull() {
		request.Size = min(pageSize(r.GetPageSize()), MaxFullNodesPage)
		describe = fullNodeProto
	}
	page, err := s.backend.ListNodes(ctx, selector, request)
	if err != nil {
		return nil, err
	}
	nodes := convert.Map(page.Items, func(n ledger.Node) *pb.Node { return describe(ctx, n) })
	return &pb.ListNodesResponse{Nodes: nodes, NextPageToken: page.NextToken, Revision: page.Revision, Epoch: page.Epoch}, nil
}

// DeleteNode removes a node.
func (s *Service) DeleteNode(ctx context.Context, r *pb.DeleteNodeRequest) (*pb.DeleteNodeResponse, error) {
	if err := checkNode(ctx, r.GetName()); err != nil {
		return nil, err
	}
	revision, err := s.backend.DeleteNode(ctx, callerOf(ctx), r.GetName(), r.GetForce())
	return &pb.DeleteNodeResponse{Revision: revision}, err
}

// ListNodeVersions lists the kept versions of a node, newest first.
func (s *Service) ListNodeVersions(ctx context.Context, r *pb.ListNodeVersionsRequest) (*pb.ListNodeVersionsResponse, error) {
	request, err := pageRequest(ctx, r.GetPageSize(), r.GetPageToken())
	if err := cmp.Or(checkNode(ctx, r.GetName()), err); err != nil {
		return nil, err
	}
	page, err := s.backend.NodeVersions(ctx, r.GetName(), request)
	if err != nil {
		return nil, err
	}
	return &pb.ListNodeVersionsResponse{NextPageToken: page.NextToken, Versions: convert.Map(page.Items, func(v history.NodeVersion) *pb.NodeVersion {
		return &pb.NodeVersion{Revision: v.Revision, Time: timeProto(v.Time), Actor: v.Actor, Changes: changesProto(ctx, v.Changes), Deleted: v.Deleted}
	})}, nil
}

// CompareNodeVersions compares a node at two revisions.
func (s *Service) CompareNodeVersions(ctx context.Context, r *pb.CompareNodeVersionsRequest) (*pb.CompareNodeVersionsResponse, error) {
	if err := cmp.Or(checkNode(ctx, r.GetName()),
		convert.NotNegative("fromRevision", r.GetFromRevision()), convert.NotNegative("toRevision", r.GetToRevision())); err != nil {
		return nil, err
	}
	changes, err := s.backend.CompareNode(ctx, r.GetName(), r.GetFromRevision(), r.GetToRevision())
	return &pb.CompareNodeVersionsResponse{Changes: changesProto(ctx, changes)}, err
}

func changesProto(ctx context.Context, changes []history.NodeChange) []*pb.NodeChange {
	if access.FromContext(ctx).Limited() {
		changes = slices.DeleteFunc(changes, func(c history.NodeChange) bool { return c.OfProcess })
	}
	return convert.Map(changes, func(c history.NodeChange) *pb.NodeChange {
		return &pb.NodeChange{Subject: c.Subject, Before: c.Before, After: c.After}
	})
}
