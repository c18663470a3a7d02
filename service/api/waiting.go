package api

import (
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/queue"
)

func waitingProto(r *fleet.Reservation, line *queue.Status, visible func(namespace string) bool) *pb.Waiting {
	if r.State != fleet.Waiting {
		return nil
	}
	standing := line.StandingOf(r)
	out := &pb.Waiting{
		Position: int32(standing.Position), Reason: string(standing.Cause), Message: standing.Text(visible),
		EstimatedStartTime: timeProto(standing.Start), Preempt: r.Waiting.Preempt,
	}
	if standing.Earmark != nil {
		out.EarmarkedNodes = convert.Map(standing.Earmark.Members, func(m *fleet.Member) string { return m.Node })
		slices.Sort(out.EarmarkedNodes)
		out.EarmarkedNodes = slices.Compact(out.EarmarkedNodes)
	}
	return out
}

func evictionProto(r *fleet.Reservation, visible func(namespace string) bool) *pb.Eviction {
	e := r.Eviction
	if e == nil {
		return nil
	}
	out := &pb.Eviction{Reason: string(e.Reason), Time: timeProto(e.Since), Members: convert.Map(r.EvictedMembers(), func(m *fleet.Member) *pb.MemberRef {
		return &pb.MemberRef{Group: m.Spec().Name, Index: new(int32(m.Rank()))}
	})}
	out.Destinations = convert.MembersProto(e.To, visible)
	if e.ForUID != "" && (visible == nil || visible(e.For.Namespace)) {
		out.Beneficiary = &pb.ReservationRef{Namespace: e.For.Namespace, Name: e.For.Name, Uid: e.ForUID}
	}
	return out
}
