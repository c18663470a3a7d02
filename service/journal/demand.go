package journal

import (
	"cmp"
	"maps"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/service/place"
)

var demandKey = []byte(recordKey(stored.Kind_KIND_DEMAND, ""))

// demand is what the packing score has learned from the grants that are on
// disk. It is too large to log, so grants log a delta and checkpoints save the sum.
type demand struct {
	grants int64
	tally  map[string]fleet.Demand
	mix    fleet.Mix
	// Every checkpoint saves it all, though little has changed. These keep the encodings of the parts that have not.
	encodedTally map[string][]byte
	encodedMix   []byte
}

func newDemand(l place.Learning) demand {
	d := demand{tally: map[string]fleet.Demand{}, encodedTally: map[string][]byte{}}
	d.add(place.DemandDelta{Grants: l.Grants, Tallied: l.Tally, Mix: l.Mix})
	return d
}

func (d *demand) add(delta place.DemandDelta) {
	if delta.Grants == 0 {
		return
	}
	d.grants = delta.Grants
	if delta.Cleared {
		clear(d.tally)
		clear(d.encodedTally)
	}
	for _, kind := range delta.Tallied {
		key := kind.Key()
		d.tally[key] = kind
		delete(d.encodedTally, key)
	}
	if delta.Mix != nil {
		d.mix, d.encodedMix = delta.Mix, nil
	}
}

func (d *demand) learning() place.Learning {
	return place.Learning{Grants: d.grants, Tally: slices.Collect(maps.Values(d.tally)), Mix: d.mix}
}

// encode returns a stored.Demand. Protobuf reads messages that are joined end to end as one.
func (d *demand) encode(m *marshaller) []byte {
	if d.encodedMix == nil {
		d.encodedMix = m.bytes(&stored.Demand{Mix: encodeKinds(d.mix, m)})
	}
	parts := [][]byte{m.bytes(&stored.Demand{Grants: d.grants}), d.encodedMix}
	for key, kind := range d.tally {
		if d.encodedTally[key] == nil {
			d.encodedTally[key] = m.bytes(&stored.Demand{Tally: encodeKinds([]fleet.Demand{kind}, m)})
		}
		parts = append(parts, d.encodedTally[key])
	}
	return slices.Concat(parts...)
}

func decodeDemand(value []byte) (demand, error) {
	var in stored.Demand
	err := unmarshal(value, &in)
	tally, errTally := decodeKinds(in.GetTally())
	mix, errMix := decodeKinds(in.GetMix())
	return newDemand(place.Learning{Grants: in.GetGrants(), Tally: tally, Mix: mix}), cmp.Or(err, errTally, errMix)
}

// encodeKinds keeps only the one group of each example that is of the kind.
func encodeKinds(kinds []fleet.Demand, m *marshaller) []*stored.DemandKind {
	return convert.Map(kinds, func(d fleet.Demand) *stored.DemandKind {
		example := []byte(d.Workload.Encoded)
		if len(d.Workload.Groups) > 1 {
			example = m.bytes(&pb.Workload{Groups: convert.WorkloadProto(d.Workload).GetGroups()[d.Group : d.Group+1]})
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

// encodeDemandDelta names the tallied kinds as groups of the granted workload, which the change has anyway.
func encodeDemandDelta(delta place.DemandDelta, m *marshaller) *stored.Lesson {
	if delta.Grants == 0 {
		return nil
	}
	return &stored.Lesson{
		Grants: delta.Grants, Cleared: delta.Cleared, Mix: encodeKinds(delta.Mix, m),
		Tallied: convert.Map(delta.Tallied, func(d fleet.Demand) *stored.DemandKind {
			return &stored.DemandKind{Group: int32(d.Group), Count: d.Count}
		}),
	}
}

func decodeDemandDelta(in *stored.Lesson, granted *fleet.Workload) (delta place.DemandDelta, err error) {
	delta = place.DemandDelta{Grants: in.GetGrants(), Cleared: in.GetCleared()}
	for _, kind := range in.GetTallied() {
		if uint(kind.GetGroup()) >= uint(len(granted.Groups)) {
			return delta, damaged("a change to the demand names a group that its workload lacks")
		}
		delta.Tallied = append(delta.Tallied, fleet.Demand{Workload: granted, Group: int(kind.GetGroup()), Count: kind.GetCount()})
	}
	delta.Mix, err = decodeKinds(in.GetMix())
	return delta, err
}
