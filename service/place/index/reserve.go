package index

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/packing"
)

// idleNodes are the nodes of one class that have several main devices, all free.
//
// A node's worth says nothing of how many like it are left, and nothing of large
// requests too rare to be in the mix. So the last few idle nodes of each class
// are a reserve, and breaking into one counts as a further loss.
type idleNodes struct {
	slots map[int]bool
	// reserved is whether their summaries are marked as the last few.
	reserved bool
}

const (
	// reserveNodes is how many idle nodes of each class are kept to the last.
	reserveNodes = 8
	// reserveLoss is half a device, since a loss is that of a node and a NUMA node added up.
	reserveLoss = packing.DeviceWorth
)

// isIdle reports whether a node could take a request for all its main devices.
func (r *summary) isIdle() bool {
	return r.state != nil && r.layout.models.wantsSeveral && r.whole > 1 && r.whole*fleet.Whole == r.totalDeviceMilli &&
		!r.state.Cordoned && !r.state.Draining && !r.state.Status.Stale
}

// refill makes a node's summary anew, and returns the classes of idle nodes that it has left or joined.
func (x *Index) refill(slot int, changed []*idleNodes) []*idleNodes {
	r := &x.summaries[slot]
	before := r.idle
	r.fill(x.states[slot], x.models)
	r.idle, r.reserved = nil, false
	if r.isIdle() {
		r.idle = x.models.idleOf(r.layout.class)
		r.reserved = r.idle.reserved
	}
	if r.idle == before {
		return changed
	}
	if before != nil {
		delete(before.slots, slot)
	}
	if r.idle != nil {
		r.idle.slots[slot] = true
	}
	for _, class := range []*idleNodes{before, r.idle} {
		if class != nil && !slices.Contains(changed, class) {
			changed = append(changed, class)
		}
	}
	return changed
}

func (m *models) idleOf(class nodeClass) *idleNodes {
	if m.idle[class] == nil {
		m.idle[class] = &idleNodes{slots: map[int]bool{}}
	}
	return m.idle[class]
}

// markReserve brings the marks of a class up to date, and has the rankings redo the nodes concerned.
func (x *Index) markReserve(class *idleNodes) {
	if reserved := len(class.slots) <= reserveNodes; reserved != class.reserved {
		class.reserved = reserved
		for slot := range class.slots {
			x.summaries[slot].reserved = reserved
			x.changes.add(slot, false)
		}
	}
}

// reserveLoss is what a member loses here for breaking into the reserve.
func (r *summary) reserveLoss() int64 {
	if r.reserved {
		return reserveLoss
	}
	return 0
}
