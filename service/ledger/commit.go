package ledger

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/topoplace/topoplace/service/journal"
)

const (
	// storeTimeout bounds one commit, or one step of maintenance, on a store that can hang.
	storeTimeout      = time.Minute
	maintenancePeriod = time.Second
)

// CommitStats describes one commit.
type CommitStats struct {
	Changes  []*journal.Change
	Duration time.Duration
	Err      error
}

// A batch is the changes that share one commit.
type batch struct {
	changes []*journal.Change
	// writers counts the turns that made them.
	writers int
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

// runCommits is the only writer to the store. While it syncs one batch, the next one fills.
// Under load the pacer delays a commit, so that more writers share it.
func (l *Ledger) runCommits() {
	tick := time.NewTicker(maintenancePeriod)
	defer tick.Stop()
	// Maintenance takes one short step between commits. After a failure it waits for the next tick.
	var requestsDue, maintenanceFailed bool
	for {
		select {
		case <-l.commitDue:
		case <-tick.C:
			requestsDue, maintenanceFailed = true, false
		case <-l.stopping.Done():
			l.commitPending()
			return
		}
		time.Sleep(l.pacer.delay(time.Now()))
		if agrees := l.commitPending(); !agrees {
			l.reload()
			continue
		}
		if maintenanceFailed {
			continue
		}
		var err error
		requestsDue, err = l.maintain(requestsDue)
		if err != nil {
			maintenanceFailed = true
			l.options.Logger.Warn("store maintenance failed", "error", err)
		} else if requestsDue || l.Journal().MaintenanceDue(l.retentionTime()) {
			signal(l.commitDue)
		}
	}
}

// commitPending reports whether the state and the store still agree.
func (l *Ledger) commitPending() (agrees bool) {
	l.mu.Lock()
	b, agrees := l.pending, !l.reloading
	changes := b.changes
	if len(changes) > 0 {
		l.pending = newBatch()
	}
	l.mu.Unlock()
	if len(changes) == 0 {
		return agrees
	}

	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	start := time.Now()
	l.pacer.committed(start, b.writers)
	err := l.Journal().Append(ctx, changes)
	if l.options.OnCommit != nil {
		l.options.OnCommit(CommitStats{Changes: changes, Duration: time.Since(start), Err: err})
	}
	if err != nil {
		l.options.Logger.Error("commit failed; reloading the store", "error", err)
		l.abandon(b, Errorf(ReasonOutcomeUnknown, "the commit failed, and may or may not have happened: %v", err))
		return false
	}
	l.feed.publish(changes)
	b.finish(nil)
	return agrees
}

// abandon fails a batch, and the one behind it, which builds on it.
func (l *Ledger) abandon(b *batch, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.finish(err)
	l.pending.finish(err)
	l.pending, l.reloading = newBatch(), true
}

// reload builds the state again from the store, for as long as that takes.
func (l *Ledger) reload() {
	backoff := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Cap: 5 * time.Second, Steps: math.MaxInt}
	// It ends with an error only when the ledger is closed.
	_ = backoff.DelayFunc().Until(l.stopping, true, true, func(ctx context.Context) (bool, error) {
		err := l.load(ctx, &journal.State{})
		if err != nil && ctx.Err() == nil {
			l.options.Logger.Error("cannot reload the store", "error", err)
		}
		return err == nil, nil
	})
}

// maintain takes one step of the journal's maintenance and, if asked, of
// forgetting old request ids. It reports whether more of those are due.
func (l *Ledger) maintain(requestsDue bool) (moreRequests bool, err error) {
	now := l.retentionTime()
	due := l.Journal().MaintenanceDue(now)
	if !requestsDue && !due {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	start := time.Now()
	err = l.Journal().Maintain(ctx, now)
	if due && l.options.OnMaintenance != nil {
		l.options.OnMaintenance(time.Since(start))
	}
	if err != nil || !requestsDue {
		return false, err
	}
	return l.forgetRequests(ctx)
}
