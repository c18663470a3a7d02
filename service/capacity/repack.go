package capacity

import (
	"cmp"
	"context"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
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

// Repack plans moves that open slots for a workload. A plan that falls short of
// the goal still opens what it can.
func (a *Analyzer) Repack(ctx context.Context, snap *place.Snapshot, w *fleet.Workload, goal Goal) (*Plan, error) {
	if err := goal.check(); err != nil {
		return nil, err
	}
	goal = Goal{Slots: max(goal.Slots, 1), MaxMoves: cmp.Or(goal.MaxMoves, DefaultMaxMoves)}
	before, err := a.Slots(ctx, snap, w, fleet.Selector{})
	if err != nil {
		return nil, err
	}
	plan := &Plan{Before: before.Now, After: before.Now, Complete: before.Now >= goal.Slots}
	if plan.Complete {
		return plan, nil
	}
	p := newPlanner(ctx, snap, w, goal.MaxMoves)
	var stages []int // The number of moves after which each further slot is open.
	for opened := 0; opened < goal.Slots && p.openSlot(); opened++ {
		if len(p.moves) > 0 && (stages == nil || len(p.moves) > stages[len(stages)-1]) {
			stages = append(stages, len(p.moves))
		}
	}
	if err := a.adopt(ctx, plan, snap, p, stages, goal); err != nil {
		return nil, err
	}
	if plan.Complete = plan.After >= goal.Slots; !plan.Complete {
		plan.Obstacle = p.obstacle(goal)
	}
	return plan, ctx.Err()
}

// adopt replays the planner's moves on a fresh fork, and keeps the shortest run
// of stages that opens the most slots.
func (a *Analyzer) adopt(ctx context.Context, plan *Plan, snap *place.Snapshot, p *planner, stages []int, goal Goal) error {
	if len(stages) == 0 {
		return nil
	}
	fork := snap.Fork()
	var replayed []Move
	for _, end := range stages {
		for _, move := range p.moves[len(replayed):end] {
			to := replay(ctx, fork, move)
			if to == nil {
				return nil
			}
			replayed = append(replayed, Move{move.From, to})
		}
		after, err := a.Slots(ctx, fork.Snapshot(), p.workload, fleet.Selector{})
		if err != nil {
			return err
		}
		if after.Now > plan.After {
			plan.Moves, plan.After = replayed, after.Now
		}
		if plan.After >= goal.Slots {
			break
		}
	}
	return nil
}

// replay applies a move and returns the member as it then is, or nil if the move is not valid.
func replay(ctx context.Context, f *place.Fleet, move Move) *fleet.Member {
	f.Remove(move.From)
	to := relocated(ctx, f, move.From, []string{move.To.Node})
	if to == nil {
		return nil
	}
	// Only a direct node can be told where. Any other makes its own choice.
	if n := f.Node(to.Node); n.Steerable {
		if !hasRoomFor(n, move.To) {
			return nil
		}
		to = move.To
	}
	f.Add(to)
	return to
}

// hasRoomFor reports whether the very CPUs, devices and memory of a member are free.
func hasRoomFor(n *fleet.NodeState, m *fleet.Member) bool {
	if !m.CPUs.IsSubsetOf(n.FreeCPUs()) {
		return false
	}
	for _, grant := range m.Devices {
		if device, ok := n.Machine.DeviceIndex(grant.DeviceRef); !ok || n.FreeDeviceMilli(device) < grant.Milli {
			return false
		}
	}
	for _, use := range m.Booked {
		cell, _ := n.Machine.Cell(use.NUMA)
		for _, amount := range use.Resources {
			if fleet.IsMemory(amount.Resource) && n.FreeMemory(cell, amount.Resource) < amount.Value {
				return false
			}
		}
	}
	return true
}

// relocated returns a member as the solver would place it on one of some nodes, or nil.
func relocated(ctx context.Context, f *place.Fleet, m *fleet.Member, nodes []string) *fleet.Member {
	if len(nodes) == 0 {
		return nil
	}
	answer := f.Place(ctx, place.Request{Workload: loneMember(m.Workload, m.Group), Owner: m.Owner, Nodes: nodes})
	if answer.NoFit != nil {
		return nil
	}
	return movedTo(m, answer.Members[0].Node, answer.Members[0].Allocation)
}

func movedTo(m *fleet.Member, node string, allocation fleet.Allocation) *fleet.Member {
	return &fleet.Member{Owner: m.Owner, Workload: m.Workload, Group: m.Group, Index: m.Index, Node: node, Allocation: allocation}
}

// obstacle says why the planner fell short.
func (p *planner) obstacle(goal Goal) Obstacle {
	empty := make([]*fleet.NodeState, len(p.snap.Nodes))
	for i, n := range p.snap.Nodes {
		empty[i] = emptied(n)
	}
	switch {
	case !p.suitsSomeNode():
		return Obstacle{Cause: NoSuitableNode}
	case copiesByTotals(p.workload, empty) < goal.Slots:
		return Obstacle{Cause: FleetTooSmall, Limit: copiesByTotals(p.workload, empty)}
	}
	for _, need := range leastRequests(p.workload).Times(goal.Slots) {
		if free, limited := freeInAll(p.snap.Nodes, need.Resource); limited && free < need.Value {
			return Obstacle{Cause: TooLittleFree, Resource: need.Resource, Free: free, Need: need.Value}
		}
	}
	switch {
	case p.overMoves:
		return Obstacle{Cause: TooManyMoves, Limit: goal.MaxMoves}
	case p.steps <= 0:
		return Obstacle{Cause: PlanGaveUp}
	}
	return Obstacle{Cause: NoMoves}
}

func (p *planner) suitsSomeNode() bool {
	for i := range p.workload.Groups {
		g := &p.workload.Groups[i]
		suits := g.Least() == 0
		for _, n := range p.snap.Nodes {
			suits = suits || place.Eligible(&g.NodeRules, n.Node) && fits(emptied(n), g.Shape)
		}
		if !suits {
			return false
		}
	}
	return true
}
