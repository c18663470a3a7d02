package server

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

func TestThrottlePausesAnalysisOnlyWhileWritersQueue(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		name          string
		cpus, changes int
		after, want   time.Duration
	}{
		{"a lone writer", 2, 1, 5 * ms, 0},
		{"a queue, early in the period", 2, 32, 3 * ms, 0},
		{"a queue, late in the period", 2, 32, 5 * ms, 15 * ms},
		{"a queue that has gone", 2, 32, 205 * ms, 0},
		{"CPUs to spare", 10, 32, 19 * ms, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				told := 0
				options := ledger.Options{OnCommit: func(c ledger.CommitStats) { told += len(c.Changes) }}
				throttle := &throttle{start: time.Now(), open: openPerCPU * time.Duration(tc.cpus)}
				throttle.follow(&options)
				options.OnCommit(ledger.CommitStats{Changes: make([]*journal.Change, tc.changes)})
				time.Sleep(tc.after)
				began := time.Now()
				throttle.pause()
				if got := time.Since(began); got != tc.want || told != tc.changes {
					t.Errorf("paused for %s and passed on %d changes, want %s and %d", got, told, tc.want, tc.changes)
				}
			})
		})
	}
}
