package ledger

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

func TestUnchangedReportsWriteNothing(t *testing.T) {
	r := newRig(t, Options{})
	build := func() *fleet.Report {
		n := kubeletReport(twoSockets, "rack=a")
		n.Interval, n.BootID = time.Hour, "boot"
		return n
	}
	revision := r.report("a1", build())
	r.restart()
	r.disk.setTap(func(store.Batch, func() error) error { return errors.New("nothing should be written") })
	again, changed, err := r.ReportNode(r.ctx, alice, "a1", build())
	r.ok(err)
	equal(t, "the second report", fmt.Sprint(again, changed), fmt.Sprint(revision, false))
	equal(t, "report needed", must(r.Heartbeat(r.ctx, alice, "a1", "boot")), false)
	equal(t, "report needed after a reboot", must(r.Heartbeat(r.ctx, alice, "a1", "other")), true)
	equal(t, "report needed of a stranger", must(r.Heartbeat(r.ctx, alice, "b1", "boot")), true)
}

func TestIdenticalHardwareIsShared(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1", "a2")
	r.restart()
	r.nodes("a3")
	r.report("b1", report("cpu=4 memory=8Gi", ""))
	equal(t, "one machine in memory", r.node("a1").Machine == r.node("a2").Machine && r.node("a1").Machine == r.node("a3").Machine, true)
	equal(t, "machines stored", r.count(tableCurrent, byte(stored.Kind_KIND_HARDWARE)), 2)
}

func TestStaleNodeDegradesAndFreesNothing(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	from := r.reserve("job", "cpu=4").Revision
	chatty := report(twoSockets, "rack=a")
	chatty.Interval = 20 * time.Millisecond
	r.report("a1", chatty)
	r.eventually("staleness", func() bool { return r.node("a1").Status.Stale })
	r.restart()
	equal(t, "marks", fmt.Sprint(fleet.ReasonTexts(r.get("job").Members[0].Degraded, nil)), "[its node is stale]")
	r.refused(errorOf(r.try("next", "cpu=4")), ReasonNoFit)

	must(r.Heartbeat(r.ctx, alice, "a1", ""))
	want := "modified a1 reported, modified a1 stale, modified job degraded, modified a1 recovered, modified job recovered"
	if got := r.story(from); !strings.HasPrefix(got, want) {
		t.Errorf("events: got %q, want %q", got, want)
	}
}

func TestLostDeviceDegradesItsHolder(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	r.reserve("cpus", "cpu=2")
	r.reserve("gpus", "cpu=2 gpu=4")
	r.report("a1", report("2x cpu=16 threads=2 memory=64Gi gpu=1", ""))
	equal(t, "degraded", fmt.Sprint(r.get("cpus").Degraded(), r.get("gpus").Degraded()), "false true")
	r.nodes("a1")
	equal(t, "degraded after repair", r.get("gpus").Degraded(), false)

	gpu := []fleet.DeviceRef{{Resource: fleettest.GPU, ID: "gpu0"}}
	r.update("a1", NodeUpdate{SetUnhealthy: gpu})
	equal(t, "degraded by the operator's mark", r.get("gpus").Degraded(), true)
	r.update("a1", NodeUpdate{RemoveUnhealthy: gpu})
	equal(t, "degraded without it", r.get("gpus").Degraded(), false)
	r.invalid(errorOf(r.UpdateNode(r.ctx, alice, "a1", NodeUpdate{SetUnhealthy: []fleet.DeviceRef{{Resource: fleettest.GPU, ID: "gpu9"}}})), "setUnhealthy")
}

func TestNoExecuteMarksAfterTolerationSeconds(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.nodes("a1")
	for name, seconds := range map[string]*int64{"brief": new(int64(1)), "patient": new(int64(3600)), "forever": nil} {
		g := group("cpu=2")
		g.Tolerations = []*pb.Toleration{{Key: "drain", Operator: "Exists", Effect: "NoExecute", TolerationSeconds: seconds}}
		r.reserve(name, "cpu=2", func(ask *ReserveRequest) {
			ask.Workload = must(convert.Workload("", &pb.Workload{Groups: []*pb.Group{g}}))
		})
	}
	r.reserve("intolerant", "cpu=2")
	marked := func() string {
		return fmt.Sprint(r.get("intolerant").Degraded(), r.get("brief").Degraded(), r.get("patient").Degraded(), r.get("forever").Degraded())
	}
	drain := []fleet.Taint{{Key: "drain", Effect: fleet.NoExecute}}
	start := time.Now()
	r.update("a1", NodeUpdate{SetTaints: drain})
	equal(t, "marked at once", r.get("intolerant").Degraded(), true)
	r.eventually("the toleration ends", func() bool { return marked() == "true true false false" })
	equal(t, "marked too early", time.Since(start) < time.Second, false)
	r.restart()
	r.update("a1", NodeUpdate{SetLabels: map[string]string{"looked": "again"}})
	equal(t, "marks after a restart", marked(), "true true false false")
	r.update("a1", NodeUpdate{RemoveTaints: drain})
	equal(t, "marks without the taint", marked(), "false false false false")
}

func TestLayers(t *testing.T) {
	r := newRig(t, Options{})
	r.report("a1", report(twoSockets, "rack=a kind=gpu"))
	cluster := func(cordoned bool, taints ...fleet.Taint) {
		r.ok(r.SetClusterNode(r.ctx, alice, "a1", &fleet.ClusterNode{Labels: fleettest.Labels("rack=b zone=z"), Unschedulable: cordoned, Taints: taints}))
	}
	cluster(false)
	update := NodeUpdate{SetLabels: fleettest.Labels("zone=y"), RemoveLabels: []string{"kind"}, Cordoned: new(true)}
	revision := r.update("a1", update).Revision
	equal(t, "revision after the same update", r.update("a1", update).Revision, revision)
	r.report("a1", report(twoSockets, "rack=c kind=cpu"))
	r.restart()
	equal(t, "merged", fmt.Sprint(r.node("a1").Labels, r.node("a1").Cordoned), "map[rack:b zone:y] true")
	r.refused(errorOf(r.UpdateNode(r.ctx, alice, "a1", NodeUpdate{IfRevision: &revision})), ReasonGuardMismatch)

	taint := fleet.Taint{Key: "repair", Effect: fleet.NoSchedule}
	r.update("a1", NodeUpdate{SetTaints: []fleet.Taint{taint}})
	r.update("a1", NodeUpdate{RemoveTaints: []fleet.Taint{{Key: "repair"}}, Cordoned: new(false)})
	cluster(true, taint)
	equal(t, "what the cluster says later", fmt.Sprint(r.node("a1").Cordoned, r.node("a1").Taints), "true [repair:NoSchedule]")
	n := r.update("a1", NodeUpdate{RemoveTaints: []fleet.Taint{{Key: "repair"}}, Cordoned: new(false)})
	equal(t, "overruled", fmt.Sprint(n.Cordoned, n.Taints), "false []")
}

func TestForcedDeleteKeepsMembers(t *testing.T) {
	r := newRig(t, Options{})
	r.report("a1", kubeletReport(twoSockets, ""))
	r.reserve("stays", "cpu=4")
	groups := r.node("a1").MemoryGroups
	r.reserve("goes", "cpu=4")
	r.refused(errorOf(r.DeleteNode(r.ctx, alice, "a1", false)), ReasonNodeInUse)
	must(r.DeleteNode(r.ctx, alice, "a1", true))
	r.refused(errorOf(r.DeleteNode(r.ctx, alice, "a1", true)), ReasonNotFound)
	r.restart()
	equal(t, "degraded", r.get("stays").Degraded(), true)
	r.release("goes")

	r.report("a1", kubeletReport(twoSockets, ""))
	equal(t, "degraded once the node is back", r.get("stays").Degraded(), false)
	equal(t, "CPUs held", r.node("a1").Used.CPUs.Len(), 4)
	equal(t, "memory groups", len(groups) > 0 && sameGroups(r.node("a1").MemoryGroups, groups), true)
}

func TestForeignUseWithholdsADevice(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	seen := Observation{Node: "a1", Foreign: []fleet.ForeignUse{{DeviceRef: fleet.DeviceRef{Resource: fleettest.GPU, ID: "gpu0"}, User: "bob", PID: 7}}}
	r.ok(lastOf(r.ReportAllocations(r.ctx, alice, seen)))
	revision := r.revision()
	r.restart()
	r.ok(lastOf(r.ReportAllocations(r.ctx, alice, seen)))
	equal(t, "revision after the same observation", r.revision(), revision)
	r.refused(errorOf(r.try("all", "gpu=4 cpu=1")), ReasonNoFit)
	seen.BootID = "other"
	r.refused(lastOf(r.ReportAllocations(r.ctx, alice, seen)), ReasonGuardMismatch)
}
