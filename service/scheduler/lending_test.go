package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/quota"
)

func ordinarySpec(r *rand.Rand) string {
	one := func(options ...string) string { return fleettest.OneOf(r, options...) }
	return fmt.Sprintf("%dx %s memory=%dGi %s priority=%d", 1+r.IntN(2), one("cpu=4500m", "cpu=9500m", "cpu=2", "cpu=6", "cpu=2 ways=2", "cpu=10 ways=3"),
		1+r.IntN(30), one("", "", "gpu=1", "align=single-numa-node"), r.IntN(3))
}

func lendingCall(r *rand.Rand) string {
	one := func(options ...string) string { return fleettest.OneOf(r, options...) }
	name := fmt.Sprint("batch", r.IntN(12))
	switch r.IntN(6) {
	case 0:
		return "release " + name
	case 1, 2:
		return fmt.Sprintf("measure %s | cpu=%d memory=%dGi; cpu=%d memory=%dGi", one("a1", "a2", "b1"), r.IntN(8), r.IntN(30), r.IntN(8), r.IntN(30))
	}
	return fmt.Sprintf("reserve %s | reclaimable %dx cpu=%d memory=%dGi priority=%d %s",
		name, 1+r.IntN(2), 1+r.IntN(10), 1+r.IntN(40), r.IntN(3), one("", "", "align=single-numa-node"))
}

// Two ledgers get the same ordinary calls, and one of them reclaimable work and measurements besides.
func TestOrdinaryWorkNeverSeesWhatIsLent(t *testing.T) {
	var evictions, ways int
	for seed := range 5 {
		r, plain, lending := fleettest.Rand(seed), ledgertest.New(t), ledgertest.New(t)
		for _, rig := range []*ledgertest.Rig{plain, lending} {
			rig.Run("node a1 a2 | 2x cpu=16 threads=2 l3=8 ways=11 classes=6 memory=64Gi gpu=2\nnode b1 | | kubelet")
		}
		for range 60 {
			borrowing := lendingCall(r)
			_, _ = lending.Call(borrowing) // Many are refused.
			spec, name := ordinarySpec(r), fmt.Sprint("job", r.IntN(10))
			call := fleettest.OneOf(r, "release "+name, "reserve "+name+" | "+spec, "reserve "+name+" | "+spec, "place | "+spec+" | preempt")
			want, got := ordinaryView(t, plain, call, spec), ordinaryView(t, lending, call, spec)
			if got != want {
				t.Fatalf("seed %d, after %s, then %s:\ngot  %s\nwant %s", seed, borrowing, call, got, want)
			}
			snapshot := ledgertest.Must(lending.Snapshot(t.Context()))
			evictions += checkPressure(t, snapshot)
			ways += checkWays(t, snapshot)
			if t.Failed() {
				t.Fatalf("that was seed %d, after %s, then %s", seed, borrowing, call)
			}
		}
	}
	if min(evictions, ways) < 100 {
		t.Errorf("%d evictions and %d grants of ways were checked, which is too few to prove much", evictions, ways)
	}
}

// ordinaryView makes a call, and spells its answer, the slots and repacking plan for a workload, and all that ordinary work holds.
func ordinaryView(t *testing.T, rig *ledgertest.Rig, call, spec string) string {
	answer, err := rig.Call(call)
	snapshot := ledgertest.Must(rig.Snapshot(t.Context()))
	slots := ledgertest.Must(capacity.NewAnalyzer().Slots(t.Context(), snapshot.Snapshot, capacity.Query{Workload: ledgertest.Job("", spec)}))
	view := fmt.Sprint(answer, ledger.ReasonOf(err), slots.Slots)
	if slots.Now == 0 {
		plan := ledgertest.Must(capacity.NewAnalyzer().Repack(t.Context(), snapshot.Snapshot, ledgertest.Job("", spec), quota.Account{}, capacity.Goal{}))
		for _, move := range plan.Moves {
			view += fmt.Sprint(" move ", move.From.Owner, move.To.Node, move.To.CPUs)
		}
	}
	for r := range snapshot.Reservations() {
		for _, m := range r.Members {
			if !r.Workload.Reclaimable() {
				view += fmt.Sprint(" ", r.Name, m.Node, m.CPUs, m.Booked, m.Devices, m.CacheWays, r.Eviction)
			}
		}
	}
	return view
}

// checkPressure checks that those who may stay fit, and that nobody is evicted without a node that has lent too much.
func checkPressure(t *testing.T, snapshot *ledger.Snapshot) (evictions int) {
	for _, n := range snapshot.Nodes {
		staying := slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool { return snapshot.Reservation(m.Owner).Eviction != nil })
		if n.WithMembers(staying, n.MemoryGroups).Overdrawn() {
			t.Errorf("%s has lent too much even without those who are evicted", n.Name)
		}
		if shared := int64(n.Machine.Online.Difference(n.Used.CPUs).Len()) * fleet.Whole; n.Lendable(fleet.ResourceCPU) > shared {
			t.Errorf("%s lends exclusive CPUs", n.Name)
		}
		lending := capacity.LendingOf(n)
		var lendable, lent fleet.Resources
		for _, socket := range lending.Sockets {
			lendable, lent = lendable.Plus(socket.Lendable), lent.Plus(socket.Lent)
		}
		if !slices.Equal(lendable, lending.Lendable) || !slices.Equal(lent, lending.Lent) {
			t.Errorf("the sockets of %s do not add up: %+v", n.Name, lending)
		}
	}
	for r := range snapshot.Evicted() {
		evictions++
		if !slices.ContainsFunc(r.Members, func(m *fleet.Member) bool { return snapshot.Snapshot.Node(m.Node).Overdrawn() }) {
			t.Errorf("%s is evicted, although its nodes can lend all that they have", r.Name)
		}
	}
	return evictions
}

// checkWays checks that members have the ways that they asked for, in a row, to themselves, in just the caches that they run on.
func checkWays(t *testing.T, snapshot *ledger.Snapshot) (grants int) {
	for _, n := range snapshot.Nodes {
		for _, group := range n.Machine.L3Groups {
			cache, _ := n.Machine.CacheControl.Cache(group.ID)
			taken := cache.SharedWays(n.HeldWays(group.ID))
			for _, m := range n.Members {
				ways, want := m.HeldWays(group.ID), m.Shape().CacheWays*min(1, m.CPUs.Overlap(group.CPUs))
				if ways.HighestRun(want) != ways || ways.Len() != want || ways&taken != 0 {
					t.Errorf("%s has the ways %s of L3 %d, where it wants %d and %s are taken", m.Owner, ways, group.ID, want, taken)
				}
				taken |= ways
				grants += min(1, want)
			}
		}
	}
	return grants
}

func TestAYoungMemberOfAnOldReservationLendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig := ledgertest.New(t)
		rig.Run("node a1\nreserve service | cpu=9500m\nmeasure a1 | cpu=1")
		time.Sleep(20 * time.Second)
		rig.Run("resize service | count=2\nmeasure a1 | cpu=1 | window=10s\nshow a1 lendable => 20.55")
		time.Sleep(20 * time.Second)
		rig.Run("measure a1 | cpu=1 | window=10s\nshow a1 lendable => 29.1")
	})
}

func TestAfterARestartASilentAgentsNodeLendsOnlyWhatIsUnreserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig := ledgertest.New(t)
		rig.Run("node a1 | | interval=10s\nreserve service | cpu=19500m\nmeasure a1 | cpu=1\nreserve batch | reclaimable cpu=20\nrestart")
		time.Sleep(29 * time.Second)
		rig.Run("evicted =>")
		time.Sleep(2 * time.Second)
		rig.Run("evicted => batch pressure")
	})
}

func TestOnlyReclaimableWorkMovesForReclaimableWork(t *testing.T) {
	for spec, wantMoves := range map[string]int{"cpu=10": 0, "reclaimable cpu=10": 1} {
		rig := ledgertest.New(t)
		rig.Run("node a1 a2\nreserve one | " + spec + " | nodes=a1\nreserve two | " + spec + " | nodes=a2")
		snapshot := ledgertest.Must(rig.Snapshot(t.Context()))
		plan := ledgertest.Must(capacity.NewAnalyzer().Repack(t.Context(), snapshot.Snapshot, ledgertest.Job("", "reclaimable cpu=30"), quota.Account{}, capacity.Goal{}))
		ledgertest.Equal(t, "moves of "+spec, len(plan.Moves), wantMoves)
	}
}
