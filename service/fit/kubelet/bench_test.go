package kubelet_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

const everything = "cpu=20 memory=40Gi hugepages-1Gi=5Gi gpu=3 nic=2"

var (
	eightNodes = layout{sockets: 2, perSocket: 4}
	// Two NUMA nodes with CPUs among 34, as on a GB200.
	thirtyFourNodes = layout{sockets: 2, perSocket: 1, bare: 32}
	sixtyFourNodes  = layout{sockets: 16, perSocket: 4}
)

// churned leaves a seeded scatter of small running pods on the node.
func churned(n *fleet.NodeState, seed uint64) *fleet.NodeState {
	r, count := rand.New(rand.NewPCG(seed, 1)), 4*len(n.Kubelet.View.NUMA)
	for i := range count {
		text := fmt.Sprintf("cpu=%d memory=%dGi%s", 1+r.IntN(6), 1+r.IntN(8), []string{"", "", " gpu=1", " nic=1", " hugepages-1Gi=1Gi"}[r.IntN(5)])
		if got, refusal := kubelet.Predict(n, fleettest.Shape(text)); refusal == nil {
			got.Origin = fleet.Observed
			n = add(n, member(fmt.Sprint(i), fleettest.Shape(text), got, false))
		}
	}
	for i := range count {
		if r.IntN(3) > 0 {
			n = remove(n, fmt.Sprint(i))
		}
	}
	return n
}

func BenchmarkPredict(b *testing.B) {
	for _, tc := range []struct {
		name string
		node *fleet.NodeState
		pod  string
	}{
		{"2/one-container", churned(twoNodes.node("single-numa-node memory"), 1), "cpu=4 memory=8Gi gpu=1"},
		{"8/one-container", churned(eightNodes.node("single-numa-node memory"), 1), "cpu=4 memory=8Gi gpu=1"},
		{"8/refused", churned(eightNodes.node("restricted memory"), 1), "cpu=20 memory=8Gi gpu=1"},
		{"8/five-resources-restricted", eightNodes.node("restricted memory closest"), everything},
		{"8/five-resources-best-effort", eightNodes.node("best-effort memory closest"), "cpu=52 memory=40Gi hugepages-1Gi=2Gi gpu=5 nic=1"},
		{"8/five-resources-churned", churned(eightNodes.node("best-effort memory closest"), 1), "cpu=20 memory=4Gi hugepages-1Gi=1Gi gpu=3 nic=2"},
		{"8/distribute", churned(eightNodes.node("none distribute-cpus-across-numa"), 1), "cpu=43"},
		{"34/five-resources", thirtyFourNodes.node("best-effort memory closest"), everything},
		{"64/five-resources", sixtyFourNodes.node("restricted memory closest"), everything},
		{"64/five-resources-churned", churned(sixtyFourNodes.node("best-effort memory"), 1), "cpu=20 memory=4Gi hugepages-1Gi=1Gi gpu=3 nic=2"},
		{"64/gives-up", sixtyFourNodes.node("restricted closest"), "cpu=300"},
		{"2/three-holds", held(twoNodes.node("single-numa-node memory"), "cpu=1", "cpu=2", "cpu=3 gpu=1"), "cpu=4"},
	} {
		b.Run(tc.name, func(b *testing.B) {
			shape := fleettest.Shape(tc.pod)
			b.ReportAllocs()
			for b.Loop() {
				kubelet.Predict(tc.node, shape)
			}
			b.Log(describe(kubelet.Predict(tc.node, shape)))
		})
	}
}
