package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/quota"
)

// SetQuota sets a namespace's caps.
func (s *Service) SetQuota(ctx context.Context, r *pb.SetQuotaRequest) (*pb.Quota, error) {
	hard, err := convert.Amounts(r.GetHard())
	if err := cmp.Or(checkNamespace(ctx, r.GetNamespace()), fleet.Under("hard", err)); err != nil {
		return nil, err
	}
	for name := range hard {
		if strings.HasPrefix(name, "limits.") {
			return nil, fleet.Invalid("hard", `caps requests only; leave out "limits."`)
		}
	}
	if len(hard) == 0 {
		return nil, fleet.Invalid("hard", "needs at least one resource; delete the quota to lift every cap")
	}
	account, err := s.backend.SetQuota(ctx, callerOf(ctx), &fleet.Quota{Namespace: r.GetNamespace(), Hard: hard})
	if err != nil {
		return nil, err
	}
	out := accountProto(account)
	// The quota is set, so a snapshot that fails only costs the warnings.
	if snapshot, err := s.backend.Snapshot(ctx); err == nil {
		for _, resource := range capacity.Unknown(snapshot.Snapshot, slices.Sorted(maps.Keys(hard))) {
			out.Warnings = append(out.Warnings, fmt.Sprintf("no node has the resource %s; check its spelling", resource))
		}
	}
	return out, nil
}

// ListQuotas lists the quotas of the caller's namespaces.
func (s *Service) ListQuotas(ctx context.Context, _ *pb.ListQuotasRequest) (*pb.ListQuotasResponse, error) {
	snapshot, err := s.backend.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	out := &pb.ListQuotasResponse{}
	for account := range snapshot.Accounts() {
		if account.Quota != nil && access.FromContext(ctx).InNamespace(account.Namespace) {
			out.Quotas = append(out.Quotas, accountProto(account))
		}
	}
	return out, nil
}

// DeleteQuota removes a namespace's caps.
func (s *Service) DeleteQuota(ctx context.Context, r *pb.DeleteQuotaRequest) (*pb.DeleteQuotaResponse, error) {
	if err := checkNamespace(ctx, r.GetNamespace()); err != nil {
		return nil, err
	}
	revision, err := s.backend.DeleteQuota(ctx, callerOf(ctx), r.GetNamespace())
	return &pb.DeleteQuotaResponse{Revision: revision}, err
}

func quotaProto(q *fleet.Quota) *pb.Quota {
	return &pb.Quota{Namespace: q.Namespace, Hard: convert.AmountsProto(q.Hard)}
}

// accountProto adds what the namespace holds of the resources that its quota names.
func accountProto(a quota.Account) *pb.Quota {
	out := quotaProto(a.Quota)
	out.Used = map[string]string{}
	for resource := range a.Quota.Hard {
		out.Used[resource] = fleet.FormatQuantity(resource, a.Held.Get(resource))
	}
	return out
}
