package journal

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
)

// RepackPlan is an applied plan as a Record. Its progress is another, so that a step does not write the plan again.
type RepackPlan struct{ *fleet.RepackPlan }

func (p RepackPlan) key() string {
	return recordKey(stored.Kind_KIND_REPACK_PLAN, string(revisionKey(p.Revision)))
}

func (p RepackPlan) encode() proto.Message {
	whole := func(r *fleet.Reservation) *stored.Reservation { return encodeReservation(r, r.Members, true) }
	return &stored.RepackPlan{
		Revision: p.Revision, Created: nanos(p.Created), Creator: p.Creator, Parallel: int32(p.Parallel), Timeout: int64(p.Timeout), Keep: int64(p.Keep),
		Beneficiary: whole(&fleet.Reservation{Key: p.For, UID: p.ForUID, Workload: p.Workload}),
		Moves: convert.Map(p.Moves, func(m fleet.PlannedMove) *stored.Reservation {
			return whole(&fleet.Reservation{Key: m.From.Owner, UID: m.UID, Creator: m.Creator, Workload: m.From.Workload, Members: []*fleet.Member{m.From, m.To}})
		}),
		Slots: convert.Map(p.Slots, func(slot []*fleet.Member) *stored.Slot { return &stored.Slot{Members: convert.Map(slot, encodeMember)} }),
	}
}

func decodeRepackPlan(_ context.Context, _ *decoder, value []byte) (Record, error) {
	var in stored.RepackPlan
	if err := unmarshal(value, &in); err != nil {
		return nil, err
	}
	beneficiary, err := decodeReservation(in.GetBeneficiary(), nil, nil)
	if err != nil {
		return nil, err
	}
	p := &fleet.RepackPlan{
		Revision: in.GetRevision(), Created: timeFrom(in.GetCreated()), Creator: in.GetCreator(),
		Workload: beneficiary.Workload, For: beneficiary.Key, ForUID: beneficiary.UID,
		Parallel: int(in.GetParallel()), Timeout: time.Duration(in.GetTimeout()), Keep: time.Duration(in.GetKeep()),
	}
	for _, move := range in.GetMoves() {
		r, err := decodeReservation(move, nil, nil)
		if err != nil || len(r.Members) != 2 {
			return nil, damaged("a move of plan %s is malformed", p.Name())
		}
		from, to := r.Members[0], r.Members[1]
		if from.Pod != nil {
			from, to = from.InCluster(), to.InCluster() // The move was planned under these rules.
		}
		p.Moves = append(p.Moves, fleet.PlannedMove{UID: r.UID, Creator: r.Creator, From: from, To: to})
	}
	for _, slot := range in.GetSlots() {
		members, err := decodeMembers(beneficiary, slot.GetMembers())
		if err != nil {
			return nil, err
		}
		p.Slots = append(p.Slots, members)
	}
	return RepackPlan{p}, nil
}

// RepackProgress is how far the plan of a revision has come.
type RepackProgress struct {
	Revision int64
	fleet.RepackProgress
}

func (p RepackProgress) key() string {
	return recordKey(stored.Kind_KIND_REPACK_PROGRESS, string(revisionKey(p.Revision)))
}

func (p RepackProgress) encode() proto.Message {
	return &stored.RepackProgress{
		Revision: p.Revision, State: string(p.State), Since: nanos(p.Since), Cause: string(p.Cause), Subject: p.Subject, Taken: p.Taken,
		Steps: convert.Map(p.Steps, func(s fleet.MoveProgress) *stored.MoveProgress {
			return &stored.MoveProgress{Asked: nanos(s.Asked), Left: nanos(s.Left), Arrived: s.Arrived, Lapsed: s.Lapsed}
		}),
	}
}

func decodeRepackProgress(in *stored.RepackProgress) Record {
	return RepackProgress{in.GetRevision(), fleet.RepackProgress{
		State: fleet.RepackState(in.GetState()), Since: timeFrom(in.GetSince()), Cause: fleet.RepackCause(in.GetCause()), Subject: in.GetSubject(), Taken: in.GetTaken(),
		Steps: convert.Map(in.GetSteps(), func(s *stored.MoveProgress) fleet.MoveProgress {
			return fleet.MoveProgress{Asked: timeFrom(s.GetAsked()), Left: timeFrom(s.GetLeft()), Arrived: s.GetArrived(), Lapsed: s.GetLapsed()}
		}),
	}}
}
