package main

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"time"
)

// A target bounds a measurement as a multiple of a baseline.
type target struct {
	what               string
	measured, baseline figure
	against            string
	atLeast, atMost    float64
}

// A figure is a number with its spelling. Zero was not measured.
type figure struct {
	value float64
	text  string
}

func perSecond(s sample) figure { return figure{s.rate(), fmt.Sprintf("%.0f/s", s.rate())} }

func megabytes(bytes int64) figure { return figure{float64(bytes), fmt.Sprintf("%d MB", bytes/1e6)} }

func took(d time.Duration) figure {
	threeDigits := time.Duration(math.Pow10(max(0, len(fmt.Sprint(int64(d)))-3)))
	return figure{float64(d), d.Round(threeDigits).String()}
}

func (r *results) targets(o options) []target {
	smaller, larger := fmt.Sprintf("%d nodes", o.nodes), fmt.Sprintf("%d nodes: ", o.largeNodes)
	return []target{
		{"Place, 64 clients", perSecond(r.place), perSecond(r.empty), "empty RPC", 0.45, 0},
		{"Reserve and Release, 64 clients", perSecond(r.churn), perSecond(r.empty), "empty RPC", 0.25, 0},
		{"Their CPU time under the ledger's lock", took(r.lock.locked), took(r.lock.all), "all of the server's", 0, 0.1},
		{"Server CPU per Reserve", took(r.reserve.cpuPerCall()), took(r.scheduler.sampled), "kube-scheduler, default sample", 0, 1.0 / 20},
		{"Reserve latency, one client, median", took(r.reserveLatency), took(r.commit + r.emptyLatency), "bare commit plus empty RPC", 0, 2},
		{"The same, 99th percentile, beside the longest Place", took(r.busyTail), took(r.quietTail), "quiet", 0, 5},
		{"Longest pause of commits for a checkpoint", took(r.checkpoint), took(r.commit), "bare commit", 0, 20},
		{"Server CPU for an unseen shape", took(r.unseen.cpuPerCall()), took(r.scheduler.all), "kube-scheduler, all nodes", 0, 1.0 / 8},
		{"Server CPU for a 1,024-member gang", took(r.gang.cpuPerCall()), took(r.scheduler.all), "kube-scheduler, all nodes", 0, 2},
		{larger + "CPU per request", took(r.large.mixed.cpuPerCall()), took(r.base.mixed.cpuPerCall()), smaller, 0, 3},
		{larger + "the same for known shapes", took(r.large.known.cpuPerCall()), took(r.base.known.cpuPerCall()), smaller, 0, 1.5},
		{larger + "resident memory", megabytes(r.large.resident), megabytes(r.base.resident), smaller, 0, 10},
		{larger + "start-up", took(r.large.startUp), took(r.base.startUp), smaller, 0, 8},
		{fmt.Sprintf("Resident with %d reservations", o.reservations), megabytes(r.crowdedResident), megabytes(500e6), "the limit", 0, 1},
		{fmt.Sprintf("Resident at most while importing %d pods", o.reservations), megabytes(r.importResident), megabytes(700e6), "the limit", 0, 1},
		{"Reserve and Release beside other work", perSecond(r.busyChurn), perSecond(r.quietChurn), "quiet", 0.5, 0},
		{fmt.Sprintf("Reserve and Release beside %d waiters", o.waiters), perSecond(r.waiting.churn), perSecond(r.waiting.quiet), "nobody waits", 0.5, 0},
		{"From a Release to the grant beside them, worst of 50", took(r.waiting.grant), took(100 * time.Millisecond), "the limit", 0, 1},
	}
}

func (r *results) print(w io.Writer, o options) {
	fmt.Fprintf(w, "%d CPUs. %d nodes with %d reservations; %.1f%% of Reserves found no room. Bare commit %s, empty RPC %s.\n",
		runtime.NumCPU(), o.nodes, r.base.reservations, 100*r.refusedShare, took(r.commit).text, took(r.emptyLatency).text)
	fmt.Fprintf(w, "The other work finished %d backups, %d plans, %d pages and %d heartbeats in %.0f s.\n",
		r.chores.backups.Load(), r.chores.plans.Load(), r.chores.pages.Load(), r.chores.heartbeats.Load(), r.busyChurn.elapsed.Seconds())
	if o.waiters > 0 {
		fmt.Fprintf(w, "The waiters joined at %s, and %d still waited at the end.\n", perSecond(r.waiting.joining).text, r.waiting.left)
	}
	if o.largeNodes > 0 {
		fmt.Fprintf(w, "%d nodes with %d reservations.\n", o.largeNodes, r.large.reservations)
	}
	if o.scheduler {
		fmt.Fprintf(w, "Without its plugins for rules between pods, kube-scheduler takes %s with its default sample and %s over all nodes.\n",
			took(r.scheduler.plainSampled).text, took(r.scheduler.plainAll).text)
	}
	fmt.Fprint(w, "\n| Measure | Result | Baseline | Ratio | Target | Met |\n| --- | --- | --- | --- | --- | --- |\n")
	for _, t := range r.targets(o) {
		if t.measured.value > 0 {
			fmt.Fprintf(w, "| %s | %s | %s |\n", t.what, t.measured.text, t.verdict())
		}
	}
}

func (t target) verdict() string {
	ratio := t.measured.value / t.baseline.value
	bound, met := fmt.Sprintf("at most %.3g", t.atMost), ratio <= t.atMost
	if t.atLeast > 0 {
		bound, met = fmt.Sprintf("at least %.3g", t.atLeast), ratio >= t.atLeast
	}
	if t.baseline.value == 0 {
		return fmt.Sprintf("not measured (%s) | | %s |", t.against, bound)
	}
	return fmt.Sprintf("%s (%s) | %.3g | %s | %s", t.baseline.text, t.against, ratio, bound, map[bool]string{true: "yes", false: "no"}[met])
}
