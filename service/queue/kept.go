package queue

import (
	"fmt"
	"slices"
	"sync"

	"github.com/topoplace/topoplace/service/fleet"
)

// Kept is the room that applied repacking plans keep: the destinations of their moves, and the
// slots that those open. It is an earmark that stands before the whole line, and allows no backfill.
//
// Every step of a plan makes a new Kept, and nil keeps nothing. It is safe for concurrent use.
type Kept struct {
	plans []*fleet.Repack
	// earmarks has one for each allotment that is left out. Equal bindings keep the mirrors' caches warm.
	mu       sync.Mutex
	earmarks map[string]*Earmark
}

// NewKept returns what some plans keep.
func NewKept(plans []*fleet.Repack) *Kept {
	plans = slices.DeleteFunc(slices.Clone(plans), func(p *fleet.Repack) bool { return !p.Live() && len(p.KeptPlaces()) == 0 })
	if len(plans) == 0 {
		return nil
	}
	return &Kept{plans: plans, earmarks: map[string]*Earmark{}}
}

// Plans returns those that keep anything.
func (k *Kept) Plans() []*fleet.Repack {
	if k == nil {
		return nil
	}
	return k.plans
}

// AllotmentFor returns what is kept for a request, or nil. The workload is nil for a change to a reservation.
func (k *Kept) AllotmentFor(key fleet.Key, creator string, w *fleet.Workload) *fleet.Allotment {
	for _, p := range k.Plans() {
		if own := p.AllotmentFor(key, creator, w); own != nil {
			return own
		}
	}
	return nil
}

// bind adds to a request's binding all that is kept for others.
func (k *Kept) bind(b Binding, key fleet.Key, creator string, w *fleet.Workload) Binding {
	if k == nil {
		return b
	}
	var id string
	var places []*fleet.Member
	if own := k.AllotmentFor(key, creator, w); own != nil {
		id, places = fmt.Sprint(own.Plan.Revision, own.Moves, own.Slot), own.Places()
		// An elastic gang must not shrink to the few destinations that it has.
		if w != nil && (len(own.Moves) == 0 || len(places) == w.Size()) {
			for _, m := range places {
				b.OwnNodes = append(b.OwnNodes, m.Node)
			}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.earmarks[id] == nil {
		k.earmarks[id] = k.without(places)
	}
	b.Earmarks = append(slices.Clip(b.Earmarks), k.earmarks[id])
	return b
}

// without returns an earmark of all but a request's own places. Anything that is kept
// on a kubelet's node would keep the whole node, so there the other places give way too.
func (k *Kept) without(own []*fleet.Member) *Earmark {
	var others []*fleet.Member
	for _, p := range k.plans {
		others = append(others, p.KeptPlaces()...)
	}
	return newEarmark(fleet.Key{}, slices.DeleteFunc(others, func(other *fleet.Member) bool {
		return slices.ContainsFunc(own, func(m *fleet.Member) bool { return m == other || m.Node == other.Node && m.Origin != fleet.Granted })
	}))
}

// movesFor reports whether work is being moved for a waiter.
func (k *Kept) movesFor(waiter *fleet.Reservation) bool {
	return slices.ContainsFunc(k.Plans(), func(p *fleet.Repack) bool { return p.ForUID == waiter.UID && p.State == fleet.RepackMoving })
}
