package capacity

import (
	"cmp"
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

const (
	// planSteps bounds the work of one plan. A step is one trial placement, or a look at nodesPerStep nodes.
	planSteps    = 400_000
	nodesPerStep = 32
)

// A planner searches for moves on a fork of the fleet, in rounds of three parts:
//
//  1. Claim. Put placeholders for the wanted copies where they displace the
//     fewest members, choosing each required domain by what it costs as a whole.
//  2. Move. Find each displaced member a new place. The placeholders and the
//     members that have yet to move are all on the fork by then, overlapping, so
//     that a place which is free there is free both now and in the end.
//  3. Replay. Apply the moves alone, and count the slots.
//
// A member that finds no place is fixed where it is, and the next round claims around it.
type planner struct {
	pause    func()
	ctx      context.Context
	analyzer *Analyzer
	fork     *place.Fleet
	Query
	allNodes []string
	// A search gives up when steps falls to keptSteps, which are for the searches after it.
	steps, keptSteps int

	maxMoves int
	// bound is maxMoves, or less while only a cheaper claim than a known one is of interest.
	bound int
	// overLimit is set once maxMoves has ruled something out.
	overLimit bool
	// fixed holds the placeholders, the members' new places, and the members that found none.
	fixed map[*fleet.Member]bool
	// candidates has nil for a node that is none.
	candidates map[candidateKey]*candidate

	// displaced lists the members that the round's claims need gone.
	displaced []*fleet.Member
	// undo holds the state of each node before each change to the fork.
	undo []*fleet.NodeState
}

func newPlanner(ctx context.Context, a *Analyzer, snap *place.Snapshot, q Query) *planner {
	p := &planner{pause: a.Pause, ctx: ctx, analyzer: a, fork: snap.Fork(), Query: q, steps: planSteps}
	for _, n := range snap.Nodes {
		p.allNodes = append(p.allNodes, n.Name)
	}
	return p
}

// outcome is the result of a search: moves with the slots after them, or else why there are none.
type outcome struct {
	moves []Move
	slots int
	// claimed is the most copies that room was claimed for.
	claimed int
	// stuck is the first member that found no place.
	stuck             *fleet.Member
	overLimit, gaveUp bool
}

// search looks for moves after which so many copies fit. It leaves the fork as it was.
func (p *planner) search(copies, maxMoves int) outcome {
	p.maxMoves, p.bound, p.overLimit, p.keptSteps = maxMoves, maxMoves, false, p.steps/2
	var failed outcome
	// Chains, in which one member moves to make room for another, make longer plans and so come second.
	for _, chains := range []bool{false, true} {
		p.fixed, p.candidates = map[*fleet.Member]bool{}, map[candidateKey]*candidate{}
		for {
			claimed := 0
			for claimed < copies && p.claimCopy() {
				claimed++
			}
			failed.claimed = max(failed.claimed, claimed)
			var round outcome
			if claimed == copies {
				round = p.moveAndReplay(copies, chains)
			}
			p.rollBack(checkpoint{})
			if round.slots >= copies {
				return round
			}
			if round.stuck == nil {
				break
			}
			failed.stuck = cmp.Or(failed.stuck, round.stuck)
			p.fix(round.stuck)
		}
		if failed.stuck == nil {
			break
		}
	}
	failed.overLimit, failed.gaveUp = p.overLimit, p.steps <= p.keptSteps
	return failed
}

func (p *planner) moveAndReplay(copies int, chains bool) outcome {
	moves, stuck := p.moveAll(0, chains)
	if stuck != nil || len(moves) == 0 {
		return outcome{stuck: stuck}
	}
	p.rollBack(checkpoint{})
	return p.replay(moves, copies)
}

// moveAll finds places for the members that were displaced from a position on,
// and returns their moves in a valid order, or else a member that has no place.
func (p *planner) moveAll(from int, chains bool) (moves []Move, stuck *fleet.Member) {
	waiting := slices.Clone(p.displaced[from:])
	for _, m := range waiting {
		p.add(m)
	}
	// The largest goes first, while there is the most room.
	slices.SortStableFunc(waiting, func(a, b *fleet.Member) int {
		return cmp.Compare(shareOf(p.fork.Node(b.Node), b), shareOf(p.fork.Node(a.Node), a))
	})
	for len(waiting) > 0 {
		before := len(moves)
		waiting = slices.DeleteFunc(waiting, func(m *fleet.Member) bool {
			to := p.move(m)
			if to != nil {
				moves = append(moves, Move{m, to})
			}
			return to != nil
		})
		// A member that left may have freed the place that another needs.
		if len(moves) > before {
			continue
		}
		if !chains {
			return nil, waiting[0]
		}
		chain, stuck := p.moveByChain(waiting[0])
		if stuck != nil {
			return nil, stuck
		}
		moves, waiting = append(moves, chain...), waiting[1:]
	}
	return moves, nil
}

// move puts a member in a free place, and returns it as it is there. It returns nil if there is none.
func (p *planner) move(m *fleet.Member) *fleet.Member {
	start := p.checkpoint()
	p.remove(m)
	allowed := p.nodesFor(m)
	// A node that chooses for itself would not leave a placeholder's room alone, so such nodes come last.
	steerableHome := slices.DeleteFunc([]string{m.Node}, func(name string) bool { return !p.fork.Node(name).Steerable })
	unclaimed := slices.DeleteFunc(slices.Clone(allowed), func(name string) bool {
		return slices.ContainsFunc(p.fork.Node(name).Members, isPlaceholder)
	})
	for _, nodes := range [][]string{steerableHome, unclaimed, allowed} {
		if to := p.placeOne(m, nodes); to != nil {
			return to
		}
	}
	p.rollBack(start)
	return nil
}

// moveByChain claims a place for a member, and moves whoever is there first.
func (p *planner) moveByChain(m *fleet.Member) (moves []Move, stuck *fleet.Member) {
	from := len(p.displaced)
	p.remove(m)
	to := p.claimMember(m, p.nodesFor(m))
	if to == nil {
		return nil, m
	}
	// The member keeps its old place until the others have left its new one.
	p.add(m)
	moves, stuck = p.moveAll(from, true)
	p.remove(m)
	return append(moves, Move{m, to}), stuck
}

// nodesFor lists where a member could go without leaving its gang's domains.
func (p *planner) nodesFor(m *fleet.Member) []string {
	keys := bindingKeys(m.Workload, m.Spec())
	if len(keys) == 0 {
		return p.allNodes
	}
	home, labelled := domainOf(p.fork.Node(m.Node), keys)
	return slices.DeleteFunc(slices.Clone(p.allNodes), func(name string) bool {
		domain, _ := domainOf(p.fork.Node(name), keys)
		return name != m.Node && (!labelled || domain != home)
	})
}

// replay applies moves to the fleet as it really is, checks each with the solver, and counts the slots.
func (p *planner) replay(planned []Move, copies int) outcome {
	var moves []Move
	for _, move := range planned {
		p.remove(move.From)
		to := p.solveOne(move.From, []string{move.To.Node})
		if to == nil {
			return outcome{stuck: move.From}
		}
		// Only a steerable node can be told where. Any other makes its own choice.
		if p.fork.Node(to.Node).Steerable {
			to = move.To
		}
		p.add(to)
		moves = append(moves, Move{move.From, to})
	}
	p.spend(len(p.allNodes) + copies*p.Workload.Size()*nodesPerStep)
	count, err := p.analyzer.Slots(p.ctx, p.fork.Snapshot(), p.Query)
	if err != nil || count.Now < copies {
		// The room is there, but not for this workload. The next round leaves this place alone.
		return outcome{stuck: moves[len(moves)-1].From}
	}
	return outcome{moves: moves, slots: count.Now}
}

// solve returns the members that a workload would get on some nodes, or nil.
func (p *planner) solve(w *fleet.Workload, owner fleet.Key, nodes []string) []*fleet.Member {
	if len(nodes) == 0 || !p.spend(len(nodes)+w.Size()*nodesPerStep) {
		return nil
	}
	request := place.Request{Workload: w, Owner: owner}
	if len(nodes) < len(p.allNodes) {
		request.Nodes = nodes
	}
	return p.fork.Place(p.ctx, request).Members
}

// solveOne returns a member as the solver would place it alone on one of some nodes, or nil.
func (p *planner) solveOne(m *fleet.Member, nodes []string) *fleet.Member {
	placed := p.solve(loneMember(m.Workload, m.Group), m.Owner, nodes)
	if len(placed) == 0 {
		return nil
	}
	return &fleet.Member{Owner: m.Owner, Workload: m.Workload, Group: m.Group, Index: m.Index, Node: placed[0].Node, Allocation: placed[0].Allocation}
}

// placeOne is solveOne, and also fixes the member on the fork.
func (p *planner) placeOne(m *fleet.Member, nodes []string) *fleet.Member {
	placed := p.solveOne(m, nodes)
	if placed == nil || samePlace(m, placed) {
		return nil
	}
	p.fixed[placed] = true
	p.add(placed)
	return placed
}

// samePlace reports whether two members differ at most in the amounts booked on
// each NUMA node. Nobody could carry out a move from one to the other.
func samePlace(a, b *fleet.Member) bool {
	return a.Node == b.Node && a.CPUs.Equal(b.CPUs) && slices.Equal(a.NUMA, b.NUMA) && slices.Equal(a.Devices, b.Devices)
}

// spend charges for looking at so many nodes, and reports whether the search may go on.
func (p *planner) spend(nodes int) bool {
	if p.steps <= p.keptSteps || p.ctx.Err() != nil {
		return false
	}
	p.pause()
	p.steps -= 1 + nodes/nodesPerStep
	return true
}

func (p *planner) add(m *fleet.Member) {
	p.undo = append(p.undo, p.fork.Node(m.Node))
	p.fork.Add(m)
}

func (p *planner) remove(m *fleet.Member) {
	p.undo = append(p.undo, p.fork.Node(m.Node))
	p.fork.Put(fit.Evict(p.fork.Node(m.Node), m))
}

// A checkpoint is a point in a round. The zero value is its start.
type checkpoint struct{ undo, displaced int }

func (p *planner) checkpoint() checkpoint { return checkpoint{len(p.undo), len(p.displaced)} }

func (p *planner) rollBack(to checkpoint) {
	for _, state := range slices.Backward(p.undo[to.undo:]) {
		p.fork.Put(state)
	}
	p.undo, p.displaced = p.undo[:to.undo], p.displaced[:to.displaced]
}
