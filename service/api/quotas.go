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
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/quota"
)

// SetQuota replaces a namespace's quota.
func (s *Service) SetQuota(ctx context.Context, r *pb.SetQuotaRequest) (*pb.Quota, error) {
	q, err := quotaOf(r)
	if err := cmp.Or(checkNamespace(ctx, r.GetNamespace()), err); err != nil {
		return nil, err
	}
	account, err := s.backend.SetQuota(ctx, callerOf(ctx), q)
	if err != nil {
		return nil, err
	}
	out := accountProto(account)
	// The quota is set, so a snapshot that fails only costs the warnings.
	if snapshot, err := s.backend.Snapshot(ctx); err == nil {
		out.Warnings = quotaWarnings(snapshot, q)
	}
	return out, nil
}

func quotaOf(r *pb.SetQuotaRequest) (*fleet.Quota, error) {
	hard, errHard := quotaAmounts("hard", r.GetHard())
	guaranteed, errGuaranteed := quotaAmounts("guaranteed", r.GetGuaranteed())
	if err := cmp.Or(errHard, errGuaranteed, convert.NotNegative("weight", r.GetWeight())); err != nil {
		return nil, err
	}
	if len(hard)+len(guaranteed) == 0 && r.GetWeight() == 0 && r.GetMaxPriority() == 0 {
		return nil, fleet.Invalid("hard", "needs at least one resource, unless guaranteed, weight or maxPriority is set; delete the quota to lift every cap")
	}
	for _, resource := range slices.Sorted(maps.Keys(guaranteed)) {
		if fleet.IsReclaimable(resource) {
			return nil, fleet.Invalid("guaranteed", "cannot name %s, which a node may take back at any time", resource)
		}
		if most, capped := hard[resource]; capped && guaranteed[resource] > most {
			return nil, fleet.Invalid("guaranteed", "has more of %s than hard allows", resource)
		}
	}
	return &fleet.Quota{Namespace: r.GetNamespace(), Hard: hard, Guaranteed: guaranteed, Weight: r.GetWeight(), MaxPriority: r.GetMaxPriority()}, nil
}

func quotaAmounts(field string, given map[string]string) (map[string]int64, error) {
	amounts, err := convert.Amounts(given)
	for name := range amounts {
		if strings.HasPrefix(name, "limits.") {
			return nil, fleet.Invalid(field, `counts requests only; leave out "limits."`)
		}
	}
	return amounts, fleet.Under(field, err)
}

func quotaWarnings(snapshot *ledger.Snapshot, q *fleet.Quota) (warnings []string) {
	unknown := capacity.Unknown(snapshot.Snapshot, quota.Named(q))
	for _, resource := range unknown {
		warnings = append(warnings, fmt.Sprintf("no node has the resource %s; check its spelling", resource))
	}
	for _, resource := range slices.Sorted(maps.Keys(q.Guaranteed)) {
		var promised, supply int64
		for account := range snapshot.Accounts() {
			promised += account.Guaranteed()[resource]
		}
		for _, n := range snapshot.Nodes {
			supply += n.Supply.Totals.Get(resource)
		}
		if promised > supply && !slices.Contains(unknown, resource) {
			warnings = append(warnings, fmt.Sprintf("the guarantees add up to %s, but the fleet has %s, so not all can be kept at once",
				fleet.Describe(resource, promised), fleet.RoundQuantity(resource, supply)))
		}
	}
	return warnings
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

// DeleteQuota removes a namespace's quota.
func (s *Service) DeleteQuota(ctx context.Context, r *pb.DeleteQuotaRequest) (*pb.DeleteQuotaResponse, error) {
	if err := checkNamespace(ctx, r.GetNamespace()); err != nil {
		return nil, err
	}
	revision, err := s.backend.DeleteQuota(ctx, callerOf(ctx), r.GetNamespace())
	return &pb.DeleteQuotaResponse{Revision: revision}, err
}

func quotaProto(q *fleet.Quota) *pb.Quota {
	return &pb.Quota{
		Namespace: q.Namespace, Hard: convert.AmountsProto(q.Hard), Guaranteed: convert.AmountsProto(q.Guaranteed), Weight: q.Weight, MaxPriority: q.MaxPriority,
	}
}

// accountProto adds what the namespace holds, borrows and waits for.
func accountProto(a quota.Account) *pb.Quota {
	out, resources := quotaProto(a.Quota), quota.Named(a.Quota)
	if len(resources) == 0 {
		resources = convert.Map(a.Held.Max(a.Waiting), func(amount fleet.Amount) string { return amount.Resource })
	}
	// A cap on CPU or memory also applies to what is lent of it.
	for _, amount := range a.Held.Max(a.Waiting) {
		if _, capped := a.Cap(amount.Resource); capped && !slices.Contains(resources, amount.Resource) {
			resources = append(resources, amount.Resource)
		}
	}
	out.Used, out.Waiting, out.Borrowed = map[string]string{}, map[string]string{}, convert.AmountsProto(a.Borrowed())
	for _, resource := range resources {
		out.Used[resource] = fleet.FormatQuantity(resource, a.Held.Get(resource))
		if waiting := a.Waiting.Get(resource); waiting > 0 {
			out.Waiting[resource] = fleet.FormatQuantity(resource, waiting)
		}
	}
	return out
}
