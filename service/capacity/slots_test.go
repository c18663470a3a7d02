package capacity_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/quota"
)

func TestExactCountIsTrue(t *testing.T) {
	const seeds = 1500
	var exact, fragmented int
	for seed := range seeds {
		r := fleettest.Rand(seed)
		f, spec := randomFleet(r), fleettest.RandomShape(r)
		w := fleettest.Workload(spec)
		count := slotsOf(t, f, w)
		if count.Now > count.ByTotals {
			t.Fatalf("seed %d, %s: %d slots, but only %d by totals", seed, spec, count.Now, count.ByTotals)
		}
		if !count.Exact {
			continue
		}
		exact++
		fragmented += min(1, count.Fragmented())
		if granted := reserveAll(f, w); granted != count.Now {
			t.Fatalf("seed %d, %s: counted exactly %d, but %d were granted", seed, spec, count.Now, granted)
		}
	}
	if exact < seeds*2/3 || fragmented < seeds/10 {
		t.Errorf("of %d counts only %d were exact and %d fragmented, which proves little", seeds, exact, fragmented)
	}
}

func TestSlots(t *testing.T) {
	f := fleetOf(split("a", "rack=r1"), split("b", "rack=r1"), node("c", "rack=r2"), node("d", "", "0:"+fourGPUs))
	for _, tc := range []struct{ name, workload, by, want string }{
		{"alignment costs slots", fourGPUs, "node", "3/5 exact: a=0/1 b=0/1 c=2/2 d=1/1"},
		{"without alignment totals hold", "cpu=4 gpu=4", "node", "5/5 exact: a=1/1 b=1/1 c=2/2 d=1/1"},
		{"by label", fourGPUs, "rack", "3/5 exact: (none)=1/1 r1=0/2 r2=2/2"},
		{"by socket", fourGPUs + " on=rack=r1", "socket", "0/2 exact: a/0=0/0 a/1=0/0 a/any=0/1 b/0=0/0 b/1=0/0 b/any=0/1"},
		{"a copy across sockets", "cpu=4 gpu=8", "socket", "1/1 exact: a/0=0/0 a/1=0/0 b/0=0/0 b/1=0/0 c/0=0/0 c/1=0/0 c/any=1/1 d/0=0/0 d/1=0/0"},
		{"storage that no node limits", "2x cpu=16 ephemeral-storage=10Gi on=rack=r2", "node", "2/2 simulated: c=2/2"},
		{"a host port", "cpu=1 port=80 on=rack=r1", "node", "2/2 exact: a=1/1 b=1/1"},
		{"tiny shared CPU", "cpu=1m burstable on=rack=r2", "node", "64000/64000 exact: c=64000/64000"},
		{"what is not counted is not fragmented", "cpu=10m single-numa-node on=rack=r2", "node", "1024/1024 simulated: c=1024/1024"},
		{"a gang is simulated", "2x cpu=4 gpu=4 on=rack=r1", "rack", "1/1 simulated: r1=1/1"},
		{"a gang on several nodes", "2x cpu=4 gpu=4 on=rack=r1", "node", "1/1 simulated: a=0/0 b=0/0 (several)=1/0"},
		{"no gang is exactly none", "4x " + fourGPUs, "rack", "0/1 exact: (none)=0/0 r1=0/0 r2=0/0"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := slotsOf(t, f, fleettest.Workload(tc.workload))
			got := fmt.Sprintf("%d/%d %s: %s", c.Now, c.ByTotals, map[bool]string{true: "exact", false: "simulated"}[c.Exact], describeDomains(c.By(tc.by)))
			if got != tc.want {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
			if c.Exact != (c.Caveat == capacity.NoCaveat) {
				t.Errorf("exact is %v with the caveat %q", c.Exact, c.Caveat)
			}
		})
	}
}

func TestQuotaCapsSlotsByWhatCopiesHold(t *testing.T) {
	hardware := fleettest.Hardware("cpu=32 threads=2 memory=64Gi gpu=4")
	for i := range hardware.Devices {
		hardware.Devices[i].Attributes = map[string]string{fleet.AttributeMemory: fmt.Sprint(80 << 30)}
	}
	machine, err := fleet.NewMachine(hardware)
	if err != nil {
		t.Fatal(err)
	}
	snap := fleetOf(fleettest.NodeOf("n", machine, "")).Snapshot()
	account := quota.Account{Quota: &fleet.Quota{Hard: map[string]int64{"cpu": 8 * fleet.Whole, fleettest.GPU: fleet.Whole}}}
	for spec, want := range map[string]int{"cpu=1": 8, "cpu=1 whole-cores": 4, "6x min=2 cpu=1": 2, "cpu=1 gpu-memory=40Gi": 2} {
		count, err := capacity.NewAnalyzer().Slots(t.Context(), snap, capacity.Query{Workload: fleettest.Workload(spec), Quota: account})
		if err != nil || count.Now != want || count.InFleet <= want {
			t.Errorf("%s: got %+v (%v), want %d slots and more in the fleet", spec, count, err, want)
		}
	}
}

func TestSlotsRespectOthersAntiAffinity(t *testing.T) {
	loner := node("a", "rack=r1", "cpu=1")
	loner.Members[0].Spec().PodRules.AntiAffinity = []fleet.PodTerm{{
		TopologyKey: "rack", Selector: fleettest.Selector("app=web"), Namespaces: []string{fleet.DefaultNamespace},
	}}
	f := fleetOf(loner, node("b", "rack=r1"), node("c", "rack=r2"))
	for spec, want := range map[string]int{fourGPUs + " app=web": 2, fourGPUs + " app=db": 6} {
		if count := slotsOf(t, f, fleettest.Workload(spec)); count.Now != want || !count.Exact {
			t.Errorf("%s: got %d (exact %v), want exactly %d", spec, count.Now, count.Exact, want)
		}
	}
}

func TestAnalyzerFollowsChanges(t *testing.T) {
	a, r := capacity.NewAnalyzer(), fleettest.Rand(1)
	f, w := randomFleet(r), fleettest.Workload("cpu=2 memory=1Gi single-numa-node")
	for step := range 200 {
		name := fmt.Sprint("n", r.IntN(5))
		switch n := f.Node(name); {
		case n == nil:
			f.Put(fleettest.Node(name, fleettest.RandomMachine(r), ""))
		case r.IntN(6) == 0:
			f.Delete(name)
		default:
			f.Put(fleettest.Churn(r, n, 2))
			f.Learn(fleettest.Workload(fleettest.RandomShape(r)))
		}
		kept, err := a.Slots(t.Context(), f.Snapshot(), capacity.Query{Workload: w})
		if fresh := slotsOf(t, f, w); err != nil || kept.Slots != fresh.Slots {
			t.Fatalf("step %d: remembered %v (%v), fresh %v", step, kept, err, fresh.Slots)
		}
		if kept, fresh := a.FleetUse(f.Snapshot()).Total, capacity.NewAnalyzer().FleetUse(f.Snapshot()).Total; fmt.Sprint(kept) != fmt.Sprint(fresh) {
			t.Fatalf("step %d: remembered %v, fresh %v", step, kept, fresh)
		}
	}
}

func TestSlotsStopWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, spec := range []string{oneGPU, "2x " + oneGPU} {
		_, err := capacity.NewAnalyzer().Slots(ctx, fleetOf(node("a", "")).Snapshot(), capacity.Query{Workload: fleettest.Workload(spec)})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v, want the context's error", spec, err)
		}
	}
}
