package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Observe records what a batch system really gave a job, even over capacity or
// quota, and makes the reservation active. Without a uid it creates one if need be.
func (l *Ledger) Observe(ctx context.Context, by Caller, seen ObserveRequest) (r *fleet.Reservation, err error) {
	if len(seen.Assignments) == 0 {
		return nil, fleet.Invalid("assignments", "is required")
	}
	var at int64
	err = l.write(ctx, by, func(t *txn) error {
		at = t.revision
		old, err := t.find(seen.Ref)
		if creates := errors.Is(err, errNotLive) && seen.UID == "" && seen.Workload != nil; err == nil || creates {
			r, err = t.observe(old, &seen)
		}
		return err
	})
	switch {
	case errors.Is(err, errNotLive):
		return nil, l.explainEnded(ctx, by, seen.Ref, at)
	case err != nil:
		return nil, err
	}
	return r, nil
}

func (t *txn) observe(old *fleet.Reservation, seen *ObserveRequest) (*fleet.Reservation, error) {
	next := &fleet.Reservation{Key: seen.Key, Workload: seen.Workload, Manager: seen.Manager}
	if old != nil {
		next = withWorkload(old, cmp.Or(seen.Workload, old.Workload))
		for _, m := range old.Members {
			t.removeMember(m)
		}
	}
	activate(next)
	next.Labels, next.Annotations = merged(next.Labels, seen.Labels), merged(next.Annotations, seen.Annotations)
	if err := cmp.Or(convert.Labels("labels", next.Labels), convert.Annotations("annotations", next.Annotations)); err != nil {
		return nil, err
	}
	next.Members = make([]*fleet.Member, len(seen.Assignments))
	for i, a := range seen.Assignments {
		m, n, err := t.assigned(place.Request{Workload: next.Workload, Owner: next.Key}, a)
		if err != nil {
			return nil, fleet.Under(fmt.Sprintf("assignments[%d]", i), err)
		}
		m.Allocation = fit.ObservedAssignment(n, m.Shape(), a)
		t.addMember(m)
		next.Members[i] = m
	}
	slices.SortFunc(next.Members, compareRanks)
	if old != nil && old.State == fleet.Active && old.Workload.Encoded == next.Workload.Encoded && samePlaces(old.Members, next.Members) &&
		maps.Equal(old.Labels, next.Labels) && maps.Equal(old.Annotations, next.Annotations) {
		return old, nil // The moves are rolled back.
	}
	t.save(old, next, CauseObserved)
	return t.settled(next), nil
}

// withWorkload returns a copy with another workload, which its members are yet
// to be given. A retry of the Reserve that made it still finds it.
func withWorkload(r *fleet.Reservation, w *fleet.Workload) *fleet.Reservation {
	next := *r
	if next.Workload = w; w.Encoded != r.Workload.Encoded && r.Asked == (fleet.Digest{}) {
		next.Asked = fleet.DigestOf(r.Workload.Encoded)
	}
	return &next
}
