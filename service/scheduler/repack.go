package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
)

// The defaults of a RepackRequest.
const (
	DefaultParallelMoves = 4
	DefaultMoveTimeout   = 10 * time.Minute
	DefaultKeep          = 10 * time.Minute
)

// RepackRequest asks for room to be opened by moving work: for a workload or, where that is nil, for a waiter.
type RepackRequest struct {
	Workload *fleet.Workload
	For      fleet.Key
	capacity.Goal
	// Parallel, Timeout and Keep are as in fleet.RepackPlan.
	Parallel      int
	Timeout, Keep time.Duration
	ValidateOnly  bool
}

// RepackAnswer is a plan, with what became of it.
type RepackAnswer struct {
	// Plan was made on Snapshot. It is nil where an earlier plan for the same is still live, which Repack then is.
	Plan     *capacity.Plan
	Snapshot *ledger.Snapshot
	// Repack is nil unless the plan was applied, which takes one that has moves and reaches its goal.
	Repack *fleet.Repack
}

// ApplyRepack plans moves, and has the ledger carry them out.
func (s *Scheduler) ApplyRepack(ctx context.Context, by ledger.Caller, analyzer *capacity.Analyzer, ask RepackRequest) (RepackAnswer, error) {
	const tries = 4
	for range tries {
		answer, plan, err := s.planRepack(ctx, analyzer, ask)
		if err != nil || plan == nil {
			return answer, err
		}
		err = s.ledger.Write(ctx, by, func(t *ledger.Txn) (err error) {
			answer.Repack = liveRepack(t.Holdings, plan, len(plan.Slots))
			if answer.Repack == nil {
				answer.Repack, err = t.StartRepack(plan)
			}
			return err
		})
		if err != nil || answer.Repack != nil {
			return answer, err
		}
	}
	return RepackAnswer{}, ledger.Errorf(ledger.ReasonGuardMismatch, "the fleet changed under each of %d plans before it could be applied; try again", tries)
}

// liveRepack returns the plan that opens the same room as another would, if there is one. That makes a retry safe.
func liveRepack(h ledger.Holdings, like *fleet.RepackPlan, slots int) *fleet.Repack {
	for _, p := range h.Repacks() {
		if p.Live() && p.ForUID == like.ForUID && p.Workload.Equal(like.Workload) && len(p.Slots) == slots {
			return p
		}
	}
	return nil
}

// planRepack also returns the plan to apply, if there is one.
func (s *Scheduler) planRepack(ctx context.Context, analyzer *capacity.Analyzer, ask RepackRequest) (answer RepackAnswer, plan *fleet.RepackPlan, err error) {
	s.yieldToLine(ctx)
	now, err := s.ledger.Snapshot(ctx)
	if err != nil {
		return answer, nil, err
	}
	plan = &fleet.RepackPlan{
		Workload: ask.Workload, Parallel: cmp.Or(ask.Parallel, DefaultParallelMoves), Timeout: cmp.Or(ask.Timeout, DefaultMoveTimeout), Keep: cmp.Or(ask.Keep, DefaultKeep),
	}
	line, w := s.Line(), ask.Workload
	if w != nil {
		plan.For.Namespace = w.Namespace
	} else {
		waiter := now.Reservation(ask.For)
		switch {
		case waiter == nil || waiter.State != fleet.Waiting:
			return answer, nil, ledger.Errorf(ledger.ReasonNotFound, "no request %s waits in line", ask.For)
		case ask.Slots > 1:
			return answer, nil, fleet.Invalid("slots", "a waiter needs one")
		}
		plan.Workload, plan.For, plan.ForUID = waiter.Workload, waiter.Key, waiter.UID
		line, w = line.AheadOf(waiter), onNodes(waiter.Workload, waiter.Waiting.Nodes)
	}
	slots := max(1, ask.Slots)
	answer.Snapshot = now
	if earlier := liveRepack(now.Holdings, plan, slots); earlier != nil && !ask.ValidateOnly {
		answer.Repack = earlier
		return answer, nil, nil
	}
	account := now.Account(w.Namespace)
	shown := shownToPlanner(now, line.BindingFor(queue.Newcomer{Account: account, Asked: quota.Most(w), Priority: w.Priority, Kept: now.Kept()}))
	answer.Plan, err = analyzer.Repack(ctx, shown, w, account, ask.Goal)
	if err != nil || ask.ValidateOnly || !answer.Plan.Complete || len(answer.Plan.Moves) == 0 {
		return answer, nil, err
	}
	after := shown.Fork()
	for _, move := range answer.Plan.Moves {
		owner := now.Reservation(move.From.Owner)
		plan.Moves = append(plan.Moves, fleet.PlannedMove{UID: owner.UID, Creator: owner.Creator, From: move.From, To: move.To})
		after.Put(fit.Evict(after.Node(move.From.Node), move.From))
		after.Add(move.To)
	}
	for range slots {
		opened := after.Place(ctx, place.Request{Workload: w, Owner: plan.For})
		if opened.NoFit != nil {
			return answer, nil, opened.NoFit
		}
		after.Add(opened.Members...)
		slot := &fleet.Reservation{Members: opened.Members}
		plan.Slots = append(plan.Slots, slot.EditMembers(func(m *fleet.Member) { m.Workload = plan.Workload }).Members)
	}
	return answer, plan, nil
}

// onNodes returns a workload whose rules keep it to some nodes. No nodes are all.
func onNodes(w *fleet.Workload, nodes []string) *fleet.Workload {
	if len(nodes) == 0 {
		return w
	}
	w = new(*w)
	w.Groups = slices.Clone(w.Groups)
	for i := range w.Groups {
		terms := slices.Clone(w.Groups[i].NodeRules.Required)
		if len(terms) == 0 {
			terms = []fleet.NodeTerm{{}}
		}
		for t := range terms {
			terms[t].Names = append(slices.Clip(terms[t].Names), fleet.Requirement{Operator: fleet.OpIn, Values: nodes})
		}
		w.Groups[i].NodeRules.Required = terms
	}
	return w
}

// asSuccessor returns a member with the rules that its successor would have.
func asSuccessor(now *ledger.Snapshot, m *fleet.Member) *fleet.Member {
	if now.Reservation(m.Owner).Manager != fleet.ManagerKubernetes {
		return m
	}
	return m.InCluster()
}

// shownToPlanner returns the fleet with the room that is kept for others taken, and with the members that nobody would move marked as unmovable.
func shownToPlanner(now *ledger.Snapshot, binding queue.Binding) *place.Snapshot {
	shown := *now.Snapshot
	shown.Nodes = slices.Clone(shown.Nodes)
	for i, n := range shown.Nodes {
		marked := *binding.Shown(n)
		marked.Members = slices.Clone(marked.Members)
		for at, m := range marked.Members {
			if !m.Workload.Unmovable && !now.MayMove(m) {
				fixed := new(*m)
				fixed.Workload = new(*m.Workload)
				fixed.Workload.Unmovable = true
				marked.Members[at] = fixed
			} else if !m.Workload.Unmovable {
				marked.Members[at] = asSuccessor(now, m)
			}
		}
		if !slices.Equal(marked.Members, n.Members) {
			shown.Nodes[i] = &marked
		}
	}
	return &shown
}
