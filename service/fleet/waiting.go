package fleet

import "time"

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
	// EvictionPressure says that a node can no longer lend what reclaimable work has.
	EvictionPressure EvictionReason = "pressure"
	// EvictionIncomplete is for a gang of pods of which only some could be bound.
	EvictionIncomplete EvictionReason = "incomplete"
)

// Eviction asks a reservation's owner to release it. It frees nothing by itself.
type Eviction struct {
	Reason EvictionReason
	// For is the waiter that needs the room, if any, and ForUID its uid.
	For    Key
	ForUID string
	Since  time.Time
}

// ForLine reports whether the line made the eviction, and so is the one to withdraw it.
func (e *Eviction) ForLine() bool {
	return e.Reason == EvictionPreempted || e.Reason == EvictionReclaimed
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
