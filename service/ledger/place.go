package ledger

import (
	"context"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// PlaceRequest asks where a workload would go.
type PlaceRequest struct {
	place.Request
	// Explain asks for every node's verdict, and Candidates for so many of the best nodes.
	Explain    bool
	Candidates int
	// Preempt asks for victims where there is no room.
	Preempt bool
}

// Placement is where a workload would go, or why it would not.
type Placement struct {
	place.Answer
	Revision int64
	// OverQuota is set where the namespace's quota is in the way. NoFit then says the same.
	OverQuota  *QuotaError
	Verdicts   []place.Verdict
	Candidates []place.Candidate
	// Victims is a minimal set of reservations whose release makes room.
	Victims []Ref
}

// Place answers as Reserve would, and holds nothing.
func (l *Ledger) Place(ctx context.Context, ask PlaceRequest) (*Placement, error) {
	p := &Placement{}
	var snapshot *Snapshot
	if err := l.read(ctx, func(s *state) error {
		p.Revision = s.revision
		p.Answer, p.OverQuota = s.place(ctx, ask.Request, nil)
		if p.NoFit == nil && s.identity.paused {
			p.Warnings = append(p.Warnings, s.checkGranting().Error())
		}
		if ask.Preempt = ask.Preempt && p.NoFit != nil && p.OverQuota == nil; ask.Explain || ask.Preempt || ask.Candidates > 0 {
			snapshot = s.snapshot()
		}
		return nil
	}); err != nil {
		return nil, err
	}
	if snapshot != nil {
		p.elaborate(ctx, snapshot, ask)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return p, nil
}

// elaborate does the work that may solve every node, on a fork and off the lock.
func (p *Placement) elaborate(ctx context.Context, snapshot *Snapshot, ask PlaceRequest) {
	fork := snapshot.Fork()
	if ask.Explain {
		p.Verdicts = fork.Explain(ctx, ask.Request)
	}
	p.Candidates = fork.Candidates(ctx, ask.Request, ask.Candidates)
	if ask.Preempt {
		victims, _ := fork.Victims(ctx, ask.Request)
		p.Victims = convert.Map(victims, func(key fleet.Key) Ref { return Ref{key, snapshot.Reservation(key).UID} })
	}
}

// place solves a request within its namespace's quota, of which freed is about to be given back.
func (s *state) place(ctx context.Context, request place.Request, freed fleet.Resources) (place.Answer, *QuotaError) {
	asked := request.Workload
	var over *QuotaError
	if request.Workload, over = s.withinQuota(asked, freed); over != nil {
		return place.Answer{NoFit: &place.NoFit{Message: over.Error(), Wanted: asked.Size()}}, over
	}
	answer := s.fleet.Place(ctx, request)
	if request.Workload != asked && answer.NoFit == nil {
		answer.Warnings = append(answer.Warnings, "the namespace's quota has no room for the whole count")
		for _, m := range answer.Members {
			m.Workload = asked
		}
	}
	return answer, nil
}

// Solve lends out the live solver, whose caches are warm, for a short question.
// The function runs under the lock, and must leave the fleet as it was.
func (l *Ledger) Solve(ctx context.Context, ask func(*place.Fleet)) (revision int64, err error) {
	err = l.read(ctx, func(s *state) error {
		revision = s.revision
		ask(s.fleet)
		return nil
	})
	return revision, err
}
