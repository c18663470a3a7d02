// Package scheduler answers Place, Reserve and Resize, and runs the line.
//
// It solves off the ledger's lock, on mirrors: copies of the fleet that follow
// the ledger and keep their caches warm. The result, a plan, is rechecked under
// the lock before it is saved, and repaired if another change has got in its way.
package scheduler

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
)

// Options configure a scheduler.
type Options struct {
	// OnRefusal, if set, is told of every Reserve and Resize that lacks room or quota.
	OnRefusal func(Refusal)
	Line      queue.Options
	Logger    *slog.Logger
}

// Scheduler is safe for concurrent use.
type Scheduler struct {
	ledger   *ledger.Ledger
	options  Options
	solvers  *solvers
	refusals refusalLog
	runner   lineRunner
	empty    queue.EmptyFleet
	// grants is held for reading while a plan commits. A request that keeps
	// losing to others holds it for writing while it plans, so that no other grant can take its places.
	grants sync.RWMutex
}

// New returns a scheduler that works until the ledger is closed.
func New(l *ledger.Ledger, o Options) *Scheduler {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	s := &Scheduler{ledger: l, options: o, solvers: newSolvers(l.Levels()), refusals: newRefusalLog()}
	s.startLine()
	go s.refreshIdleSolvers()
	return s
}

// A task is a request whose plan is to be committed.
type task interface {
	// prepare runs under the lock, before each try and again before the commit.
	// It checks all that needs no solving, and notes the state that the plan will depend on.
	// done says that there is nothing to plan. planVoid says that the noted state has changed, so that an earlier plan no longer holds.
	prepare(t *ledger.Txn) (done, planVoid bool, err error)
	// solve runs off the lock, and makes a plan that avoids the earmarks which the request must respect. An error is a refusal.
	solve(ctx context.Context, s *solver, line *queue.Status, budget *place.Budget) (place.Answer, error)
	// commit runs under the lock, with a plan that still holds on its nodes.
	// It changes nothing if it returns errConflict.
	commit(t *ledger.Txn, plan place.Answer) error
}

var (
	// errConflict says that another change has made a plan void.
	errConflict = errors.New("the plan rests on what has changed")
	// errDisplaced says that another change has taken some of a plan's places.
	errDisplaced = errors.New("some members of the plan have lost their places")
)

// lossesBeforePrecedence is how often a request's plan may lose to other changes before it holds other grants back.
const lossesBeforePrecedence = 2

// run plans and commits a task, and returns once the outcome is on disk.
func (s *Scheduler) run(ctx context.Context, by ledger.Caller, class requestClass, work task) error {
	s.yieldToLine(ctx)
	var outcome ledger.Outcome
	// The solver is given back before the wait for the disk, so that many requests share one commit.
	if err := s.solvers.use(ctx, class, func(ctx context.Context, solver *solver) {
		attempt := &attempt{Scheduler: s, by: by, task: work, solver: solver, large: class != small, budget: place.NewBudget()}
		outcome = attempt.tryUntilSettled(ctx)
	}); err != nil {
		return err
	}
	return outcome.Wait(ctx)
}

// An attempt is the state of one task across its tries, which share one budget.
type attempt struct {
	*Scheduler
	by     ledger.Caller
	task   task
	solver *solver
	large  bool
	budget *place.Budget
	// displaced is the last try's plan, if that can be repaired.
	displaced *place.Answer
	// journal is the ledger's, as of the last prepare.
	journal *journal.Journal
}

// prepare calls the task's prepare. It also reports planVoid if a repacking plan has taken a step, or if a failed
// commit has reloaded the ledger. A reload reuses the lost revisions, so comparing revisions would not show it.
func (a *attempt) prepare(t *ledger.Txn) (done, planVoid bool, err error) {
	done, planVoid, err = a.task.prepare(t)
	reloaded := a.journal != a.ledger.Journal()
	replanned := a.solver.kept != t.Kept()
	a.journal, a.solver.kept = a.ledger.Journal(), t.Kept()
	return done, planVoid || reloaded || replanned, err
}

// mostTries bounds the retries of a request whose solves are too cheap to use up its budget.
const mostTries = 64

func (a *attempt) tryUntilSettled(ctx context.Context) ledger.Outcome {
	for losses := 0; ; losses++ {
		outcome := a.try(ctx, losses >= lossesBeforePrecedence)
		if !errors.Is(outcome.Err, errConflict) && !errors.Is(outcome.Err, errDisplaced) {
			return outcome
		}
		if losses+1 == mostTries {
			outcome.Err = &place.NoFit{GaveUp: true, Message: "the fleet changed under every plan that was made, so the workload may yet fit"}
			return outcome
		}
	}
}

func (a *attempt) try(ctx context.Context, precedence bool) ledger.Outcome {
	if precedence {
		a.grants.Lock()
		defer a.grants.Unlock()
	}

	// 1. Check the request, and take the changes that the mirror lacks.
	var changes place.Changes
	var done, planVoid bool
	prepared := a.ledger.Apply(a.by, func(t *ledger.Txn) (err error) {
		done, planVoid, err = a.prepare(t)
		if !done && err == nil {
			changes = t.ChangesSince(&a.solver.cursor)
		}
		return err
	})
	if done || prepared.Err != nil {
		return prepared
	}

	// 2. Solve. A refusal holds for the revision of step 1.
	a.solver.Apply(changes)
	plan, err := a.solve(ctx, planVoid)
	if err != nil {
		prepared.Err = cmp.Or(ctx.Err(), err)
		return prepared
	}
	if a.large {
		a.refresh(a.solver) // Much may have changed meanwhile, and step 3 should have little to catch up with.
	}

	// 3. Recheck and commit.
	if !precedence {
		a.grants.RLock()
		defer a.grants.RUnlock()
	}
	return a.ledger.Apply(a.by, func(t *ledger.Txn) error { return a.commit(t, plan) })
}

func (a *attempt) solve(ctx context.Context, planVoid bool) (plan place.Answer, err error) {
	displaced := a.displaced
	a.displaced = nil
	if displaced != nil && !planVoid {
		plan = a.solver.Replan(ctx, *displaced)
	} else {
		plan, err = a.task.solve(ctx, a.solver, a.Line(), a.budget)
	}
	if err == nil && plan.NoFit != nil {
		err = plan.NoFit
	}
	return plan, cmp.Or(err, ctx.Err())
}

func (a *attempt) commit(t *ledger.Txn, plan place.Answer) error {
	done, planVoid, err := a.prepare(t)
	switch {
	case done || err != nil:
		return err
	case planVoid:
		return errConflict
	}
	a.solver.Apply(t.ChangesSince(&a.solver.cursor))
	members, holds := a.solver.Recheck(plan)
	if !holds {
		a.displaced = &plan
		return errDisplaced
	}
	plan.Members = members
	return a.task.commit(t, plan)
}

// answerRepeated answers a *ledger.RepeatedError with the reservation that the first request made or changed.
// It returns any other error as it is.
func (s *Scheduler) answerRepeated(ctx context.Context, by ledger.Caller, key fleet.Key, err error) (*fleet.Reservation, error) {
	if repeated, ok := errors.AsType[*ledger.RepeatedError](err); ok {
		return s.ledger.AnswerAgain(ctx, by, key, repeated)
	}
	return nil, err
}
