package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

// Reserve places a workload and commits it.
func (s *Service) Reserve(ctx context.Context, r *pb.ReserveRequest) (*pb.Reservation, error) {
	asked, err := readWorkload(ctx, r)
	if err != nil {
		return nil, err
	}
	request := scheduler.ReserveRequest{
		Key: fleet.Key{Namespace: asked.workload.Namespace, Name: cmp.Or(r.GetName(), asked.name)}, Workload: asked.workload,
		RequestID: r.GetRequestId(), Labels: r.GetLabels(), Annotations: r.GetAnnotations(), Nodes: r.GetNodes(), Manager: r.GetSource(),
		// Running skips the placement rules for assigned members, so it is never set for a user.
		Running: !isUser(ctx), ByUser: isUser(ctx), Wait: r.GetWait(), Preempt: r.GetPreempt(),
	}
	var errTTL, errTimeLimit, errAssignments, errReplace error
	request.TimeLimit, errTimeLimit = convert.Duration("timeLimit", r.GetTimeLimit())
	request.TimeLimit = cmp.Or(request.TimeLimit, asked.timeLimit)
	request.TTL, errTTL = convert.Duration("ttl", r.GetTtl())
	request.Assignments, errAssignments = convert.Assignments(asked.workload, r.GetAssignments())
	request.Replace, errReplace = convert.Each("replace", r.GetReplace(), fleet.MaxMembers, func(victim *pb.ReservationRef) (ledger.Ref, error) {
		key, err := convert.Key(cmp.Or(victim.GetNamespace(), request.Namespace), victim.GetName())
		return ledger.Ref{Key: key, UID: victim.GetUid()}, cmp.Or(err, convert.Text("uid", victim.GetUid()))
	})
	if err := cmp.Or(convert.Name("name", request.Name), errTTL, errTimeLimit, convert.Text("requestId", request.RequestID), checkMetadata(r),
		checkNodeNames("nodes", request.Nodes), errAssignments, errReplace); err != nil {
		return nil, err
	}
	// This comes before any look-up, so that the answer does not tell whether the victim exists.
	for _, victim := range request.Replace {
		if err := checkNamespace(ctx, victim.Namespace); err != nil {
			return nil, err
		}
	}
	granted, warnings, err := s.backend.Reserve(ctx, callerOf(ctx), request)
	if err != nil {
		return nil, explained(ctx, err)
	}
	out := s.currentProto(ctx, granted)
	out.Warnings = asked.withWarnings(warnings)
	return out, nil
}

// annotated is any request that sets a reservation's labels, annotations and source.
type annotated interface {
	GetLabels() map[string]string
	GetAnnotations() map[string]string
	GetSource() string
}

func checkMetadata(r annotated) error {
	return cmp.Or(checkLabelsAndAnnotations(r.GetLabels(), r.GetAnnotations()), checkSource(r.GetSource()))
}

func checkLabelsAndAnnotations(labels, annotations map[string]string) error {
	return cmp.Or(convert.Labels("labels", labels), convert.Annotations("annotations", annotations))
}

// Confirm turns a hold into an active reservation.
func (s *Service) Confirm(ctx context.Context, r *pb.ConfirmRequest) (*pb.Reservation, error) {
	ref, err := refOf(ctx, r)
	if err != nil {
		return nil, err
	}
	result, err := s.backend.Confirm(ctx, callerOf(ctx), ref)
	return s.answer(ctx, result, err)
}

// Renew gives a hold a full interval again.
func (s *Service) Renew(ctx context.Context, r *pb.RenewRequest) (*pb.Reservation, error) {
	ref, errRef := refOf(ctx, r)
	ttl, errTTL := convert.Duration("ttl", r.GetTtl())
	if err := cmp.Or(errRef, errTTL); err != nil {
		return nil, err
	}
	result, err := s.backend.Renew(ctx, callerOf(ctx), ref, ttl)
	return s.answer(ctx, result, err)
}

// Release ends a reservation.
func (s *Service) Release(ctx context.Context, r *pb.ReleaseRequest) (*pb.Reservation, error) {
	ref, err := refOf(ctx, r)
	if err != nil {
		return nil, err
	}
	result, err := s.backend.Release(ctx, callerOf(ctx), ref)
	return s.answer(ctx, result, err)
}

// Resize drops, adds or replaces members, and moves no other.
func (s *Service) Resize(ctx context.Context, r *pb.ResizeRequest) (*pb.Reservation, error) {
	request := scheduler.ResizeRequest{
		ReplaceNodes: r.GetReplaceNodes(), ReplaceDegraded: r.GetReplaceDegraded(), ReplaceEvicted: r.GetReplaceEvicted(),
		MoveSlices: r.GetMoveSlices(), RequestID: r.GetRequestId(),
	}
	var errRef, errCounts, errReplace, errDrop error
	request.Ref, errRef = refOf(ctx, r)
	request.Counts, errCounts = groupCounts(r.GetCounts())
	request.Replace, errReplace = convert.Each("replace", r.GetReplace(), fleet.MaxMembers, memberRef)
	request.Drop, errDrop = convert.Each("drop", r.GetDrop(), fleet.MaxMembers, memberRef)
	if err := cmp.Or(errRef, errCounts, errReplace, errDrop,
		checkNodeNames("replaceNodes", request.ReplaceNodes), convert.Text("requestId", request.RequestID)); err != nil {
		return nil, err
	}
	resized, warnings, err := s.backend.Resize(ctx, callerOf(ctx), request)
	if err != nil {
		return nil, explained(ctx, err)
	}
	out := reservationProto(ctx, resized)
	out.Warnings = warnings
	return out, nil
}

func groupCounts(given map[string]int32) (map[string]int, error) {
	counts := map[string]int{}
	err := fleet.CheckLimit("", len(given), fleet.MaxGroups)
	for _, group := range slices.Sorted(maps.Keys(given)) {
		counts[group] = int(given[group])
		err = cmp.Or(err, convert.Text("", group), convert.NotNegative(group, counts[group]), fleet.CheckLimit(group, counts[group], fleet.MaxMembers))
	}
	return counts, fleet.Under("counts", err)
}

func memberRef(m *pb.MemberRef) (scheduler.MemberRef, error) {
	if m.Index == nil {
		return scheduler.MemberRef{}, fleet.Invalid("index", "is required")
	}
	return scheduler.MemberRef{Group: m.GetGroup(), Index: int(m.GetIndex())}, cmp.Or(convert.Text("group", m.GetGroup()), convert.NotNegative("index", m.GetIndex()))
}

// Observe records what a batch system really gave a job.
func (s *Service) Observe(ctx context.Context, r *pb.ObserveRequest) (*pb.Reservation, error) {
	ref, err := refOf(ctx, r)
	if err := cmp.Or(err, checkMetadata(r)); err != nil {
		return nil, err
	}
	request := ledger.ObserveRequest{Ref: ref, Labels: r.GetLabels(), Annotations: r.GetAnnotations(), Manager: r.GetSource(), CheckMetadata: checkLabelsAndAnnotations}
	if r.GetWorkload() != nil {
		request.Workload, err = compileFor(ctx, ref.Namespace, "workload", r.GetWorkload())
	} else {
		request.Ref, request.Workload, err = s.ownWorkload(ctx, ref)
	}
	if err != nil {
		return nil, err
	}
	request.Assignments, err = convert.Assignments(request.Workload, r.GetAssignments())
	if err != nil {
		return nil, err
	}
	if r.GetWorkload() == nil {
		request.Workload = nil
	}
	result, err := s.backend.Observe(ctx, callerOf(ctx), request)
	return s.answer(ctx, result, err)
}

// ownWorkload returns the reservation's own workload, for a request that gives none. The ref that
// it returns has a uid, so the call fails if another reservation takes the name meanwhile.
func (s *Service) ownWorkload(ctx context.Context, ref ledger.Ref) (ledger.Ref, *fleet.Workload, error) {
	current, err := s.backend.GetReservation(ctx, ledger.Ref{Key: ref.Key})
	if err != nil {
		return ref, nil, err
	}
	return ledger.Ref{Key: ref.Key, UID: cmp.Or(ref.UID, current.UID)}, current.Workload, nil
}

// GetReservation reads the live reservation of a name, or else the last that ended.
func (s *Service) GetReservation(ctx context.Context, r *pb.GetReservationRequest) (*pb.Reservation, error) {
	key, err := keyOf(ctx, r)
	if err != nil {
		return nil, err
	}
	found, err := s.backend.GetReservation(ctx, ledger.Ref{Key: key})
	if err == nil && !rightsOf(access.FromContext(ctx)).AllowsReservation(found) {
		return nil, errNotOnNode
	}
	return s.answer(ctx, found, err)
}

// ListReservations lists the reservations that the caller may read.
func (s *Service) ListReservations(ctx context.Context, r *pb.ListReservationsRequest) (*pb.ListReservationsResponse, error) {
	selector, errSelector := selectorOf(r.GetLabelSelector())
	request, errPage := pageRequest(ctx, r.GetPageSize(), r.GetPageToken())
	if err := cmp.Or(checkNamespaceFilter(ctx, r.GetNamespace()), errSelector, errPage); err != nil {
		return nil, err
	}
	filter := history.ReservationFilter{
		Namespace: r.GetNamespace(), Selector: selector, Node: r.GetNode(), Manager: r.GetSource(), IncludeEnded: r.GetIncludeEnded(),
		IncludeWaiting: r.GetIncludeWaiting(), OnlyWaiting: r.GetOnlyWaiting(), Visible: rightsOf(access.FromContext(ctx)).AllowsReservation,
	}
	var page history.Page[*fleet.Reservation]
	var err error
	switch since := r.GetEndedSince(); {
	case since == nil:
		page, err = s.backend.ListReservations(ctx, filter, request)
	case since.IsValid():
		page, err = s.backend.ListWithEnded(ctx, filter, since.AsTime(), request)
	default:
		err = fleet.Invalid("endedSince", "is not a time")
	}
	if err != nil {
		return nil, err
	}
	if len(page.Items) == 0 && r.GetPageToken() == "" {
		if err := s.refuseListFilters(ctx, r); err != nil {
			return nil, err
		}
	}
	return &pb.ListReservationsResponse{
		Reservations:  convert.Map(page.Items, func(r *fleet.Reservation) *pb.Reservation { return s.currentProto(ctx, r) }),
		NextPageToken: page.NextToken, Revision: page.Revision, Epoch: page.Epoch, KeptSince: timeProto(page.KeptSince),
	}, nil
}

// refuseListFilters keeps a filter such as "n0,n1" from passing for one that matches
// nothing. A name may have a comma, so this is only for a request that found nothing.
func (s *Service) refuseListFilters(ctx context.Context, r *pb.ListReservationsRequest) error {
	errNode := refuseList("node", r.GetNode())
	if errNode != nil {
		snapshot, err := s.backend.Snapshot(ctx)
		if err != nil {
			return err
		}
		if _, known := snapshot.Node(r.GetNode()); known {
			errNode = nil
		}
	}
	return cmp.Or(refuseList("namespace", r.GetNamespace()), refuseList("source", r.GetSource()), errNode)
}

func refuseList(field, value string) error {
	if strings.Contains(value, ",") {
		return fleet.Invalid(field, "takes one name, and %.100q is a list", value)
	}
	return nil
}

func (s *Service) answer(ctx context.Context, r *fleet.Reservation, err error) (*pb.Reservation, error) {
	if err != nil {
		return nil, hideAbsence(ctx, err)
	}
	return s.currentProto(ctx, r), nil
}

// currentProto adds to a reservation where it stands in line.
func (s *Service) currentProto(ctx context.Context, r *fleet.Reservation) *pb.Reservation {
	out := reservationProto(ctx, r)
	out.Waiting = waitingProto(r, s.backend.Line(), visibleTo(ctx))
	return out
}

func reservationProto(ctx context.Context, r *fleet.Reservation) *pb.Reservation {
	return &pb.Reservation{
		Name: r.Name, Namespace: r.Namespace, Uid: r.UID, State: string(r.State), Revision: r.Revision,
		Members: convert.MembersProto(r.Members, visibleTo(ctx)), Workload: convert.SharedWorkloadProto(r.Workload), Degraded: r.Degraded(),
		Spares: convert.SparesProto(r.Members, visibleTo(ctx)), CreateTime: timeProto(r.Created), Creator: r.Creator, EndTime: timeProto(r.Ended),
		Ttl: convert.DurationProto(r.TTL), ExpireTime: timeProto(r.Expires),
		Labels: r.Labels, Annotations: r.Annotations, Source: r.Manager,
		TimeLimit: convert.DurationProto(r.TimeLimit), StartTime: timeProto(r.Started), Eviction: evictionProto(r, visibleTo(ctx)),
	}
}

func timeProto(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
