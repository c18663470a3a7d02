package fleet

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Repack is a repacking plan that an operator has applied. It is immutable: a step makes a new one.
type Repack struct {
	*RepackPlan
	RepackProgress
}

// RepackPlan is the part of a Repack that never changes.
type RepackPlan struct {
	// Revision is the one at which it was applied. It gives the plan its name.
	Revision int64
	Created  time.Time
	Creator  string
	// Workload is what room is opened for.
	Workload *Workload
	// For is the one waiter that the room is for, and ForUID its uid. Without one, For has only the namespace.
	For    Key
	ForUID string
	// Moves are each valid after the ones before them.
	Moves []PlannedMove
	// Slots are the places that copies of the workload have once all moves are made.
	Slots [][]*Member
	// Parallel is the most members that are asked to move at a time.
	Parallel int
	// Timeout is how long an owner has to move a member, and a successor to come. Keep is how long slots are kept after the last move.
	Timeout, Keep time.Duration
}

// PlannedMove takes one member of the reservation with some uid to another place.
type PlannedMove struct {
	UID, Creator string
	From, To     *Member
}

// RepackState says how far a Repack has come.
type RepackState string

// The states. A Repack is live in the first two.
const (
	RepackMoving RepackState = "moving"
	// RepackKeeping has made its moves, and keeps the slots until they are taken.
	RepackKeeping   RepackState = "keeping"
	RepackDone      RepackState = "done"
	RepackCancelled RepackState = "cancelled"
	RepackFailed    RepackState = "failed"
)

// RepackCause says why a Repack has ended other than by having its slots taken. Causes are stored.
type RepackCause string

// The causes.
const (
	RepackUnused     RepackCause = "UNUSED"
	RepackWaiterGone RepackCause = "WAITER_GONE"
	RepackPlaceLost  RepackCause = "PLACE_LOST"
	RepackTimedOut   RepackCause = "TIMED_OUT"
	RepackRestored   RepackCause = "RESTORED"
)

// RepackProgress is the part of a Repack that changes.
type RepackProgress struct {
	State RepackState
	// Since is when it entered its state.
	Since time.Time
	Cause RepackCause
	// Subject is the node that has changed, or the reservation that did not move.
	Subject string
	// Steps is parallel to Moves, and Taken to Slots.
	Steps []MoveProgress
	Taken []bool
}

// MoveProgress says how far one move has come.
type MoveProgress struct {
	// Asked is when its owner was asked, and Left when the member was gone from its old place.
	Asked, Left time.Time
	// Arrived is set once the member, or a successor, has a new place. Lapsed is set where none came.
	Arrived, Lapsed bool
}

// MoveState puts a MoveProgress into one word.
type MoveState string

// The states of a move.
const (
	MovePending MoveState = "pending"
	MoveAsked   MoveState = "asked"
	// MoveLeft means that the work has ended, and that the destination is kept for its successor.
	MoveLeft  MoveState = "left"
	MoveMoved MoveState = "moved"
	// MoveEnded means that the work has ended, and has no successor.
	MoveEnded MoveState = "ended"
	// MoveDropped means that the plan ended before the member had moved.
	MoveDropped MoveState = "dropped"
)

// Name is unique within an epoch.
func (p *RepackPlan) Name() string { return fmt.Sprint("repack-", p.Revision) }

// Live reports whether the plan still moves work or keeps its slots.
func (r *Repack) Live() bool { return r.State == RepackMoving || r.State == RepackKeeping }

// MoveState returns the state of the move at a position.
func (r *Repack) MoveState(move int) MoveState {
	switch step := r.Steps[move]; {
	case step.Arrived:
		return MoveMoved
	case step.Lapsed:
		return MoveEnded
	case !step.Left.IsZero():
		return MoveLeft
	case !r.Live():
		return MoveDropped
	case step.Asked.IsZero():
		return MovePending
	}
	return MoveAsked
}

// KeepsDestination reports whether a move's destination is kept. Work that has
// left because it was asked to keeps its destination even once the plan has ended.
func (r *Repack) KeepsDestination(move int) bool {
	state := r.MoveState(move)
	return state == MovePending || state == MoveAsked || state == MoveLeft
}

// KeptPlaces returns the destinations and the slots that are kept, in the order in which they will be taken.
func (r *Repack) KeptPlaces() (kept []*Member) {
	for i, move := range r.Moves {
		if r.KeepsDestination(i) {
			kept = append(kept, move.To)
		}
	}
	for i, slot := range r.Slots {
		if r.Live() && !r.Taken[i] {
			kept = append(kept, slot...)
		}
	}
	return kept
}

// Allotment is what one plan keeps for one request.
type Allotment struct {
	Plan *Repack
	// Moves are those whose destinations are the request's. Without any, Slot is its own.
	Moves []int
	Slot  int
}

// Places returns the places that are kept for the request.
func (a *Allotment) Places() (places []*Member) {
	if len(a.Moves) == 0 {
		return a.Plan.Slots[a.Slot]
	}
	for _, move := range a.Moves {
		places = append(places, a.Plan.Moves[move].To)
	}
	return places
}

// AllotmentFor returns what the plan keeps for a request, or nil. The workload is nil for a change to a reservation.
func (r *Repack) AllotmentFor(key Key, creator string, w *Workload) *Allotment {
	own, succeeded := &Allotment{Plan: r}, map[int]int{}
	for i, move := range r.Moves {
		state := r.MoveState(i)
		if state == MoveAsked && move.From.Owner == key {
			own.Moves = append(own.Moves, i)
		} else if w != nil && move.awaitsSuccessor(state) && move.From.Owner.Namespace == key.Namespace && move.Creator == creator {
			group := slices.IndexFunc(w.Groups, func(g Group) bool {
				return g.Shape.Key == move.From.Shape().Key && maps.Equal(g.Labels, move.From.Spec().Labels)
			})
			if group >= 0 && succeeded[group] < w.Groups[group].Count {
				succeeded[group]++
				own.Moves = append(own.Moves, i)
			}
		}
	}
	if len(own.Moves) > 0 {
		return own
	}
	if w == nil || !r.Live() || !r.isFor(key, w) {
		return nil
	}
	own.Slot = r.nextSlot()
	if own.Slot < 0 {
		return nil
	}
	return own
}

// awaitsSuccessor is true early for a pod, whose controller makes the successor while it is still ending.
func (m PlannedMove) awaitsSuccessor(state MoveState) bool {
	return state == MoveLeft || state == MoveAsked && m.From.Pod != nil
}

// isFor reports whether the slots are kept for a request: the plan's waiter, or without one any of the same namespace, shapes and size.
func (p *RepackPlan) isFor(key Key, w *Workload) bool {
	if p.ForUID != "" {
		return key == p.For
	}
	return key.Namespace == p.For.Namespace && slices.EqualFunc(w.Groups, p.Workload.Groups, func(a, b Group) bool {
		return a.Shape.Key == b.Shape.Key && a.Count == b.Count
	})
}

// nextSlot returns a slot that is not taken, or -1. It prefers one whose nodes no member has yet to leave.
func (r *Repack) nextSlot() int {
	occupied := map[string]bool{}
	for i, move := range r.Moves {
		occupied[move.From.Node] = occupied[move.From.Node] || r.Steps[i].Left.IsZero()
	}
	for i, slot := range r.Slots {
		if !r.Taken[i] && !slices.ContainsFunc(slot, func(m *Member) bool { return occupied[m.Node] }) {
			return i
		}
	}
	return slices.Index(r.Taken, false)
}

// Text says where the plan stands. It may name a reservation of any namespace.
func (r *Repack) Text() string {
	switch {
	case r.State == RepackMoving:
		left := slices.DeleteFunc(slices.Clone(r.Steps), func(s MoveProgress) bool { return s.Left.IsZero() })
		return fmt.Sprintf("%d of %d moves are made", len(left), len(r.Moves))
	case r.State == RepackKeeping && r.ForUID != "":
		return "the room is open, and is kept for " + r.For.String()
	case r.State == RepackKeeping:
		return "the room is open, and is kept for such workloads in namespace " + r.Workload.Namespace
	case r.Cause == RepackUnused:
		return "the room was opened, and let go because it was not taken within " + r.Keep.String()
	case r.Cause == RepackWaiterGone:
		return r.For.String() + " no longer waits"
	case r.Cause == RepackPlaceLost:
		return "node " + r.Subject + " has changed, and no longer has the room that the plan needs"
	case r.Cause == RepackTimedOut:
		return r.Subject + " did not move within " + r.Timeout.String()
	case r.Cause == RepackRestored:
		return "the store was restored from a backup"
	case r.State == RepackCancelled:
		return "an operator cancelled it"
	case r.ForUID != "":
		return r.For.String() + " has started"
	}
	return "the room has been taken"
}
