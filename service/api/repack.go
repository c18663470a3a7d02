package api

import (
	"cmp"
	"context"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// ApplyRepack plans moves that open slots, and has them carried out.
func (s *Service) ApplyRepack(ctx context.Context, r *pb.ApplyRepackRequest) (*pb.ApplyRepackResponse, error) {
	request := scheduler.RepackRequest{
		Goal: capacity.Goal{Slots: int(r.GetSlots()), MaxMoves: int(r.GetMaxMoves())}, Parallel: int(r.GetParallel()), ValidateOnly: r.GetValidateOnly(),
	}
	var errFor, errTimeout, errKeep error
	request.Workload, request.For, errFor = beneficiaryOf(ctx, r)
	request.Timeout, errTimeout = convert.Duration("moveTimeout", r.GetMoveTimeout())
	request.Keep, errKeep = convert.Duration("keep", r.GetKeep())
	if err := cmp.Or(errFor, errTimeout, errKeep, convert.NotNegative("parallel", r.GetParallel())); err != nil {
		return nil, err
	}
	if err := s.longWork.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.longWork.Release(1)
	answer, err := s.backend.ApplyRepack(ctx, callerOf(ctx), s.analyzer, request)
	if err != nil {
		return nil, err
	}
	out := &pb.ApplyRepackResponse{}
	if answer.Plan != nil {
		out.Plan = repackPlanProto(ctx, answer.Snapshot, answer.Plan)
	}
	if answer.Repack != nil {
		out.Repack = repackProto(ctx, answer.Repack)
	}
	return out, nil
}

// beneficiaryOf returns the workload that room is to be opened for, or else the name of the waiter.
func beneficiaryOf(ctx context.Context, r *pb.ApplyRepackRequest) (*fleet.Workload, fleet.Key, error) {
	if r.GetWaiter() == "" {
		asked, err := readWorkload(ctx, r)
		if err == nil && asked.workload.Size() == 0 {
			err = fleet.Invalid("workload", "has a count of zero, so there is nothing to make room for")
		}
		return asked.workload, fleet.Key{}, err
	}
	if r.GetWorkload() != nil || r.GetManifest() != "" {
		return nil, fleet.Key{}, fleet.Invalid("waiter", "has its own workload, so give no other")
	}
	key := fleet.Key{Namespace: cmp.Or(r.GetNamespace(), fleet.DefaultNamespace), Name: r.GetWaiter()}
	return nil, key, cmp.Or(convert.Name("waiter", key.Name), checkNamespace(ctx, key.Namespace))
}

// ListRepacks lists the plans that were applied.
func (s *Service) ListRepacks(ctx context.Context, r *pb.ListRepacksRequest) (*pb.ListRepacksResponse, error) {
	var out pb.ListRepacksResponse
	var plans []*fleet.Repack
	if err := cmp.Or(convert.Text("name", r.GetName()), s.backend.Read(ctx, func(state *ledger.State) error {
		out.Revision, plans = state.Revision(), state.Repacks()
		return nil
	})); err != nil {
		return nil, err
	}
	for _, p := range plans {
		if r.GetName() == "" || r.GetName() == p.Name() {
			out.Repacks = append(out.Repacks, repackProto(ctx, p))
		}
	}
	if r.GetName() != "" && len(out.GetRepacks()) == 0 {
		return nil, ledger.NoSuchRepack(r.GetName())
	}
	return &out, nil
}

// CancelRepack stops a plan that was applied.
func (s *Service) CancelRepack(ctx context.Context, r *pb.CancelRepackRequest) (*pb.Repack, error) {
	if err := convert.Name("name", r.GetName()); err != nil {
		return nil, err
	}
	p, err := s.backend.CancelRepack(ctx, callerOf(ctx), r.GetName())
	if err != nil {
		return nil, err
	}
	return repackProto(ctx, p), nil
}

func repackProto(ctx context.Context, p *fleet.Repack) *pb.Repack {
	out := &pb.Repack{
		Name: p.Name(), State: string(p.State), Reason: string(p.Cause), Message: p.Text(), CreateTime: timeProto(p.Created), Creator: p.Creator,
		Namespace: p.For.Namespace, Workload: convert.SharedWorkloadProto(p.Workload), Slots: int32(len(p.Slots)), SlotsTaken: count(0),
	}
	if p.ForUID != "" {
		out.Beneficiary = refProto(ledger.Ref{Key: p.For, UID: p.ForUID})
	}
	for _, taken := range p.Taken {
		if taken {
			*out.SlotsTaken++
		}
	}
	for i, move := range p.Moves {
		out.Steps = append(out.Steps, &pb.RepackStep{Move: moveProto(ctx, move.UID, move.From, move.To), State: string(p.MoveState(i))})
	}
	return out
}

func repackPlanProto(ctx context.Context, snapshot *ledger.Snapshot, plan *capacity.Plan) *pb.PlanRepackResponse {
	return &pb.PlanRepackResponse{
		Revision: snapshot.Revision, SlotsBefore: count(plan.Before), SlotsAfter: count(plan.After), Complete: &plan.Complete, Message: plan.Obstacle.String(),
		Moves: convert.Map(plan.Moves, func(m capacity.Move) *pb.Move {
			return moveProto(ctx, snapshot.Reservation(m.From.Owner).UID, m.From, m.To)
		}),
	}
}

func moveProto(ctx context.Context, uid string, from, to *fleet.Member) *pb.Move {
	return &pb.Move{Reservation: refProto(ledger.Ref{Key: from.Owner, UID: uid}), From: convert.MemberProto(from, visibleTo(ctx)), To: convert.MemberProto(to, visibleTo(ctx))}
}
