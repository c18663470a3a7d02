package place

import (
	"fmt"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func TestMixFreezesAtDoublingsThenOnceAWindow(t *testing.T) {
	f, old, recent := New(nil), fleettest.Workload("cpu=1"), fleettest.Workload("cpu=2")
	var frozenAt []int64
	for grant := range 2*leastWindow + 1 {
		w := old
		if grant >= leastWindow {
			w = recent
		}
		if delta := f.Learn(w); delta.Mix != nil {
			frozenAt = append(frozenAt, delta.Grants)
		}
	}
	if want := []int64{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192}; !slices.Equal(frozenAt, want) {
		t.Errorf("frozen at %v, want %v", frozenAt, want)
	}
	if mix := f.Snapshot().Mix; len(mix) != 1 || mix[0].Workload != recent || mix[0].Count != leastWindow {
		t.Errorf("the mix is %+v, want only the last window's demand", mix)
	}
}

func TestRestoredLearningGoesOnAlike(t *testing.T) {
	first, second := fleetWith(busyNode("a", "")), fleetWith(busyNode("a", ""))
	for grant := range 16 {
		w := fleettest.Workload(fmt.Sprintf("cpu=1 gpu=%d", 1+grant%3))
		if first.Learn(w); grant == 10 {
			second.SetLearning(first.Learning())
		} else if grant > 10 {
			second.Learn(w)
		}
	}
	if got, want := second.Learning(), first.Learning(); got.Grants != 16 || len(want.Mix) != 3 || !slices.Equal(got.Mix, want.Mix) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
