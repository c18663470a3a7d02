//go:build e2e

package browser

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// choose picks an option as a click on it would.
func (b *tab) choose(name, value string) {
	b.t.Helper()
	b.evaluate(fmt.Sprintf(`((s) => { s.value = %q; s.dispatchEvent(new Event("change", {bubbles: true})) })(document.querySelector("[name=%s]"))`, value, name))
	b.await(fmt.Sprintf(`new URLSearchParams(location.search).get(%q) == %q && document.readyState == "complete"`, name, value))
}

func TestGPUsOfTwoVendorsAreCountedTogether(t *testing.T) {
	b := newTab(t)
	for _, name := range []string{"n1", "n2", "n3"} {
		b.report(name, asBuilt)
	}
	b.report("rare", func(m *pb.Machine) {
		m.Devices, m.Links = m.GetDevices()[:1], nil
		m.Devices[0].Resource = "amd.com/gpu"
	})
	b.reserve("a", nil)
	b.reserve("b", nil)
	b.open("/map")
	b.see("23 of 25 GPUs free")
	b.open("/try")
	b.await(`document.querySelector("[name=gpuResource]").value == "nvidia.com/gpu"`)
}

func TestMapControlsAgreeWithTheAddressAndThePicture(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	b.report("n2", asBuilt)
	b.open("/map?from=n1&to=n1")
	b.choose("colour", "stranded")
	b.see("1 of 2 nodes", "None stranded")
	b.evaluate("history.back()")
	b.see("None allocated")
	b.await(`document.querySelector("[name=colour]").value == "allocated"`)

	// Keys step through the choices, and only Enter applies one.
	b.reopen()
	b.evaluate("window.samePage = true")
	b.do(chromedp.Focus(chromedp.CSS("[name=colour]")), chromedp.KeyEvent(kb.ArrowDown), chromedp.KeyEvent(kb.ArrowDown))
	b.await(`window.samePage && document.querySelector("[name=colour]").value == "slots"`)
	b.follow(chromedp.KeyEvent(kb.Enter))
	b.see("No shape has been reserved yet")

	const shown = `document.querySelector("[name=workload]")?.selectedOptions[0].text.startsWith("1 GPU")`
	b.reserve("first", nil)
	b.await(shown + ` && location.search.includes("workload=")`)
	for i := range 4 {
		b.reserveGroup(fmt.Sprint("pair-", i), &pb.Group{Resources: map[string]string{demo.ResourceGPU: "2"}})
	}
	b.await(`document.querySelector("[name=workload]").length == 2 && ` + shown)
}

func TestTroubleIsMarkedOnTheMap(t *testing.T) {
	b := newTab(t)
	b.report("faulty", func(m *pb.Machine) { m.Devices[0].Unhealthy = true })
	b.report("healthy", asBuilt)
	b.ok(b.server.Client.Import(b.ctx, &pb.ImportRequest{Manifest: `{apiVersion: v1, kind: Node, metadata: {name: lost},
  spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoSchedule}]},
  status: {allocatable: {cpu: 8, pods: 10}, conditions: [{type: Ready, status: Unknown}]}}`}))
	b.open("/map")
	b.await(`[...document.querySelectorAll(".nodes .alert span")].map((el) => el.innerText).join() == "faulty,lost"`)
	b.seeIn(`.nodes a[href$=lost]`, "NotReady")
	b.open("/")
	b.seeIn(`[data-key="Needs attention"]`, "NotReady", "lost", "Unhealthy", "faulty")
	b.open("/nodes/lost")
	b.see("NotReady")
}

func TestSocketsShowWhatIsReservedUsedAndLent(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	b.reserveGroup("service", &pb.Group{Alignment: "single-numa-node", Resources: map[string]string{"cpu": "40500m", "memory": "100Gi"}})
	b.open("/nodes/n1")
	b.see("service", "!Lent")
	b.ok(b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{Name: "batch", Workload: &pb.Workload{
		Reclaimable: true, Groups: []*pb.Group{{Alignment: "single-numa-node", Resources: map[string]string{"cpu": "12", "memory": "10Gi"}}},
	}}))
	const figures = `[...document.querySelectorAll(".lending dl")].map((dl) => dl.innerText.replace(/\s+/g, " ")).join("|")`
	b.await(figures + `.startsWith("CPUs 64 Reserved 40.5 Used not measured Lent") && ` + figures + `.includes("Lent 12 of")`)
	b.seeIn(".owners", "12 shared", "Reclaimable")
	err := b.server.Backend().Measure(b.ctx, "n1", ledger.MeasuredUse{Loads: map[int]fleet.Load{
		0: {Used: fleet.NewResources(map[string]int64{"cpu": 7 * fleet.Whole, "memory": 30 << 30})},
	}})
	b.must(err)
	b.await(figures + `.includes("Reserved 40.5 Used 7 Lent") && ` + figures + `.includes("Reserved 100Gi Used 30Gi")`)
}
