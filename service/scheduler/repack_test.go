package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func smallJob(r *rand.Rand) string {
	one := func(options ...string) string { return fleettest.OneOf(r, options...) }
	return fmt.Sprintf("%s cpu=%s memory=%dGi %s %s", one("1x", "1x", "2x"), one("2", "4", "6", "1500m"), 1+r.IntN(24),
		one("", "gpu=1", "gpu=1", "gpu=500m"), one("", "align=single-numa-node"))
}

// Other work takes whatever room it can between the moves, and owners answer in any order, by moving or through a successor.
func TestAnAppliedPlanOpensItsRoomWhateverElseArrives(t *testing.T) {
	const slots, parallel = 2, 2
	moves := 0
	for seed := range 16 {
		r, rig := fleettest.Rand(seed), ledgertest.New(t)
		rig.Run("node a1 a2 a3 a4 a5")
		specs := map[string]string{}
		reserve := func(name, spec string) error {
			specs[name] = spec
			return ledgertest.ErrorOf(rig.Call("reserve " + name + " | " + spec))
		}
		for i := range 30 {
			_ = reserve(fmt.Sprint("job", i), smallJob(r)) // Many are refused.
		}
		for i := range 30 {
			if r.IntN(2) == 0 {
				_, _ = rig.Call(fmt.Sprint("release job", i))
			}
		}
		wanted := fleettest.OneOf(r, "cpu=30 gpu=4 memory=100Gi", "cpu=16 gpu=2 memory=60Gi align=single-numa-node", "2x cpu=14 gpu=2 memory=50Gi")
		if planned := ledgertest.Must(rig.Call(fmt.Sprintf("apply | %s | slots=%d parallel=%d", wanted, slots, parallel))); planned == "nothing" {
			continue
		}
		for step := 0; ; step++ {
			_ = reserve(fmt.Sprint("thief", step), smallJob(r)+" app=thief")
			now := ledgertest.Must(rig.Snapshot(t.Context()))
			plan, asked := now.Repacks()[0], slices.Collect(now.Evicted())
			if plan.State == fleet.RepackKeeping {
				break
			}
			if len(asked) == 0 || len(asked) > parallel {
				t.Fatalf("seed %d: %d are asked to move, and the plan says: %s", seed, len(asked), plan.Text())
			}
			moving := fleettest.OneOf(r, asked...)
			if len(moving.Members) == 1 && r.IntN(3) == 0 {
				rig.Run("release " + moving.Name)
				_ = reserve(fmt.Sprint("rival", step), specs[moving.Name]+" app=rival")
				rig.OK(reserve(moving.Name, specs[moving.Name]))
			} else {
				rig.Run("resize " + moving.Name + " | evicted")
			}
			for _, to := range moving.Eviction.To {
				moves++
				got := ledgertest.Must(rig.GetReservation(t.Context(), ledgertest.Ref(moving.Name))).Member(fleet.RankOf(to))
				ledgertest.Equal(t, fmt.Sprint("seed ", seed, ", the node of ", moving.Name), got.Node, to.Node)
			}
			if r.IntN(8) == 0 {
				rig.Restart()
			}
		}
		for i := range slots {
			if err := reserve(fmt.Sprint("wanted", i), wanted); err != nil {
				t.Fatalf("seed %d: slot %d: %v", seed, i, err)
			}
		}
		ledgertest.Equal(t, "the plan's state", ledgertest.Must(rig.Snapshot(t.Context())).Repacks()[0].State, fleet.RepackDone)
		rig.Run("verify =>")
	}
	if moves < 15 {
		t.Errorf("only %d moves were made, which is too few to prove much", moves)
	}
}

// The successor of a pod with a GPU can only start on a node whose agent chooses or observes.
func TestAPlanFailsWhenAPodsDestinationIsNoLongerObserved(t *testing.T) {
	for _, meanwhile := range []string{"evicted", "restart", "checkpoint"} {
		t.Run(meanwhile, func(t *testing.T) {
			rig := ledgertest.New(t)
			rig.Run("node a1 a2\nreserve big | cpu=20 | nodes=a1")
			for _, name := range []string{"a1", "a2"} {
				rig.OK(rig.Write(t.Context(), ledgertest.Alice, func(txn *ledger.Txn) error {
					return ledgertest.ErrorOf(txn.SetClusterLayer(name, &fleet.ClusterNode{Manager: fleet.ManagerKubernetes}, journal.CauseSynced))
				}))
			}
			pod := pods.Pod{Key: ledgertest.Key("web"), UID: "u1", Workload: ledgertest.Job("", "cpu=7500m gpu=1"), Node: "a2", Steered: true}
			rig.OK(rig.SyncPods(t.Context(), ledgertest.Alice, []pods.Pod{pod}))
			rig.Run("apply | cpu=32 => web>a1")
			rig.Run(meanwhile)
			rig.Run(`plans => moving asked
				node a1 | | kubelet
				plans => failed PLACE_LOST dropped`)
		})
	}
}
