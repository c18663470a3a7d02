package journal

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/service/usage"
)

// Usage is a reading as a Record. It is stored among a change's Writes, so it outlasts the history.
type Usage struct{ *usage.Reading }

func (u Usage) key() string {
	day := binary.BigEndian.AppendUint32(nil, uint32(u.Day()))
	return recordKey(stored.Kind_KIND_USAGE, string(day)+u.Namespace+"/"+u.Creator)
}

func (u Usage) encode() proto.Message {
	out := &stored.Usage{Namespace: u.Namespace, Creator: u.Creator, Time: nanos(u.Time)}
	for _, used := range u.Used {
		out.Resources = append(out.Resources, &stored.ResourceUsage{Resource: used.Resource, Used: used.Value})
	}
	for _, held := range u.Held {
		at, found := slices.BinarySearchFunc(out.Resources, held.Resource, func(r *stored.ResourceUsage, name string) int {
			return strings.Compare(r.GetResource(), name)
		})
		if !found {
			out.Resources = slices.Insert(out.Resources, at, &stored.ResourceUsage{Resource: held.Resource})
		}
		out.Resources[at].Held = held.Value
	}
	return out
}

func decodeUsage(in *stored.Usage) Record {
	r := &usage.Reading{Owner: usage.Owner{Namespace: shared(in.GetNamespace()), Creator: shared(in.GetCreator())}, Time: timeFrom(in.GetTime())}
	for _, each := range in.GetResources() {
		resource := shared(each.GetResource())
		if each.GetUsed() != 0 {
			r.Used = append(r.Used, usage.Amount{Resource: resource, Value: each.GetUsed()})
		}
		if each.GetHeld() != 0 {
			r.Held = append(r.Held, fleet.Amount{Resource: resource, Value: each.GetHeld()})
		}
	}
	return Usage{r}
}

// LastChanged returns the time of the last change in the state that Open loaded, even if that has been compacted.
func (j *Journal) LastChanged(state *State) time.Time {
	return timeFrom(max(state.time, nanos(j.Inventory.compacted.time), nanos(j.Events.compacted.time)))
}
