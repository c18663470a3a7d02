package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Reserve places a workload and commits it. Asked again for a live name and the
// same workload, or with a remembered request id, it returns the reservation as
// it stands. Want of room is a *NoFitError, and of quota a *QuotaError.
func (l *Ledger) Reserve(ctx context.Context, by Caller, ask ReserveRequest) (r *fleet.Reservation, warnings []string, err error) {
	if ask.Workload.Size() == 0 {
		return nil, nil, fleet.Invalid("workload", "has a count of zero, so there is nothing to reserve")
	}
	retry := newRequest(ask.Key, ask.RequestID, ask.Workload.Encoded)
	err = l.write(ctx, by, func(t *txn) (err error) {
		if err = t.checkFresh(retry); err == nil {
			r, warnings, err = t.reserve(ctx, &ask, retry)
		}
		return err
	})
	if err == nil {
		return r, warnings, nil
	}
	if repeated, ok := errors.AsType[*repeatedError](err); ok {
		r, err = l.answerAgain(ctx, by, ask.Key, retry, repeated.revision)
		return r, nil, err
	}
	l.noteRefusal(by, ask.Key, ask.Workload, err)
	return nil, nil, err
}

func (t *txn) reserve(ctx context.Context, ask *ReserveRequest, retry *request) (*fleet.Reservation, []string, error) {
	if existing, err := t.checkName(ask, retry); existing != nil || err != nil {
		return existing, nil, err
	}
	// Adopting the jobs that a backup missed is how an operator gets ready to resume.
	if err := t.checkGranting(); err != nil && (len(ask.Assignments) == 0 || ask.TTL > 0) {
		return nil, nil, err
	}
	victims, freed, err := t.vacate(ask)
	if err != nil {
		return nil, nil, err
	}
	answer, err := t.solve(ctx, ask, freed)
	if err != nil {
		return nil, nil, err
	}
	for _, victim := range victims {
		t.saveEnded(victim, fleet.Replaced, CauseReplaced)
	}
	r := &fleet.Reservation{
		Key: ask.Key, State: fleet.Active, Workload: ask.Workload, Members: answer.Members,
		Labels: ask.Labels, Annotations: ask.Annotations, Manager: ask.Manager,
	}
	if ask.TTL > 0 {
		r.State, r.TTL = fleet.Held, ask.TTL
		t.startHold(r)
	}
	c := t.save(nil, r, CauseReserved)
	t.remember(retry, c)
	t.learn(c, ask.Workload)
	return t.settled(r), answer.Warnings, nil
}

// settled returns a reservation that was just saved, with any marks that it gets at once.
func (t *txn) settled(r *fleet.Reservation) *fleet.Reservation {
	if len(t.suspects) == 0 {
		return r
	}
	t.settle()
	return t.live(r.Key)
}

// checkName returns the live reservation that a request repeats, if any.
func (t *txn) checkName(ask *ReserveRequest, retry *request) (*fleet.Reservation, error) {
	r := t.live(ask.Key)
	if r == nil {
		return nil, nil
	}
	if err := t.by.may(r); err != nil {
		return nil, err
	}
	repeats := r.Workload.Encoded == ask.Workload.Encoded || r.Asked == fleet.DigestOf(ask.Workload.Encoded)
	// A reservation can take its own name's place. With the same workload that
	// takes the uid, since the request could otherwise be a retry.
	if slices.ContainsFunc(ask.Replace, func(ref Ref) bool { return ref.Key == r.Key && (ref.UID == r.UID || !repeats) }) {
		return nil, nil
	}
	if !repeats {
		return nil, refuse(ReasonNameTaken, "reservation %s exists with another workload", r.Key)
	}
	t.rememberUnchanged(retry, r)
	return r, nil
}

// vacate takes the members of the reservations to replace off their nodes. It
// also returns what that frees in the request's own namespace.
func (t *txn) vacate(ask *ReserveRequest) (victims []*fleet.Reservation, freed fleet.Resources, err error) {
	for _, ref := range ask.Replace {
		r, err := t.find(ref)
		switch {
		case errors.Is(err, errNotLive):
			return nil, nil, refuse(ReasonNotFound, "reservation %s cannot be replaced: it is not live", ref.Key)
		case err != nil:
			return nil, nil, err
		case slices.Contains(victims, r):
			continue
		case r.Namespace == ask.Namespace:
			freed = freed.Plus(requested(r.Members))
		}
		victims = append(victims, r)
		for _, m := range r.Members {
			t.removeMember(m)
		}
	}
	return victims, freed, nil
}

// solve finds a request's members and puts them on their nodes.
func (t *txn) solve(ctx context.Context, ask *ReserveRequest, freed fleet.Resources) (answer place.Answer, err error) {
	request := place.Request{Workload: ask.Workload, Owner: ask.Key, Held: ask.TTL > 0, Nodes: ask.Nodes}
	var over *QuotaError
	if len(ask.Assignments) > 0 {
		if answer, err = t.adopt(request, ask.Assignments); err == nil {
			over = t.checkQuota(ask.Namespace, requested(answer.Members).Minus(freed))
		}
	} else {
		answer, over = t.place(ctx, request, freed)
		for _, m := range answer.Members {
			t.addMember(m)
		}
	}
	switch {
	case err != nil:
		return answer, err
	case over != nil:
		return answer, over
	}
	return answer, t.checkFits(ctx, answer)
}

func (t *txn) checkFits(ctx context.Context, answer place.Answer) error {
	switch {
	case answer.NoFit == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return &NoFitError{NoFit: answer.NoFit, Revision: t.revision, Warnings: answer.Warnings}
}

// adopt puts members where they already run. Labels, taints and cordons no longer have a say.
func (t *txn) adopt(request place.Request, assignments []fleet.Assignment) (answer place.Answer, err error) {
	for i, a := range assignments {
		m, n, err := t.assigned(request, a)
		if err != nil {
			return answer, fleet.Under(fmt.Sprintf("assignments[%d]", i), err)
		}
		var refusal *fleet.Refusal
		if m.Allocation, refusal = fit.Assign(n, m.Shape(), a); refusal != nil {
			return place.Answer{NoFit: &place.NoFit{
				Message: fmt.Sprintf("node %s: %s", a.Node, refusal.Message), Group: m.Spec().Name,
				Causes:  []place.CauseCount{{Cause: refusal.Cause, Resource: refusal.Resource, Nodes: 1}},
				Nearest: &place.Verdict{Node: a.Node, Refusal: refusal}, Wanted: len(assignments), Fitting: i,
			}}, nil
		}
		t.addMember(m)
		answer.Members = append(answer.Members, m)
	}
	slices.SortFunc(answer.Members, compareRanks)
	return answer, nil
}

// assigned returns an assignment's node, and its member without an allocation.
func (t *txn) assigned(request place.Request, a fleet.Assignment) (*fleet.Member, *fleet.NodeState, error) {
	n := t.fleet.Node(a.Node)
	if n == nil {
		return nil, nil, fleet.Invalid("node", "%q is not known", a.Node)
	}
	if a.Group < 0 || a.Group >= len(request.Workload.Groups) {
		return nil, nil, fleet.Invalid("group", "the workload has no such group")
	}
	return &fleet.Member{Owner: request.Owner, Workload: request.Workload, Group: a.Group, Index: a.Index, Node: n.Name, Held: request.Held}, n, nil
}
