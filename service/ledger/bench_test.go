package ledger_test

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/importer"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/scheduler"
)

// together shares calls among 64 clients.
func together(calls int, call func(i int)) {
	var next atomic.Int64
	var clients sync.WaitGroup
	for range 64 {
		clients.Go(func() {
			for i := int(next.Add(1)); i <= calls; i = int(next.Add(1)) {
				call(i)
			}
		})
	}
	clients.Wait()
}

var benchmarkJobs = sync.OnceValue(func() (jobs []*fleet.Workload) {
	for _, spec := range []string{"cpu=2", "cpu=4 memory=16Gi", "cpu=2 memory=8Gi", "cpu=4", "cpu=2 memory=4Gi", "cpu=6 gpu=1"} {
		jobs = append(jobs, Job(fleet.DefaultNamespace, spec))
	}
	return jobs
})

func reserveNumbered(r *Rig, prefix string, i int) fleet.Key {
	jobs, key := benchmarkJobs(), Key(fmt.Sprint(prefix, i))
	_, _, err := r.Reserve(r.Ctx, Alice, scheduler.ReserveRequest{Key: key, Workload: jobs[i%len(jobs)]})
	r.OK(err)
	return key
}

func filledRig(b *testing.B, options ledger.Options, nodes, reservations int) *Rig {
	r := NewWith(b, api.BackendOptions{Ledger: options})
	report := Report("2x cpu=64 threads=2 memory=512Gi gpu=4", "rack=a")
	together(nodes, func(i int) {
		_, _, err := r.ReportNode(r.Ctx, Alice, fmt.Sprint("node-", i), report)
		r.OK(err)
	})
	together(reservations, func(i int) { reserveNumbered(r, "fill-", i) })
	return r
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	Must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkReserveAndRelease(b *testing.B) {
	var commits atomic.Int64
	r := filledRig(b, ledger.Options{OnCommit: func(ledger.CommitStats) { commits.Add(1) }}, 1000, 10000)
	commits.Store(0)
	start := cpuTime()
	b.ReportAllocs()
	b.ResetTimer()
	together(b.N, func(i int) { Must(r.Release(r.Ctx, Alice, ledger.Ref{Key: reserveNumbered(r, "job-", i)})) })
	b.ReportMetric(float64((cpuTime()-start).Microseconds())/float64(b.N), "cpu-µs/op")
	b.ReportMetric(2*float64(b.N)/float64(commits.Load()), "changes/commit")
}

func heapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkOpen also reports the whole heap, nodes and solver included, for each reservation.
func BenchmarkOpen(b *testing.B) {
	const reservations = 150_000
	r := filledRig(b, ledger.Options{}, 5000, reservations)
	granted, start := heapBytes(), cpuTime()
	for b.Loop() {
		r.Restart()
	}
	b.ReportMetric(float64((cpuTime()-start).Milliseconds())/float64(b.N), "cpu-ms/op")
	b.ReportMetric(granted/reservations, "B/granted")
	b.ReportMetric(heapBytes()/reservations, "B/loaded")
}

func BenchmarkImport(b *testing.B) {
	r, dump, pod := New(b), Chunk("prod", ""), Job(fleet.DefaultNamespace, "cpu=1")
	for i := range 5000 {
		dump.Nodes[fmt.Sprint("node-", i)] = &fleet.ClusterNode{Allocatable: fleettest.Resources("cpu=64"), MaxPods: 110}
	}
	for i := range 150_000 {
		dump.Pods = append(dump.Pods, importer.Pod{Key: Key(fmt.Sprint("pod-", i)), Node: fmt.Sprint("node-", i%5000), Workload: pod})
	}
	start := cpuTime()
	for b.Loop() {
		Must(r.Import(r.Ctx, Alice, dump))
	}
	b.ReportMetric(float64((cpuTime()-start).Milliseconds())/float64(b.N), "cpu-ms/op")
}
