package api

import (
	"cmp"
	"context"
	"math"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/usage"
)

// GetUsage sums resource-seconds over the caller's namespaces.
func (s *Service) GetUsage(ctx context.Context, r *pb.GetUsageRequest) (*pb.GetUsageResponse, error) {
	query, err := usageQuery(ctx, r)
	if err != nil {
		return nil, err
	}
	readings, err := s.backend.Usage(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := readings.Report(query)
	if err != nil {
		return nil, fleet.Invalid("by", "%v", err)
	}
	out := &pb.GetUsageResponse{KeptSince: readings.OldestKept().String()}
	for _, row := range rows {
		each := &pb.Usage{Namespace: row.Namespace, Creator: row.Creator, ResourceSeconds: map[string]float64{}}
		if query.ByDay {
			each.Day = row.Day.String()
		}
		for _, amount := range row.Used {
			each.ResourceSeconds[amount.Resource] = amount.Value / fleet.Unit(amount.Resource)
		}
		out.Usage = append(out.Usage, each)
	}
	return out, nil
}

func usageQuery(ctx context.Context, r *pb.GetUsageRequest) (usage.Query, error) {
	since, errSince := dayOr("since", r.GetSince(), math.MinInt32)
	until, errUntil := dayOr("until", r.GetUntil(), math.MaxInt32)
	err := cmp.Or(checkNamespaceFilter(ctx, r.GetNamespace()), errSince, errUntil)
	if err == nil && until < since {
		err = fleet.Invalid("until", "%s is before the first day, %s", until, since)
	}
	for _, word := range r.GetBy() {
		err = cmp.Or(err, convert.OneOf("by", word, "namespace", "creator", "day"))
	}
	caller := access.FromContext(ctx)
	return usage.Query{
		Since: since, Until: until,
		Namespaces:  func(name string) bool { return name == cmp.Or(r.GetNamespace(), name) && caller.InNamespace(name) },
		ByNamespace: slices.Contains(r.GetBy(), "namespace") || len(r.GetBy()) == 0,
		ByCreator:   slices.Contains(r.GetBy(), "creator"),
		ByDay:       slices.Contains(r.GetBy(), "day"),
	}, err
}

func dayOr(field, text string, otherwise usage.Day) (usage.Day, error) {
	if text == "" {
		return otherwise, nil
	}
	day, err := usage.ParseDay(text)
	if err != nil {
		return 0, fleet.Invalid(field, "%v", err)
	}
	return day, nil
}
