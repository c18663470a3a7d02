package capacity

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// Relocation is where a reservation could go if it had to leave some nodes.
type Relocation struct {
	Owner fleet.Key
	// From are the members on those nodes. To are the new members, and NoFit says why there are none.
	From, To []*fleet.Member
	NoFit    *place.NoFit
	// Whole is set where the gang fits only if its other members move too. To then has them all.
	Whole bool
	// Pinned is set on work that belongs to its node, as a DaemonSet's pod does. No place is sought for it.
	Pinned bool
}

// mostSpentBudgets bounds the search: after so many reservations have each used up a budget, the rest get none.
const mostSpentBudgets = 8

// Relocate finds new places for the work on some nodes, one reservation after another, so that no room is promised twice.
// Higher priorities go first, and then larger work. It also returns the fleet without those nodes, after the moves.
func Relocate(ctx context.Context, snap *place.Snapshot, leaves func(*fleet.NodeState) bool) ([]Relocation, *place.Snapshot) {
	rest := *snap
	rest.Nodes = nil
	leaving, staying := map[fleet.Key][]*fleet.Member{}, map[fleet.Key][]*fleet.Member{}
	for _, n := range snap.Nodes {
		members := leaving
		if !leaves(n) {
			members, rest.Nodes = staying, append(rest.Nodes, n)
		}
		for _, m := range n.Members {
			members[m.Owner] = append(members[m.Owner], m)
		}
	}
	fork, budget, spent := rest.Fork(), place.NewBudget(), 0
	var all []Relocation
	for _, from := range slices.SortedFunc(maps.Values(leaving), relocationOrder) {
		if ctx.Err() != nil {
			break
		}
		if from[0].Terminating {
			continue
		}
		slices.SortFunc(from, fleet.CompareRanks)
		all = append(all, relocate(ctx, fork, budget, from, staying[from[0].Owner]))
		if budget.Spent() {
			spent++
		}
		if spent < mostSpentBudgets {
			budget = place.NewBudget()
		}
	}
	return all, fork.Snapshot()
}

func relocationOrder(a, b []*fleet.Member) int {
	devices := func(members []*fleet.Member) (milli int64) {
		for _, amount := range quota.Requested(members) {
			if fleet.IsExtended(amount.Resource) {
				milli += amount.Value
			}
		}
		return milli
	}
	cpus := func(members []*fleet.Member) int64 { return quota.Requested(members).Get(fleet.ResourceCPU) }
	return cmp.Or(cmp.Compare(b[0].Workload.Priority, a[0].Workload.Priority),
		cmp.Compare(devices(b), devices(a)), cmp.Compare(cpus(b), cpus(a)), a[0].Owner.Compare(b[0].Owner))
}

// relocate places one reservation's members again, and puts them on the fork.
func relocate(ctx context.Context, fork *place.Fleet, budget *place.Budget, from, kept []*fleet.Member) Relocation {
	r := Relocation{Owner: from[0].Owner, From: from, Pinned: len(kept) == 0 && from[0].BelongsToNode()}
	if r.Pinned {
		return r
	}
	request, all := place.Request{Workload: from[0].Workload, Owner: r.Owner, Budget: budget}, slices.Concat(from, kept)
	var answer place.Answer
	if len(all) == 1 && request.Workload.Size() == 1 {
		answer = fork.Place(ctx, request)
	} else {
		answer = fork.Resize(ctx, request, place.Change{Members: all, Replace: from, MoveSlices: true})
	}
	if answer.NoFit != nil && len(kept) > 0 {
		answer = fork.Resize(ctx, request, place.Change{Members: all, Replace: all})
		r.Whole = answer.NoFit == nil
	}
	r.To, r.NoFit = answer.Members, answer.NoFit
	fork.Remove(answer.Removed...)
	fork.Add(answer.Members...)
	return r
}
