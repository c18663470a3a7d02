package index

import (
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// mostRoomCounts bounds the shapes whose counts are kept, at 4 bytes a node each.
const mostRoomCounts = 64

// RoomCounts keeps fit.Room of each node for one shape from one gang to the next.
type RoomCounts struct {
	shape *fleet.Shape
	// bySlot is one more than the count, or zero where it is not known.
	bySlot []int32
	at     int // The position in the change log that it reflects.
}

// RoomCounts returns counts that hold until the fleet next changes.
func (x *Index) RoomCounts(s *fleet.Shape) *RoomCounts {
	r, ok := x.roomCounts.Get(s.Key)
	if !ok {
		r = &RoomCounts{shape: s, at: x.changes.end()}
		x.roomCounts.Add(s.Key, r)
	}
	r.bySlot = grown(r.bySlot, len(x.states))
	for slot := range x.changes.since(r.at) {
		r.bySlot[slot] = 0
	}
	r.at = x.changes.end()
	return r
}

// Of returns the count of the node in a slot, whose state is given.
func (r *RoomCounts) Of(slot int, state *fleet.NodeState) int32 {
	if r.bySlot[slot] == 0 {
		r.bySlot[slot] = int32(min(fleet.MaxMembers, fit.Room(state, r.shape))) + 1
	}
	return r.bySlot[slot] - 1
}
