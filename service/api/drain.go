package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// DrainNode has nodes take nothing and their work asked to leave.
func (s *Service) DrainNode(ctx context.Context, r *pb.DrainNodeRequest) (*pb.Node, error) {
	start, errStart := startTimeOf(r.GetStartTime())
	if err := cmp.Or(checkNode(ctx, r.GetName()), checkNodeNames("otherNodes", r.GetOtherNodes()), convert.Text("reason", r.GetReason()), errStart); err != nil {
		return nil, err
	}
	node, err := s.backend.DrainNodes(ctx, callerOf(ctx), append([]string{r.GetName()}, r.GetOtherNodes()...), r.GetReason(), start)
	if err != nil {
		return nil, err
	}
	return fullNodeProto(ctx, node), nil
}

func startTimeOf(t *timestamppb.Timestamp) (time.Time, error) {
	switch {
	case t == nil:
		return time.Time{}, nil
	case !t.IsValid():
		return time.Time{}, fleet.Invalid("startTime", "is not a time")
	}
	return t.AsTime(), nil
}

func drainProto(d *fleet.Drain) *pb.Drain {
	if d == nil {
		return nil
	}
	return &pb.Drain{Reason: d.Reason, StartTime: timeProto(d.Start), State: string(d.Phase)}
}

// PlanDrain says who is on some nodes and where each could go, and changes nothing.
func (s *Service) PlanDrain(ctx context.Context, r *pb.PlanDrainRequest) (*pb.PlanDrainResponse, error) {
	start, errStart := startTimeOf(r.GetStartTime())
	if err := cmp.Or(checkNodeNames("nodes", r.GetNodes()), errStart); err != nil {
		return nil, err
	}
	if len(r.GetNodes()) == 0 {
		return nil, fleet.Invalid("nodes", "is required")
	}
	if err := s.longWork.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.longWork.Release(1)
	plan, err := s.backend.PlanDrain(ctx, r.GetNodes(), start)
	if err != nil {
		return nil, err
	}
	var slurm, run, foreign int
	for _, each := range plan.Relocations {
		switch owner := plan.Snapshot.Reservation(each.Owner); {
		case each.Pinned:
		case owner.Manager == sourceSlurm:
			slurm++
		case owner.Manager == sourceRun:
			run++
		case !owner.Answerable():
			foreign++
		}
	}
	out := &pb.PlanDrainResponse{
		Revision: plan.Snapshot.Revision, Relocations: relocationsProto(ctx, plan.Snapshot, plan.Relocations),
		Ending: convert.Map(plan.Ending, func(r *fleet.Reservation) *pb.ReservationRef { return refProto(ledger.Ref{Key: r.Key, UID: r.UID}) }),
		Warnings: []string{
			ifAny(slurm, "Slurm's jobs (%d) are only marked, and Slurm can start more; drain the nodes there too, with scontrol"),
			ifAny(foreign, "pods that another scheduler placed (%d) are only marked; evict them with kubectl drain"),
			ifAny(run, `commands under "topoplace run" (%d) are stopped, and nothing starts them elsewhere`),
		},
	}
	out.Warnings = slices.DeleteFunc(out.Warnings, func(text string) bool { return text == "" })
	return out, nil
}

func ifAny(count int, format string) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf(format, count)
}
