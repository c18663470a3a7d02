package place

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func TestRefusalCountsCausesAndNamesTheNearestMiss(t *testing.T) {
	f := fleetWith(
		busyNode("full-1", "", "cpu=2 gpu=7"), busyNode("full-2", "", "cpu=2 gpu=6"), busyNode("scattered", "", "2x cpu=9 gpu=2"),
		busyNode("close", "", "2x cpu=9 gpu=1"), withTaint(busyNode("tainted", ""), fleet.NoSchedule))
	n := f.Place(t.Context(), Request{Workload: fleettest.Workload("cpu=4 gpu=4 single-numa-node")}).NoFit
	want := []CauseCount{
		{Cause: fleet.CauseAlignment, Resource: fleettest.GPU, Nodes: 2}, {Cause: fleet.CauseInsufficient, Resource: fleettest.GPU, Nodes: 2},
		{Cause: fleet.CauseTaint, Nodes: 1},
	}
	if !slices.Equal(n.Causes, want) {
		t.Errorf("causes are %v, want %v", n.Causes, want)
	}
	if r := n.Nearest.Refusal; n.Nearest.Node != "close" || r.Need != 4*fleet.Whole || r.Free != 3*fleet.Whole {
		t.Errorf("nearest is %s with %+v, want close with 3 of 4", n.Nearest.Node, r)
	}
	if !strings.HasPrefix(n.Message, "0 of 5 nodes fit: 2 unable to align nvidia.com/gpu, 2 short of nvidia.com/gpu, 1 tainted; nearest is close: ") {
		t.Errorf("the message is %q", n.Message)
	}
}

func TestTheNearestMissNamesTheResourceThatItIsCountedUnder(t *testing.T) {
	f := fleetWith(busyNode("a", "", "cpu=2 gpu=8"))
	cpus := f.Node("a").Free(fleet.ResourceCPU) / fleet.Whole
	n := f.Place(t.Context(), Request{Workload: fleettest.Workload(fmt.Sprintf("cpu=%d gpu=2", cpus+1))}).NoFit
	message := n.Nearest.Refusal.Message
	if n.Causes[0].Resource != fleettest.GPU || !strings.Contains(message, "CPUs") || !strings.Contains(message, "it also needs 2 nvidia.com/gpu") {
		t.Errorf("counted as %v, and explained as %q", n.Causes, message)
	}
}

func TestPlaceKeepsToTheListedNodes(t *testing.T) {
	f := fleetWith(busyNode("a", "", "cpu=8"), busyNode("b", ""))
	w := fleettest.Workload("cpu=1")
	if got := f.Place(t.Context(), Request{Workload: w, Nodes: []string{"gone", "b"}}).Members[0].Node; got != "b" {
		t.Errorf("placed on %s", got)
	}
	if n := f.Place(t.Context(), Request{Workload: w, Nodes: []string{"gone"}}).NoFit; n == nil || !strings.Contains(n.Message, "listed") {
		t.Errorf("with no listed node in the fleet, got %v", n)
	}
}

func TestACancelledSearchGivesUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	request := Request{Workload: fleettest.Workload("cpu=1"), Nodes: []string{"a"}}
	if n := fleetWith(busyNode("a", "")).Place(ctx, request).NoFit; n == nil || !n.GaveUp {
		t.Errorf("got %+v, want a search that gave up", n)
	}
}

func TestAMissingTopologyKeyIsWarnedOf(t *testing.T) {
	w := fleettest.Workload("cpu=1")
	w.Groups[0].PodRules.AntiAffinity = termOn("rack", "app=web")
	warnings := fleetWith(busyNode("a", "rack=r1"), busyNode("b", "")).Place(t.Context(), Request{Workload: w}).Warnings
	if len(warnings) != 1 || !strings.Contains(warnings[0], `"rack" is missing on 1 of 2 nodes`) {
		t.Errorf("the warnings are %q", warnings)
	}
}

func TestNamespaceSelectorsFollowNamespaceLabels(t *testing.T) {
	f := fleetWith(busyNode("a", "rack=r1", "cpu=1 app=db"))
	w := fleettest.Workload("cpu=1")
	w.Namespace = "other"
	w.Groups[0].PodRules.Affinity = []fleet.PodTerm{
		{TopologyKey: "rack", Selector: fleettest.Selector("app=db"), NamespaceSelector: fleettest.Selector("team=data")},
	}
	for _, team := range []string{"web", "data", "web"} {
		f.SetNamespace(fleet.DefaultNamespace, map[string]string{"team": team})
		if fits := f.Place(t.Context(), Request{Workload: w}).NoFit == nil; fits != (team == "data") {
			t.Errorf("with team=%s, fits is %t", team, fits)
		}
	}
}
