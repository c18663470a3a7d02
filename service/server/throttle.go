package server

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// While writers queue, analysis runs only at the start of each throttlePeriod:
	// for a tenth of it on one CPU, and for all of it on ten.
	throttlePeriod = 20 * time.Millisecond
	openPerCPU     = throttlePeriod / 10
	// queueMemory outlasts a checkpoint, during which no commit shows the queue.
	queueMemory = 200 * time.Millisecond
	// queuedChanges in one commit are more than a few callers make by chance.
	queuedChanges = 8
)

// throttle keeps counts, surveys and plans from taking the CPUs that Reserve
// needs. Go's scheduler has no priorities: it gives each of them 10 ms at a
// time, while every writer waits for the one committer to get its turn.
type throttle struct {
	start time.Time
	open  time.Duration
	// queuedUntil is a time since start.
	queuedUntil atomic.Int64
}

func newThrottle() *throttle {
	return &throttle{start: time.Now(), open: openPerCPU * time.Duration(runtime.GOMAXPROCS(0))}
}

// follow has the throttle told of commits, and still calls the hook that options has.
func (t *throttle) follow(options *ledger.Options) {
	given := options.OnCommit
	options.OnCommit = func(c ledger.CommitStats) {
		if len(c.Changes) >= queuedChanges {
			t.queuedUntil.Store(int64(time.Since(t.start) + queueMemory))
		}
		if given != nil {
			given(c)
		}
	}
}

// pause returns at once, or sleeps until analysis may run again.
func (t *throttle) pause() {
	now := time.Since(t.start)
	if into := now % throttlePeriod; into > t.open && now < time.Duration(t.queuedUntil.Load()) {
		time.Sleep(throttlePeriod - into)
	}
}
