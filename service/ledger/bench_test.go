package ledger

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

const benchmarkMachine = "2x cpu=64 threads=2 memory=512Gi gpu=4"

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

func benchmarkJobs() []*fleet.Workload {
	return convert.Map([]string{"cpu=2", "cpu=4 memory=16Gi", "cpu=2 memory=8Gi", "cpu=4", "cpu=2 memory=4Gi", "cpu=6 gpu=1"}, job)
}

func filledRig(b *testing.B, options Options, nodes, reservations int) *rig {
	r := newRig(b, options)
	agent, jobs := report(benchmarkMachine, "rack=a"), benchmarkJobs()
	together(nodes, func(i int) { r.report(fmt.Sprint("node-", i), agent) })
	together(reservations, func(i int) {
		r.ok(lastOf(r.Reserve(r.ctx, alice, ReserveRequest{Key: key(fmt.Sprint("fill-", i)), Workload: jobs[i%len(jobs)]})))
	})
	return r
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkReserveAndRelease(b *testing.B) {
	var commits atomic.Int64
	r, jobs := filledRig(b, Options{OnCommit: func(CommitStats) { commits.Add(1) }}, 1000, 10000), benchmarkJobs()
	commits.Store(0)
	start := cpuTime()
	b.ReportAllocs()
	b.ResetTimer()
	together(b.N, func(i int) {
		name := key(fmt.Sprint("job-", i))
		r.ok(lastOf(r.Reserve(r.ctx, alice, ReserveRequest{Key: name, Workload: jobs[i%len(jobs)]})))
		r.ok(errorOf(r.Release(r.ctx, alice, Ref{Key: name})))
	})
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
	r := filledRig(b, Options{}, 5000, reservations)
	granted, start := heapBytes(), cpuTime()
	for b.Loop() {
		r.restart()
	}
	b.ReportMetric(float64((cpuTime()-start).Milliseconds())/float64(b.N), "cpu-ms/op")
	b.ReportMetric(granted/reservations, "B/granted")
	b.ReportMetric(heapBytes()/reservations, "B/loaded")
}

func BenchmarkImport(b *testing.B) {
	r := newRig(b, Options{})
	dump := chunk("prod", "")
	for i := range 5000 {
		dump.Nodes[fmt.Sprint("node-", i)] = &fleet.ClusterNode{Allocatable: fleet.NewResources(map[string]int64{"cpu": 64000}), MaxPods: 110}
	}
	pod := job("cpu=1")
	for i := range 150_000 {
		dump.Pods = append(dump.Pods, ImportedPod{Key: key(fmt.Sprint("pod-", i)), Node: fmt.Sprint("node-", i%5000), Workload: pod})
	}
	start := cpuTime()
	for b.Loop() {
		must(r.Import(r.ctx, alice, dump))
	}
	b.ReportMetric(float64((cpuTime()-start).Milliseconds())/float64(b.N), "cpu-ms/op")
}
