package fit_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func TestManyMembersAtOnceEqualOneAtATime(t *testing.T) {
	for seed := range 100 {
		r := fleettest.Rand(seed)
		n := fleettest.Churn(r, fleettest.Node("n", fleettest.RandomMachine(r), ""), 20)
		some, oneByOne := n.Members[:r.IntN(len(n.Members)+1)], n
		for _, m := range some {
			oneByOne = fit.Remove(oneByOne, m)
		}
		atOnce := fit.Remove(n, some...)
		if !slices.Equal(atOnce.Members, oneByOne.Members) || !cmp.Equal(atOnce.Used, oneByOne.Used, cmpopts.EquateEmpty()) {
			t.Fatalf("seed %d: removing at once leaves %+v, want %+v", seed, atOnce.Used, oneByOne.Used)
		}
		if back := fit.Add(atOnce, some...); len(back.Members) != len(n.Members) || !cmp.Equal(back.Used, n.Used, cmpopts.EquateEmpty()) {
			t.Fatalf("seed %d: adding them again gives %+v, want %+v", seed, back.Used, n.Used)
		}
	}
}
