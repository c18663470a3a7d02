package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// ObserveRequest records what a batch system really gave a job.
type ObserveRequest struct {
	Ref
	// Workload may be nil for a live reservation, which then keeps its own.
	Workload            *fleet.Workload
	Assignments         []fleet.Assignment
	Labels, Annotations map[string]string
	Manager             string
	// CheckMetadata, if set, is given the labels and annotations that the reservation would have, and may refuse them.
	CheckMetadata func(labels, annotations map[string]string) error
}

// Observe records what a batch system really gave a job, even over capacity or
// quota, and makes the reservation active. Without a uid it creates one if need be.
func (l *Ledger) Observe(ctx context.Context, by Caller, seen ObserveRequest) (*fleet.Reservation, error) {
	if len(seen.Assignments) == 0 {
		return nil, fleet.Invalid("assignments", "is required")
	}
	var result *fleet.Reservation
	err := l.Write(ctx, by, func(t *Txn) (err error) {
		var old *fleet.Reservation
		if creates := t.Reservation(seen.Key) == nil && seen.UID == "" && seen.Workload != nil; !creates {
			old, err = t.Find(seen.Ref)
		}
		if err == nil {
			result, err = t.observe(old, &seen)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

func (t *Txn) observe(old *fleet.Reservation, seen *ObserveRequest) (*fleet.Reservation, error) {
	next := &fleet.Reservation{Key: seen.Key, State: fleet.Active, Workload: seen.Workload, Manager: seen.Manager}
	if old != nil {
		next = old.Activated()
	}
	if seen.Workload != nil && !seen.Workload.Equal(next.Workload) {
		// A late retry of the Reserve that made it must still find it.
		next.Asked = cmp.Or(next.Asked, fleet.DigestOf(next.Workload.Encoded))
		next.Workload = seen.Workload
	}
	next.Labels, next.Annotations = merged(next.Labels, seen.Labels), merged(next.Annotations, seen.Annotations)
	if seen.CheckMetadata != nil {
		if err := seen.CheckMetadata(next.Labels, next.Annotations); err != nil {
			return nil, err
		}
	}
	if err := t.CheckAssignments(next.Workload, seen.Assignments); err != nil {
		return nil, err
	}
	next.Members = t.observedMembers(next, seen.Assignments)
	if old != nil && !t.keepUnchanged(old, next) {
		return old, nil
	}
	t.Save(old, next, journal.CauseObserved)
	return t.Current(next), nil
}

// observedMembers returns a reservation's members at their assigned places, as if it had no others.
func (t *Txn) observedMembers(r *fleet.Reservation, assignments []fleet.Assignment) []*fleet.Member {
	nodes := map[string]*fleet.NodeState{}
	members := make([]*fleet.Member, len(assignments))
	for i, a := range assignments {
		n := nodes[a.Node]
		if n == nil {
			n = t.Node(a.Node)
			n = fit.Remove(n, slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool { return m.Owner != r.Key })...)
		}
		m := &fleet.Member{Owner: r.Key, Workload: r.Workload, Group: a.Group, Index: a.Index, Node: n.Name}
		m.Allocation = fit.ObservedAssignment(n, m.Shape(), a)
		members[i], nodes[a.Node] = m, fit.Add(n, m)
	}
	slices.SortFunc(members, fleet.CompareRanks)
	return members
}

// keepUnchanged puts back the old members that an observation repeats, and reports whether it says anything new.
func (t *Txn) keepUnchanged(old, next *fleet.Reservation) (changed bool) {
	changed = old.State != next.State || old.Workload != next.Workload || len(old.Members) != len(next.Members) ||
		!maps.Equal(old.Labels, next.Labels) || !maps.Equal(old.Annotations, next.Annotations)
	for i, m := range next.Members {
		at, found := slices.BinarySearchFunc(old.Members, m, fleet.CompareRanks)
		if found && old.Members[at].Workload == m.Workload {
			marked := *m
			marked.Degraded = old.Members[at].Degraded
			if journal.SameMember(old.Members[at], &marked) {
				next.Members[i] = old.Members[at]
				continue
			}
		}
		changed = true
		t.MarkNodeDirty(m.Node)
	}
	return changed
}

// CheckAssignments refuses assignments to a node that is not known, or for a group that the workload lacks.
func (s *State) CheckAssignments(w *fleet.Workload, assignments []fleet.Assignment) error {
	for i, a := range assignments {
		switch {
		case s.Node(a.Node) == nil:
			return fleet.Invalid(fmt.Sprintf("assignments[%d].node", i), "%q is not known", a.Node)
		case a.Group < 0 || a.Group >= len(w.Groups):
			return fleet.Invalid(fmt.Sprintf("assignments[%d].group", i), "the workload has no such group")
		}
	}
	return nil
}
