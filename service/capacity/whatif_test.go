package capacity_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func TestHiddenWorkHasNoSayInWhereVisibleWorkGoes(t *testing.T) {
	f := place.New(nil)
	f.Put(fleettest.Node("lost", "cpu=8 memory=8Gi", "rack=a"))
	for namespace, priority := range map[string]int32{"own": 0, "other": 9} {
		w := fleettest.Workload("cpu=4")
		w.Priority = priority
		f.Add(f.Place(t.Context(), place.Request{Workload: w, Owner: fleet.Key{Namespace: namespace}}).Members...)
	}
	f.Put(fleettest.Node("spare", "cpu=4 memory=8Gi", "rack=b"))
	whatIf := capacity.WhatIf{Without: new(fleettest.Selector("rack=a"))}
	all, err := whatIf.Apply(t.Context(), f.Snapshot())
	if err != nil || len(all.Displaced) != 2 || all.Displaced[1].Owner.Namespace != "own" || all.Displaced[1].NoFit == nil {
		t.Fatalf("seeing all: got %+v, %v, want the higher priority to take the one place", all, err)
	}
	whatIf.Visible = func(namespace string) bool { return namespace == "own" }
	own, err := whatIf.Apply(t.Context(), f.Snapshot())
	if err != nil || len(own.Displaced) != 1 || own.Displaced[0].NoFit != nil || len(own.Warnings) != 1 {
		t.Errorf("seeing one namespace: got %+v, %v, want its work placed, and a warning", own, err)
	}
}
