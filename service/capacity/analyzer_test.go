package capacity_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func TestAnalyzerRedoesOnlyChangedNodesAndKeepsNoneAlive(t *testing.T) {
	a := capacity.NewAnalyzer()
	// A result that was reused has its slices at the same addresses as before.
	type addresses struct {
		slots *capacity.Slots
		use   *capacity.Use
	}
	analyze := func(nodes ...*fleet.NodeState) (all []addresses) {
		snap := fleetOf(nodes...).Snapshot()
		count, err := a.Slots(t.Context(), snap, capacity.Query{Workload: fleettest.Workload(oneGPU)})
		if err != nil {
			t.Fatal(err)
		}
		for i, use := range a.FleetUse(snap).Nodes {
			if use.Node != nodes[i] || count.Nodes[i].Node != nodes[i] {
				t.Errorf("the results for %s name another state", nodes[i].Name)
			}
			all = append(all, addresses{&count.Nodes[i].Sockets[0], &use.Total[0]})
		}
		return all
	}
	steady, changed := split("a", ""), node("b", "")
	before := analyze(steady, split("b", ""))
	runtime.GC()
	past := weak.Make(changed)
	after := analyze(steady, changed)
	if after[0] != before[0] {
		t.Error("an unchanged node was analysed again")
	}
	if after[1].slots == before[1].slots || after[1].use == before[1].use {
		t.Error("a changed node kept an old result")
	}
	runtime.GC()
	if past.Value() != nil {
		t.Error("the analyzer keeps a node's state in memory")
	}
	runtime.KeepAlive(a)
}
