package api

import (
	"context"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// placeAsIf answers for the fleet's hardware, empty, under a kubelet with the given settings.
func (s *Service) placeAsIf(ctx context.Context, kubelet *fleet.KubeletConfig, ask ledger.PlaceRequest) (*ledger.Placement, error) {
	snapshot, err := s.ledger.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	imagined, warnings, err := capacity.WhatIf{Kubelet: kubelet, Nodes: ask.Nodes}.Apply(snapshot.Snapshot)
	if err != nil {
		return nil, fleet.Under("whatIfKubelet", err)
	}
	fork := imagined.Fork()
	p := &ledger.Placement{
		Revision: snapshot.Revision, Answer: fork.Place(ctx, ask.Request), Candidates: fork.Candidates(ctx, ask.Request, ask.Candidates),
	}
	if p.Warnings = append(warnings, p.Warnings...); ask.Explain {
		p.Verdicts = fork.Explain(ctx, ask.Request)
	}
	return p, ctx.Err()
}
