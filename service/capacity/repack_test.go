package capacity_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

func planFor(t testing.TB, f *place.Fleet, w *fleet.Workload, goal capacity.Goal) *capacity.Plan {
	t.Helper()
	plan, err := capacity.NewAnalyzer().Repack(t.Context(), f.Snapshot(), w, quota.Account{}, goal)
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
	// crowdedByOne and spareOne have one GPU free each, and only the job of one GPU may move.
	crowdedByOne := node("b", "", "0:"+oneGPU, "0:"+twoGPUs, "1:"+fourGPUs)
	unmovable(crowdedByOne.Members[1])
	spareOne := changed(node("c", "", "0:"+fourGPUs, "1:cpu=1 gpu=3 single-numa-node"), unmovable)
	shares := fleettest.Node("n", "cpu=8 memory=8Gi gpu=2", "")
	for _, job := range [][2]string{{"large", "gpu=600m"}, {"small", "gpu=400m"}} {
		w := fleettest.Workload(job[1])
		allocation, _ := fit.Member(shares, w.Groups[0].Shape, fit.Preference{ShareFree: fleet.Whole})
		shares = fit.Add(shares, &fleet.Member{Owner: fleet.Key{Name: job[0]}, Workload: w, Node: "n", Allocation: allocation})
	}
	loner := fleettest.Workload("cpu=60 on=rack=r1")
	loner.Groups[0].PodRules.AntiAffinity = []fleet.PodTerm{{TopologyKey: "rack", Selector: fleettest.Selector("app=web"), Namespaces: []string{fleet.DefaultNamespace}}}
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
		{"open slots stay open", nodes{split("a", ""), split("b", ""), node("c", "")}, nil, capacity.Goal{Slots: 4}, "2 to 4, a-0 to b, a-1 to b"},
		{"unmovable stays", nodes{changed(split("a", ""), unmovable)}, nil, capacity.Goal{}, "0 to 0: members that must stay (2 unmovable)"},
		{"holds stay", nodes{changed(split("a", ""), onHold)}, nil, capacity.Goal{}, "0 to 0: members that must stay (2 on hold)"},
		{"a member keeps its rack", nodes{changed(crowded("a", "rack=r1"), inRack), spare("b", "rack=r2"), spare("c", "rack=r1")}, nil, capacity.Goal{}, "0 to 1, a-0 to c"},
		{"a member keeps its selector", nodes{node("a", "rack=r1", "0:"+oneGPU+" on=rack=r1", "1:"+fourGPUs), spare("b", "rack=r2")}, nil, capacity.Goal{}, "0 to 0: no other place was found for the work that is in the way, such as a member on a"},
		{"too little is free", nodes{split("a", "")}, nil, capacity.Goal{Slots: 2}, "0 to 1, a-0 to a: the whole fleet has 4 nvidia.com/gpu free"},
		{"the fleet is too small", nodes{split("a", "")}, nil, capacity.Goal{Slots: 3}, "0 to 1, a-0 to a: even the empty fleet"},
		{"no node is large enough", nodes{split("a", "")}, fleettest.Workload("gpu=5 single-numa-node"), capacity.Goal{}, "0 to 0: it would not fit even the empty fleet: 0 of 1 nodes fit"},
		{"moves are limited", nodes{split("a", ""), split("b", "")}, nil, capacity.Goal{Slots: 2, MaxMoves: 1}, "0 to 1, a-0 to a: it would take more moves than the limit of 1; a plan of 2 was found"},
		{"no rack is large enough", nodes{split("a", "rack=r1"), split("b", "rack=r2")}, fleettest.Workload("3x "+fourGPUs, "rack"), capacity.Goal{}, "0 to 0: it would not fit even the empty fleet"},
		{"shares join on one device", nodes{shares}, fleettest.Workload("gpu=1"), capacity.Goal{}, "0 to 1, small to n"},
		{"a host port is freed", nodes{node("a", "rack=r1", "1:cpu=1 port=80 single-numa-node"), node("b", "")}, fleettest.Workload(fourGPUs + " port=80 on=rack=r1"), capacity.Goal{}, "0 to 1, a-0 to b"},
		{"a repelled neighbour leaves", nodes{node("a", "rack=r1", "cpu=1 app=web", "cpu=1"), node("b", "")}, loner, capacity.Goal{}, "0 to 1, a-0 to b"},
		{"one move makes room for another", nodes{node("a", "rack=r1", "0:"+twoGPUs), crowdedByOne, spareOne}, fleettest.Workload("gpu=8"), capacity.Goal{}, "0 to 1, b-0 to c, a-0 to b"},
		{"a gang in one rack", nodes{split("a", "rack=r1"), split("b", "rack=r2"), split("c", "rack=r2")}, fleettest.Workload("2x "+fourGPUs, "rack"), capacity.Goal{}, "0 to 1, b-0 to a, b-1 to a"},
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

func TestPlansStayWithinTheQuota(t *testing.T) {
	snap := fleetOf(split("a", ""), split("b", "")).Snapshot()
	for gpus, want := range map[int64]string{3: "0 moves, 0 slots", 7: "1 moves, 1 slots"} {
		account := quota.Account{Quota: &fleet.Quota{Hard: map[string]int64{fleettest.GPU: gpus * fleet.Whole}}}
		plan, err := capacity.NewAnalyzer().Repack(t.Context(), snap, fleettest.Workload(fourGPUs), account, capacity.Goal{Slots: 2})
		if got := fmt.Sprintf("%d moves, %d slots", len(plan.Moves), plan.After); err != nil || got != want || plan.Obstacle.Cause != capacity.OverQuota {
			t.Errorf("with a quota of %d GPUs: %s (%s, %v), want %s", gpus, got, plan.Obstacle, err, want)
		}
	}
}

// On a fleet that is three quarters free, every node has two small jobs, and those of rack r2 have one.
func TestPlansEmptyTheCheapestDomains(t *testing.T) {
	const whole = "cpu=32 gpu=8"
	f := fleetOf()
	for i := range 48 {
		jobs := []string{oneGPU, oneGPU}
		if i/8 == 2 {
			jobs = []string{"cpu=4 gpu=3"}
		}
		f.Put(node(fmt.Sprint("n", i), fmt.Sprintf("zone=z%d rack=r%d", i/24, i/8), jobs...))
	}
	for _, tc := range []struct {
		workload     *fleet.Workload
		slots, moves int
	}{
		{fleettest.Workload("8x "+whole, "rack"), 1, 8},
		{fleettest.Workload("8x "+whole, "rack"), 3, 40},
		{fleettest.Workload("8x " + whole + " slices=8@rack"), 1, 8},
		{fleettest.Workload("16x "+whole+" slices=8@rack", "zone"), 1, 24},
		{fleettest.Workload("12x "+whole+" slices=4@rack", "zone"), 1, 16},
		{fleettest.Workload("cpu=8; 8x "+whole, "rack"), 1, 8},
		{fleettest.Workload("8x " + whole + " within=rack; 4x " + whole + " within=rack"), 1, 16},
		{fleettest.Workload(whole + " on=rack=r0"), 8, 16},
	} {
		plan := planFor(t, f, tc.workload, capacity.Goal{Slots: tc.slots, MaxMoves: capacity.MostMoves})
		if !plan.Complete || len(plan.Moves) != tc.moves {
			t.Errorf("%d of %s: %d moves open %d slots, want %d moves. %s", tc.slots, tc.workload.Encoded, len(plan.Moves), plan.After, tc.moves, plan.Obstacle)
		}
		carryOut(t, f.Snapshot().Fork(), plan)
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
		carryOut(t, f, plan)
		if after := slotsOf(t, f, w); plan.Before != before || plan.After != after.Now || after.Now <= before {
			t.Fatalf("seed %d: the plan says %d to %d, but it gave %d to %d", seed, plan.Before, plan.After, before, after.Now)
		}
	}
	if moved < 50 {
		t.Errorf("only %d plans had moves, which proves little", moved)
	}
}

// carryOut applies a plan's moves, and checks the fleet after each.
func carryOut(t *testing.T, f *place.Fleet, plan *capacity.Plan) {
	t.Helper()
	for i, move := range plan.Moves {
		if move.From.Workload.Unmovable || !slices.Contains(f.Node(move.From.Node).Members, move.From) {
			t.Fatalf("move %d: %s is unmovable, or not on %s", i, move.From.Owner, move.From.Node)
		}
		f.Remove(move.From)
		f.Add(move.To)
		n := f.Node(move.To.Node)
		if problem := overcommitted(n); problem != "" || !place.Eligible(&move.From.Spec().NodeRules, n.Node) {
			t.Fatalf("move %d of %s to %s: %s", i, move.From.Owner, n.Name, cmp.Or(problem, "its rules forbid the node"))
		}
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
	for cell, memory := range n.Supply.Memory {
		for _, has := range memory {
			if n.Steerable && n.Used.Booked[cell].Get(has.Resource) > has.Value {
				return "a NUMA node is over its " + has.Resource
			}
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
		_, err := capacity.NewAnalyzer().Repack(t.Context(), fleetOf().Snapshot(), fleettest.Workload(oneGPU), quota.Account{}, goal)
		if err == nil || err.Error() != want {
			t.Errorf("%+v: got %v, want %s", goal, err, want)
		}
	}
}

// BenchmarkRepack plans on 5,000 nodes in racks of 8, of which each has half of its GPUs in use.
func BenchmarkRepack(b *testing.B) {
	f, first := fleetOf(), split("n", "")
	for i := range 5000 {
		n := fleettest.NodeOf(fmt.Sprint("n", i), first.Machine, fmt.Sprint("rack=r", i/8))
		for j, m := range first.Members {
			n = fit.Add(n, &fleet.Member{Owner: fleet.Key{Name: fmt.Sprint(n.Name, "-", j)}, Workload: m.Workload, Node: n.Name, Allocation: m.Allocation})
		}
		f.Put(n)
	}
	for _, tc := range []struct {
		name, workload  string
		slots, maxMoves int
	}{
		{"one slot", fourGPUs, 1, 20},
		{"400 slots", fourGPUs, 400, 500},
		{"30 racks", "240x cpu=8 gpu=8 slices=8@rack", 1, 500},
		{"over the limit", fourGPUs, 1000, 20},
	} {
		b.Run(tc.name, func(b *testing.B) {
			for b.Loop() {
				plan := planFor(b, f, fleettest.Workload(tc.workload), capacity.Goal{Slots: tc.slots, MaxMoves: tc.maxMoves})
				b.ReportMetric(float64(plan.After), "slots")
			}
		})
	}
}
