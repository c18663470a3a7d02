package place_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func victimNames(f *place.Fleet, w *fleet.Workload) (names []string) {
	victims, _ := f.Victims(context.Background(), place.Request{Workload: w})
	for _, key := range victims {
		names = append(names, key.Name)
	}
	return names
}

func TestVictims(t *testing.T) {
	for _, tc := range []struct {
		name, racks string
		tenants     []string // Named t0, t1 and so on.
		workload    string
		within      string
		rules       fleet.PodRules
		want        string
	}{
		{name: "none where it fits", racks: "a1=2", tenants: []string{"cpu=8"}, workload: "cpu=8"},
		{name: "only lower priority", racks: "a1=2", tenants: []string{"cpu=8 priority=5", "cpu=8 priority=9"}, workload: "cpu=8"},
		{name: "none where nothing helps", racks: "a1=1", tenants: []string{"cpu=8"}, workload: "cpu=9"},
		{name: "the lowest priority", racks: "a1=2", tenants: []string{"cpu=8 priority=2", "cpu=8 priority=1"}, workload: "cpu=8", want: "t1"},
		{name: "Burstable before Guaranteed", racks: "a1=2", tenants: []string{"cpu=8", "cpu=8 burstable priority=1"}, workload: "cpu=8", want: "t1"},
		{name: "BestEffort before Burstable", racks: "a1=2", tenants: []string{"burstable cpu=1 port=80", "burstable port=80"}, workload: "cpu=1 port=80", want: "t1"},
		{name: "the node with the fewest", racks: "a1=2", tenants: []string{"cpu=4", "cpu=4", "cpu=8"}, workload: "cpu=8", want: "t2"},
		{name: "no more than needed", racks: "a1=1", tenants: []string{"cpu=1", "cpu=4", "cpu=3"}, workload: "cpu=4", want: "t1"},
		{name: "one member rather than a gang", racks: "a1=3", tenants: []string{"2x cpu=8", "cpu=8"}, workload: "cpu=8", want: "t1"},
		{name: "a gang goes whole, at its best class", racks: "a1=3", tenants: []string{"burstable cpu=8; cpu=8", "cpu=8 priority=1"}, workload: "2x cpu=8", want: "t0"},
		{name: "in one rack", racks: "a1=2 a2=2", tenants: []string{"cpu=8 on=rack=a1", "cpu=8 on=rack=a1 priority=9", "2x cpu=8 on=rack=a2"}, workload: "2x cpu=8", within: "rack", want: "t2"},
		{name: "anti-affinity reaches other nodes", racks: "a1=3", tenants: []string{"cpu=8", "cpu=8 app=a"}, workload: "cpu=8",
			rules: fleet.PodRules{AntiAffinity: ownTerm("rack")}, want: "t1"},
		{name: "affinity spares its partner", racks: "a1=2", tenants: []string{"cpu=8 app=a", "cpu=8 priority=1"}, workload: "cpu=8",
			rules: fleet.PodRules{Affinity: ownTerm("rack")}, want: "t1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f, w := racks(tc.racks), fleettest.Workload(tc.workload+" priority=5", tc.within)
			w.Groups[0].PodRules = tc.rules
			for i, spec := range tc.tenants {
				grant(t, f, fmt.Sprint("t", i), fleettest.Workload(spec))
			}
			if got := strings.Join(victimNames(f, w), " "); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestVictimsAreEnoughAndMinimal(t *testing.T) {
	preempted := 0
	for seed := range 400 {
		r := fleettest.Rand(seed)
		nodes := smallFleet(r)
		f, tenants := fleetOf(nodes), map[string][]*fleet.Member{}
		var lower []string
		for i := range 10 {
			w := fleettest.Workload(fmt.Sprintf("%dx cpu=%d priority=%d %s", 1+r.IntN(2), 1+r.IntN(3), -r.IntN(4), fleettest.OneOf(r, "", "burstable", "app=a")))
			if name := fmt.Sprint("t", i); ask(f, w).NoFit == nil {
				if tenants[name] = grant(t, f, name, w); w.Priority < 0 {
					lower = append(lower, name)
				}
			}
		}
		w, before := smallGang(r), f.Snapshot()
		fitsWithout := func(names []string) bool {
			fork := before.Fork()
			for _, name := range names {
				for _, m := range tenants[name] {
					fork.Remove(m)
				}
			}
			return ask(fork, w).NoFit == nil
		}
		victims := victimNames(f, w)
		if !slices.Equal(before.Nodes, f.Snapshot().Nodes) {
			t.Fatalf("seed %d: the fleet has changed", seed)
		}
		if possible := !fitsWithout(nil) && fitsWithout(lower); possible != (len(victims) > 0) || possible && !fitsWithout(victims) {
			t.Fatalf("seed %d: victims %q, while evicting %q helps: %t", seed, victims, lower, possible)
		}
		for i, name := range victims {
			if !slices.Contains(lower, name) || fitsWithout(slices.Delete(slices.Clone(victims), i, i+1)) {
				t.Fatalf("seed %d: %s of %q should have been spared", seed, name, victims)
			}
		}
		preempted += min(1, len(victims))
	}
	if preempted < 50 {
		t.Errorf("only %d cases had victims", preempted)
	}
}
