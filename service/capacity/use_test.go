package capacity_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func mixOf(specs ...string) fleet.Mix {
	var mix fleet.Mix
	for _, spec := range specs {
		mix = append(mix, fleet.Demand{Workload: fleettest.Workload(spec), Count: 1})
	}
	return mix
}

func TestStrandedGPUs(t *testing.T) {
	for _, tc := range []struct {
		name string
		node *fleet.NodeState
		mix  fleet.Mix
		want string // For each socket, stranded of free GPUs and what ran out.
	}{
		{"nothing on an empty node", node("n", ""), mixOf(fourGPUs, oneGPU), "0/4 | 0/4"},
		{"nothing without a mix", split("n", ""), nil, "0/2 | 0/2"},
		{"small shapes use it all", split("n", ""), mixOf(oneGPU, twoGPUs), "0/2 | 0/2"},
		{"large shapes use none", split("n", ""), mixOf(fourGPUs), "2/2 nvidia.com/gpu | 2/2 nvidia.com/gpu"},
		{"shapes count by what they take", split("n", ""), mixOf(fourGPUs, oneGPU), "1.6/2 nvidia.com/gpu | 1.6/2 nvidia.com/gpu"},
		{"a shape may span sockets", split("n", ""), mixOf("cpu=4 gpu=4"), "0/2 | 0/2"},
		{"CPUs ran out first", node("n", "", "0:cpu=30 single-numa-node"), mixOf(oneGPU), "4/4 cpu | 0/4"},
		{"memory ran out first", node("n", "", "1:cpu=1 memory=250Gi single-numa-node"), mixOf(oneGPU), "0/4 | 4/4 memory"},
		{"a remnant of a device", node("n", "", "0:cpu=1 gpu=700m single-numa-node"), mixOf(oneGPU), "0.3/3.3 | 0/4"},
		{"shapes for other nodes", split("n", ""), mixOf(fourGPUs+" on=rack=r9", fourGPUs+" model=h100", "gpu=5 single-numa-node"), "0/2 | 0/2"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var sockets []string
			for _, socket := range capacity.NodeUseOf(tc.node, tc.mix).Sockets {
				u := socket.Uses.Get(fleettest.GPU)
				sockets = append(sockets, strings.TrimSpace(fmt.Sprintf("%g/%g %s", float64(u.Stranded)/1000, float64(u.Free)/1000, socket.LimitedBy)))
			}
			if got := strings.Join(sockets, " | "); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestUseAddsUp(t *testing.T) {
	for seed := range 300 {
		snap := randomFleet(fleettest.Rand(seed)).Snapshot()
		for _, n := range capacity.NewAnalyzer().FleetUse(snap).Nodes {
			empty := capacity.NodeUseOf(fleet.NewNodeState(n.Node.Node, nil, nil), snap.Mix)
			for _, total := range n.Total {
				where := fmt.Sprintf("seed %d, %s of %s", seed, total.Resource, n.Node.Name)
				if total.Free != n.Node.Free(total.Resource) || total.Total() != n.Node.Supply.Totals.Get(total.Resource) {
					t.Fatalf("%s: %+v disagrees with the node", where, total)
				}
				if stranded := empty.Total.Get(total.Resource).Stranded; stranded != 0 {
					t.Fatalf("%s: %d is stranded on the empty node", where, stranded)
				}
				var free int64
				for _, part := range n.NUMANodes {
					u := part.Uses.Get(total.Resource)
					if free += u.Free; u.Allocated < 0 || u.Stranded < 0 || u.Stranded > u.Free {
						t.Fatalf("%s: NUMA node %d has %+v", where, part.ID, u)
					}
				}
				if rounding := int64(len(n.NUMANodes)); free > total.Free+rounding || total.Stranded > total.Free {
					t.Fatalf("%s: NUMA nodes have %d free, the node %+v", where, free, total)
				}
			}
		}
	}
}

func TestFreeHistogram(t *testing.T) {
	snap := fleetOf(split("a", ""), node("b", "", "0:"+oneGPU, "1:"+fourGPUs), fleettest.Node("small", "cpu=8 memory=64Gi gpu=2", "")).Snapshot()
	for spec, want := range map[string]string{
		fourGPUs:      "7000 free, at most 3000: [{0 1} {1000 0} {2000 2} {3000 1} {4000 0}]",
		"cpu=4 gpu=4": "7000 free, at most 4000: [{0 0} {1000 0} {2000 0} {3000 1} {4000 1}]",
	} {
		s := capacity.FreeHistogram(snap, &fleettest.Workload(spec).Groups[0])
		if got := fmt.Sprintf("%d free, at most %d: %v", s.Free, s.Most, s.Bins); got != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}
