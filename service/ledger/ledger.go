package ledger

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/store"
)

// maxPending bounds the changes that wait for a stalled disk.
const maxPending = 1 << 16

// Ledger is safe for concurrent use.
type Ledger struct {
	options Options
	store   store.Store

	mu    sync.Mutex
	state *state
	// pending collects changes for the next commit.
	pending *batch
	// newest is the last batch that was given a change, committed or not.
	newest *batch
	// unsound is set while memory may differ from the store, and closed for good.
	unsound, closed bool

	// lastBatch is the size of the latest commit, and the committer's own.
	lastBatch int
	// journal is the durable side. Only the committer changes it.
	journal   atomic.Pointer[journal]
	feed      feed
	pages     pageCache
	refusals  refusalLog
	dumps     dumps
	scorecard scorecard
	backups   struct{ running, sent atomic.Int64 }

	work, rearm chan struct{}
	stopping    context.Context
	stop        context.CancelFunc
	workers     sync.WaitGroup
}

// Open loads a ledger from a store, which nothing else may write to until Close.
func Open(ctx context.Context, s store.Store, options Options) (*Ledger, error) {
	l := &Ledger{
		options: options.withDefaults(), store: s, pending: newBatch(),
		work: make(chan struct{}, 1), rearm: make(chan struct{}, 1), dumps: dumps{turn: make(chan struct{}, 1)},
	}
	if err := l.reload(ctx); err != nil {
		return nil, err
	}
	l.options.Standby = nil
	l.stopping, l.stop = context.WithCancel(context.Background())
	l.workers.Go(l.commitLoop)
	l.workers.Go(l.alarmLoop)
	return l, nil
}

// Close commits what is pending and ends every watch. It leaves the store open.
func (l *Ledger) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.stop()
	l.workers.Wait()
	return nil
}

// Ready returns nil while calls are served.
func (l *Ledger) Ready() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unavailable()
}

var errStopping = refuse(ReasonNotReady, "the server is stopping")

func (l *Ledger) unavailable() error {
	switch {
	case l.closed:
		return errStopping
	case l.unsound:
		return refuse(ReasonNotReady, "the server is reloading its store after a fault")
	}
	return nil
}

// write runs change under the lock, and returns its error once all that it saw
// and did is durable. A change that fails must do so before it saves anything.
func (l *Ledger) write(ctx context.Context, by Caller, change func(*txn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	by.Name = strings.ToValidUTF8(by.Name, "?")
	b, err := l.apply(by, change)
	if failure := b.wait(ctx); failure != nil {
		return failure
	}
	return err
}

// read runs look under the lock, and returns once what it saw is durable.
func (l *Ledger) read(ctx context.Context, look func(*state) error) error {
	return l.write(ctx, Caller{}, func(t *txn) error { return look(t.state) })
}

// apply returns the batch that must be durable before the outcome is told.
func (l *Ledger) apply(by Caller, change func(*txn) error) (*batch, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.unavailable(); err != nil {
		return nil, err
	}
	if len(l.pending.changes) >= maxPending {
		return nil, refuse(ReasonOverloaded, "%d changes are waiting for the disk", len(l.pending.changes))
	}
	t := &txn{state: l.state, by: by, now: time.Now(), changes: l.pending.changes}
	finished := false
	defer func() {
		// A panic may have left half a change in memory. None of it is in the batch.
		if !finished && t.dirty {
			l.unsound = true
			signal(l.work)
		}
	}()
	due := t.alarms.next()
	err := change(t)
	t.rollBack()
	t.settle()
	finished = true

	if len(t.changes) > len(l.pending.changes) {
		l.pending.changes, l.newest = t.changes, l.pending
		signal(l.work)
	}
	if t.alarms.next() < due {
		signal(l.rearm)
	}
	return l.newest, err
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
