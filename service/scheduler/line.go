package scheduler

import (
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/usage"
)

const (
	// linePatience is how long a pass over the line may hold up the requests that are not in it.
	linePatience = 100 * time.Millisecond
	// lineTick is how often the line is looked at without a change, and lineIdle how long an empty one keeps its mirror.
	lineTick, lineIdle = time.Second, time.Minute
	// After lineIdleChanges it drops the mirror too, which by then mostly keeps a past fleet in memory.
	lineIdleChanges = 10_000
)

// lineRunner makes the passes over the line, one at a time. While nobody waits, commits do not wake it.
type lineRunner struct {
	status atomic.Pointer[queue.Status]
	wake   chan struct{}

	mu sync.Mutex
	// ended is closed and replaced at the end of each pass.
	ended chan struct{}
	// began is when the pass that runs began, or zero.
	began time.Time
	// seen is the revision from which the last pass started.
	seen int64

	// line and world are nil while the line is idle. Only runLine uses them.
	line  *queue.Line
	world *world
}

// Line returns the order of the line and its earmarks, as of the last pass.
func (s *Scheduler) Line() *queue.Status { return s.runner.status.Load() }

func (s *Scheduler) startLine() {
	s.runner.wake, s.runner.ended = make(chan struct{}, 1), make(chan struct{})
	s.runner.status.Store(&queue.Status{})
	s.ledger.Apply(ledger.Caller{}, func(t *ledger.Txn) error {
		s.runner.status.Store(queue.StoredStatus(t.Waiters()))
		return nil
	})
	go s.runLine()
}

func (s *Scheduler) runLine() {
	ctx, r := s.ledger.Lifetime(), &s.runner
	tick := time.NewTicker(lineTick)
	defer tick.Stop()
	for lastBusy := time.Now(); ctx.Err() == nil; {
		changed := s.ledger.Changed()
		r.begin()
		again, busy := false, !s.Line().IsEmpty() || s.lineHasWork()
		if busy {
			again, lastBusy = s.pass(ctx), time.Now()
		} else if time.Since(lastBusy) > lineIdle || s.ledger.LatestRevision()-r.seen > lineIdleChanges {
			r.line, r.world = nil, nil
		}
		r.end()
		if again {
			continue
		}
		if !busy {
			changed = nil
		}
		select {
		case <-changed:
		case <-r.wake:
		case <-tick.C:
		case <-ctx.Done():
		}
	}
}

func (r *lineRunner) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.began = time.Now()
}

func (r *lineRunner) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.ended)
	r.began, r.ended = time.Time{}, make(chan struct{})
}

// lineHasWork reports that somebody waits, or that an eviction may have to be withdrawn.
func (s *Scheduler) lineHasWork() (has bool) {
	s.ledger.Apply(ledger.Caller{}, func(t *ledger.Txn) error {
		has = t.WaiterCount() > 0
		for r := range t.Evicted() {
			has = has || r.Eviction.ForLine()
		}
		return nil
	})
	return has
}

// pass goes over the line once, and reports whether another pass is due at once.
func (s *Scheduler) pass(ctx context.Context) (again bool) {
	r := &s.runner
	// A line whose world has failed would count on writes that were not made.
	if r.line == nil || r.world.failed.Load() {
		r.line, r.world = queue.New(s.solvers.levels, s.options.Line), &world{Holdings: ledger.NewHoldings(), shares: usage.NewShares(), scheduler: s, journal: s.ledger.Journal()}
	}
	defer s.recoverLine(r.world)
	r.world.passBegan = time.Now()
	revision := s.ledger.LatestRevision()
	status, again := r.line.Pass(ctx, r.world)
	if r.world.failed.Load() {
		return false
	}
	if status == nil {
		return again
	}
	r.status.Store(status)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = revision
	return again
}

// recoverLine, when deferred, logs a panic and has the line rebuilt. Waiters are stored,
// so a server that crashed on one would crash again at every start.
func (s *Scheduler) recoverLine(w *world) {
	if fault := recover(); fault != nil {
		s.options.Logger.Error("a pass over the line failed", "panic", fault, "stack", string(debug.Stack()))
		w.failed.Store(true)
	}
}

// requestPass asks for another pass, and does not wait for it.
func (r *lineRunner) requestPass() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// passEnded returns a channel that is closed when a pass next ends.
func (r *lineRunner) passEnded() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended
}

// yieldToLine lets those who wait have the first pick of any room that has come free.
func (s *Scheduler) yieldToLine(ctx context.Context) {
	if s.Line().IsEmpty() {
		return
	}
	r, needed, deadline := &s.runner, s.ledger.LatestRevision(), time.Now().Add(linePatience)
	for !s.Line().IsEmpty() {
		r.mu.Lock()
		seen, began, ended := r.seen, r.began, r.ended
		r.mu.Unlock()
		patience := time.Until(deadline)
		if !began.IsZero() {
			patience = min(patience, linePatience-time.Since(began))
		}
		if seen >= needed || patience <= 0 {
			return
		}
		r.requestPass()
		select {
		case <-ended:
		case <-time.After(patience):
		case <-ctx.Done():
			return
		}
	}
}
