package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
)

// DrainPlan is what a drain would mean for the work on its nodes.
type DrainPlan struct {
	Snapshot    *ledger.Snapshot
	Relocations []capacity.Relocation
	// Ending are the reservations whose time limits end before the drain starts.
	Ending []*fleet.Reservation
}

// PlanDrain finds other places for the work that will be on some nodes at a time, and changes nothing.
func (s *Scheduler) PlanDrain(ctx context.Context, names []string, start time.Time) (DrainPlan, error) {
	now, err := s.ledger.Snapshot(ctx)
	if err != nil {
		return DrainPlan{}, err
	}
	plan, drained, ending := DrainPlan{Snapshot: now}, map[string]bool{}, map[fleet.Key]bool{}
	for _, name := range names {
		n := now.Snapshot.Node(name)
		if n == nil {
			return plan, ledger.NoSuchNode(name)
		}
		drained[name] = true
		for _, m := range n.Members {
			r := now.Reservation(m.Owner)
			if end := r.End(time.Now()); !end.IsZero() && !end.After(start) && !ending[r.Key] {
				ending[r.Key], plan.Ending = true, append(plan.Ending, r)
			}
		}
	}
	slices.SortFunc(plan.Ending, func(a, b *fleet.Reservation) int { return a.Compare(b.Key) })
	binding := s.Line().BindingFor(queue.Newcomer{Kept: now.Kept()})
	shown := *now.Snapshot
	shown.Nodes = slices.Clone(shown.Nodes)
	for i, n := range shown.Nodes {
		if drained[n.Name] {
			var leaving []*fleet.Member
			for _, m := range n.Members {
				if !ending[m.Owner] {
					leaving = append(leaving, asSuccessor(now, m))
				}
			}
			shown.Nodes[i] = n.WithMembers(leaving, nil)
		} else {
			shown.Nodes[i] = binding.Shown(n)
		}
	}
	plan.Relocations, _ = capacity.Relocate(ctx, &shown, func(n *fleet.NodeState) bool { return drained[n.Name] })
	for i, each := range plan.Relocations {
		if each.Pinned && !now.Reservation(each.Owner).StaysThroughDrain() {
			plan.Relocations[i].Pinned, plan.Relocations[i].NoFit = false, &place.NoFit{Message: "its node affinity names this node alone"}
		}
	}
	return plan, ctx.Err()
}
