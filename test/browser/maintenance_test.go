//go:build e2e

package browser

import (
	"fmt"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

func (b *tab) drain(reason string, nodes ...string) {
	b.t.Helper()
	b.ok(b.server.Client.DrainNode(b.ctx, &pb.DrainNodeRequest{Name: nodes[0], OtherNodes: nodes[1:], Reason: reason}))
}

// applyPlan opens two 4-GPU slots in the demo.
func (b *tab) applyPlan() *fleet.Repack {
	b.t.Helper()
	w, err := convert.Workload("research", &pb.Workload{Groups: []*pb.Group{{Alignment: "single-numa-node", Resources: map[string]string{demo.ResourceGPU: "4", "cpu": "32"}}}})
	b.must(err)
	answer, err := b.server.Backend().ApplyRepack(b.ctx, ledger.Caller{Name: "operator"}, capacity.NewAnalyzer(), scheduler.RepackRequest{Workload: w, Goal: capacity.Goal{Slots: 2}})
	b.must(err)
	return answer.Repack
}

func TestADrainIsFollowedUntilItsNodesAreEmpty(t *testing.T) {
	b := newTab(t)
	for _, name := range []string{"n1", "n2", "n3", "n4"} {
		b.report(name, asBuilt)
	}
	b.reserveGroup("gang", &pb.Group{Count: new(int32(2)), Spares: 1, Resources: map[string]string{demo.ResourceGPU: "8"}})
	b.open("/reservations/default/gang")
	b.see("2 × 8 GPUs, with 1 spare", "2 members and 1 spare on 3 nodes", "spare 0")

	b.drain("new <PDU>", "n2", "n4")
	b.seeIn("[data-key=eviction]", "being drained", "1 of 3 members: #1")
	b.open("/nodes/n1")
	b.seeIn(".owners", "gang #0", "!Asked to leave")
	b.open("/map")
	b.seeIn(".nodes a[href$=n2]", "draining")
	b.seeIn(".nodes a[href$=n4]", "drained")
	b.click(".nodes a[href$=n2]")
	b.seeIn(".owners", "Asked to leave: drained")
	b.seeIn("[data-key=drain]", "new <PDU>", "1 member yet to leave")
	b.click("[data-key=drain] a")
	b.seeIn("[data-key=Drains]", "new <PDU>", "Draining", "1 of 2 nodes empty")
	b.ok(b.server.Client.Resize(b.ctx, &pb.ResizeRequest{Name: "gang", ReplaceEvicted: true}))
	b.seeIn("[data-key=Drains]", "2 of 2 nodes empty", "Drained")
}

func TestAnAppliedPlanShowsEachMoveAndTheRoomThatItKeeps(t *testing.T) {
	b := newDemoTab(t)
	plan := b.applyPlan()
	b.open("/maintenance")
	b.seeIn("[data-key=Drains]", "GPU firmware upgrade", "Drain planned", "In 3 days")
	b.seeIn(".applied", "Moving", "0 of 2 moves are made", "Asked to move", plan.Moves[0].From.Owner.String(), plan.Moves[0].To.Node)
	for i, move := range plan.Moves {
		b.ok(b.server.Client.Resize(b.ctx, &pb.ResizeRequest{Namespace: move.From.Owner.Namespace, Name: move.From.Owner.Name, ReplaceEvicted: true}))
		b.seeIn(fmt.Sprintf(".applied tbody tr:nth-child(%d)", i+1), "Moved")
	}
	b.seeIn(".applied", "Keeping", "The room is open")
	b.click(`.applied a[href^="/map"]`)
	b.click(".nodes a.earmarked")
	b.seeIn(".notice.waits", "Earmarked by the plan "+plan.Name())
	b.await(`document.querySelectorAll(".device.earmarked").length >= 4`)
}

const draCluster = `
{apiVersion: v1, kind: Node, metadata: {name: %[1]s}, status: {allocatable: {cpu: 128, memory: 512Gi, pods: 10}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}, spec: {}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %[1]s}, spec: {driver: gpu.nvidia.com, nodeName: %[1]s,
  pool: {name: %[1]s, generation: 1, resourceSliceCount: 1}, devices: [
  {name: gpu-0, attributes: {pciAddress: {string: "0000:13:00.0"}}}, {name: gpu-1, attributes: {pciAddress: {string: "0000:14:00.0"}}}]}}
---`

const draPod = `
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: one}, spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: claimer}, spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: one}],
  containers: [{name: c, resources: {limits: {cpu: 1, memory: 1Gi}, claims: [{name: gpu}]}}]}}`

func TestDRADevicesShowLikeAnyOthers(t *testing.T) {
	b := newTab(t)
	b.report("joined", asBuilt)
	b.ok(b.server.Client.Import(b.ctx, &pb.ImportRequest{Manifest: fmt.Sprintf(draCluster, "joined") + fmt.Sprintf(draCluster, "plain")}))
	for _, node := range []string{"joined", "plain"} {
		b.ok(b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{Name: "on-" + node, Nodes: []string{node}, Manifest: draPod}))
	}
	b.open("/map")
	b.see("8 of 10 GPUs free")
	for node, devices := range map[string]int{"joined": 12, "plain": 2} {
		b.open("/nodes/" + node)
		b.seeIn(".owners", "gpu-")
		b.seeIn(".device.owned", node)
		b.await(fmt.Sprintf(`document.querySelectorAll(".device").length == %d && document.querySelectorAll(".device.owned").length == 1`, devices))
	}
	b.open("/reservations")
	b.seeRow("tbody tr", "on-plain|Active|1|1|1|1Gi")
	b.paste(draPod)
	b.see("It fits", "1 GPU, 1 CPU, 1Gi memory")
	b.evaluate(`document.querySelector("[name=cpu]").value = 2`)
	b.click("form[aria-label=Shape] button")
	b.see("It fits", "1 GPU, 2 CPUs, 1Gi memory")
	b.await(`document.querySelectorAll(".device.lit").length == 1`)
}
