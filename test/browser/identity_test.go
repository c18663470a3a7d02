//go:build e2e

package browser

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/server"
)

func TestATypedTimeWinsOverTheRevisionShown(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	b.reserve("early", nil)
	b.release("early")
	b.reserve("late", nil)
	// The field takes whole seconds, and the time must not lie before the last change.
	at := time.Now().UTC().Truncate(time.Second).Add(time.Second)
	b.open("/nodes/n1")
	b.click(`[data-key=History] li:last-child a`)
	b.seeIn(".owners", "early")
	time.Sleep(time.Until(at))
	b.evaluate(`document.querySelector("[name=at]").value = "` + at.Format("2006-01-02T15:04:05") + `"`)
	b.click("form:has([name=at]) button")
	b.seeIn(".owners", "late", "!early")
	b.seeIn(".notice", at.Format(time.DateTime))
}

func TestANameThatWasUsedAgainLeadsToTheRightReservation(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	first := b.reserve("job", map[string]string{"run": "the first"})
	b.release("job")
	b.reserve("job", map[string]string{"run": "the second"})
	for _, path := range [][2]string{
		{fmt.Sprint("/nodes/n1?revision=", first.GetRevision()), ".owners td:last-child a"},
		{"/reservations?state=ended", "tbody a"},
	} {
		b.open(path[0])
		b.click(path[1])
		b.see("the first", "!the second")
		b.await(`[...document.querySelectorAll("[data-key=History] td:first-child")].map((td) => td.innerText).join() == "Released,Reserved"`)
	}
	b.open("/reservations/default/job")
	b.see("the second", "!Released")
}

func TestALargeGangIsReadableAndItsHistoryPaged(t *testing.T) {
	b := newTab(t)
	b.reportLabelled("n1", map[string]string{"rack": "r7"}, asBuilt)
	b.reserveGroup("gang", &pb.Group{Count: new(int32(128)), Resources: map[string]string{"cpu": "100m"}})
	for i := range 60 {
		b.ok(b.server.Client.Resize(b.ctx, &pb.ResizeRequest{Name: "gang", Counts: map[string]int32{"0": int32(127 + i%2)}}))
	}
	b.open("/reservations/default/gang")
	b.await(`[...document.querySelectorAll(".member")].map((el) => el.scrollWidth <= el.clientWidth && el.innerText).join() == "#0–127"`)
	b.seeIn("[data-key=Members] table", "Rack", "r7")
	b.seeIn("[data-key=History]", "Resized", "!Reserved")
	b.click("[data-key=History] a[rel=next]")
	b.seeIn("[data-key=History]", "Reserved")
	b.open("/reservations/default/gang?page=3")
	b.seeRow("[data-key=Members] tr", "#100|n1|r7")
}

func TestSearchTakesNamesAsThePagesPrintThem(t *testing.T) {
	b := newDemoTab(t)
	b.open("/reservations?q=research/pretrain-1")
	b.seeIn("tbody", "research/pretrain-1")
	b.open("/map?q=research/pretrain-1")
	b.see("of 42 nodes", "!No node matches")
}

func TestLongNamesShowTheirEnds(t *testing.T) {
	b := newTab(t)
	long := strings.Repeat("gke-production-europe-west4-", 3)
	b.report(long+"a", asBuilt)
	b.reserve(long+"job-17", nil)
	b.open("/map")
	b.await(`[...document.querySelectorAll(".nodes span")].every((el) => el.scrollWidth <= el.clientWidth && el.innerText.endsWith("-a"))`)
	b.click(".nodes a")
	b.await(`((name) => name.getBoundingClientRect().right <= name.closest(".device").getBoundingClientRect().right)(document.querySelector(".device bdi"))`)
}

func TestNodeVersionsCanBeFilteredAndCompared(t *testing.T) {
	b := newTab(t)
	b.report("n1", func(m *pb.Machine) { m.CpuModel = "Processor 9000" })
	b.report("n1", func(m *pb.Machine) { m.CpuModel = "Processor 9500" })
	for i := range 12 {
		b.cordon("n1", i%2 == 0)
	}
	b.open("/nodes/n1")
	b.seeIn(".versions", "!9000")
	b.click(".versions .pager a[href*=only]")
	b.seeIn(".versions", "9000", "!cordoned")
	b.do(chromedp.Click(chromedp.CSS("tr:last-child [name=from]")), chromedp.Click(chromedp.CSS("tr:first-child [name=to]")))
	b.click(".versions button")
	b.seeIn(".comparison del", "9000", "!Processor")
	b.seeIn(".comparison ins", "9500", "!Processor")
}

func TestADeletedNodeKeepsItsHistory(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	b.reserve("job", nil)
	b.release("job")
	b.ok(b.server.Client.DeleteNode(b.ctx, &pb.DeleteNodeRequest{Name: "n1"}))
	b.expected = "404"
	b.open("/nodes/n1")
	b.see("has been deleted", "Inventory versions")
	b.click(`[data-key=History] li a`)
	b.seeIn(".owners", "job")
}

func TestAPastNodeWhoseReservationsAreGoneSaysSo(t *testing.T) {
	b := newTab(t, func(c *server.Config) { c.Ledger.Events.Bytes = 16 << 10 })
	b.report("n1", asBuilt)
	then := b.reserve("job", nil).GetRevision()
	b.release("job")
	for status := (ledger.Status{}); status.Compacted <= then; {
		b.reserve("filler", map[string]string{"note": strings.Repeat(fmt.Sprint(status.Revision), 1000)})
		b.release("filler")
		var err error
		status, err = b.server.Backend().Status(b.ctx)
		b.must(err)
	}
	b.open(fmt.Sprint("/nodes/n1?revision=", then))
	b.see("no longer kept", "!Nothing is reserved", "!Nothing was reserved")
}

func TestFiguresAndAlignmentSayWhatIsSo(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	b.report("n2", asBuilt)
	b.reserveGroup("gang", &pb.Group{Count: new(int32(5)), Resources: map[string]string{"cpu": "26500m", demo.ResourceGPU: "1"}})
	b.open("/reservations")
	b.seeIn("tbody", "132.5", "!Spread out")
}
