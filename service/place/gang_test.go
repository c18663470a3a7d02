package place_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

var smallMachine = fleettest.Machine("cpu=8 memory=64Gi")

// racks builds a fleet from "a1=2 b1=3": so many nodes of 8 CPUs in each rack,
// named a1-0, a1-1 and so on. A rack's first letter is its zone.
func racks(spec string) *place.Fleet {
	f := place.New([]string{"zone", "rack"})
	for word := range strings.FieldsSeq(spec) {
		rack, count, _ := strings.Cut(word, "=")
		for i := range must(strconv.Atoi(count)) {
			name := fmt.Sprint(rack, "-", i)
			f.Put(fleettest.NodeOf(name, smallMachine, fmt.Sprintf("host=%s rack=%s zone=%s", name, rack, rack[:1])))
		}
	}
	return f
}

func ask(f *place.Fleet, w *fleet.Workload) place.Answer {
	return f.Place(context.Background(), place.Request{Workload: w})
}

func grant(t testing.TB, f *place.Fleet, name string, w *fleet.Workload) []*fleet.Member {
	t.Helper()
	answer := f.Place(context.Background(), place.Request{Workload: w, Owner: fleet.Key{Namespace: "ns", Name: name}})
	if answer.NoFit != nil {
		t.Fatalf("%s: %v", name, answer.NoFit)
	}
	for _, m := range answer.Members {
		f.Add(m)
	}
	return answer.Members
}

// byRack lists runs of members in rank order, as "a1*2 b1", or the first sentence of the refusal.
func byRack(members []*fleet.Member, noFit *place.NoFit) string {
	if noFit != nil {
		first, _, _ := strings.Cut(noFit.Message, ". ")
		return first
	}
	var runs []string
	for start, i := 0, 1; i <= len(members); i++ {
		if rack := members[start].Node[:2]; i == len(members) || members[i].Node[:2] != rack || members[i].Group != members[start].Group {
			runs, start = append(runs, strings.TrimSuffix(fmt.Sprint(rack, "*", i-start), "*1")), i
		}
	}
	return strings.Join(runs, " ")
}

func TestGangDomains(t *testing.T) {
	for _, tc := range []struct{ name, racks, workload, within, want string }{
		{"the tightest rack wins", "a1=4 a2=2 a3=3", "2x cpu=8", "rack", "a2*2"},
		{"ties break by name", "a2=2 a1=2", "2x cpu=8", "rack", "a1*2"},
		{"one member takes the tightest too", "a1=2 a2=1", "cpu=8", "rack", "a2"},
		{"a gang never splits", "a1=3 a2=6", "8x cpu=8", "rack", "needs 8 nodes in one rack; a2 has 6"},
		{"members that share nodes", "a1=1 a2=2", "5x cpu=4", "rack", "needs 5 members in one rack; a2 has room for 4"},
		{"no room anywhere", "a1=1", "2x cpu=9", "rack", "needs 2 members in one rack; a1 has room for 0"},
		{"an unknown label", "a1=2", "2x cpu=8", "row", "needs 2 members in one row; no node has the label row"},
		{"any label serves", "a1=2", "2x cpu=4", "host", "a1*2"},
		{"preferred takes one rack if it can", "a1=1 a2=3 a3=4", "3x cpu=8", "rack?", "a2*3"},
		{"or else the fewest, the last one tightest", "a1=1 a2=2 a3=3 a4=4", "6x cpu=8", "rack?", "a2*2 a4*4"},
		{"the fewest racks lie in one zone if they can", "a1=5 b1=3 b2=3", "6x cpu=8", "rack?", "b1*3 b2*3"},
		{"a preferred rack picks the zone", "a1=2 a2=2 b1=5", "4x cpu=8", "zone rack?", "b1*4"},
		{"fewest racks pick the zone", "a1=2 a2=2 a3=2 b1=4 b2=4", "6x cpu=8", "zone rack?", "b1*4 b2*2"},
		{"two preferred levels", "a1=3 b1=2 b2=2", "4x cpu=8", "rack? zone?", "b1*2 b2*2"},
		{"preferred does not make room", "a1=1 a2=1", "3x cpu=8", "rack?", "2 of 3 members fit; for the next, 0 of 2 nodes fit"},
		{"slices", "a1=3 a2=1 a3=5", "6x cpu=8 slices=2@rack", "", "a1*2 a3*4"},
		{"slices in one zone", "a1=3 a2=3 b1=2 b2=4", "6x cpu=8 slices=2@rack", "zone", "b1*2 b2*4"},
		{"slices in the fewest racks", "a1=2 a2=2 a3=5", "4x cpu=8 slices=2@rack", "rack?", "a3*4"},
		{"the last slice may be short", "a1=1 a2=4 a3=5", "9x cpu=8 slices=4@rack", "", "a2*4 a3*4 a1"},
		{"and must fit too", "a1=5 a2=5", "10x cpu=8 slices=4@rack", "", "needs 2 nodes in one rack for each slice; after 8 members, the best is a1, which has 1"},
		{"minCount need not fill a slice", "a1=3 a2=1", "8x min=3 cpu=8 slices=4@rack", "", "a1*3"},
		{"slices refuse", "a1=5 a2=3", "8x cpu=8 slices=4@rack", "", "needs 4 nodes in one rack for each slice; after 4 members, the best is a2, which has 3"},
		{"each group has its rack", "a1=3 a2=2 b1=4", "2x cpu=8 within=rack; 3x cpu=8 within=rack", "zone", "a2*2 a1*3"},
		{"a group refuses", "a1=2 a2=2", "cpu=1; 3x cpu=8 within=rack", "", "needs 3 nodes for group 1 in one rack; a1 has 2"},
		{"groups add up", "a1=3", "2x cpu=8; 2x cpu=7", "rack", "needs 4 members in one rack; a1 has room for 3"},
		{"minCount takes as many as fit", "a1=3 a2=5", "8x min=2 cpu=8", "rack", "a2*5"},
		{"minCount without domains", "a1=3", "8x min=2 cpu=8", "", "a1*3"},
		{"minCount keeps slices whole", "a1=3 a2=3", "8x min=2 cpu=8 slices=2@rack", "", "a1*2 a2*2"},
		{"minCount leaves room for the other group", "a1=4", "4x min=1 cpu=8; 2x cpu=8", "", "a1*2 a1*2"},
		{"minCount refuses", "a1=3", "8x min=4 cpu=8", "rack", "needs 4 nodes in one rack; a1 has 3"},
		{"best fit alone would fail", "a1=2", "2x cpu=4; cpu=2; 2x cpu=3", "", "a1*2 a1 a1*2"},
		{"only backtracking finds it", "a1=2", "cpu=4; 2x cpu=3; 3x cpu=2", "", "a1 a1*2 a1*3"},
		{"no members", "a1=1", "0x cpu=1", "rack", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			answer := ask(racks(tc.racks), fleettest.Workload(tc.workload, strings.Fields(tc.within)...))
			if got := byRack(answer.Members, answer.NoFit); got != tc.want && !strings.HasPrefix(got, tc.want+": ") {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
			if answer.NoFit != nil && answer.NoFit.GaveUp {
				t.Error("the search gave up")
			}
		})
	}
}

func TestGangRefusalIsData(t *testing.T) {
	n := ask(racks("a1=3 a2=6"), fleettest.Workload("8x cpu=8", "rack")).NoFit
	got := fmt.Sprint(*n.Domain, n.Wanted, n.Fitting, n.Causes)
	if want := "{rack a2 8 6} 8 6 [{INSUFFICIENT cpu 6} {DOMAIN  3}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func ownTerm(key string) []fleet.PodTerm {
	return []fleet.PodTerm{{TopologyKey: key, Selector: fleettest.Selector("app=a"), Namespaces: []string{fleet.DefaultNamespace}, NamespaceSelector: fleet.Selector{Nothing: true}}}
}

func ownSpread(key string) []fleet.Spread {
	return []fleet.Spread{{TopologyKey: key, Selector: fleettest.Selector("app=a"), MaxSkew: 1, Required: true}}
}

func TestMembersCountForEachOther(t *testing.T) {
	for _, tc := range []struct {
		name, racks, workload string
		rules                 fleet.PodRules
		want                  string
	}{
		{"apart", "a1=2 a2=2", "2x app=a cpu=1", fleet.PodRules{AntiAffinity: ownTerm("rack")}, "a1 a2"},
		{"too few racks is no giving up", "a1=90 a2=90", "3x app=a cpu=1", fleet.PodRules{AntiAffinity: ownTerm("rack")}, "2 of 3 members fit"},
		{"together where all fit", "a1=20 a2=40", "30x app=a cpu=8", fleet.PodRules{Affinity: ownTerm("rack")}, "a2*30"},
		{"near a later group", "a1=1 a2=2", "cpu=8; app=a cpu=8", fleet.PodRules{Affinity: ownTerm("rack")}, "a2 a2"},
		{"spread", "a1=4 b1=4", "4x app=a cpu=1", fleet.PodRules{Spread: ownSpread("zone")}, "a1*2 b1*2"},
		{"spread on separate hosts", "a1=90 b1=9", "30x app=a cpu=1", fleet.PodRules{Spread: ownSpread("zone"), AntiAffinity: ownTerm("host")}, "19 of 30 members fit"},
	} {
		w := fleettest.Workload(tc.workload)
		w.Groups[0].PodRules = tc.rules
		answer := ask(racks(tc.racks), w)
		if got, _, _ := strings.Cut(byRack(answer.Members, answer.NoFit), ";"); got != tc.want || answer.NoFit != nil && answer.NoFit.GaveUp {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestGroupsThatMustBeNearEachOther(t *testing.T) {
	for _, tc := range []struct {
		name, racks, workload string
		// affinity is each group's topology key and selector, or empty.
		affinity [][2]string
		want     string
	}{
		{"all in the one zone that has room", "a1=5 b1=5 c1=6", "12x cpu=2 app=a; 6x cpu=4 app=a", [][2]string{{"zone", "app=a"}, {"zone", "app=a"}}, "c1*12 c1*6"},
		{"or refused as a domain", "a1=5 b1=4", "12x cpu=2 app=a; 6x cpu=4 app=a", [][2]string{{"zone", "app=a"}, {"zone", "app=a"}}, "needs 18 members in one zone; a has room for 16"},
		{"a lone leader goes where its followers fit", "a1=2 a2=9", "cpu=1 app=a; 8x cpu=8", [][2]string{{}, {"rack", "app=a"}}, "a2 a2*8"},
		{"two of three groups", "a1=2 a2=4", "2x cpu=8 app=a; 2x cpu=8 app=a; 2x cpu=8", [][2]string{{"rack", "app=a"}, {"rack", "app=a"}, {}}, "a2*2 a2*2 a1*2"},
		{"workers leave room for helpers", "a1=600", "600x cpu=2 app=a; 600x cpu=2", [][2]string{{}, {"host", "app=a"}}, "a1*600 a1*600"},
		{"helpers of helpers", "a1=40", "40x cpu=4 app=a; 40x cpu=2 app=b; 40x cpu=2", [][2]string{{}, {"host", "app=a"}, {"host", "app=b"}}, "a1*40 a1*40 a1*40"},
	} {
		w := fleettest.Workload(tc.workload)
		for group, near := range tc.affinity {
			if near[0] != "" {
				w.Groups[group].PodRules.Affinity = []fleet.PodTerm{term(near[0], near[1])}
			}
		}
		answer := ask(racks(tc.racks), w)
		if got := byRack(answer.Members, answer.NoFit); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestOwnPreferencesOutrankTightness(t *testing.T) {
	w := fleettest.Workload("2x cpu=8", "rack")
	w.Groups[0].NodeRules.Preferred = []fleet.WeightedNodeTerm{{NodeTerm: fleet.NodeTerm{Labels: fleettest.Selector("zone=b")}, Weight: 1}}
	if got := byRack(ask(racks("a1=2 b1=4 b2=3"), w).Members, nil); got != "b2*2" {
		t.Errorf("got %s", got)
	}
}

func TestGivingUpIsNotRefusing(t *testing.T) {
	// Every member takes over a third of a node, which no sum shows.
	f := place.New(nil)
	for i := range 30 {
		f.Put(fleettest.TotalsNode(fmt.Sprint("n", i), fmt.Sprintf("cpu=100 memory=%dGi", 100+i), ""))
	}
	w := fleettest.Workload("20x cpu=70; 15x cpu=40; 15x cpu=31")
	if n := ask(f, w).NoFit; n == nil || !n.GaveUp {
		t.Errorf("got %+v", n)
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for _, w := range []*fleet.Workload{w, fleettest.Workload("4x min=2 cpu=8 slices=2@rack", "zone?")} {
		if n := racks("a1=4").Place(ctx, place.Request{Workload: w}).NoFit; n == nil || !n.GaveUp {
			t.Errorf("after cancelling: got %+v", n)
		}
	}
}

// busyFleet has nodes of 8 GPUs in racks of 40, about 70% full.
func busyFleet(nodes int) *place.Fleet {
	r, f := fleettest.Rand(1), place.New([]string{"zone", "rack"})
	m := fleettest.Machine("2x cpu=64 threads=2 l3=16 memory=512Gi gpu=4")
	var kinds []*fleet.Workload
	for _, spec := range []string{"cpu=6 memory=32Gi gpu=1", "cpu=16 memory=64Gi gpu=2", "cpu=9 memory=20Gi gpu=1", "cpu=2500m memory=8Gi"} {
		kinds = append(kinds, fleettest.Workload(spec))
	}
	for i := range nodes {
		n := fleettest.NodeOf(fmt.Sprint("n", i), m, fmt.Sprintf("rack=r%d zone=z%d", i/40, i/40%3))
		for j := range 2 + r.IntN(9) {
			if member, refusal := fleettest.Member(n, fmt.Sprint(i, "-", j), fleettest.OneOf(r, kinds...)); refusal == nil {
				n = fit.Add(n, member)
			}
		}
		f.Put(n)
	}
	for _, w := range kinds {
		f.Learn(w)
	}
	return f
}

func BenchmarkGang(b *testing.B) {
	f := busyFleet(5000)
	const member = " cpu=8 memory=32Gi gpu=1 single-numa-node"
	for _, tc := range [][2]string{{"1x", ""}, {"8x", ""}, {"8x", "rack"}, {"1024x slices=8@rack", ""}, {"1024x slices=8@rack", "zone"}, {"1024x", "rack?"}, {"1024x", "rack"}} {
		w := fleettest.Workload(tc[0]+member, tc[1])
		b.Run(strings.Join(slices.DeleteFunc(tc[:], func(s string) bool { return s == "" }), " in "), func(b *testing.B) {
			for b.Loop() {
				ask(f, w)
			}
		})
	}
}

func BenchmarkVictims(b *testing.B) {
	f := busyFleet(5000)
	for _, tc := range [][2]string{{"8x", "rack"}, {"256x slices=8@rack", "zone"}, {"1024x", ""}} {
		w := fleettest.Workload(tc[0]+" priority=1 cpu=64 gpu=8", tc[1])
		b.Run(strings.TrimSuffix(tc[0]+" in "+tc[1], " in "), func(b *testing.B) {
			for b.Loop() {
				victims, answer := f.Victims(context.Background(), place.Request{Workload: w})
				if len(victims) == 0 || len(answer.Warnings) > 0 {
					b.Error(len(victims), answer.NoFit, answer.Warnings)
				}
			}
		})
	}
}

func BenchmarkElasticGroups(b *testing.B) {
	f, m := place.New(nil), fleettest.Machine("2x cpu=32 threads=2 memory=256Gi gpu=4")
	for i := range 1000 {
		f.Put(fleettest.NodeOf(fmt.Sprint("n", i), m, fmt.Sprint("rack=r", i/8)))
	}
	var groups []string
	for i := range 8 {
		groups = append(groups, fmt.Sprintf("2000x min=1 cpu=%d memory=1Gi gpu=1", 8+i))
	}
	w := fleettest.Workload(strings.Join(groups, ";"))
	for b.Loop() {
		b.ReportMetric(float64(len(ask(f, w).Members)), "members")
	}
}

func BenchmarkManyMembersOnOneNode(b *testing.B) {
	f, w := racks("a1=4"), fleettest.Workload("12000x cpu=1m memory=1Mi")
	b.ReportAllocs()
	for b.Loop() {
		ask(f, w)
	}
}

// BenchmarkConflict is a large gang whose plan has lost a few nodes.
func BenchmarkConflict(b *testing.B) {
	f, w := busyFleet(5000), fleettest.Workload("1024x slices=8@rack cpu=8 memory=32Gi gpu=1 single-numa-node", "zone")
	answer := ask(f, w)
	b.Run("recheck unchanged", func(b *testing.B) {
		for b.Loop() {
			f.Recheck(answer)
		}
	})
	b.Run("replan", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			answer := ask(f, w)
			lost := f.Node(answer.Members[500].Node)
			f.Delete(lost.Name)
			b.StartTimer()
			f.Replan(b.Context(), answer)
			f.Put(lost)
		}
	})
}
