package ledger

import (
	"log/slog"
	"maps"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// clockPeriod is how often the wall clock is compared with the monotonic one. A smaller difference is no jump.
	clockPeriod = time.Second
	// A jump that has stood for this long is taken for a correction.
	clockSettles = time.Hour
)

// steadyClock is the wall clock without its jumps. Usage is counted by it and history
// ages by it, because what a clock that is wrong for a while did to those could not be undone.
type steadyClock struct {
	// It showed base at origin, which is a reading of the monotonic clock.
	base, origin time.Time
}

// newSteadyClock follows the wall clock, but starts no earlier than a time that is known to have passed.
func newSteadyClock(now, passed time.Time) *steadyClock {
	if passed.After(now) {
		return &steadyClock{passed, now}
	}
	return &steadyClock{now.Round(0), now}
}

func (c *steadyClock) at(now time.Time) time.Time { return c.base.Add(now.Sub(c.origin)) }

// retentionTime is the present, for deciding what is old enough to drop. It is the earlier of the two clocks.
func (l *Ledger) retentionTime() time.Time {
	now := time.Now()
	if steady := l.steady.Load().at(now); steady.Before(now) {
		return steady
	}
	return now
}

// followWallClock deals with a jump of the wall clock. Intervals are timed on the monotonic clock, and need nothing.
func (t *Txn) followWallClock(log *slog.Logger) {
	steady := t.steady.at(t.Now)
	lead := t.Now.Sub(steady)
	switch jump := lead - t.wallLead; {
	case jump.Abs() > clockPeriod:
		log.Warn("the wall clock has jumped", "by", jump.Round(time.Second))
		t.wallLead, t.wallJumped = lead, t.Now
		// A drain is planned by the calendar. One that has started stays so.
		for name, timer := range t.drainTimers {
			if t.Node(name).DrainPhase() != fleet.DrainStarted {
				t.timers.set(timer, 0)
			}
		}
	case lead.Abs() > clockPeriod && t.Now.Sub(t.wallJumped) >= clockSettles:
		t.steady, t.wallLead = newSteadyClock(t.Now, time.Time{}), 0
		// Nothing was held during the time that was skipped.
		for owner, held := range maps.Collect(t.usage.Holders()) {
			t.addReading(owner, fleet.Resources{}.Minus(held), steady)
			t.addReading(owner, held, t.Now)
		}
	}
}

// clockOf returns when something happened, on the timers' clock. A time that is yet to come
// was stored before the wall clock was set back, so all that is known is that it was before the start.
func (t *Txn) clockOf(happened time.Time) time.Duration {
	if happened.After(t.Now) {
		return 0
	}
	return happened.Sub(t.start)
}
