package api

import (
	"cmp"
	"context"
	"errors"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/scheduler"
)

// Place says where a workload would go, and holds nothing.
func (s *Service) Place(ctx context.Context, r *pb.PlaceRequest) (*pb.PlaceResponse, error) {
	asked, errWorkload := readWorkload(ctx, r)
	whatIf, errWhatIf := readWhatIf(r)
	timeLimit, errTimeLimit := convert.Duration("timeLimit", r.GetTimeLimit())
	if err := cmp.Or(errWorkload, errTimeLimit, errWhatIf, checkNodeNames("nodes", r.GetNodes()), convert.Text("name", r.GetName()),
		convert.NotNegative("candidates", r.GetCandidates()), fleet.CheckLimit("candidates", int(r.GetCandidates()), MaxCandidates)); err != nil {
		return nil, err
	}
	owner := fleet.Key{Namespace: asked.workload.Namespace, Name: cmp.Or(r.GetName(), asked.name)}
	request := place.Request{Workload: asked.workload, Owner: owner, Nodes: r.GetNodes()}
	visible := visibleTo(ctx)
	if visible != nil {
		// Even the news that there are victims elsewhere would tell of other namespaces' priorities.
		request.MayEvict = func(key fleet.Key, w *fleet.Workload) bool {
			return visible(key.Namespace) && w.Priority < asked.workload.Priority
		}
	}
	placement, outcome, err := s.place(ctx, whatIf, scheduler.PlaceRequest{
		Request: request, Explain: r.GetExplain(), Candidates: int(r.GetCandidates()), Preempt: r.GetPreempt(),
		TimeLimit: cmp.Or(timeLimit, asked.timeLimit), Creator: callerOf(ctx).Name, ByUser: isUser(ctx),
	})
	if err != nil {
		return nil, err
	}
	out := &pb.PlaceResponse{
		Revision: placement.Revision, Fits: new(placement.NoFit == nil), Members: convert.MembersProto(placement.Members, visible),
		Spares:     convert.SparesProto(placement.Members, visible),
		Nodes:      convert.Map(placement.Verdicts, func(v place.Verdict) *pb.NodeVerdict { return verdictProto(v, visible) }),
		Candidates: convert.Map(placement.Candidates, func(c place.Candidate) *pb.Candidate { return candidateProto(c, visible) }),
		Victims:    convert.Map(placement.Victims, refProto), Warnings: asked.withWarnings(placement.Warnings), WhatIf: outcome,
	}
	if placement.NoFit != nil {
		out.NoFit = noFitProto(placement.NoFit, visible)
		out.NoFit.OverQuota = placement.OverQuota != nil
	}
	return out, nil
}

// place answers for the fleet as it is, or for one that a what-if describes.
func (s *Service) place(ctx context.Context, whatIf capacity.WhatIf, ask scheduler.PlaceRequest) (*scheduler.Placement, *pb.WhatIfOutcome, error) {
	if whatIf.IsZero() {
		p, err := s.backend.Place(ctx, ask)
		return p, nil, err
	}
	if err := s.forks.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer s.forks.Release(1)
	view, err := s.imagine(ctx, whatIf)
	if err != nil {
		return nil, nil, err
	}
	p := &scheduler.Placement{Revision: view.real.Revision, Snapshot: view.real}
	p.Solve(ctx, view.Fork(), ask, view.account(ask.Workload.Namespace))
	p.Warnings = append(view.Warnings, p.Warnings...)
	return p, view.outcome(ctx), ctx.Err()
}

func refProto(r ledger.Ref) *pb.ReservationRef {
	return &pb.ReservationRef{Namespace: r.Namespace, Name: r.Name, Uid: r.UID}
}

func verdictProto(v place.Verdict, visible func(namespace string) bool) *pb.NodeVerdict {
	out := &pb.NodeVerdict{Name: v.Node, Fits: new(v.Refusal == nil)}
	if r := v.Refusal; r != nil {
		out.Reason, out.Message, out.KubeletReason, out.Resource = string(r.Cause), r.Text(visible), r.KubeletReason, r.Resource
		if r.Resource != "" {
			out.Need, out.Free = fleet.FormatQuantity(r.Resource, r.Need), fleet.FormatQuantity(r.Resource, r.Free)
		}
	}
	return out
}

func candidateProto(c place.Candidate, visible func(namespace string) bool) *pb.Candidate {
	return &pb.Candidate{Member: convert.MemberProto(c.Member, visible), Penalty: new(int64(c.Penalty)), Scores: convert.Map(c.Scores, func(s place.Score) *pb.Score {
		return &pb.Score{Name: s.Name, Penalty: new(s.Penalty), Weight: int32(s.Weight)}
	})}
}

func noFitProto(n *place.NoFit, visible func(namespace string) bool) *pb.NoFit {
	out := &pb.NoFit{
		Message: n.Text(visible), Group: n.Group, MembersWanted: int32(n.Wanted), MembersFitting: count(n.Fitting), GaveUp: n.GaveUp, FitsWithMoveSlices: n.FitsWithMoveSlices,
		Causes: convert.Map(n.Causes, func(c place.CauseCount) *pb.CauseCount {
			return &pb.CauseCount{Reason: string(c.Cause), Resource: c.Resource, Nodes: int32(c.Nodes)}
		}),
	}
	if n.Nearest != nil {
		out.Nearest = verdictProto(*n.Nearest, visible)
	}
	if d := n.Domain; d != nil {
		out.Domain = &pb.DomainMiss{TopologyKey: d.TopologyKey, BestDomain: d.Best, Need: int32(d.Need), Room: count(d.Room)}
	}
	return out
}

// explained adds to a refusal the reservation that is in the way, as the caller may know it.
func explained(ctx context.Context, err error) error {
	noFit, ok := errors.AsType[*place.NoFit](err)
	if !ok || noFit.Nearest == nil {
		return err
	}
	f := classify(err)
	f.message += noFit.Nearest.Refusal.Obstacle(visibleTo(ctx))
	f.noFit = noFitProto(noFit, visibleTo(ctx))
	return f
}

// noFitOf returns the explanation that goes with a refusal, or nil for any other error.
func noFitOf(err error, visible func(namespace string) bool) *pb.NoFit {
	if refusal, ok := errors.AsType[*place.NoFit](err); ok {
		return noFitProto(refusal, visible)
	}
	if is[*quota.ExceededError](err) {
		return &pb.NoFit{Message: err.Error(), OverQuota: true}
	}
	return nil
}
