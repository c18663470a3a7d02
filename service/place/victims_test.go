package place_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

var victimCases = flag.Int("victims", 300, "how many seeds to compare victims with their twin on")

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
		{name: "priority before QoS", racks: "a1=2", tenants: []string{"cpu=8 burstable priority=1", "cpu=8"}, workload: "cpu=8", want: "t1"},
		{name: "QoS breaks a tie", racks: "a1=2", tenants: []string{"cpu=8", "cpu=8 burstable"}, workload: "cpu=8", want: "t1"},
		{name: "much low work before a little high", racks: "a1=2", tenants: []string{"cpu=1 priority=1", "cpu=8"}, workload: "cpu=8", want: "t1"},
		{name: "the rack that loses least", racks: "a1=2 a2=2", tenants: []string{"cpu=8", "cpu=8", "cpu=8"}, workload: "2x cpu=8", within: "rack", want: "t2"},
		{name: "the slices that lose least", racks: "a1=2 a2=2 a3=2", tenants: []string{"2x cpu=8 on=rack=a1", "cpu=8 on=rack=a2", "cpu=2 on=rack=a3"}, workload: "4x cpu=8 slices=2@rack", want: "t1 t2"},
		{name: "BestEffort before Burstable", racks: "a1=2", tenants: []string{"burstable cpu=1 port=80", "burstable port=80"}, workload: "cpu=1 port=80", want: "t1"},
		{name: "the node with the fewest", racks: "a1=2", tenants: []string{"cpu=4", "cpu=4", "cpu=8"}, workload: "cpu=8", want: "t2"},
		{name: "no more than needed", racks: "a1=1", tenants: []string{"cpu=1", "cpu=4", "cpu=3"}, workload: "cpu=4", want: "t1"},
		{name: "one member rather than a gang", racks: "a1=3", tenants: []string{"2x cpu=8", "cpu=8"}, workload: "cpu=8", want: "t1"},
		{name: "a gang goes whole", racks: "a1=3", tenants: []string{"burstable cpu=8; cpu=8", "cpu=8 priority=1"}, workload: "2x cpu=8", want: "t0"},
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

// lossOf is the twin of the cost of some victims: the CPUs lost at each priority, the highest first.
func lossOf(victims [][]*fleet.Member) []int64 {
	loss := make([]int64, 4)
	for _, m := range slices.Concat(victims...) {
		loss[-m.Workload.Priority] += m.Shape().Peak.Get(fleet.ResourceCPU)
	}
	return loss
}

// The twin tries every set of reservations, with and without a quota that is nearly used up.
func TestVictimsAreTheCheapestSetThatIsEnough(t *testing.T) {
	preempted, dearer := 0, 0
	for seed := range *victimCases {
		r := fleettest.Rand(seed)
		f, lower := fleetOf(smallFleet(r)), map[string][]*fleet.Member{}
		for i := range 8 {
			w := fleettest.Workload(fmt.Sprintf("%dx cpu=%d priority=%d %s", 1+r.IntN(2), 1+r.IntN(4), -r.IntN(4), fleettest.OneOf(r, "", "burstable", "app=a")))
			w.Namespace = fleettest.OneOf(r, w.Namespace, w.Namespace, "other")
			if name := fmt.Sprint("t", i); ask(f, w).NoFit == nil {
				if members := grant(t, f, name, w); w.Priority < 0 {
					lower[name] = members
				}
			}
		}
		request, before := place.Request{Workload: smallGang(r)}, f.Snapshot()
		if r.IntN(3) == 0 {
			request.Limit = map[string]int64{fleet.ResourceCPU: int64(r.IntN(8)) * fleet.Whole}
		}
		fitsWithout := func(victims [][]*fleet.Member) bool {
			without := request
			without.Without, without.Limit = slices.Concat(victims...), maps.Clone(request.Limit)
			for _, m := range without.Without {
				if without.Limit != nil && m.Workload.Namespace == fleet.DefaultNamespace {
					without.Limit[fleet.ResourceCPU] += m.Shape().Peak.Get(fleet.ResourceCPU)
				}
			}
			return f.Place(t.Context(), without).NoFit == nil
		}
		if request.Workload.Size() > 6 || fitsWithout(nil) {
			continue
		}
		keys, _ := f.Victims(t.Context(), request)
		if !slices.Equal(before.Nodes, f.Snapshot().Nodes) {
			t.Fatalf("seed %d: the fleet has changed", seed)
		}
		var victims [][]*fleet.Member
		for _, key := range keys {
			victims = append(victims, lower[key.Name])
		}
		all := slices.Collect(maps.Values(lower))
		if possible := fitsWithout(all); possible != (len(victims) > 0) || possible && !fitsWithout(victims) {
			t.Fatalf("seed %d: the victims are %v, and evicting all helps: %t", seed, keys, possible)
		}
		for i := range victims {
			if fitsWithout(slices.Delete(slices.Clone(victims), i, i+1)) {
				t.Fatalf("seed %d: %s of %v should have been spared", seed, keys[i], keys)
			}
		}
		preempted += min(1, len(victims))
		for subset := range 1 << len(all) {
			var other [][]*fleet.Member
			for i := range all {
				if subset>>i&1 == 1 {
					other = append(other, all[i])
				}
			}
			if slices.Compare(lossOf(other), lossOf(victims)) < 0 && fitsWithout(other) {
				t.Errorf("seed %d: %v lose %v, but %v would do", seed, keys, lossOf(victims), lossOf(other))
				dearer++
				break
			}
		}
	}
	t.Logf("%d cases had victims, and in %d they were not the cheapest", preempted, dearer)
	if preempted < 40 {
		t.Errorf("only %d cases had victims", preempted)
	}
}

func TestWhoMayBeEvicted(t *testing.T) {
	f, w := racks("a1=2"), fleettest.Workload("cpu=8 priority=5")
	grant(t, f, "low", fleettest.Workload("cpu=8"))
	grant(t, f, "borrower", fleettest.Workload("cpu=8 priority=9"))
	borrows := func(key fleet.Key, _ *fleet.Workload) bool { return key.Name == "borrower" }
	if victims, _ := f.Victims(t.Context(), place.Request{Workload: w, MayEvict: borrows}); len(victims) != 1 || victims[0].Name != "borrower" {
		t.Errorf("under the caller's own rule, got %v", victims)
	}
	w.NeverPreempts = true
	if victims, answer := f.Victims(t.Context(), place.Request{Workload: w}); victims != nil || len(answer.Warnings) != 1 {
		t.Errorf("for a workload that never preempts, got %v and warnings %q", victims, answer.Warnings)
	}
}

// Which zone an imported pod is in is not reported, so the victims must make room wherever they are.
func TestVictimsOnANodeWithZones(t *testing.T) {
	for _, tc := range []struct {
		name            string
		pods, available []int
		want            int
	}{
		{"each pod fills a zone", []int{8, 8}, []int{0, 0}, 1},
		{"two halves may be in different zones", []int{4, 4, 4, 4}, []int{0, 0}, 3},
		{"the amounts tell where each is", []int{5, 2, 4}, []int{3, 2}, 1},
		{"a pod that spans zones", []int{12}, []int{0, 4}, 1},
	} {
		cpus := func(n int) fleet.Resources { return fleettest.Resources(fmt.Sprint("cpu=", n)) }
		zones := &fleet.Zones{Policy: fleet.TopologySingleNUMANode}
		for i, available := range tc.available {
			zones.List = append(zones.List, fleet.Zone{NUMA: i, Capacity: cpus(8), Allocatable: cpus(8), Available: cpus(available)})
		}
		n := fleettest.State(fleet.Layers{Name: "n", Cluster: &fleet.ClusterNode{Allocatable: fleettest.Resources("cpu=16 memory=64Gi"), MaxPods: 9, Zones: zones}})
		for i, size := range tc.pods {
			w := fleettest.Workload(fmt.Sprint("cpu=", size))
			n = fit.Add(n, &fleet.Member{Owner: fleet.Key{Name: fmt.Sprint(i)}, Workload: w, Node: "n", Allocation: fit.Observed(n, w.Groups[0].Shape, nil)})
		}
		if got := victimNames(fleetOf([]*fleet.NodeState{n}), fleettest.Workload("cpu=8 priority=1")); len(got) != tc.want {
			t.Errorf("%s: got victims %q, want %d", tc.name, got, tc.want)
		}
	}
}

// On a fleet too large to try every set, the one cheap rack must still be found.
func TestTheCheapestOfManyRacks(t *testing.T) {
	var spec string
	for rack := range 60 {
		spec += fmt.Sprintf("r%d=4 ", rack)
	}
	f := racks(spec)
	for _, n := range f.Snapshot().Nodes {
		if n.Name != "r37-2" {
			f.Put(fleettest.Fill(n, "2x cpu=4"))
		}
	}
	for _, w := range []*fleet.Workload{fleettest.Workload("4x cpu=8 priority=1", "rack"), fleettest.Workload("4x cpu=8 priority=1 slices=4@rack")} {
		if got := victimNames(f, w); len(got) != 6 || !strings.HasPrefix(got[0], "r37-") {
			t.Errorf("%s: got %q", w.Encoded, got)
		}
	}
}
