package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/topoplace/topoplace/service/capacity"
)

const (
	trendSpan = 24 * time.Hour
	// Samples start out close together, so that a new server soon shows a line,
	// and thin out until a whole day has trendPoints of them.
	trendPoints    = 288
	leastTrendStep = 5 * time.Second
	mostTrendStep  = trendSpan / trendPoints
	// restPerSample keeps the early samples of a large fleet to a hundredth of a CPU.
	restPerSample = 100
)

// sample is the fleet's use at one time.
type sample struct {
	Time   time.Time        `json:"time"`
	Levels map[string]level `json:"levels"`
}

// level holds fractions of a resource's total.
type level struct {
	Allocated float64 `json:"allocated"`
	Stranded  float64 `json:"stranded"`
}

func sampleOf(at time.Time, uses capacity.Uses) sample {
	s := sample{Time: at, Levels: map[string]level{}}
	for _, u := range uses {
		s.Levels[u.Resource] = level{fraction(u.Allocated, u.Total()), fraction(u.Stranded, u.Total())}
	}
	return s
}

// trend holds the last day's samples, oldest first.
type trend struct {
	mu      sync.Mutex
	samples []sample
}

// add records a sample and returns how long to wait for the next.
func (t *trend) add(s sample) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := append(t.before(s.Time), s)
	step := min(max(s.Time.Sub(all[0].Time)/trendPoints, leastTrendStep), mostTrendStep)
	t.samples = all[:1]
	for _, next := range all[1:] {
		if next.Time.Sub(t.samples[len(t.samples)-1].Time) >= step/2 {
			t.samples = append(t.samples, next)
		}
	}
	return step
}

// before returns a copy of the samples of the day that ends at a time.
func (t *trend) before(end time.Time) []sample {
	return slices.DeleteFunc(slices.Clone(t.samples), func(s sample) bool { return !s.Time.Before(end) || end.Sub(s.Time) > trendSpan })
}

func (t *trend) endingWith(now sample) []sample {
	t.mu.Lock()
	defer t.mu.Unlock()
	return append(t.before(now.Time), now)
}

func (t *trend) load(path string) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var samples []sample
	if err := json.Unmarshal(text, &samples); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples = samples
	return nil
}

func (t *trend) save(path string) error {
	t.mu.Lock()
	text, err := json.Marshal(t.samples)
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, text, 0o600)
}

// Run records the trend until ctx ends.
func (d *Dashboard) Run(ctx context.Context) {
	d.useTrendFile(d.trend.load)
	defer d.useTrendFile(d.trend.save)
	for saved := time.Now(); ; {
		wait := leastTrendStep
		if snap, err := d.config.Backend.Snapshot(ctx); err == nil && len(snap.Nodes) > 0 {
			began := time.Now()
			wait = d.trend.add(sampleOf(began, d.config.Analyzer.FleetUse(snap.Snapshot).Total))
			wait = min(max(wait, restPerSample*time.Since(began)), mostTrendStep)
		}
		if time.Since(saved) >= mostTrendStep {
			d.useTrendFile(d.trend.save)
			saved = time.Now()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// useTrendFile only warns of a failure: the trend is not worth stopping a server for.
func (d *Dashboard) useTrendFile(use func(path string) error) {
	if d.config.TrendFile == "" {
		return
	}
	if err := use(d.config.TrendFile); err != nil {
		d.config.Logger.Warn("the dashboard's trend is not kept across restarts", "file", d.config.TrendFile, "error", err)
	}
}

// chart is one resource's trend, in a box of 1000 by 100.
type chart struct {
	span time.Duration
	// runs are the stretches between the times when the server was down.
	runs  []chartRun
	words string
}

// chartRun holds lists of SVG points.
type chartRun struct {
	area, allocated, stranded string
}

func newChart(samples []sample, resource string) chart {
	first, last := samples[0], samples[len(samples)-1]
	c := chart{span: max(last.Time.Sub(first.Time), time.Minute)}
	x := func(s sample) float64 { return 1000 - 1000*float64(last.Time.Sub(s.Time))/float64(c.span) }
	for rest := samples; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Time.Sub(rest[n-1].Time) <= 3*mostTrendStep {
			n++
		}
		var allocated, stranded strings.Builder
		for _, s := range rest[:n] {
			fmt.Fprintf(&allocated, "%.0f,%.0f ", x(s), 100-100*s.Levels[resource].Allocated)
			fmt.Fprintf(&stranded, "%.0f,%.0f ", x(s), 100-100*s.Levels[resource].Stranded)
		}
		area := fmt.Sprintf("%s%.0f,100 %.0f,100", &allocated, x(rest[n-1]), x(rest[0]))
		c.runs, rest = append(c.runs, chartRun{area, allocated.String(), stranded.String()}), rest[n:]
	}
	from, to := first.Levels[resource], last.Levels[resource]
	c.words = fmt.Sprintf("In %s, allocated went from %s to %s, and stranded from %s to %s",
		span(c.span), percent(from.Allocated), percent(to.Allocated), percent(from.Stranded), percent(to.Stranded))
	return c
}
