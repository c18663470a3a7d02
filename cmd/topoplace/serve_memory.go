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
	heapGoal                      = 400 << 20
	leastGCPercent, mostGCPercent = 30, 400
)

// gcPercent lets the heap grow to heapGoal between collections, as far as the bounds allow.
func gcPercent(liveBytes uint64) int {
	return min(mostGCPercent, max(leastGCPercent, int(100*heapGoal/max(1, liveBytes))-100))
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
