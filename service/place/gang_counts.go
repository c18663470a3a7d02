package place

import (
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// mostRoomCounts bounds the shapes whose counts are kept, at 4 bytes a node each.
const mostRoomCounts = 64

// roomCounts keeps fit.Room of each node for one shape from one gang to the next.
type roomCounts struct {
	shape *fleet.Shape
	// bySlot is one more than the count, or zero where it is not known.
	bySlot []int32
	at     int // The position in the change log that it reflects.
}

// roomCountsFor returns counts that hold until the fleet next changes.
func (f *Fleet) roomCountsFor(s *fleet.Shape) *roomCounts {
	r, ok := f.roomCounts.get(s.Key)
	if !ok {
		f.roomCounts.makeRoom(mostRoomCounts)
		r = &roomCounts{shape: s, at: f.changes.end()}
		f.roomCounts.put(s.Key, r)
	}
	r.bySlot = grown(r.bySlot, len(f.states))
	for slot := range f.changes.since(r.at) {
		r.bySlot[slot] = 0
	}
	r.at = f.changes.end()
	return r
}

func (r *roomCounts) of(slot int, state *fleet.NodeState) int32 {
	if r.bySlot[slot] == 0 {
		r.bySlot[slot] = int32(min(fleet.MaxMembers, fit.Room(state, r.shape))) + 1
	}
	return r.bySlot[slot] - 1
}
