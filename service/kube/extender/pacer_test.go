package extender

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/kube/steer"
)

// burst has pods arrive, and nominations queued, until some times.
type burst struct{ arrivingUntil, queuedUntil time.Time }

func (b burst) LastArrival() time.Time {
	if time.Now().Before(b.arrivingUntil) {
		return time.Now()
	}
	return b.arrivingUntil
}

func (b burst) QueuedNominations() int { return max(0, b.queuedUntil.Compare(time.Now())) }

func TestPacer(t *testing.T) {
	const ms, long, over = time.Millisecond, time.Hour, -time.Hour
	for _, tc := range []struct {
		name             string
		offered          int
		outcome          steer.Outcome
		arriving, queued time.Duration
		// Between two such pods, so many come with their nominations.
		nominated     int
		first, second time.Duration
	}{
		{"a pod by itself", 5000, steer.Held, over, over, 0, 0, 0},
		{"a small cluster", 100, steer.Held, long, long, 0, 0, 0},
		{"a pod that gets no nomination", 5000, steer.Passed, long, long, 0, 0, 0},
		{"until the burst ends", 5000, steer.Held, 100 * ms, over, 0, 150 * ms, 0},
		{"until the nominations are written", 5000, steer.Held, over, 600 * ms, 0, 500 * ms, 100 * ms},
		{"again where it paid", 5000, steer.Held, long, over, nominatedPerPause, 500 * ms, 500 * ms},
		{"not again where it did not", 5000, steer.Refused, long, over, 0, 500 * ms, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var p pacer
			b := burst{time.Now().Add(tc.arriving), time.Now().Add(tc.queued)}
			timed := func(offered int) time.Duration {
				began := time.Now()
				p.pause(t.Context(), offered, tc.outcome, b)
				return time.Since(began)
			}
			first := timed(tc.offered)
			for range tc.nominated {
				timed(1)
			}
			if second := timed(tc.offered); first != tc.first || second != tc.second {
				t.Errorf("%s: paused for %v and %v, want %v and %v", tc.name, first, second, tc.first, tc.second)
			}
		})
	}
}
