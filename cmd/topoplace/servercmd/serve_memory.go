package servercmd

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go's default lets the heap double between collections. That wastes CPU on a
// small fleet, and on a middling one memory, since its heap is nearly all long-lived.
const (
	// heapGoal is how far a small heap grows between collections.
	heapGoal = 400 << 20
	// A large heap doubles but for this much, so it tends to Go's default.
	undoubled                     = 256 << 20
	leastGCPercent, mostGCPercent = 30, 400
)

func gcPercent(liveBytes uint64) int {
	live := int64(max(1, liveBytes))
	garbage := max(heapGoal-live, live-undoubled)
	return int(min(mostGCPercent, max(leastGCPercent, 100*garbage/live)))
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
