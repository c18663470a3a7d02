package journal

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
)

// Reservation is a reservation as a Record.
type Reservation struct{ *fleet.Reservation }

// key orders reservations by age, so that a checkpoint adds the new ones to few pages.
func (r Reservation) key() string { return reservationKey(r.CreateRevision) }

func reservationKey(createRevision int64) string {
	return recordKey(stored.Kind_KIND_RESERVATION, string(revisionKey(createRevision)))
}

func (r Reservation) encode() proto.Message { return encodeReservation(r.Reservation, r.Members, true) }

// encodeReservation stores some of a reservation's members, with or without its
// details: the workload, labels and annotations.
func encodeReservation(r *fleet.Reservation, members []*fleet.Member, withDetails bool) *stored.Reservation {
	out := &stored.Reservation{
		Namespace: r.Namespace, Name: r.Name, Uid: r.UID, State: string(r.State), Source: r.Manager, Asked: digestBytes(r.Asked),
		Revision: r.Revision, CreateRevision: r.CreateRevision, Created: nanos(r.Created), Ended: nanos(r.Ended), Creator: r.Creator,
		Ttl: int64(r.TTL), Expires: nanos(r.Expires), ConfirmBy: nanos(r.ConfirmBy),
		ByUser: r.ByUser, TimeLimit: int64(r.TimeLimit), Started: nanos(r.Started),
		Members: convert.Map(members, encodeMember), OmittedMembers: int32(len(r.Members) - len(members)), OmittedDetails: !withDetails,
	}
	if withDetails {
		out.Workload, out.Labels, out.Annotations = []byte(r.Workload.Encoded), r.Labels, r.Annotations
	}
	if w := r.Waiting; w != nil {
		out.Waiting = &stored.Waiting{Preempt: w.Preempt, Nodes: w.Nodes, Earmark: convert.Map(w.Earmark, encodeMember)}
	}
	if s := r.Steered; s != nil {
		out.Steered = &stored.Steered{Id: s.ID, Gang: s.Gang, Bare: s.Bare}
	}
	if e := r.Eviction; e != nil {
		out.Eviction = &stored.Eviction{
			Reason: string(e.Reason), ForNamespace: e.For.Namespace, ForName: e.For.Name, ForUid: e.ForUID, Since: nanos(e.Since), To: convert.Map(e.To, encodeMember),
			Members: convert.Map(e.Members, func(m fleet.Rank) *stored.Rank { return &stored.Rank{Group: int32(m.Group), Index: int32(m.Index)} }),
		}
	}
	if r.Workload.Resized {
		out.Sizes = convert.Map(r.Workload.Groups, func(g fleet.Group) *stored.GroupSize {
			return &stored.GroupSize{Count: int32(g.Count), MinCount: int32(g.MinCount)}
		})
	}
	return out
}

// smallDetailsBytes is the size up to which a change repeats details that it
// leaves alone. A change to a small reservation can then be read by itself.
const smallDetailsBytes = 1024

// encodeDifference stores what two versions of a reservation do not share.
func encodeDifference(before, after *fleet.Reservation) (storedBefore, storedAfter *stored.Reservation) {
	sameShapes := before.Workload.Encoded == after.Workload.Encoded
	var left, joined []*fleet.Member
	for old, next := range fleet.PairByRank(before.Members, after.Members) {
		if old != nil && next != nil && sameShapes && SameMember(old, next) {
			continue
		}
		if old != nil {
			left = append(left, old)
		}
		if next != nil {
			joined = append(joined, next)
		}
	}
	sameDetails := sameShapes && maps.Equal(before.Labels, after.Labels) && maps.Equal(before.Annotations, after.Annotations)
	withDetails := !sameDetails || detailsBytes(after) <= smallDetailsBytes
	return encodeReservation(before, left, withDetails), encodeReservation(after, joined, withDetails)
}

func detailsBytes(r *fleet.Reservation) int {
	return len(r.Workload.Encoded) + textBytes(r.Labels) + textBytes(r.Annotations)
}

func textBytes(entries map[string]string) (bytes int) {
	for key, value := range entries {
		bytes += len(key) + len(value)
	}
	return bytes
}

// isWhole reports whether a stored reservation can be decoded without another version of it.
func isWhole(in *stored.Reservation) bool {
	return in.GetOmittedMembers() == 0 && !in.GetOmittedDetails()
}

func decodeReservationRecord(_ context.Context, _ *decoder, value []byte) (Record, error) {
	var in stored.Reservation
	if err := unmarshal(value, &in); err != nil {
		return nil, err
	}
	r, err := decodeReservation(&in, nil, nil)
	return Reservation{r}, err
}

// decodeReservation reads one side of a change. What it omits is taken from
// the other side, which is given both as stored and whole.
func decodeReservation(in, otherStored *stored.Reservation, other *fleet.Reservation) (*fleet.Reservation, error) {
	r := &fleet.Reservation{
		Key: fleet.Key{Namespace: shared(in.GetNamespace()), Name: in.GetName()}, UID: in.GetUid(), State: fleet.State(shared(in.GetState())),
		Revision: in.GetRevision(), CreateRevision: in.GetCreateRevision(), Created: timeFrom(in.GetCreated()), Ended: timeFrom(in.GetEnded()),
		Creator: shared(in.GetCreator()), Manager: shared(in.GetSource()), Asked: digestFrom(in.GetAsked()),
		TTL: time.Duration(in.GetTtl()), Expires: timeFrom(in.GetExpires()), Labels: in.GetLabels(), Annotations: in.GetAnnotations(),
		ByUser: in.GetByUser(), TimeLimit: time.Duration(in.GetTimeLimit()), Started: timeFrom(in.GetStarted()), ConfirmBy: timeFrom(in.GetConfirmBy()),
		Eviction: decodeEviction(in.GetEviction()),
	}
	if s := in.GetSteered(); s != nil {
		r.Steered = &fleet.Steered{ID: s.GetId(), Gang: s.GetGang(), Bare: s.GetBare()}
	}
	if !isWhole(in) && other == nil {
		return nil, damaged("reservation %s at revision %d is only a part of one", r.Key, r.Revision)
	}
	encoded := string(in.GetWorkload())
	if in.GetOmittedDetails() {
		encoded, r.Labels, r.Annotations = other.Workload.Encoded, other.Labels, other.Annotations
	}
	var err error
	r.Workload, err = decodeWorkload(r.Namespace, encoded, in.GetSizes())
	if err != nil {
		return nil, damaged("the workload of reservation %s: %v", r.Key, err)
	}
	if other != nil && other.Workload.Encoded == encoded && other.Workload.Equal(r.Workload) {
		r.Workload = other.Workload // The omitted members can then be shared.
	}
	r.Members, err = decodeMembers(r, in.GetMembers())
	if w := in.GetWaiting(); w != nil && err == nil {
		r.Waiting = &fleet.WaitingRequest{Preempt: w.GetPreempt(), Nodes: w.GetNodes()}
		r.Waiting.Earmark, err = decodeMembers(r, w.GetEarmark())
	}
	if to := in.GetEviction().GetTo(); len(to) > 0 && err == nil {
		r.Eviction.To, err = decodeMembers(r, to)
	}
	if err != nil {
		return nil, err
	}
	if in.GetOmittedMembers() > 0 {
		addOmittedMembers(r, otherStored, other)
	}
	if len(r.Members) != len(in.GetMembers())+int(in.GetOmittedMembers()) {
		return nil, damaged("reservation %s at revision %d does not follow from revision %d", r.Key, r.Revision, otherStored.GetRevision())
	}
	return r, nil
}

func decodeMembers(r *fleet.Reservation, in []*stored.Member) (members []*fleet.Member, err error) {
	members = make([]*fleet.Member, len(in))
	for i := 0; i < len(in) && err == nil; i++ {
		members[i], err = decodeMember(r, in[i])
	}
	return members, err
}

func decodeEviction(in *stored.Eviction) *fleet.Eviction {
	if in == nil {
		return nil
	}
	return &fleet.Eviction{
		Reason: fleet.EvictionReason(in.GetReason()), Since: timeFrom(in.GetSince()),
		For: fleet.Key{Namespace: in.GetForNamespace(), Name: in.GetForName()}, ForUID: in.GetForUid(),
		Members: convert.Map(in.GetMembers(), func(m *stored.Rank) fleet.Rank { return fleet.Rank{Group: int(m.GetGroup()), Index: int(m.GetIndex())} }),
	}
}

// addOmittedMembers gives r those members of another version that the change between them left alone.
func addOmittedMembers(r *fleet.Reservation, otherStored *stored.Reservation, other *fleet.Reservation) {
	changed := otherStored.GetMembers()
	for _, m := range other.Members {
		if len(changed) > 0 && int(changed[0].GetGroup()) == m.Group && int(changed[0].GetIndex()) == m.Index {
			changed = changed[1:]
			continue
		}
		if m.Workload != r.Workload {
			m = new(*m)
			m.Workload = r.Workload
		}
		r.Members = append(r.Members, m)
	}
	slices.SortFunc(r.Members, fleet.CompareRanks)
}

func decodeWorkload(namespace, encoded string, sizes []*stored.GroupSize) (*fleet.Workload, error) {
	w, err := convert.DecodeWorkload(namespace, encoded)
	if err != nil || len(sizes) == 0 {
		return w, err
	}
	if len(sizes) != len(w.Groups) {
		return nil, fmt.Errorf("it has %d groups and %d sizes", len(w.Groups), len(sizes))
	}
	resized := *w
	resized.Groups, resized.Resized = slices.Clone(w.Groups), true
	for i, size := range sizes {
		resized.Groups[i].Count, resized.Groups[i].MinCount = int(size.GetCount()), int(size.GetMinCount())
	}
	return &resized, nil
}
