package web

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/ledger"
)

func TestAPageGoesOnWithoutASlowCountAndKnowsWhatItShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		counts, runs := newSlowCounts[int64](slog.Default()), 0
		first, second, third := &ledger.Snapshot{Revision: 1}, &ledger.Snapshot{Revision: 2}, &ledger.Snapshot{Revision: 3}
		for _, step := range []struct {
			name            string
			snap            *ledger.Snapshot
			pause, patience time.Duration
			want            int64
			lagging         bool
			runs            int
		}{
			{"nothing is known at first", first, 0, pagePatience, 0, true, 1},
			{"a second reader shares the run", first, 0, pagePatience, 0, true, 1},
			{"the count went on without them", first, time.Second, pagePatience, 1, false, 1},
			{"after a change the last count stands in", second, 0, pagePatience, 1, true, 2},
			{"a patient reader gets its own revision", third, 0, time.Minute, 3, false, 3},
			{"a later count serves an earlier snapshot", second, 0, pagePatience, 3, false, 3},
			{"an old count is not shown", &ledger.Snapshot{Revision: 4}, time.Hour, pagePatience, 0, true, 4},
		} {
			time.Sleep(step.pause)
			patience, cancel := context.WithTimeout(t.Context(), step.patience)
			got := counts.start(patience, "question", step.snap, func(context.Context) int64 {
				runs++
				time.Sleep(time.Second)
				return step.snap.Revision
			})()
			cancel()
			synctest.Wait()
			if got.value != step.want || got.lagging != step.lagging || got.pending() != (step.want == 0) || runs != step.runs {
				t.Errorf("%s: got %+v after %d runs", step.name, got, runs)
			}
		}
		time.Sleep(time.Second)
	})
}
