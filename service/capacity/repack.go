package capacity

import (
	"cmp"
	"context"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// The default and the limits of a Goal.
const (
	DefaultMaxMoves = 20
	MostMoves       = 500
	MostGoalSlots   = 1000
)

// Goal says what a repacking plan is to reach.
type Goal struct {
	// Slots is how many there should be afterwards. Zero is one.
	Slots int
	// MaxMoves is DefaultMaxMoves where it is zero.
	MaxMoves int
}

func (g Goal) check() error {
	switch {
	case g.Slots < 0:
		return fleet.Invalid("slots", "%d is negative", g.Slots)
	case g.MaxMoves < 0:
		return fleet.Invalid("maxMoves", "%d is negative", g.MaxMoves)
	}
	return cmp.Or(fleet.CheckLimit("slots", g.Slots, MostGoalSlots), fleet.CheckLimit("maxMoves", g.MaxMoves, MostMoves))
}

// Move stops one member and starts it elsewhere, which may be on the same node.
type Move struct {
	From, To *fleet.Member
}

// Plan is a list of moves, each valid after the ones before it.
type Plan struct {
	Moves []Move
	// Before and After are slots, and After was counted by replaying the moves.
	Before, After int
	// Complete says whether After reaches the goal. If not, Obstacle says why.
	Complete bool
	Obstacle Obstacle
}

// Repack plans moves that open slots for a workload, within its namespace's quota.
// A plan that falls short of the goal still opens what it can.
func (a *Analyzer) Repack(ctx context.Context, snap *place.Snapshot, w *fleet.Workload, account quota.Account, goal Goal) (*Plan, error) {
	if err := goal.check(); err != nil {
		return nil, err
	}
	goal = Goal{Slots: max(goal.Slots, 1), MaxMoves: cmp.Or(goal.MaxMoves, DefaultMaxMoves)}
	q := Query{Workload: w, Quota: account}
	before, err := a.Slots(ctx, snap, q)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Before: before.Now, After: before.Now, Complete: before.Now >= goal.Slots}
	if plan.Complete {
		return plan, nil
	}
	p := newPlanner(ctx, a, snap, q)
	ceiling, obstacle := ceilingByTotals(snap, q, goal.Slots)
	best, failed := p.searchUpTo(plan.Before, ceiling, goal.MaxMoves)
	plan.Moves, plan.After = best.moves, max(plan.Before, best.slots)
	plan.Complete = plan.After >= goal.Slots
	if !plan.Complete {
		if obstacle.Cause == NoObstacle {
			obstacle = p.obstacleOf(failed, goal)
		}
		plan.Obstacle = lastingObstacle(ctx, snap, q, goal.Slots, obstacle)
	}
	return plan, ctx.Err()
}

// searchUpTo tries to raise the slots to a ceiling. If that fails it also returns
// the failure, and finds by bisection the most that can be opened.
func (p *planner) searchUpTo(slots, ceiling, maxMoves int) (best, failed outcome) {
	highest := ceiling
	for target := ceiling; slots < ceiling; {
		found := p.search(target, maxMoves)
		switch {
		case found.slots >= target:
			best, slots = found, found.slots
			target = (slots + ceiling + 1) / 2
			continue
		case target == highest:
			failed = found
		}
		ceiling = min(target-1, found.claimed)
		// Where the claims ran out, their number is the likeliest answer.
		if found.claimed < target {
			target = ceiling
		} else {
			target = (slots + ceiling + 1) / 2
		}
	}
	return best, failed
}
