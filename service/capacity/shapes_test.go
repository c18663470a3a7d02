package capacity_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
)

func TestCommonSlots(t *testing.T) {
	snap := *fleetOf(split("a", "rack=r1"), node("b", "rack=r2")).Snapshot()
	snap.Mix = mixOf("cpu=16", "8x "+fourGPUs, fourGPUs+" port=80", fourGPUs+" on=rack=r1", "cpu=4 memory=8Gi gpu=4")
	var got []string
	for _, s := range capacity.NewAnalyzer().CommonSlots(&snap) {
		got = append(got, fmt.Sprintf("shape %d: %d/%d", slices.Index(snap.Mix, s.Demand), s.Now, s.ByTotals))
	}
	// Devices come first, a gang counts by its members, and the host port alone makes no new shape.
	if want := []string{"shape 1: 2/3", "shape 3: 0/1", "shape 4: 3/3", "shape 0: 7/7"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWeakestAlignment(t *testing.T) {
	pinned := func(a fleet.Alignment) *fleet.Member {
		return &fleet.Member{Allocation: fleet.Allocation{NUMA: []int{0, 1}, Reached: a}}
	}
	loose := &fleet.Member{Allocation: fleet.Allocation{Reached: fleet.AlignNone}}
	for want, members := range map[fleet.Alignment][]*fleet.Member{
		"":                        {loose, {Allocation: fleet.Allocation{NUMA: []int{0}, Reached: fleet.AlignNone}}},
		fleet.AlignSingleNUMANode: {loose, pinned(fleet.AlignSingleNUMANode)},
		fleet.AlignRestricted:     {pinned(fleet.AlignRestricted), pinned(fleet.AlignSingleSocket)},
		fleet.AlignNone:           {pinned(fleet.AlignNone), pinned(fleet.AlignSingleSocket)},
	} {
		if got := capacity.WeakestAlignment(members...); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
