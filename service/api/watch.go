package api

import (
	"cmp"
	"context"

	"google.golang.org/grpc"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/history"
)

// Watch streams the changes that the caller may read.
func (s *Service) Watch(r *pb.WatchRequest, stream grpc.ServerStreamingServer[pb.Event]) error {
	ctx := stream.Context()
	selector, errSelector := selectorOf(r.GetLabelSelector())
	kinds, errKinds := convert.Each("kinds", r.GetKinds(), convert.MaxTerms, func(kind string) (history.Kind, error) {
		return history.Kind(kind), convert.OneOf("", history.Kind(kind), history.KindNode, history.KindReservation, history.KindQuota)
	})
	if err := cmp.Or(checkNamespaceFilter(ctx, r.GetNamespace()), refuseList("namespace", r.GetNamespace()),
		errSelector, errKinds,
		convert.Text("epoch", r.GetEpoch()), convert.Text("name", r.GetName())); err != nil {
		return err
	}
	request := history.WatchRequest{
		From: r.FromRevision, Epoch: r.GetEpoch(), Kinds: kinds, Namespace: r.GetNamespace(), Selector: selector, Rights: rightsOf(access.FromContext(ctx)),
		Name: r.GetName(), IncludeWaiting: r.GetIncludeWaiting(),
	}
	return s.backend.Watch(ctx, request, func(e history.Event) error { return stream.Send(eventProto(ctx, e)) })
}

// GetReservationHistory reads the kept events of a reservation name.
func (s *Service) GetReservationHistory(ctx context.Context, r *pb.GetReservationHistoryRequest) (*pb.GetReservationHistoryResponse, error) {
	ref, err := refOf(ctx, r)
	if err := cmp.Or(err, convert.NotNegative("limit", r.GetLimit())); err != nil {
		return nil, err
	}
	page, err := s.backend.ReservationHistory(ctx, ref, history.PageRequest{Size: int(r.GetLimit()), Token: r.GetPageToken()})
	events := convert.Map(page.Items, func(e history.Event) *pb.Event { return eventProto(ctx, e) })
	return &pb.GetReservationHistoryResponse{Events: events, NextPageToken: page.NextToken}, err
}

func eventProto(ctx context.Context, e history.Event) *pb.Event {
	out := &pb.Event{Revision: e.Revision, Type: string(e.Type), Cause: string(e.Cause), Time: timeProto(e.Time), Actor: e.Actor, Epoch: e.Epoch}
	switch {
	case e.Node != nil:
		node := nodeRecordProto(ctx, *e.Node)
		node.Machine = machineProto(*e.Node)
		out.Object = &pb.Event_Node{Node: node}
	case e.Reservation != nil:
		out.Object = &pb.Event_Reservation{Reservation: reservationProto(ctx, e.Reservation)}
	case e.Quota != nil:
		out.Object = &pb.Event_Quota{Quota: quotaProto(e.Quota)}
	}
	return out
}
