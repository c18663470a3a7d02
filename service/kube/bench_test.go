package kube_test

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/topoplace/topoplace/service/kube"
)

// BenchmarkFilter offers every node of a large cluster, and includes the JSON on both sides and the hold's commit.
func BenchmarkFilter(b *testing.B) {
	const size = 5000
	cluster := newFixture(b)
	names := make([]string, size)
	var agents errgroup.Group
	agents.SetLimit(256)
	for i := range names {
		names[i] = fmt.Sprintf("node-%04d", i)
		agents.Go(func() error {
			cluster.put("nodes", node(names[i], "boot"))
			cluster.report(names[i], "boot")
			cluster.observe(names[i], "boot")
			return nil
		})
	}
	must(b, agents.Wait())
	cluster.start(kube.Options{})
	for i := 0; b.Loop(); i++ {
		if got := cluster.filter(pod(fmt.Sprint("p", i), "2"), names...); len(got) != len(names[0]) {
			b.Fatalf("%.200s", got)
		}
	}
}
