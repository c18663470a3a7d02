package web

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func sampleAt(at time.Time) sample {
	return sample{Time: at, Levels: map[string]level{"cpu": {Allocated: 0.5}}}
}

func TestTrendKeepsOneDayInFewPoints(t *testing.T) {
	var tr trend
	start := time.Unix(1e9, 0)
	now := start
	for now.Sub(start) < 3*trendSpan {
		now = now.Add(tr.add(sampleAt(now)))
		if len(tr.samples) > 2*trendPoints+1 {
			t.Fatalf("%d samples after %s", len(tr.samples), now.Sub(start))
		}
	}
	c := newChart(tr.endingWith(sampleAt(now)), "cpu")
	if c.span < trendSpan-2*mostTrendStep || c.span > trendSpan || len(c.runs) != 1 || len(tr.samples) < trendPoints-2 {
		t.Errorf("%d samples in %d runs span %s", len(tr.samples), len(c.runs), c.span)
	}
	if c := newChart(tr.endingWith(sampleAt(now.Add(time.Hour))), "cpu"); len(c.runs) != 2 {
		t.Errorf("an hour without samples leaves %d runs, want a gap", len(c.runs))
	}
}

func TestTrendOutlivesARestart(t *testing.T) {
	s := fragmented(t)
	path := filepath.Join(t.TempDir(), "trend.json")
	stopped, stop := context.WithCancel(t.Context())
	stop()
	run := func(before ...sample) []sample {
		d := New(Config{Backend: s.ledger, TrendFile: path, Logger: slog.New(slog.DiscardHandler)})
		d.trend.samples = before
		d.Run(stopped)
		return d.trend.samples
	}
	old := sampleAt(time.Now().Add(-time.Hour))
	run(old)
	if kept := run(); len(kept) == 0 || !kept[0].Time.Equal(old.Time) || kept[0].Levels["cpu"].Allocated != 0.5 {
		t.Errorf("after a restart the trend is %v", kept)
	}
	s.must(os.WriteFile(path, []byte("[{damaged"), 0o600))
	if kept := run(); len(kept) > 1 {
		t.Errorf("a damaged file gave %v", kept)
	}
}
