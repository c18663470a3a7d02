package capacity_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func planFor(t testing.TB, f *place.Fleet, w *fleet.Workload, goal capacity.Goal) *capacity.Plan {
	t.Helper()
	plan, err := capacity.NewAnalyzer().Repack(t.Context(), f.Snapshot(), w, goal)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// changed returns the node after a change to each of its members.
func changed(n *fleet.NodeState, change func(*fleet.Member)) *fleet.NodeState {
	for _, m := range n.Members {
		change(m)
	}
	return n
}

func TestRepack(t *testing.T) {
	type nodes = []*fleet.NodeState
	unmovable := func(m *fleet.Member) { m.Workload.Unmovable = true }
	onHold := func(m *fleet.Member) { m.Held = true }
	inRack := func(m *fleet.Member) { m.Workload.Within = []fleet.Within{{TopologyKey: "rack", Required: true}} }
	// crowded has one and three GPUs in use in a way that it cannot mend by itself.
	crowded := func(name, labels string) *fleet.NodeState {
		return node(name, labels, "0:"+oneGPU, "1:"+twoGPUs, "1:"+twoGPUs)
	}
	spare := func(name, labels string) *fleet.NodeState {
		return changed(node(name, labels, "0:"+fourGPUs, "1:"+twoGPUs), unmovable)
	}
	for _, tc := range []struct {
		name     string
		nodes    nodes
		workload *fleet.Workload
		goal     capacity.Goal
		want     string
	}{
		{"there is room already", nodes{node("a", "")}, nil, capacity.Goal{Slots: 2}, "2 to 2"},
		{"a move within the node", nodes{split("a", "")}, nil, capacity.Goal{}, "0 to 1, a-0 to a"},
		{"the smallest member moves", nodes{crowded("a", ""), spare("b", "")}, nil, capacity.Goal{}, "0 to 1, a-0 to b"},
		{"open slots stay open", nodes{split("a", ""), split("b", ""), node("c", "")}, nil, capacity.Goal{Slots: 4}, "2 to 4, a-0 to a, b-0 to b"},
		{"unmovable stays", nodes{changed(split("a", ""), unmovable)}, nil, capacity.Goal{}, "0 to 0: no more moves"},
		{"holds stay", nodes{changed(split("a", ""), onHold)}, nil, capacity.Goal{}, "0 to 0: no more moves"},
		{"a member keeps its rack", nodes{changed(crowded("a", "rack=r1"), inRack), spare("b", "rack=r2"), spare("c", "rack=r1")}, nil, capacity.Goal{}, "0 to 1, a-0 to c"},
		{"a member keeps its selector", nodes{node("a", "rack=r1", "0:"+oneGPU+" on=rack=r1", "1:"+fourGPUs), spare("b", "rack=r2")}, nil, capacity.Goal{}, "0 to 0: no more moves"},
		{"too little is free", nodes{split("a", "")}, nil, capacity.Goal{Slots: 2}, "0 to 1, a-0 to a: the whole fleet has 4 nvidia.com/gpu free"},
		{"the fleet is too small", nodes{split("a", "")}, nil, capacity.Goal{Slots: 3}, "0 to 1, a-0 to a: even the empty fleet"},
		{"no node is large enough", nodes{split("a", "")}, fleettest.Workload("gpu=5 single-numa-node"), capacity.Goal{}, "0 to 0: no node in service"},
		{"moves are limited", nodes{split("a", ""), split("b", "")}, nil, capacity.Goal{Slots: 2, MaxMoves: 1}, "0 to 1, a-0 to a: it would take more moves"},
		{"a gang in one rack", nodes{split("a", "rack=r1"), split("b", "rack=r2"), split("c", "rack=r2")}, fleettest.Workload("2x "+fourGPUs, "rack"), capacity.Goal{}, "0 to 1, b-0 to b, c-0 to c"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if tc.workload == nil {
				tc.workload = fleettest.Workload(fourGPUs)
			}
			plan := planFor(t, fleetOf(tc.nodes...), tc.workload, tc.goal)
			got := fmt.Sprintf("%d to %d", plan.Before, plan.After)
			for _, move := range plan.Moves {
				got += fmt.Sprintf(", %s to %s", move.From.Owner.Name, move.To.Node)
			}
			if !plan.Complete {
				got += ": " + plan.Obstacle.String()
			}
			if !strings.HasPrefix(got, tc.want) || plan.Complete && got != tc.want {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

// TestPlansCanBeCarriedOut applies plans without the planner's help.
func TestPlansCanBeCarriedOut(t *testing.T) {
	var moved int
	for seed := range 600 {
		r := fleettest.Rand(seed)
		f, w := randomFleet(r), fleettest.Workload(fleettest.RandomShape(r))
		before := slotsOf(t, f, w).Now
		plan := planFor(t, f, w, capacity.Goal{Slots: min(before+1+r.IntN(2), capacity.MostGoalSlots)})
		if len(plan.Moves) == 0 {
			continue
		}
		moved++
		for i, move := range plan.Moves {
			f.Remove(move.From)
			f.Add(move.To)
			if problem := overcommitted(f.Node(move.To.Node)); problem != "" {
				t.Fatalf("seed %d, move %d: %s", seed, i, problem)
			}
		}
		if after := slotsOf(t, f, w); plan.Before != before || plan.After != after.Now || after.Now <= before {
			t.Fatalf("seed %d: the plan says %d to %d, but it gave %d to %d", seed, plan.Before, plan.After, before, after.Now)
		}
	}
	if moved < 50 {
		t.Errorf("only %d plans had moves, which proves little", moved)
	}
}

func overcommitted(n *fleet.NodeState) string {
	var cpus fleet.CPUSet
	for _, m := range n.Members {
		if m.CPUs.Overlap(cpus) > 0 {
			return "a CPU has two owners"
		}
		cpus = cpus.Union(m.CPUs)
	}
	for _, milli := range n.Used.DeviceMilli {
		if milli > fleet.Whole {
			return "a device is over its capacity"
		}
	}
	for _, total := range n.Supply.Totals {
		if n.Used.Requested.Get(total.Resource) > total.Value {
			return "the node is over its " + total.Resource
		}
	}
	return ""
}

func TestRepackChecksItsGoal(t *testing.T) {
	for goal, want := range map[capacity.Goal]string{
		{Slots: -1}: "slots: -1 is negative", {MaxMoves: -2}: "maxMoves: -2 is negative", {Slots: 1001}: "slots: 1001 is over the limit of 1000",
	} {
		_, err := capacity.NewAnalyzer().Repack(t.Context(), fleetOf().Snapshot(), fleettest.Workload(oneGPU), goal)
		if err == nil || err.Error() != want {
			t.Errorf("%+v: got %v, want %s", goal, err, want)
		}
	}
}
