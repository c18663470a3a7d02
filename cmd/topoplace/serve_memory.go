package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go's default lets the heap double between collections. That wastes CPU on a
// small fleet and memory on a large one, whose heap is nearly all long-lived.
const (
	garbageAllowance              = 128 << 20
	leastGCPercent, mostGCPercent = 40, 400
)

// gcPercent aims at garbageAllowance between collections.
func gcPercent(liveBytes uint64) int {
	return int(min(mostGCPercent, max(leastGCPercent, 100*garbageAllowance/max(1, liveBytes))))
}

// paceCollector keeps the collector's target in step with the live heap until ctx ends.
func paceCollector(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for current := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		metrics.Read(live)
		if percent := gcPercent(live[0].Value.Uint64()); percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
	}
}
