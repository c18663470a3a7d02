//go:build e2e

package browser

import (
	"fmt"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/demo"
)

// cells gives the text of each row that a selector picks, with its cells between bars.
func cells(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].map((tr) => [...tr.cells].map((td) => td.innerText.split("\n")[0].trim()).filter(Boolean).join("|"))`, selector)
}

func (b *tab) seeRow(selector, row string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s.some((row) => row.startsWith(%q))", cells(selector), row))
}

func TestFromTheBannerAlongTheLineToAnEarmark(t *testing.T) {
	b := newDemoTab(t)
	b.open("/")
	b.seeIn("[data-key=standing]", "speech/transcribe is first in line", "asked to leave")
	b.click("[data-key=standing] .primary")
	b.see("3 waiting · 1 asked to leave")
	b.seeRow("[data-key=Waiting] tr", "2|foundation/llm-pretrain|No room")
	b.seeRow("[data-key=Waiting] tr", "3|students/thesis|Behind an earmark")
	b.seeIn("[data-key=Waiting] tbody tr:nth-child(2)", "In 3 days", "4 nodes")
	b.seeIn(`[data-key="Asked to leave"]`, "vision/augment", "Reclaimed", "The room is for speech/transcribe")

	b.click(`[data-key=Waiting] a[href*="earmark=foundation"]`)
	b.see("4 of 42 nodes earmarked for foundation/llm-pretrain")
	b.await(`document.querySelectorAll(".nodes a.earmarked").length == 4`)
	b.click(`.nodes a[href$="pool-04"]`)
	b.seeIn(".notice.waits", "Earmarked for foundation/llm-pretrain", "8 GPUs", "in 3 days")
	b.await(`document.querySelectorAll(".device.earmarked").length == 8 && document.querySelectorAll(".thread.earmarked").length == 96`)

	b.click(".notice.waits a")
	b.see("Number 2 in line", "Room is kept for 4 members on 4 nodes", "!0 members", "!CPU ids")
	b.seeRow(`[data-key^="Work on"] tr`, "students/homework-1Backfill")
	b.seeRow(`[data-key^="Work on"] tr`, "vision/sweep-3In its place")

	// The open page follows the waiter into its place.
	for namespace, names := range map[string][]string{"vision": {"sweep-1", "sweep-2", "sweep-3", "sweep-4", "sweep-5"}, "students": {"homework-1", "homework-2"}} {
		for _, name := range names {
			b.ok(b.server.Client.Release(b.ctx, &pb.ReleaseRequest{Namespace: namespace, Name: name}))
		}
	}
	b.see("Active", "4 members on 4 nodes", "CPU ids", "!in line")
}

func TestWhoIsAskedToLeaveAndWhoGaveUpWaiting(t *testing.T) {
	b := newDemoTab(t)
	b.open("/nodes/demo-pool-06")
	b.seeIn(".owners", "vision/augment", "Asked to leave: reclaimed")
	b.click(".owners td:last-child a")
	b.seeIn("[data-key=eviction]", "It was asked to leave", "speech/transcribe")
	b.ok(b.server.Client.Release(b.ctx, &pb.ReleaseRequest{Namespace: "speech", Name: "transcribe"}))
	b.see("Withdrawn", "!It was asked to leave")
	b.open("/reservations/speech/transcribe")
	b.see("It ended while it waited", "!CPU ids")
}

func TestTryTellsOfEarmarksAndOfBackfill(t *testing.T) {
	b := newDemoTab(t)
	b.paste(job("short", 1, 2, "tolerations: [{operator: Exists}], nodeSelector: {type: pool},"))
	b.see("It does not fit", "earmarked for a waiting request", "!What to move")
	b.evaluate(`document.querySelector("[name=limit]").value = "2h"`)
	b.click("form[aria-label=Shape] button")
	b.see("It fits, on demo-pool-", "Earmarked")
}

func TestTeamsShowGuaranteesBorrowingAndUsage(t *testing.T) {
	b := newDemoTab(t)
	b.open("/teams")
	const rows = "[data-key=holdings] tbody tr"
	b.seeRow(rows, "vision|16|28|12|–|–|1")
	b.seeRow(rows, "speech|16|8|–|8|–|1")
	b.seeRow(rows, "students|–|4|–|4|8|1")
	b.click(`th a[href*="sort=-waiting"]`)
	b.seeRow(rows+":first-child", "foundation|–|0|–|32|–|2")
	b.choose("resource", "cpu")
	b.seeRow(rows+":first-child", "foundation|–|0|–|384")
	b.await(`document.querySelectorAll(".usage rect").length >= 6`)
	b.evaluate(`fetch(document.querySelector("[download]").href).then((reply) => reply.text()).then((text) => (window.csv = text))`)
	b.await(`window.csv?.startsWith("day,namespace,cpu-hours,") && csv.includes(",vision,")`)
	b.reopen()
	b.click(`a[href^="/teams"][href*="namespace=vision"]`)
	b.seeRow(rows, "nvidia.com/gpu|16|28|12")
	b.seeIn("[data-key=usage] .legend", "demo")
}

func TestTheMostStrandedIsOneClickAway(t *testing.T) {
	b := newTab(t)
	for i := range 120 {
		b.reportLabelled(fmt.Sprintf("n%03d", i), map[string]string{"rack": fmt.Sprint("r", i/2)}, asBuilt)
	}
	for node, gpus := range map[string]string{"n000": "4", "n117": "1"} {
		b.ok(b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{Name: "on-" + node, Nodes: []string{node}, Workload: &pb.Workload{
			Groups: []*pb.Group{{Alignment: "single-numa-node", Resources: map[string]string{demo.ResourceGPU: gpus}}},
		}}))
	}
	b.open("/")
	b.click(`nav a[href="/nodes"]`)
	b.seeRow("tbody tr:first-child", "n117|2.4|7|8")
	b.click(`th a[href*="sort=-allocated"]`)
	b.seeRow("tbody tr:first-child", "n000|0|4|8|50%")
	b.click("a[rel=next]")
	b.see("51–100 of 120")
	b.open("/nodes")
	b.choose("by", "rack")
	b.seeRow("tbody tr:first-child", "Rack r58|2.4|15|16")
	b.reopen()
	b.click("tbody a")
	b.see("2 of 120 nodes", "n116")
	b.click(`.heading a[href^="/map"]`)
	b.see("Fleet map", "2 of 120 nodes")
}
