package capacity_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func TestAnalyzerRedoesOnlyChangedNodesAndKeepsNoneAlive(t *testing.T) {
	a, redone := capacity.NewAnalyzer(), 0
	a.Pause = func() { redone++ }
	analyze := func(f *place.Fleet) {
		redone = 0
		snap := f.Snapshot()
		count, err := a.Slots(t.Context(), snap, fleettest.Workload(oneGPU), fleet.Selector{})
		if err != nil {
			t.Fatal(err)
		}
		for i, use := range a.Survey(snap).Nodes {
			if use.Node != snap.Nodes[i] || count.Nodes[i].Node != snap.Nodes[i] {
				t.Errorf("the results for %s name another state", snap.Nodes[i].Name)
			}
		}
	}
	steady := split("a", "")
	analyze(fleetOf(steady, split("b", "")))
	runtime.GC()

	changed := node("b", "")
	past := weak.Make(changed)
	if analyze(fleetOf(steady, changed)); redone != 2 {
		t.Errorf("%d results were redone, want the count and the survey of one node", redone)
	}
	if runtime.GC(); past.Value() != nil {
		t.Error("the analyzer keeps a node's state in memory")
	}
	runtime.KeepAlive(a)
}
