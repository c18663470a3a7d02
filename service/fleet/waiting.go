package fleet

import (
	"slices"
	"strings"
	"time"
)

// WaitingRequest is what a reservation that waits for room keeps of its request.
type WaitingRequest struct {
	// Preempt lets work of lower priority be asked to leave for it.
	Preempt bool
	// Nodes limits the search. Empty is every node.
	Nodes []string
	// Earmark is the place that is kept for it, once that is locked.
	Earmark []*Member
}

// EvictionReason says why work is asked to leave.
type EvictionReason string

// The reasons.
const (
	// EvictionPreempted is for a waiter of higher priority.
	EvictionPreempted EvictionReason = "preempted"
	// EvictionReclaimed is for a waiter within its guarantee, which needs what the work has borrowed.
	EvictionReclaimed EvictionReason = "reclaimed"
	// EvictionOverdue says that the time limit has passed.
	EvictionOverdue EvictionReason = "overdue"
	// EvictionDrained is for the members on nodes that an operator drains.
	EvictionDrained EvictionReason = "drained"
	// EvictionMoved is for the members that a repacking plan moves.
	EvictionMoved EvictionReason = "moved"
	// EvictionPressure says that a node can no longer lend what reclaimable work has.
	EvictionPressure EvictionReason = "pressure"
	// EvictionIncomplete is for a gang of pods of which only some could be bound.
	EvictionIncomplete EvictionReason = "incomplete"
)

// Eviction asks a reservation's owner to release it, or to place some members elsewhere. It frees nothing by itself.
type Eviction struct {
	Reason EvictionReason
	// For is the waiter that needs the room, if any, and ForUID its uid.
	For    Key
	ForUID string
	Since  time.Time
	// Members are those that must leave, in order, where the others may stay. To has the places that are held for them, if any.
	Members []Rank
	To      []*Member
}

// MustLeave reports whether the reservation is asked to leave altogether, so that no other place would do.
func (r *Reservation) MustLeave() bool { return r.Eviction != nil && len(r.Eviction.Members) == 0 }

// EvictedMembers returns the members whose work is asked to stop.
func (r *Reservation) EvictedMembers() (members []*Member) {
	switch {
	case r.Eviction == nil:
		return nil
	case r.MustLeave():
		return slices.DeleteFunc(slices.Clone(r.Members), (*Member).Spare)
	}
	for _, rank := range r.Eviction.Members {
		members = append(members, r.Member(rank))
	}
	return members
}

// Answerable reports whether anybody would hear of an eviction. Nobody does for another scheduler's pod, or one that an agent or an import has told of.
func (r *Reservation) Answerable() bool {
	return (r.Manager != ManagerKubernetes || r.Steered != nil) && r.Manager != ManagerKubelet && !strings.HasPrefix(r.Manager, ManagerImport)
}

// ForLine reports whether the line made the eviction, which may be nil, and so is the one to withdraw it.
func (e *Eviction) ForLine() bool {
	return e != nil && (e.Reason == EvictionPreempted || e.Reason == EvictionReclaimed)
}

// Overdue reports whether the reservation has been told that its time limit has passed.
func (r *Reservation) Overdue() bool {
	return r.Eviction != nil && r.Eviction.Reason == EvictionOverdue
}

// End returns when the reservation's time limit passes, or zero if that is not
// known. A hold is taken to be confirmed at its last moment, and overdue work to have no limit.
func (r *Reservation) End(now time.Time) time.Time {
	start := r.Started
	switch {
	case r.State == Held && !r.ConfirmBy.IsZero():
		start = r.ConfirmBy
	case r.State == Held:
		start = r.Expires
	}
	if end := start.Add(r.TimeLimit); r.TimeLimit > 0 && !start.IsZero() && !end.Before(now) && !r.Overdue() {
		return end
	}
	return time.Time{}
}

// Granted returns a copy that has its places, and is a hold if it has a ttl.
func (r *Reservation) Granted(members []*Member, confirmBy time.Time) *Reservation {
	next := *r
	next.State, next.Members, next.Waiting = Active, members, nil
	if r.TTL > 0 {
		next.State, next.ConfirmBy = Held, confirmBy
	}
	return &next
}

// WithEarmark returns a copy of a waiter with another locked earmark, or none.
func (r *Reservation) WithEarmark(members []*Member) *Reservation {
	next := *r
	next.Waiting = new(*r.Waiting)
	next.Waiting.Earmark = members
	return &next
}
