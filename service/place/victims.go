package place

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/preempt"
)

// Victims names reservations of lower priority whose release makes a workload
// fit, and gives the answer that Place would then give. None of them can be spared.
//
// There are no victims where the workload fits already, or would not anyway.
// It reads every member, so it must not run under a lock.
func (f *Fleet) Victims(ctx context.Context, request Request) ([]fleet.Key, Answer) {
	f.begin(&request)
	asIs := f.Place(ctx, request)
	if asIs.NoFit == nil || asIs.NoFit.OverLimit != nil || ctx.Err() != nil {
		return nil, asIs
	}
	if request.Workload.NeverPreempts {
		asIs.Warnings = append(asIs.Warnings, "no victims are named, since the workload's preemptionPolicy is Never")
		return nil, asIs
	}
	gone := f.without(request.Without)
	evicted := preempt.Victims(ctx, f.index, f.problem(&request, nil))
	gone.UndoTo(0)
	if len(evicted) == 0 && ctx.Err() == nil && !request.Budget.Spent() {
		return nil, asIs
	}
	request.Without = slices.Concat(request.Without, evicted)
	answer := f.Place(ctx, request)
	if ctx.Err() != nil || answer.NoFit != nil {
		asIs.NoFit.GaveUp = true
		return nil, asIs
	}
	keys := make([]fleet.Key, len(evicted))
	for i, m := range evicted {
		keys[i] = m.Owner
	}
	slices.SortFunc(keys, fleet.Key.Compare)
	return slices.Compact(keys), answer
}
