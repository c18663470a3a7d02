package place

import (
	"fmt"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

const twoSockets = "2x cpu=16 memory=64Gi gpu=4"

func fleetWith(nodes ...*fleet.NodeState) *Fleet {
	f := New(nil)
	for _, n := range nodes {
		f.Put(n)
	}
	return f
}

func busyNode(name, labels string, members ...string) *fleet.NodeState {
	return fleettest.Fill(fleettest.Node(name, twoSockets, labels), members...)
}

func withTaint(n *fleet.NodeState, effect fleet.TaintEffect) *fleet.NodeState {
	layers := n.Layers
	layers.Operator.Taints = []fleet.Taint{{Key: "busy", Effect: effect}}
	return fleet.NewNodeState(fleettest.State(layers).Node, n.Members, nil)
}

func termOn(key, selector string) []fleet.PodTerm {
	return []fleet.PodTerm{{
		TopologyKey: key, Selector: fleettest.Selector(selector), Weight: 1,
		Namespaces: []string{fleet.DefaultNamespace}, NamespaceSelector: fleet.Selector{Nothing: true},
	}}
}

// In every row the first node would win on its name, and the named score alone gives the second the lead.
func TestEachScoreDecides(t *testing.T) {
	for _, tc := range []struct {
		score, workload string
		a, b            *fleet.NodeState
		rules           func(*fleet.Workload, *fleet.Group)
	}{
		{score: "taints", workload: "cpu=1", a: withTaint(busyNode("a", "", "cpu=8"), fleet.PreferNoSchedule), b: busyNode("b", "")},
		{
			score: "node-affinity", workload: "cpu=1", a: busyNode("a", "", "cpu=8"), b: busyNode("b", "disk=ssd"),
			rules: func(_ *fleet.Workload, g *fleet.Group) {
				g.NodeRules.Preferred = []fleet.WeightedNodeTerm{{NodeTerm: fleet.NodeTerm{Labels: fleettest.Selector("disk=ssd")}, Weight: 1}}
			},
		},
		{
			score: "pod-affinity", workload: "cpu=1", a: busyNode("a", "zone=a", "cpu=8"), b: busyNode("b", "zone=b", "cpu=1 app=cache"),
			rules: func(_ *fleet.Workload, g *fleet.Group) { g.PodRules.PreferredAffinity = termOn("zone", "app=cache") },
		},
		{
			score: "pod-affinity", workload: "cpu=1", a: busyNode("a", "zone=a", "cpu=8 app=web"), b: busyNode("b", "zone=b"),
			rules: func(_ *fleet.Workload, g *fleet.Group) { g.PodRules.PreferredAntiAffinity = termOn("zone", "app=web") },
		},
		{
			score: "topology-spread", workload: "cpu=1 app=web", a: busyNode("a", "zone=a", "3x cpu=2 app=web"), b: busyNode("b", "zone=b", "2x cpu=1 app=web"),
			rules: func(_ *fleet.Workload, g *fleet.Group) {
				g.PodRules.Spread = []fleet.Spread{{TopologyKey: "zone", Selector: fleettest.Selector("app=web"), MaxSkew: 1}}
			},
		},
		{score: "alignment", workload: "cpu=8", a: busyNode("a", "", "2x cpu=12"), b: busyNode("b", "")},
		{
			score: "alignment", workload: "cpu=16 memory=8Gi",
			a: fleettest.Node("a", "8x cpu=2 memory=8Gi", ""), b: fleettest.Node("b", "2x cpu=12 memory=64Gi", ""),
		},
		{
			score: "links", workload: "cpu=1 gpu=2",
			a: fleettest.Fill(fleettest.Node("a", "cpu=8 memory=8Gi gpu=2", ""), "cpu=1"), b: fleettest.Node("b", "cpu=8 memory=8Gi gpu=2 nvlink=2", ""),
		},
		{
			score: "pairing", workload: "cpu=1 gpu=1 nic=1 pair=pcie-switch?",
			a: fleettest.Node("a", "cpu=8 memory=8Gi gpu=1 nic=1", ""), b: fleettest.Node("b", "cpu=8 memory=8Gi gpu=1 nic=1 switches=1", ""),
		},
		{
			score: "least-allocated", workload: "cpu=2 memory=8Gi", a: busyNode("a", "", "cpu=8 memory=32Gi"), b: busyNode("b", ""),
			rules: func(w *fleet.Workload, _ *fleet.Group) { w.Strategy = fleet.StrategySpread },
		},
		{
			score: "balanced-allocation", workload: "cpu=2 memory=8Gi", a: busyNode("a", "", "cpu=14 memory=8Gi"), b: busyNode("b", "", "cpu=8 memory=32Gi"),
			rules: func(w *fleet.Workload, _ *fleet.Group) { w.Strategy = fleet.StrategySpread },
		},
		{score: "packing", workload: "cpu=12", a: busyNode("a", ""), b: fleettest.Node("b", "2x cpu=64 memory=64Gi gpu=4", "")},
	} {
		t.Run(tc.score, func(t *testing.T) {
			f, w := fleetWith(tc.a, tc.b), fleettest.Workload(tc.workload)
			if tc.score == "packing" {
				f.Learn(fleettest.Workload("cpu=4 gpu=1"))
			}
			if tc.rules != nil {
				tc.rules(w, &w.Groups[0])
			}
			best := f.Candidates(t.Context(), Request{Workload: w}, 2)
			if got := f.Place(t.Context(), Request{Workload: w}).Members[0].Node; got != "b" || best[0].Member.Node != "b" {
				t.Fatalf("placed on %s, with candidates %+v", got, best)
			}
			differing, sum := []string{}, 0
			for i, score := range best[1].Scores {
				if score.Penalty > best[0].Scores[i].Penalty {
					differing = append(differing, score.Name)
				}
				if !slices.Contains([]string{"packing", "least-allocated", "balanced-allocation"}, score.Name) {
					sum += int(score.Penalty) * score.Weight
				}
			}
			if !slices.Equal(differing, []string{tc.score}) || sum != best[1].Penalty {
				t.Errorf("a is worse in %v, and its scores sum to %d against a penalty of %d", differing, sum, best[1].Penalty)
			}
		})
	}
}

// withGPUsTaken returns a node of two bridged pairs, with a member on each of the GPUs named.
func withGPUsTaken(t *testing.T, name string, ids ...string) *fleet.NodeState {
	n, w := fleettest.Node(name, "cpu=8 memory=8Gi gpu=4 nvlink=2", ""), fleettest.Workload("cpu=1 gpu=1")
	for _, id := range ids {
		grant := fleet.DeviceGrant{DeviceRef: fleet.DeviceRef{Resource: fleettest.GPU, ID: id}, Milli: fleet.Whole}
		a, refusal := fit.Assign(n, w.Groups[0].Shape, fleet.Assignment{Devices: []fleet.DeviceGrant{grant}})
		if refusal != nil {
			t.Fatal(refusal.Message)
		}
		n = fit.Add(n, &fleet.Member{Owner: fleet.Key{Name: name + id}, Workload: w, Node: name, Allocation: a})
	}
	return n
}

func TestFreeLinksDecideBetweenEqualNodes(t *testing.T) {
	for _, names := range [][2]string{{"a", "b"}, {"b", "a"}} {
		paired, split := names[0], names[1]
		f := fleetWith(withGPUsTaken(t, paired, "gpu0", "gpu1"), withGPUsTaken(t, split, "gpu0", "gpu2"))
		for shape, want := range map[string]string{"cpu=1 gpu=2": paired, "cpu=1 gpu=1": split} {
			if got := f.Place(t.Context(), Request{Workload: fleettest.Workload(shape)}).Members[0].Node; got != want {
				t.Errorf("%s went to %s, while %s has the free pair", shape, got, paired)
			}
		}
	}
}

func TestOthersPreferencesDrawANewcomer(t *testing.T) {
	fan := fleettest.Workload("cpu=1")
	fan.Groups[0].PodRules.PreferredAffinity = termOn("zone", "app=cache")
	f := fleetWith(busyNode("a", "zone=a", "cpu=8"), busyNode("b", "zone=b"))
	f.Add(f.Place(t.Context(), Request{Workload: fan, Nodes: []string{"b"}}).Members[0])
	if got := f.Place(t.Context(), Request{Workload: fleettest.Workload("cpu=1 app=cache")}).Members[0].Node; got != "b" {
		t.Errorf("placed on %s, away from the member that prefers it near", got)
	}
}

func TestPackingKeepsASocketWholeForLargeJobs(t *testing.T) {
	// Both nodes have four GPUs free, but only a's lie together.
	f := fleetWith(busyNode("a", "", "cpu=4 gpu=4"), busyNode("b", "", "2x cpu=9 gpu=2"))
	f.Learn(fleettest.Workload("cpu=4 gpu=4 single-numa-node"))
	if got := f.Place(t.Context(), Request{Workload: fleettest.Workload("cpu=1 gpu=1")}).Members[0].Node; got != "b" {
		t.Errorf("a 1-GPU job broke up the whole socket of %s", got)
	}
}

func TestPackingSparesTheOnlyNodesThatAKindCanUse(t *testing.T) {
	f := fleetWith(busyNode("a", "model=rare"), busyNode("b", "model=common"), busyNode("c", "model=common"))
	f.Learn(fleettest.Workload("cpu=1 gpu=1"))
	f.Learn(fleettest.Workload("cpu=1 gpu=1 on=model=rare"))
	if got := f.Place(t.Context(), Request{Workload: fleettest.Workload("cpu=1 gpu=1")}).Members[0].Node; got != "b" {
		t.Errorf("a job that can go anywhere went to %s", got)
	}
}

func TestPackingKeepsTheLastIdleNodesOfAKind(t *testing.T) {
	// The one small machine is the tighter fit, and nothing in the mix needs it yet.
	f := fleetWith(fleettest.Node("rare", "cpu=16 memory=64Gi gpu=4", ""))
	for i := range 9 {
		f.Put(fleettest.Node(fmt.Sprint("common", i), "cpu=32 memory=64Gi gpu=8", ""))
	}
	f.Learn(fleettest.Workload("cpu=1 gpu=2"))
	if got := f.Place(t.Context(), Request{Workload: fleettest.Workload("cpu=1 gpu=2")}).Members[0].Node; got != "common0" {
		t.Errorf("placed on %s", got)
	}
}

func TestASmallJobLeavesTheLargeMemoryMachineAlone(t *testing.T) {
	f := fleetWith(fleettest.Node("a", "2x cpu=16 memory=1Ti", ""), fleettest.Node("b", "2x cpu=16 memory=64Gi", ""))
	if got := f.Place(t.Context(), Request{Workload: fleettest.Workload("cpu=2 memory=1Gi")}).Members[0].Node; got != "b" {
		t.Errorf("placed on %s", got)
	}
}
