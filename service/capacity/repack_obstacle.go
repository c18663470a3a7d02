package capacity

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// ObstacleCause is why a plan falls short of its goal.
type ObstacleCause int

// The causes. Obstacle.String explains each. Those up to Unmovable hold whatever
// is moved, and the rest say how the search ended.
const (
	NoObstacle ObstacleCause = iota
	OverQuota
	NeverFits
	FleetTooSmall
	TooLittleFree
	Unmovable
	TooManyMoves
	NowhereToGo
	PlanGaveUp
	NoPlanFound
)

// Obstacle is a cause with the figures that go with it.
type Obstacle struct {
	Cause ObstacleCause
	// Slots is the most that the cause allows.
	Slots int
	// NoFit is the empty fleet's refusal, for NeverFits.
	NoFit *place.NoFit
	// Resource, Need and Free are set for TooLittleFree.
	Resource   string
	Need, Free int64
	// Marked, Held and Terminating count the members that must stay, for Unmovable.
	Marked, Held, Terminating int
	// MaxMoves is the limit for TooManyMoves, and Moves the length of a plan that was found beyond it, if any.
	MaxMoves, Moves int
	// Member has nowhere to go.
	Member *fleet.Member
}

// String is empty for NoObstacle. It names no reservation, so anyone may read it.
func (o Obstacle) String() string {
	switch o.Cause {
	case OverQuota:
		return fmt.Sprintf("the namespace's quota has room for no more than %d, and moves cannot change that", o.Slots)
	case NeverFits:
		return "it would not fit even the empty fleet: " + o.NoFit.Message
	case FleetTooSmall:
		return fmt.Sprintf("even the empty fleet would have room for no more than %d", o.Slots)
	case TooLittleFree:
		return fmt.Sprintf("the whole fleet has %s free and the goal needs %s; moves cannot make more",
			fleet.Describe(o.Resource, o.Free), fleet.RoundQuantity(o.Resource, o.Need))
	case Unmovable:
		var kinds []string
		for i, count := range []int{o.Marked, o.Held, o.Terminating} {
			if count > 0 {
				kinds = append(kinds, fmt.Sprint(count, " ", []string{"unmovable", "on hold", "terminating"}[i]))
			}
		}
		return fmt.Sprintf("members that must stay (%s) leave room for no more than %d", strings.Join(kinds, ", "), o.Slots)
	case TooManyMoves:
		if o.Moves > 0 {
			return fmt.Sprintf("it would take more moves than the limit of %d; a plan of %d was found", o.MaxMoves, o.Moves)
		}
		return fmt.Sprintf("no plan was found within the limit of %d moves", o.MaxMoves)
	case NowhereToGo:
		return fmt.Sprintf("no other place was found for the work that is in the way, such as a member on %s: its rules, its gang's domains or lack of room keep it there", o.Member.Node)
	case PlanGaveUp:
		return "the search gave up, so a plan may exist"
	case NoPlanFound:
		return "no moves were found after which the workload's own rules let it fit, though a plan may exist"
	}
	return ""
}

// ceilingByTotals returns how many of the wanted slots the quota and the fleet's
// free sums allow, and the obstacle if that is fewer.
func ceilingByTotals(snap *place.Snapshot, q Query, wanted int) (int, Obstacle) {
	least, obstacle := quota.Least(q.Workload), Obstacle{Slots: wanted}
	if allowed := q.Quota.Copies(least); allowed < wanted {
		obstacle = Obstacle{Cause: OverQuota, Slots: allowed}
	}
	for _, need := range least {
		if free, limited := freeInAll(snap.Nodes, need.Resource); limited && free/need.Value < int64(obstacle.Slots) {
			all := fleet.Resources{need}.Times(wanted)
			obstacle = Obstacle{Cause: TooLittleFree, Slots: int(free / need.Value), Resource: need.Resource, Need: all.Get(need.Resource), Free: free}
		}
	}
	return obstacle.Slots, obstacle
}

// obstacleOf says why a search for the whole goal failed.
func (p *planner) obstacleOf(failed outcome, goal Goal) Obstacle {
	limit := Obstacle{Cause: TooManyMoves, MaxMoves: goal.MaxMoves}
	// The limit is to blame only if it is all that was in the way.
	if failed.overLimit && goal.MaxMoves < MostMoves {
		failed = p.search(goal.Slots, MostMoves)
		limit.Moves = len(failed.moves)
	}
	switch {
	case failed.slots >= goal.Slots || failed.overLimit:
		return limit
	case failed.gaveUp:
		return Obstacle{Cause: PlanGaveUp}
	case failed.stuck != nil:
		return Obstacle{Cause: NowhereToGo, Member: failed.stuck}
	}
	return Obstacle{Cause: NoPlanFound}
}

// lastingObstacle looks for a cause that no search could overcome, by placing the
// workload on the empty fleet and among the members that must stay. Without one it returns found.
func lastingObstacle(ctx context.Context, snap *place.Snapshot, q Query, wanted int, found Obstacle) Obstacle {
	if found.Cause == OverQuota {
		return found
	}
	w := q.Workload
	empty, cleared := *snap, *snap
	empty.Nodes, cleared.Nodes = nil, nil
	staying := Obstacle{Cause: Unmovable}
	for _, n := range snap.Nodes {
		members := slices.DeleteFunc(slices.Clone(n.Members), mayMove)
		empty.Nodes = append(empty.Nodes, emptied(n))
		cleared.Nodes = append(cleared.Nodes, fit.Evict(n, slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool { return !mayMove(m) })...))
		if suits(w, n.Node) {
			staying.countStaying(members)
		}
	}
	// Required affinity and spread may be met thanks to members that the empty fleet would lack.
	needsOthers := slices.ContainsFunc(w.Groups, func(g fleet.Group) bool { return len(g.PodRules.Affinity) > 0 || requiresSpread(&g) })
	switch run := placeCopies(ctx, &empty, q, wanted, nil); {
	case !run.refused():
	case run.overQuota:
		return Obstacle{Cause: OverQuota, Slots: run.copies}
	case needsOthers:
	case run.copies == 0:
		return Obstacle{Cause: NeverFits, NoFit: run.noFit}
	default:
		return Obstacle{Cause: FleetTooSmall, Slots: run.copies}
	}
	if needsOthers || found.Cause == TooLittleFree || staying.Marked+staying.Held+staying.Terminating == 0 {
		return found
	}
	run := placeCopies(ctx, &cleared, q, wanted, nil)
	if !run.refused() {
		return found
	}
	staying.Slots = run.copies
	return staying
}

// refused reports whether the run ended at a copy that certainly did not fit.
func (s simulation) refused() bool { return s.noFit != nil && !s.noFit.GaveUp }

func (o *Obstacle) countStaying(members []*fleet.Member) {
	for _, m := range members {
		switch {
		case m.Workload.Unmovable:
			o.Marked++
		case m.Held:
			o.Held++
		default:
			o.Terminating++
		}
	}
}
