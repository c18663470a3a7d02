package ledger

import (
	"log/slog"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/usage"
)

// The fault harness makes a real server's clock jump, but cannot wait for a jump to settle.
func TestAJumpThatStandsMovesTheCalendarAndAddsNoUsage(t *testing.T) {
	const jump = 72 * time.Hour
	began := time.Now()
	s := newState(nil)
	s.steady = &steadyClock{began.Round(0).Add(-jump), began}
	s.usage = usage.NewBook(slices.Values([]*usage.Reading{}), s.steady.base)
	s.countUsage(usage.Owner{Namespace: "lab"}, fleet.Resources{{Resource: "gpu", Value: 1}}, began)
	for _, step := range []struct{ after, behind time.Duration }{
		{0, jump}, {clockSettles - time.Minute, jump}, {clockSettles, 0}, {3 * clockSettles, 0},
	} {
		now := began.Add(step.after)
		(&Txn{State: s, Now: now}).followWallClock(slog.New(slog.DiscardHandler))
		rows, err := s.usage.Readings(s.steady.at(now)).Report(usage.Query{Until: math.MaxInt32})
		used := 0.0
		for _, row := range rows {
			used += row.Used[0].Value
		}
		if behind := now.Sub(s.steady.at(now)); err != nil || behind != step.behind || math.Abs(used-step.after.Seconds()) > 0.01 {
			t.Errorf("after %s: %.0f seconds used, and the calendar is %s behind (error: %v)", step.after, used, behind, err)
		}
	}
}
