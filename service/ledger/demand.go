package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/service/place"
)

var demandKey = currentKey(stored.Kind_KIND_DEMAND, "")

// demand follows what the solver has learned, as far as that is durable.
type demand struct {
	grants int64
	tally  map[string]fleet.Demand
	mix    fleet.Mix
	// unsaved is set if there has been a lesson since the last checkpoint.
	unsaved bool
}

func (d *demand) learn(lesson place.DemandDelta) {
	if lesson.Grants == 0 {
		return
	}
	d.grants, d.unsaved = lesson.Grants, true
	if lesson.Cleared {
		clear(d.tally)
	}
	for _, kind := range lesson.Tallied {
		d.tally[kind.Key()] = kind
	}
	if lesson.Mix != nil {
		d.mix = lesson.Mix
	}
}

func (d *demand) learning() place.Learning {
	return place.Learning{Grants: d.grants, Tally: slices.Collect(maps.Values(d.tally)), Mix: d.mix}
}

func (d *demand) encode(m *marshaller) *stored.Demand {
	return &stored.Demand{Grants: d.grants, Tally: encodeKinds(d.learning().Tally, m), Mix: encodeKinds(d.mix, m)}
}

// encodeKinds keeps only the one group of each example that is of the kind.
func encodeKinds(kinds []fleet.Demand, m *marshaller) []*stored.DemandKind {
	return convert.Map(kinds, func(d fleet.Demand) *stored.DemandKind {
		example := []byte(d.Workload.Encoded)
		if len(d.Workload.Groups) > 1 {
			example = m.bytes(&pb.Workload{Groups: convert.SharedWorkloadProto(d.Workload).GetGroups()[d.Group : d.Group+1]})
		}
		return &stored.DemandKind{Namespace: d.Workload.Namespace, Workload: example, Count: d.Count, Weight: d.Weight}
	})
}

func decodeKinds(in []*stored.DemandKind) (kinds []fleet.Demand, err error) {
	for _, kind := range in {
		example, err := convert.DecodeWorkload(kind.GetNamespace(), string(kind.GetWorkload()))
		if err != nil {
			return nil, damaged("a workload of the learned mix: %v", err)
		}
		kinds = append(kinds, fleet.Demand{Workload: example, Count: kind.GetCount(), Weight: kind.GetWeight()})
	}
	return kinds, nil
}

// learn has the solver learn from the change that saved a new reservation.
func (t *txn) learn(c *change, w *fleet.Workload) {
	c.lesson = t.fleet.Learn(w)
	// The tally's examples may be earlier workloads. The log refers to this one, which it has anyway.
	tallied := c.lesson.Tallied
	for group := range w.Groups {
		if w.Groups[group].Count > 0 && len(tallied) > 0 {
			tallied[0].Workload, tallied[0].Group = w, group
			tallied = tallied[1:]
		}
	}
}

func encodeLesson(l place.DemandDelta, m *marshaller) *stored.Lesson {
	if l.Grants == 0 {
		return nil
	}
	return &stored.Lesson{
		Grants: l.Grants, Cleared: l.Cleared, Mix: encodeKinds(l.Mix, m),
		Tallied: convert.Map(l.Tallied, func(d fleet.Demand) *stored.DemandKind {
			return &stored.DemandKind{Group: int32(d.Group), Count: d.Count}
		}),
	}
}

func decodeLesson(in *stored.Lesson, granted *fleet.Workload) (l place.DemandDelta, err error) {
	l = place.DemandDelta{Grants: in.GetGrants(), Cleared: in.GetCleared()}
	for _, kind := range in.GetTallied() {
		if uint(kind.GetGroup()) >= uint(len(granted.Groups)) {
			return l, damaged("a lesson names a group that its workload lacks")
		}
		l.Tallied = append(l.Tallied, fleet.Demand{Workload: granted, Group: int(kind.GetGroup()), Count: kind.GetCount()})
	}
	l.Mix, err = decodeKinds(in.GetMix())
	return l, err
}

func (l *loader) readDemand(ctx context.Context) error {
	var in stored.Demand
	if _, err := readRecord(ctx, l.store, tableCurrent, demandKey, &in); err != nil {
		return err
	}
	tally, errTally := decodeKinds(in.GetTally())
	mix, errMix := decodeKinds(in.GetMix())
	l.journal.demand.learn(place.DemandDelta{Grants: in.GetGrants(), Tallied: tally, Mix: mix})
	return cmp.Or(errTally, errMix)
}
