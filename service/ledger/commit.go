package ledger

import (
	"context"
	"errors"
	"runtime"
	"time"
)

const (
	// storeTimeout bounds one commit, or one step of upkeep, on a store that can hang.
	storeTimeout = time.Minute
	upkeepPeriod = time.Second
	maxRetryWait = 5 * time.Second
	// fullBatch makes a commit's fixed cost small. Gathering more would leave the CPUs idle during the sync.
	fullBatch = 32
)

// batch is the changes that share one commit.
type batch struct {
	changes []*change
	// done is closed once err is set.
	done chan struct{}
	err  error
}

func newBatch() *batch { return &batch{done: make(chan struct{})} }

func (b *batch) finish(err error) {
	b.changes, b.err = nil, err
	close(b.done)
}

// wait returns once the batch, which may be nil, has been committed or has failed.
func (b *batch) wait(ctx context.Context) error {
	if b == nil {
		return nil
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commitLoop is the only writer to the store.
func (l *Ledger) commitLoop() {
	tick := time.NewTicker(upkeepPeriod)
	defer tick.Stop()
	// Upkeep takes one small step between commits, and after a failure waits for a tick.
	var requestsDue, upkeepFailed bool
	for {
		select {
		case <-l.work:
		case now := <-tick.C:
			l.pages.expire(now)
			requestsDue, upkeepFailed = true, false
		case <-l.stopping.Done():
			l.commitPending()
			return
		}
		l.gather()
		if sound := l.commitPending(); !sound {
			l.recover()
			continue
		}
		if upkeepFailed {
			continue
		}
		more, err := l.upkeep(&requestsDue)
		if upkeepFailed = err != nil; upkeepFailed {
			l.options.Logger.Warn("store upkeep failed", "error", err)
		} else if more {
			signal(l.work)
		}
	}
}

// gather lets writers that are ready to run join the batch. The first of them
// wakes the committer, which would otherwise jump the queue and commit it alone.
// It waits for no timer, and does nothing after a lone writer's commit.
func (l *Ledger) gather() {
	for had := 0; l.lastBatch > 1; runtime.Gosched() {
		l.mu.Lock()
		has := len(l.pending.changes)
		l.mu.Unlock()
		if has == had || has >= fullBatch {
			return
		}
		had = has
	}
}

// commitPending reports whether memory and the store still agree.
func (l *Ledger) commitPending() (sound bool) {
	l.mu.Lock()
	b, sound := l.pending, !l.unsound
	changes := b.changes
	if len(changes) > 0 {
		l.pending = newBatch()
	}
	l.mu.Unlock()
	if len(changes) == 0 {
		return sound
	}

	l.lastBatch = len(changes)
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	start := time.Now()
	err := l.journal.Load().commit(ctx, changes)
	l.options.OnCommit(CommitStats{Changes: len(changes), Duration: time.Since(start), Err: err})
	if err != nil {
		l.options.Logger.Error("commit failed; reloading the store", "error", err)
		l.abandon(b, refuse(ReasonOutcomeUnknown, "the commit failed, and may or may not have happened: %v", err))
		return false
	}
	l.feed.publish(changes)
	b.finish(nil)
	return sound
}

// abandon fails a batch, and the one behind it, which builds on it.
func (l *Ledger) abandon(b *batch, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.finish(err)
	l.pending.finish(err)
	l.pending, l.unsound = newBatch(), true
}

// recover rebuilds memory from the store, for as long as that takes.
func (l *Ledger) recover() {
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, maxRetryWait) {
		err := l.reload(l.stopping)
		if err == nil || l.stopping.Err() != nil {
			return
		}
		l.options.Logger.Error("cannot reload the store", "error", err, "retryIn", pause)
		select {
		case <-time.After(pause):
		case <-l.stopping.Done():
		}
	}
}

func (l *Ledger) reload(ctx context.Context) error {
	s, j, err := load(ctx, l.store, l.options)
	if err != nil {
		return err
	}
	// A commit whose sync failed can be read and yet not be on disk. One that succeeds after it settles that.
	if known := l.journal.Load(); known != nil && known.revision < j.revision {
		if err := j.appendAside(ctx); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journal.Store(j)
	l.feed.reset(s.revision, s.identity.epoch)
	l.state, l.newest, l.unsound = s, nil, false
	signal(l.rearm)
	return nil
}

// upkeep takes one step, and reports whether another is due.
func (l *Ledger) upkeep(requestsDue *bool) (more bool, err error) {
	j, now := l.journal.Load(), time.Now()
	if !*requestsDue && !j.upkeepDue(now) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	if j.upkeepDue(now) {
		err = j.upkeep(ctx, now)
	}
	if *requestsDue {
		var errRequests error
		*requestsDue, errRequests = l.forgetRequests(ctx, now)
		err = errors.Join(err, errRequests)
	}
	return *requestsDue || j.upkeepDue(now), err
}
