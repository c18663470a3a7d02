//go:build e2e

package replicas

import (
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

// BenchmarkFailover times from a signal to the leader until a Reserve through a follower succeeds.
func BenchmarkFailover(b *testing.B) {
	const nodes, reservations, clients = 1000, 20000, 100
	s := startSite(b)
	s.addNodes(nodes, "2x cpu=32 threads=2 memory=128Gi gpu=4")
	var filling sync.WaitGroup
	for first := range clients {
		filling.Go(func() {
			for i := first; i < reservations; i += clients {
				reserve(b, s.replicas[i%len(s.replicas)].Client, gang(fmt.Sprint("job", i), 1))
			}
		})
	}
	filling.Wait()
	for name, signal := range map[string]syscall.Signal{"SIGKILL": syscall.SIGKILL, "SIGSTOP": syscall.SIGSTOP, "SIGTERM": syscall.SIGTERM} {
		b.Run(name, func(b *testing.B) {
			var outages []time.Duration
			for b.Loop() {
				leader, followers := s.roles(s.replicas[0])
				s.awaitWarm(followers...)
				outages = append(outages, s.outage(followers[0], func() {
					leader.Signal(signal)
					// A leader that is told to stop may still answer in the meantime.
					time.Sleep(20 * time.Millisecond)
				}))
				leader.Kill()
				leader.Start()
				s.awaitReady(s.replicas...)
			}
			slices.Sort(outages)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(outages[len(outages)/2].Seconds(), "median-s")
			b.ReportMetric(outages[len(outages)-1].Seconds(), "max-s")
		})
	}
}
