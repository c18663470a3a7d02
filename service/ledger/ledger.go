package ledger

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/store"
)

// Options configure a ledger. Every zero field has a default.
type Options struct {
	journal.Options
	// Levels are the topology labels, widest first. The default is the solver's.
	Levels []string
	// RequestMemory is how long a request id is remembered.
	RequestMemory time.Duration
	Logger        *slog.Logger
	// Standby, if set, has followed the store. Open takes what it holds, and leaves it empty.
	Standby *journal.State
	// OnCommit is told of every commit, failed or not.
	OnCommit func(CommitStats)
	// OnMaintenance is told how long each checkpoint or compaction held commits up.
	OnMaintenance func(time.Duration)
}

// DefaultRequestMemory is the default of Options.RequestMemory.
const DefaultRequestMemory = time.Hour

// maxPending bounds the changes that wait for a stalled disk.
const maxPending = 1 << 16

// Ledger is safe for concurrent use.
type Ledger struct {
	options Options
	store   store.Store

	// arrivals is held for reading by every call on its way to mu. See runTimers.
	arrivals sync.RWMutex
	mu       sync.Mutex
	state    *State
	// pending collects changes for the next commit.
	pending *batch
	// newest is the last batch that was given a change, committed or not.
	newest *batch
	// reloading is set while the state may differ from the store. closed is set for good.
	reloading, closed bool

	journal atomic.Pointer[journal.Journal]
	feed    feed
	// steady is state.steady, for use off the lock.
	steady atomic.Pointer[steadyClock]
	// These belong to runCommits. revisionTimes are oldest first.
	revisionTimes []revisionTime
	pacer         pacer

	// commitDue wakes runCommits, and timersMoved wakes runTimers.
	commitDue, timersMoved chan struct{}
	stopping               context.Context
	stop                   context.CancelFunc
	workers                sync.WaitGroup
}

// Open loads a ledger from a store, which nothing else may write to until Close.
func Open(ctx context.Context, s store.Store, o Options) (*Ledger, error) {
	o.RequestMemory = cmp.Or(o.RequestMemory, DefaultRequestMemory)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	l := &Ledger{options: o, store: s, pending: newBatch(), commitDue: make(chan struct{}, 1), timersMoved: make(chan struct{}, 1)}
	if err := l.load(ctx, cmp.Or(o.Standby, &journal.State{})); err != nil {
		return nil, err
	}
	l.stopping, l.stop = context.WithCancel(context.Background())
	l.workers.Go(l.runCommits)
	l.workers.Go(l.runTimers)
	return l, nil
}

// Close commits what is pending, and leaves the store open.
func (l *Ledger) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.stop()
	l.workers.Wait()
	return nil
}

// Lifetime returns a context that Close cancels.
func (l *Ledger) Lifetime() context.Context { return l.stopping }

// Journal returns the ledger's journal, for reading. A failed commit replaces it.
func (l *Ledger) Journal() *journal.Journal { return l.journal.Load() }

// Ready returns nil while calls are served.
func (l *Ledger) Ready() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unavailable()
}

func (l *Ledger) unavailable() error {
	switch {
	case l.closed:
		return Errorf(ReasonNotReady, "the server is stopping")
	case l.reloading:
		return Errorf(ReasonNotReady, "the server is reloading its store after a fault")
	}
	return nil
}

// Write runs change under the lock, and returns its error once all that it saw
// and did is on disk. An error rolls nothing back, so change must make its checks before it saves.
func (l *Ledger) Write(ctx context.Context, by Caller, change func(*Txn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.Apply(by, change).Wait(ctx)
}

// Read runs look under the lock, and returns once what it saw is on disk.
func (l *Ledger) Read(ctx context.Context, look func(*State) error) error {
	return l.Write(ctx, Caller{}, func(t *Txn) error { return look(t.State) })
}

// Outcome is the result of a change that is in memory, and perhaps not yet on disk.
// It may be acted on within the server, but must not be told to a caller before Wait.
type Outcome struct {
	// Err is what the change returned.
	Err    error
	ledger *Ledger
	by     Caller
	batch  *batch
}

// Wait returns the change's error once all that it saw and did is on disk.
func (o Outcome) Wait(ctx context.Context) error {
	if err := o.batch.wait(ctx); err != nil {
		return err
	}
	if missing, ok := errors.AsType[*notLiveError](o.Err); ok {
		return o.ledger.explainNotLive(ctx, o.by, missing)
	}
	return o.Err
}

// Apply is Write without the wait for the disk.
func (l *Ledger) Apply(by Caller, change func(*Txn) error) Outcome {
	by.Name = strings.ToValidUTF8(by.Name, "?")
	l.arrivals.RLock()
	defer l.arrivals.RUnlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.unavailable(); err != nil {
		return Outcome{Err: err}
	}
	if len(l.pending.changes) >= maxPending {
		return Outcome{Err: Errorf(ReasonOverloaded, "%d changes are waiting for the disk", len(l.pending.changes))}
	}
	t := &Txn{State: l.state, Caller: by, Now: time.Now()}
	finished := false
	defer func() {
		// A panic may have left half a change in memory. None of it is in the batch.
		if !finished && len(t.changes) > 0 {
			l.reloading = true
			signal(l.commitDue)
		}
	}()
	due := t.timers.next()
	err := change(t)
	t.Finish()
	finished = true

	if len(t.changes) > 0 {
		l.pending.changes = append(l.pending.changes, t.changes...)
		l.pending.writers++
		l.newest = l.pending
		signal(l.commitDue)
	}
	if t.timers.next() < due {
		signal(l.timersMoved)
	}
	return Outcome{Err: err, ledger: l, by: by, batch: l.newest}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
