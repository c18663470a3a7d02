package place_test

import (
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func TestPackingLeavesTheLastWordOnCellsToTheSolver(t *testing.T) {
	for _, tc := range []struct {
		name, machine, before, workload string
		want                            int
	}{
		{"an idle socket stays whole", "socket=0 cpu=4 memory=8Gi | 2x socket=1 cpu=4 memory=8Gi | socket=0 cpu=4 memory=8Gi", "cpu=4", "cpu=4", 3},
		{"huge pages keep their CPUs", "cpu=8 memory=8Gi hugepages-1Gi=2Gi | cpu=8 memory=8Gi", "", "cpu=8", 1},
		{"links outrank packing", "cpu=8 memory=8Gi gpu=2 switches=2 | cpu=8 memory=8Gi gpu=4 switches=2", "", "cpu=1 gpu=2", 1},
		{"and so does a preferred pairing", "cpu=8 memory=8Gi gpu=1 nic=1 | cpu=8 memory=8Gi gpu=2 nic=1 switches=1", "", "cpu=1 gpu=1 nic=1 pair=pcie-switch?", 1},
	} {
		f := place.New(nil)
		f.Put(fleettest.Node("n", tc.machine, ""))
		if tc.before != "" {
			grant(t, f, "before", fleettest.Workload(tc.before))
		}
		if got := grant(t, f, "job", fleettest.Workload(tc.workload))[0].NUMA; !slices.Equal(got, []int{tc.want}) {
			t.Errorf("%s: got NUMA nodes %v, want %d", tc.name, got, tc.want)
		}
	}
}
