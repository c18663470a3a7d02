package api

import (
	"cmp"
	"context"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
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
	quota, err := s.ledger.SetQuota(ctx, callerOf(ctx), r.GetNamespace(), hard)
	return quotaProto(quota), err
}

// ListQuotas lists the quotas of the caller's namespaces.
func (s *Service) ListQuotas(ctx context.Context, _ *pb.ListQuotasRequest) (*pb.ListQuotasResponse, error) {
	quotas, err := s.ledger.ListQuotas(ctx)
	out, reader := &pb.ListQuotasResponse{}, access.FromContext(ctx)
	for _, quota := range quotas {
		if reader.InNamespace(quota.Namespace) {
			out.Quotas = append(out.Quotas, quotaProto(quota))
		}
	}
	return out, err
}

// DeleteQuota removes a namespace's caps.
func (s *Service) DeleteQuota(ctx context.Context, r *pb.DeleteQuotaRequest) (*pb.DeleteQuotaResponse, error) {
	if err := checkNamespace(ctx, r.GetNamespace()); err != nil {
		return nil, err
	}
	revision, err := s.ledger.DeleteQuota(ctx, callerOf(ctx), r.GetNamespace())
	return &pb.DeleteQuotaResponse{Revision: revision}, err
}

func quotaProto(q fleet.Quota) *pb.Quota {
	return &pb.Quota{Namespace: q.Namespace, Hard: convert.AmountsProto(q.Hard), Used: convert.AmountsProto(q.Used)}
}
