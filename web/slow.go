package web

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"
	"weak"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// countTime bounds one count of slots, with its plan.
	countTime = 20 * time.Second
	// On a fleet of largeFleet nodes or more, a page waits for a count only for pagePatience.
	// On a smaller one it waits to the end, since a count is slow there only while the server is briefly busy.
	largeFleet, pagePatience = 1000, 150 * time.Millisecond
	// oldestShown is the age beyond which an earlier count is worse than none.
	oldestShown = 2 * time.Minute
	keptCounts  = 16
)

// slowCounts runs counts that can outlast the page that asks for them. With cold
// caches, or for a gang, counting slots on thousands of nodes takes a second or
// more. The page then shows the last count with its age, or says that one is being made.
type slowCounts[T any] struct {
	logger *slog.Logger
	mu     sync.Mutex
	// byQuestion cancels the counts that it forgets, which bounds those that run.
	byQuestion *simplelru.LRU[string, *countRun[T]]
}

type countRun[T any] struct {
	// snap is held weakly, so that a kept count does not keep a past fleet in memory.
	snap     weak.Pointer[ledger.Snapshot]
	revision int64
	cancel   context.CancelFunc
	done     chan struct{}
	// result is set before done is closed, and earlier is that of the run before.
	result, earlier timed[T]
}

// timed is a count with how fresh it is.
type timed[T any] struct {
	value T
	freshness
}

type freshness struct {
	// lagging is set where the count is not of the page's snapshot.
	lagging bool
	// counted is when it began. It is zero, and so is the value, until there is one.
	counted time.Time
}

func (f freshness) pending() bool { return f.lagging && f.counted.IsZero() }

func newSlowCounts[T any](logger *slog.Logger) *slowCounts[T] {
	runs, _ := simplelru.NewLRU(keptCounts, func(_ string, run *countRun[T]) { run.cancel() }) // The size is positive.
	return &slowCounts[T]{logger: logger, byQuestion: runs}
}

// patienceFor returns a context that ends when a page must go on without its count.
func patienceFor(ctx context.Context, snap *ledger.Snapshot) (context.Context, context.CancelFunc) {
	if len(snap.Nodes) < largeFleet {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, pagePatience)
}

// start begins a count, unless one is under way, and returns the function that waits for it until patience ends.
func (c *slowCounts[T]) start(patience context.Context, question string, snap *ledger.Snapshot, count func(context.Context) T) (await func() timed[T]) {
	run := c.current(patience, question, snap, count)
	return func() timed[T] {
		for !run.ended() || !run.covers(snap) {
			if run.ended() {
				run = c.current(patience, question, snap, count)
			}
			select {
			case <-run.done:
			case <-patience.Done():
				if !run.ended() {
					return lagging(run.earlier)
				}
			}
		}
		return run.result
	}
}

func lagging[T any](earlier timed[T]) timed[T] {
	if time.Since(earlier.counted) > oldestShown {
		earlier = timed[T]{}
	}
	earlier.lagging = true
	return earlier
}

// current returns the run that is under way or that covers the snapshot, or else a new one.
func (c *slowCounts[T]) current(ctx context.Context, question string, snap *ledger.Snapshot, count func(context.Context) T) *countRun[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, known := c.byQuestion.Get(question)
	if known && (!last.ended() || last.covers(snap)) {
		return last
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), countTime)
	run := &countRun[T]{snap: weak.Make(snap), revision: snap.Revision, cancel: cancel, done: make(chan struct{})}
	if known {
		run.earlier = last.result
	}
	c.byQuestion.Add(question, run)
	go func() {
		defer cancel()
		defer close(run.done)
		// No handler is above this goroutine to keep a fault in one count from ending the server.
		defer func() {
			if fault := recover(); fault != nil {
				c.logger.Error("a count for the dashboard failed", "panic", fault, "stack", string(debug.Stack()))
			}
		}()
		run.result.counted = time.Now()
		run.result.value = count(ctx)
	}()
	return run
}

func (r *countRun[T]) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// covers reports whether the run is of this snapshot or a later one. A measurement makes a new snapshot without a new revision.
func (r *countRun[T]) covers(snap *ledger.Snapshot) bool {
	return r.snap.Value() == snap || r.revision > snap.Revision
}
