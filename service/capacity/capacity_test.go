package capacity_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

const (
	eightGPUs = "2x cpu=32 memory=256Gi gpu=4"
	oneGPU    = "cpu=4 memory=8Gi gpu=1 single-numa-node"
	twoGPUs   = "cpu=4 memory=8Gi gpu=2 single-numa-node"
	fourGPUs  = "cpu=4 memory=8Gi gpu=4 single-numa-node"
)

// node returns an eight-GPU node with one reservation for each spec, which may
// start with the cell that it goes to: "1: gpu=2".
func node(name, labels string, specs ...string) *fleet.NodeState {
	n := fleettest.Node(name, eightGPUs, labels)
	for i, spec := range specs {
		var preference fit.Preference
		if spec[1] == ':' {
			preference.Cell, spec = fleet.OneCell(int(spec[0]-'0')), spec[2:]
		}
		w := fleettest.Workload(spec)
		allocation, refusal := fit.Member(n, w.Groups[0].Shape, preference)
		if refusal != nil {
			panic(refusal.Message)
		}
		n = fit.Add(n, &fleet.Member{Owner: fleet.Key{Name: fmt.Sprint(name, "-", i)}, Workload: w, Node: name, Allocation: allocation})
	}
	return n
}

// split has two GPUs free on each socket.
func split(name, labels string) *fleet.NodeState {
	return node(name, labels, "0:"+twoGPUs, "1:"+twoGPUs)
}

func fleetOf(nodes ...*fleet.NodeState) *place.Fleet {
	f := place.New(nil)
	for _, n := range nodes {
		f.Put(n)
	}
	return f
}

func slotsOf(t testing.TB, f *place.Fleet, w *fleet.Workload) *capacity.Count {
	t.Helper()
	count, err := capacity.NewAnalyzer().Slots(t.Context(), f.Snapshot(), capacity.Query{Workload: w})
	if err != nil {
		t.Fatal(err)
	}
	return count
}

// reserveAll grants a workload until it is refused, learning as a ledger does.
func reserveAll(f *place.Fleet, w *fleet.Workload) int {
	for granted := 0; ; granted++ {
		answer := f.Place(context.Background(), place.Request{Workload: w})
		if answer.NoFit != nil {
			return granted
		}
		for _, m := range answer.Members {
			f.Add(m)
		}
		f.Learn(w)
	}
}

// randomFleet has uneven direct nodes, a kubelet node and one with totals only, all partly used.
func randomFleet(r *rand.Rand) *place.Fleet {
	f := place.New(nil)
	for i := range 1 + r.IntN(4) {
		n := fleettest.Node(fmt.Sprint("n", i), fleettest.RandomMachine(r), fmt.Sprint("rack=r", i%2))
		f.Put(fleettest.Churn(r, n, r.IntN(8)))
	}
	kubelet := fleettest.State(fleet.Layers{Name: "kubelet", Report: &fleet.Report{
		Machine: fleettest.Machine("2x cpu=8 memory=16Gi gpu=2 threads=2"),
		Kubelet: &fleet.KubeletConfig{
			CPUManagerPolicy: "static", ReservedSystemCPUs: fleet.NewCPUSet(0), MaxPods: 12,
			TopologyManagerPolicy: fleettest.OneOf(r, fleet.TopologyNone, fleet.TopologyRestricted, fleet.TopologySingleNUMANode),
		},
	}})
	f.Put(fleettest.Churn(r, kubelet, r.IntN(4)))
	f.Put(fleettest.Churn(r, fleettest.TotalsNode("totals", "cpu=8 memory=16Gi gpu=2 pods=9", "rack=r1"), r.IntN(4)))
	for range 8 {
		f.Learn(fleettest.Workload(fleettest.RandomShape(r)))
	}
	return f
}

func describeDomains(domains []capacity.Domain) string {
	var parts []string
	for _, d := range domains {
		parts = append(parts, fmt.Sprintf("%s=%d/%d", d.Name, d.Now, d.ByTotals))
	}
	return strings.Join(parts, " ")
}
