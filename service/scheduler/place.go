package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
)

// PlaceRequest asks where a workload would go.
type PlaceRequest struct {
	place.Request
	// Explain asks for every node's verdict, and Candidates for so many of the best nodes.
	Explain    bool
	Candidates int
	// Preempt asks for victims where there is no room or no quota.
	Preempt bool
	// TimeLimit, Creator and ByUser decide, as in Reserve, which earmarks are in the way.
	TimeLimit time.Duration
	Creator   string
	ByUser    bool
}

// Placement is where a workload would go, or why it would not.
type Placement struct {
	place.Answer
	Revision int64
	// Snapshot is what was solved on. It is set only with Explain, Candidates or Preempt.
	Snapshot *ledger.Snapshot
	// OverQuota is set where the namespace's quota is in the way. NoFit then says the same.
	OverQuota *quota.ExceededError
	// Paused is set while the store grants nothing, whatever fits.
	Paused     bool
	Verdicts   []place.Verdict
	Candidates []place.Candidate
	// Victims is a minimal set of reservations whose release makes room.
	Victims []ledger.Ref
}

// Place answers as Reserve would, and holds nothing.
func (s *Scheduler) Place(ctx context.Context, ask PlaceRequest) (*Placement, error) {
	class := classOf(ask.Workload.Size(), largeRead)
	detailed := ask.Explain || ask.Preempt || ask.Candidates > 0
	if detailed {
		class = largeRead
	}
	s.yieldToLine(ctx)
	p := &Placement{}
	var read ledger.Outcome
	if err := s.solvers.use(ctx, class, func(ctx context.Context, solver *solver) {
		var changes place.Changes
		var account quota.Account
		var paused error
		read = s.ledger.Apply(ledger.Caller{}, func(t *ledger.Txn) error {
			p.Revision, account, paused = t.Revision(), t.Account(ask.Workload.Namespace), t.CheckGranting()
			ask.Without = append(t.NomineesYieldingTo(ask.Owner, ask.Workload), ask.Without...)
			changes, solver.kept = t.ChangesSince(&solver.cursor), t.Kept()
			if detailed {
				p.Snapshot = t.Snapshot()
			}
			return nil
		})
		if read.Err != nil {
			return
		}
		solver.Apply(changes)
		solver.bind(s.Line(), queue.Newcomer{
			Account: account, Asked: quota.Most(ask.Workload), Priority: ask.Workload.Priority, ByUser: ask.ByUser, Creator: ask.Creator,
			End: queue.EndOf(time.Now(), 0, ask.TimeLimit), Key: fleet.Key{Namespace: ask.Workload.Namespace, Name: ask.Owner.Name}, Workload: ask.Workload,
		})
		if !detailed {
			ask.Request = solver.PreferKeptNodes(ctx, ask.Request)
		}
		p.Solve(ctx, solver.Fleet, ask, account)
		p.Paused = paused != nil
		if p.Paused && p.NoFit == nil {
			p.Warnings = append(p.Warnings, paused.Error())
		}
	}); err != nil {
		return nil, err
	}
	if err := cmp.Or(read.Wait(ctx), ctx.Err()); err != nil {
		return nil, err
	}
	return p, nil
}

// Solve fills in the placement from a fleet. Victims are sought only if it has its Snapshot.
func (p *Placement) Solve(ctx context.Context, f *place.Fleet, ask PlaceRequest, account quota.Account) {
	ask.Budget = place.NewBudget()
	p.Answer, p.OverQuota = capacity.PlaceWithinQuota(ctx, f, ask.Request, account, nil)
	if ask.Explain {
		p.Verdicts = f.Explain(ctx, ask.Request)
	}
	p.Candidates = f.Candidates(ctx, ask.Request, ask.Candidates)
	if ask.Preempt && p.NoFit != nil && p.Snapshot != nil {
		ask.Limit = account.Balance()
		victims, after := f.Victims(ctx, ask.Request)
		for _, warning := range after.Warnings {
			if !slices.Contains(p.Warnings, warning) {
				p.Warnings = append(p.Warnings, warning)
			}
		}
		for _, key := range victims {
			p.Victims = append(p.Victims, ledger.Ref{Key: key, UID: p.Snapshot.Reservation(key).UID})
		}
	}
}
