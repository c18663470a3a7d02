package demo_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func TestMachineTypesAreValidNodes(t *testing.T) {
	for _, kind := range demo.MachineTypes() {
		machine, err := fleet.NewMachine(kind.Hardware())
		if err != nil {
			t.Fatalf("%s: %v", kind.Name, err)
		}
		n := fleettest.State(fleet.Layers{Name: "n", Report: &fleet.Report{Machine: machine, Kubelet: kind.KubeletConfig(fleet.TopologyRestricted)}})
		if len(machine.Sockets) != kind.Sockets || machine.HomedCells() != machine.AllCells() || n.Supply.CPUs.Len() != len(machine.CPUs)-2 {
			t.Errorf("%s: %d sockets hold cells %b of %b, with CPUs %s", kind.Name, len(machine.Sockets), machine.HomedCells(), machine.AllCells(), n.Supply.CPUs)
		}
	}
}

// The demo's point is a job that cannot start though the GPUs are free, however long it runs.
func TestBigJobKeepsWaitingAndMovesWouldHelp(t *testing.T) {
	ctx, l := t.Context(), ledgertest.New(t).Backend
	host := &fleet.Report{Machine: fleettest.Machine("cpu=64 memory=512Gi")}
	if _, _, err := l.ReportNode(ctx, ledger.Caller{}, "real", host); err != nil {
		t.Fatal(err)
	}
	d, err := demo.Start(ctx, l, 1)
	if err != nil {
		t.Fatal(err)
	}
	big := fleettest.Workload("gpu=4 cpu=32 memory=192Gi single-numa-node")
	for step := range 260 {
		if step%20 == 0 {
			snap, err := l.Snapshot(ctx)
			if err != nil {
				t.Fatal(err)
			}
			analyzer := capacity.NewAnalyzer()
			plan, err := analyzer.Repack(ctx, snap.Snapshot, big, snap.Account(big.Namespace), capacity.Goal{Slots: 3})
			free := analyzer.FleetUse(snap.Snapshot).Total.Get(demo.ResourceGPU).Free / fleet.Whole
			if err != nil || plan.Before != 0 || !plan.Complete || free < 16 {
				t.Errorf("step %d: with %d GPUs free the plan is %+v (%v)", step, free, plan, err)
			}
			for _, n := range snap.Nodes {
				if synthetic := strings.HasPrefix(n.Name, "demo-") && n.Labels["synthetic"] == "true"; !synthetic && (n.Name != "real" || len(n.Members) > 0) {
					t.Errorf("step %d: %s is not labelled as synthetic, and has %d members", step, n.Name, len(n.Members))
				}
			}
		}
		if err := d.Step(ctx); err != nil {
			t.Fatalf("step %d: %v", step, err)
		}
	}
}

func TestAStillDemoDoesNotChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ledgertest.New(t).Backend
		d, err := demo.Start(t.Context(), l, 1)
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = d.Run(t.Context(), 0) }()
		revisionAfter := func(wait time.Duration) int64 {
			time.Sleep(wait)
			snap, err := l.Snapshot(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return snap.Revision
		}
		// The silent node goes stale in the first minute.
		if early, late := revisionAfter(time.Minute), revisionAfter(10*time.Minute); early != late {
			t.Errorf("the revision went from %d to %d", early, late)
		}
	})
}

func TestEveryRoundOnThePoolShowsTheLineAtWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ledgertest.New(t).Backend
		d := ledgertest.Must(demo.Start(t.Context(), l, 1))
		// Each job's states are listed as they change.
		seen := map[string][]string{}
		for range 119 {
			synctest.Wait()
			snap := ledgertest.Must(l.Snapshot(t.Context()))
			for _, job := range []string{"foundation/llm-pretrain", "students/homework-1", "speech/transcribe", "vision/augment"} {
				namespace, name, _ := strings.Cut(job, "/")
				var state string
				switch r := snap.Reservation(fleet.Key{Namespace: namespace, Name: name}); {
				case r == nil:
					state = "gone"
				case r.Eviction != nil:
					state = string(r.Eviction.Reason)
				case l.Line().StandingOf(r).Earmark != nil:
					state = "earmarked"
				default:
					state = string(r.State)
				}
				seen[job] = slices.Compact(append(seen[job], state))
			}
			time.Sleep(3 * time.Second)
			if err := d.Step(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		for job, round := range map[string][]string{
			"foundation/llm-pretrain": {"earmarked", "active"}, "students/homework-1": {"active", "gone"},
			"speech/transcribe": {"earmarked", "active"}, "vision/augment": {"reclaimed", "gone"},
		} {
			if want := slices.Repeat(round, 2); !slices.Equal(seen[job], want) {
				t.Errorf("%s was %v, want %v", job, seen[job], want)
			}
		}
	})
}
