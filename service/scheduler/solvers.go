package scheduler

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
)

// A solver is a mirror of the ledger's fleet, which one request uses at a time.
type solver struct {
	*queue.Mirror
	cursor ledger.Cursor
	// kept is the room of applied plans, as of the changes that it was last given for a request.
	kept *queue.Kept
}

// bind makes the room that is kept for those ahead of a request look taken.
func (s *solver) bind(line *queue.Status, request queue.Newcomer) queue.Binding {
	request.Kept = s.kept
	binding := line.BindingFor(request)
	s.Bind(binding)
	return binding
}

// A requestClass decides which solvers a request may use.
type requestClass int

const (
	// small requests take turns on one solver. Its caches are then the warmest
	// that they can be, and their plans do not compete for the same best node.
	small requestClass = iota
	// largeWrite and largeRead have solvers of their own, so that questions, which any viewer may ask, hold up no grant.
	largeWrite
	largeRead
)

const (
	// smallMembers is the size up to which a request is small.
	smallMembers = 16
	// Others stop waiting for the small solver once a request has had it for
	// longPatience, or for patience after it has taken searchSteps. A request that is
	// merely short of a CPU should not send others to solvers whose caches are cold.
	patience, longPatience = 5 * time.Millisecond, 100 * time.Millisecond
	searchSteps            = 64
	// Warming another solver takes time in proportion to the fleet, so above patienceNodes the patience grows with it.
	patienceNodes = 5000
	// refreshPeriod is how often idle solvers catch up.
	refreshPeriod = 5 * time.Second
)

func classOf(members int, large requestClass) requestClass {
	if members <= smallMembers {
		return small
	}
	return large
}

// solvers has a pool for each class.
type solvers struct {
	levels []string
	pools  [largeRead + 1]pool
	// overdue is closed once the request on the small solver has had it for too long.
	mu      sync.Mutex
	overdue chan struct{}
}

type pool struct {
	// slots holds a token for each solver in use.
	slots chan struct{}
	mu    sync.Mutex
	// idle has the solver that was used last, and so is warmest, at its end.
	idle []*solver
}

func newSolvers(levels []string) *solvers {
	s := &solvers{levels: levels, overdue: make(chan struct{})}
	// More solvers than CPUs let a short search pass long ones. Each costs memory once it has been used.
	large := min(max(4, runtime.GOMAXPROCS(0)), 16)
	for class, size := range [...]int{small: 1, largeWrite: large, largeRead: large} {
		s.pools[class].slots = make(chan struct{}, size)
	}
	return s
}

// use lends a solver to work. If that panics the solver is dropped, since it may be left in the middle of a search.
func (s *solvers) use(ctx context.Context, class requestClass, work func(context.Context, *solver)) error {
	class, err := s.acquire(ctx, class)
	if err != nil {
		return err
	}
	p := &s.pools[class]
	defer func() { <-p.slots }()
	lent := p.take()
	if lent == nil {
		lent = &solver{Mirror: queue.NewMirror(s.levels)}
	}
	if class == small {
		timed := s.timeSmallSolver(ctx, lent.Len())
		defer s.stopTiming(timed)
		ctx = timed
	}
	work(ctx, lent)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, lent)
	return nil
}

// acquire waits for a slot, and returns the class whose pool it belongs to. A
// small request can turn out slow. Those behind it then take any solver for writes.
func (s *solvers) acquire(ctx context.Context, class requestClass) (requestClass, error) {
	var overdue, overflow chan struct{}
	if class == small {
		s.mu.Lock()
		overdue = s.overdue
		s.mu.Unlock()
	}
	for ctx.Err() == nil {
		select {
		case s.pools[class].slots <- struct{}{}:
			return class, nil
		case overflow <- struct{}{}:
			return largeWrite, nil
		case <-overdue:
			overdue, overflow = nil, s.pools[largeWrite].slots
		case <-ctx.Done():
		}
	}
	return class, ctx.Err()
}

// A timedContext is that of the request on the small solver. A search asks it at each step whether to stop.
type timedContext struct {
	context.Context
	steps    int
	patience time.Duration
	timer    *time.Timer
}

func (c *timedContext) Err() error {
	c.steps++
	if c.steps == searchSteps && c.timer.Stop() {
		c.timer.Reset(c.patience)
	}
	return c.Context.Err()
}

func (s *solvers) timeSmallSolver(ctx context.Context, nodes int) *timedContext {
	scale := max(1, nodes/patienceNodes)
	overdue := s.overdue // Only the request on the small solver replaces it.
	return &timedContext{Context: ctx, patience: time.Duration(scale) * patience, timer: time.AfterFunc(time.Duration(scale)*longPatience, func() { close(overdue) })}
}

func (s *solvers) stopTiming(c *timedContext) {
	if !c.timer.Stop() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.overdue = make(chan struct{})
	}
}

func (p *pool) take() *solver {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	last := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return last
}

// refresh brings a solver up to date.
func (s *Scheduler) refresh(solver *solver) {
	var changes place.Changes
	outcome := s.ledger.Apply(ledger.Caller{}, func(t *ledger.Txn) error {
		changes = t.ChangesSince(&solver.cursor)
		return nil
	})
	if outcome.Err == nil {
		solver.Apply(changes)
	}
}

// refreshIdle also redoes the solver's summaries, each of which refers to the state that it was made from.
func (s *Scheduler) refreshIdle(solver *solver) {
	s.refresh(solver)
	solver.Warm()
}

// refreshIdleSolvers keeps one solver of each class up to date, and drops those that a burst has
// left behind. An idle mirror would keep a past fleet in memory, and make the next request catch up.
func (s *Scheduler) refreshIdleSolvers() {
	tick := time.NewTicker(refreshPeriod)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-s.ledger.Lifetime().Done():
			return
		}
		// It fails only once the ledger is closed.
		_ = s.solvers.use(s.ledger.Lifetime(), small, func(_ context.Context, solver *solver) { s.refreshIdle(solver) })
		for _, class := range [...]requestClass{largeWrite, largeRead} {
			p := &s.solvers.pools[class]
			warmest := p.take()
			if warmest == nil {
				continue
			}
			s.refreshIdle(warmest)
			p.mu.Lock()
			p.idle = []*solver{warmest}
			p.mu.Unlock()
		}
	}
}
