package place

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/preempt"
)

// Victims names the reservations whose release makes a workload fit, in room and
// within its limit, and gives the answer that Place would give without them. None
// of them can be spared. It takes the lowest priorities that it can, and then the least work.
//
// There are no victims where the workload fits already, or would not anyway.
// It reads every member, so it must not run under a lock.
func (f *Fleet) Victims(ctx context.Context, request Request) ([]fleet.Key, Answer) {
	f.begin(&request)
	lift := request.Budget.Cap(request.Budget.Available() / 4)
	asIs := f.Place(ctx, request)
	lift()
	if asIs.NoFit == nil || len(request.Assignments) > 0 || ctx.Err() != nil {
		return nil, asIs
	}
	if request.Workload.NeverPreempts {
		asIs.Warnings = append(asIs.Warnings, "no victims are named, since the workload's preemptionPolicy is Never")
		return nil, asIs
	}
	mayEvict := request.MayEvict
	if mayEvict == nil {
		mayEvict = func(_ fleet.Key, w *fleet.Workload) bool {
			// Ordinary work never leaves for reclaimable work.
			return w.Priority < request.Workload.Priority && (w.Reclaimable() || !request.Workload.Reclaimable())
		}
	}
	gone := f.without(request.Without)
	found := preempt.Victims(ctx, f.index, f.problem(&request, nil), mayEvict)
	gone.UndoTo(0)
	if len(found.Evicted) == 0 {
		if found.GaveUp {
			return nil, victimsGaveUp(asIs)
		}
		return nil, asIs
	}
	request.Without, request.Limit = slices.Concat(request.Without, found.Evicted), found.Limit
	answer := f.Place(ctx, request)
	if answer.NoFit != nil {
		return nil, victimsGaveUp(asIs)
	}
	if found.GaveUp {
		answer.Warnings = append(answer.Warnings, "the search for victims gave up before it had checked that each is needed")
	}
	keys := make([]fleet.Key, len(found.Evicted))
	for i, m := range found.Evicted {
		keys[i] = m.Owner
	}
	slices.SortFunc(keys, fleet.Key.Compare)
	return slices.Compact(keys), answer
}

func victimsGaveUp(asIs Answer) Answer {
	asIs.NoFit.GaveUp = true
	asIs.Warnings = append(asIs.Warnings, "the search for victims gave up, so evicting may yet make room")
	return asIs
}
