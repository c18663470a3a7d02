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

func TestRelocateAGangThatLosesANode(t *testing.T) {
	for _, tc := range []struct{ name, spare, want string }{
		{"a spare in its rack takes the one member", "a3 b1 b2", "a3"},
		{"otherwise the whole gang moves", "b1 b2", "whole b1 b2"},
		{"half a rack is no place", "b1 c1", "no fit"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := place.New(nil)
			for name := range strings.FieldsSeq("a1 a2 " + tc.spare) {
				f.Put(fleettest.Node(name, "cpu=4 memory=8Gi gpu=1", "rack="+name[:1]))
			}
			request := place.Request{Workload: fleettest.Workload("2x cpu=1 gpu=1", "rack"), Owner: fleet.Key{Name: "gang"}, Nodes: []string{"a1", "a2"}}
			f.Add(f.Place(t.Context(), request).Members...)
			moves, after := capacity.Relocate(t.Context(), f.Snapshot(), func(n *fleet.NodeState) bool { return n.Name == "a1" })
			var got []string
			if moves[0].NoFit != nil {
				got = append(got, "no fit")
			}
			if moves[0].Whole {
				got = append(got, "whole")
			}
			for _, m := range moves[0].To {
				got = append(got, m.Node)
			}
			if strings.Join(got, " ") != tc.want || (len(after.Node("a2").Members) == 0) != moves[0].Whole {
				t.Errorf("got %q with %d members left on a2, want %q", got, len(after.Node("a2").Members), tc.want)
			}
		})
	}
}

func TestADaemonSetsPodGoesWithItsNode(t *testing.T) {
	f := place.New(nil)
	f.Put(fleettest.Node("n1", "cpu=4 memory=8Gi", ""))
	w := fleettest.Workload("cpu=1")
	w.Groups[0].NodeRules.Required = []fleet.NodeTerm{{Names: []fleet.Requirement{{Operator: fleet.OpIn, Values: []string{"n1"}}}}}
	f.Add(f.Place(t.Context(), place.Request{Workload: w}).Members...)
	moves, _ := capacity.Relocate(t.Context(), f.Snapshot(), func(*fleet.NodeState) bool { return true })
	if !moves[0].Pinned || moves[0].NoFit != nil {
		t.Errorf("got %+v, want it pinned", moves[0])
	}
}

func TestACopyOfABusyImportedNodeIsEmptyAndReady(t *testing.T) {
	cpus := func(n int64) fleet.Resources {
		return fleet.Resources{{Resource: fleet.ResourceCPU, Value: n * fleet.Whole}}
	}
	cluster := &fleet.ClusterNode{
		Allocatable: cpus(8), MaxPods: 10, Unschedulable: true, Taints: []fleet.Taint{fleet.NotReadyTaint, {Key: "gpu", Effect: fleet.NoSchedule}},
		Zones: &fleet.Zones{Policy: fleet.TopologySingleNUMANode, List: []fleet.Zone{{Allocatable: cpus(8), Available: cpus(1)}}},
	}
	n, err := capacity.AsNew(fleet.Layers{Name: "n", Cluster: cluster}.Merge(), nil)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(n.Cordoned, n.Taints, n.Zones.List[0].Available, cluster.Zones.List[0].Available)
	if want := fmt.Sprint(false, cluster.Taints[1:], cpus(8), cpus(1)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
