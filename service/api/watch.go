package api

import (
	"cmp"
	"context"

	"google.golang.org/grpc"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/ledger"
)

// Watch streams the changes that the caller may read.
func (s *Service) Watch(r *pb.WatchRequest, stream grpc.ServerStreamingServer[pb.Event]) error {
	ctx := stream.Context()
	selector, errSelector := selectorOf(r.GetLabelSelector())
	kinds, errKinds := convert.Each("kinds", r.GetKinds(), convert.MaxTerms, func(kind string) (ledger.Kind, error) {
		return ledger.Kind(kind), convert.OneOf("", ledger.Kind(kind), ledger.KindNode, ledger.KindReservation, ledger.KindQuota)
	})
	if err := cmp.Or(checkNamespaceFilter(ctx, r.GetNamespace()), errSelector, errKinds, convert.Text("epoch", r.GetEpoch())); err != nil {
		return err
	}
	reader := access.FromContext(ctx)
	request := ledger.WatchRequest{From: r.FromRevision, Epoch: r.GetEpoch(), Kinds: kinds, Namespace: r.GetNamespace(), Selector: selector}
	return s.ledger.Watch(ctx, request, func(e ledger.Event) error {
		if !seesEvent(reader, e) {
			return nil
		}
		return stream.Send(eventProto(ctx, e))
	})
}

func seesEvent(p *access.Principal, e ledger.Event) bool {
	switch {
	case e.Node != nil:
		return p.OnNode(e.Node.Name)
	case e.Reservation != nil:
		return sees(p, e.Reservation)
	case e.Quota != nil:
		return p.Role != access.Agent && p.InNamespace(e.Quota.Namespace)
	}
	return true
}

// GetReservationHistory reads the kept events of a reservation name.
func (s *Service) GetReservationHistory(ctx context.Context, r *pb.GetReservationHistoryRequest) (*pb.GetReservationHistoryResponse, error) {
	key, err := keyOf(ctx, r)
	if err := cmp.Or(err, convert.NotNegative("limit", r.GetLimit())); err != nil {
		return nil, err
	}
	events, err := s.ledger.ReservationHistory(ctx, key, pageSize(r.GetLimit()))
	return &pb.GetReservationHistoryResponse{Events: convert.Map(events, func(e ledger.Event) *pb.Event { return eventProto(ctx, e) })}, err
}

func eventProto(ctx context.Context, e ledger.Event) *pb.Event {
	out := &pb.Event{Revision: e.Revision, Type: string(e.Type), Cause: string(e.Cause), Time: timeProto(e.Time), Actor: e.Actor, Epoch: e.Epoch}
	switch {
	case e.Node != nil:
		node := nodeRecordProto(*e.Node)
		node.Machine = machineProto(*e.Node)
		out.Object = &pb.Event_Node{Node: node}
	case e.Reservation != nil:
		out.Object = &pb.Event_Reservation{Reservation: reservationProto(ctx, e.Reservation)}
	case e.Quota != nil:
		out.Object = &pb.Event_Quota{Quota: quotaProto(*e.Quota)}
	}
	return out
}
