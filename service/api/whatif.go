package api

import (
	"context"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/quota"
)

// whatIfRequest is any request that can be asked of an imagined fleet.
type whatIfRequest interface {
	GetWhatIf() *pb.WhatIf
	GetWhatIfKubelet() *pb.KubeletSettings
}

func readWhatIf(r whatIfRequest) (capacity.WhatIf, error) {
	return convert.WhatIf(r.GetWhatIf(), r.GetWhatIfKubelet())
}

// fleetView is the fleet that a question is asked of, which is the real one under a zero WhatIf.
type fleetView struct {
	*capacity.Imagined
	whatIf capacity.WhatIf
	real   *ledger.Snapshot
}

func (s *Service) imagine(ctx context.Context, whatIf capacity.WhatIf) (fleetView, error) {
	snapshot, err := s.backend.Snapshot(ctx)
	if err != nil {
		return fleetView{}, err
	}
	whatIf.Visible = visibleTo(ctx)
	view := fleetView{&capacity.Imagined{Snapshot: snapshot.Snapshot}, whatIf, snapshot}
	if !whatIf.IsZero() {
		view.Imagined, err = whatIf.Apply(ctx, snapshot.Snapshot)
	}
	return view, err
}

// account has no caps where every machine is imagined empty, since that asks about the hardware alone.
func (v fleetView) account(namespace string) quota.Account {
	if v.whatIf.Kubelet != nil {
		return quota.Account{}
	}
	return v.real.Account(namespace)
}

func (v fleetView) outcome(ctx context.Context) *pb.WhatIfOutcome {
	if len(v.whatIf.Add) == 0 && v.whatIf.Without == nil {
		return nil
	}
	return &pb.WhatIfOutcome{AddedNodes: v.Added, RemovedNodes: int32(v.Removed), Displaced: relocationsProto(ctx, v.real, v.Displaced)}
}

// relocationsProto leaves out the reservations that the caller may not read.
func relocationsProto(ctx context.Context, snapshot *ledger.Snapshot, all []capacity.Relocation) (out []*pb.Relocation) {
	visible, nodeOf := visibleTo(ctx), func(m *fleet.Member) string { return m.Node }
	for _, r := range all {
		if visible != nil && !visible(r.Owner.Namespace) {
			continue
		}
		one := &pb.Relocation{
			Reservation: refProto(ledger.Ref{Key: r.Owner, UID: snapshot.Reservation(r.Owner).UID}),
			FromNodes:   convert.Map(r.From, nodeOf), ToNodes: convert.Map(r.To, nodeOf), Whole: r.Whole, Pinned: r.Pinned,
		}
		if r.NoFit != nil {
			one.NoFit = noFitProto(r.NoFit, visible)
		}
		out = append(out, one)
	}
	return out
}
