package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/quota"
)

// orderingTimeout is how long the answer to a new waiter waits for its place in line.
const orderingTimeout = 5 * time.Second

func (r *ReserveRequest) checkWaiting() error {
	switch {
	case r.Preempt && !r.Wait:
		return fleet.Invalid("preempt", "needs wait, since others take time to leave")
	case r.Wait && len(r.Assignments) > 0:
		return fleet.Invalid("wait", "cannot go with assignments, which name the place")
	case r.Wait && len(r.Replace) > 0:
		return fleet.Invalid("wait", "cannot go with replace; use preempt to have others leave")
	}
	return nil
}

// canWaitOut reports whether a refusal is one that a request can wait out.
func canWaitOut(err error) bool {
	return slices.Contains([]ledger.Reason{ledger.ReasonNoFit, ledger.ReasonSearchLimit, ledger.ReasonQuotaExceeded, ledger.ReasonPaused}, ledger.ReasonOf(err))
}

// enqueue puts a request that cannot start now in the line, unless it never could.
func (s *Scheduler) enqueue(ctx context.Context, by ledger.Caller, work *reserveTask) error {
	waiter := work.ask.reservation()
	waiter.State, waiter.Waiting = fleet.Waiting, &fleet.WaitingRequest{Preempt: work.ask.Preempt, Nodes: work.ask.Nodes}
	if err := s.checkCouldFit(ctx, waiter); err != nil {
		return err
	}
	return s.ledger.Write(ctx, by, func(t *ledger.Txn) error {
		if done, err := work.findAnswer(t); done || err != nil {
			return err
		}
		work.result = waiter
		return t.Enqueue(waiter, work.request)
	})
}

// checkCouldFit refuses a request that is beyond its hard quota, or beyond the fleet, even with nothing else held.
func (s *Scheduler) checkCouldFit(ctx context.Context, waiter *fleet.Reservation) error {
	snapshot, err := s.ledger.Snapshot(ctx)
	if err != nil {
		return err
	}
	account := snapshot.Account(waiter.Namespace)
	account.Held = nil
	if account.Check(quota.Least(waiter.Workload)) != nil {
		return snapshot.Account(waiter.Namespace).Check(quota.Least(waiter.Workload))
	}
	noFit := s.empty.Refusal(ctx, snapshot.Snapshot, waiter)
	if noFit == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	refusal := *noFit
	refusal.Message = "it would not fit even if the fleet were empty: " + noFit.Message
	return &refusal
}

// awaitStanding returns a waiter once the line has ordered it, so that its earmark is in force from the answer. By then it may have been granted.
func (s *Scheduler) awaitStanding(ctx context.Context, waiter *fleet.Reservation) (*fleet.Reservation, error) {
	timeout := time.NewTimer(orderingTimeout)
	defer timeout.Stop()
	for waiter.State == fleet.Waiting {
		passed := s.runner.passEnded()
		standing := s.Line().StandingOf(waiter)
		if standing.Position == 0 {
			s.runner.requestPass()
		} else if !standing.Searching {
			break
		}
		select {
		case <-passed:
		case <-timeout.C:
			return waiter, nil
		case <-ctx.Done():
		case <-s.ledger.Lifetime().Done():
		}
		now, err := s.ledger.GetReservation(ctx, ledger.Ref{Key: waiter.Key, UID: waiter.UID})
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return nil, err
		}
		waiter = now
	}
	return waiter, nil
}
