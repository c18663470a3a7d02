//go:build e2e

package browser

import (
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func typeInto(selector, text string) chromedp.Action[chromedp.Void] {
	return chromedp.SendKeys(chromedp.CSS(selector), text)
}

func TestFromPendingJobToWhatToMove(t *testing.T) {
	for _, scripts := range []string{"with scripts", "without scripts"} {
		t.Run(scripts, func(t *testing.T) {
			b := newDemoTab(t)
			if scripts == "without scripts" {
				b.disableScripts()
			}
			b.open("/")
			b.see("llm-finetune cannot start", "GPUs free, but no NUMA node has more than", "Foreign use")
			b.click("[data-key=banner] .button")
			b.see("It does not fit", "What to move", "Why each node refuses", "Nearest miss")
			b.click(".plan tbody td:nth-child(3) a")
			b.await(`document.querySelector(".device.lit") != null && document.querySelector(".thread.dim") != null`)
			b.click("tr.lit td:last-child a")
			b.see("Alignment reached", "Reserved")
			b.click(`nav a[href="/map"]`)
			b.follow(typeInto("input[name=labels]", "rack=r5"+kb.Enter))
			b.see("Rack r5", "6 of 42 nodes")
			b.click(".nodes a")
			b.see("Kubelet:", "PCIe switch")
		})
	}
}

func TestTryAShapeAndAManifest(t *testing.T) {
	b := newDemoTab(t)
	b.open("/try")
	b.follow(typeInto("input[name=gpu]", "1"), typeInto("input[name=cpu]", "2"+kb.Enter))
	b.see("It fits, on demo-")
	b.await(`document.querySelectorAll(".thread.lit").length == 2 && document.querySelectorAll(".device.lit").length == 1`)
	b.do(chromedp.Click(chromedp.CSS("summary")), typeInto("textarea", `{kind: Pod, apiVersion: v1, spec: {containers: [{name: c, resources: {limits: {cpu: 999}}}]}}`))
	b.click("details button")
	b.see("It does not fit", "Short of cpu")
	b.click(".notice .button")
	b.follow(chromedp.Focus(chromedp.CSS("select[name=colour]")), chromedp.KeyEvent("F"), chromedp.KeyEvent(kb.Enter))
	b.see("None stranded")
}

func TestKeyboardSelectsAnOwner(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	b.reserve("first", nil)
	b.reserve("second", nil)
	b.open("/nodes/n1")
	b.await(`document.getElementById("connection").textContent == "Live"`)
	for tabs := 0; b.evaluate(`document.activeElement.matches("tr a") && document.activeElement.text.includes("second")`) != "true"; tabs++ {
		if tabs > 20 {
			t.Fatal("the owner is not within 20 presses of Tab")
		}
		b.do(chromedp.KeyEvent(kb.Tab))
	}
	b.do(chromedp.KeyEvent(kb.Enter))
	b.await(`location.search == "?owner=default%2Fsecond" && document.activeElement.getAttribute("aria-current") == "true"`)
	b.await(`document.querySelectorAll(".thread.lit").length == 4 && document.querySelectorAll(".thread.dim").length == 4`)
	b.do(chromedp.KeyEvent(kb.Enter))
	b.await(`location.search == "" && document.querySelector(".dim") == null`)
}

func TestLiveUpdatesKeepTheReadersPlace(t *testing.T) {
	b := newDemoTab(t)
	b.open("/reservations")
	b.do(chromedp.KeyEvent("/"), chromedp.KeyEvent("half-typ"))
	b.reserve("newcomer", nil)
	b.see("newcomer")
	b.await(`document.activeElement.name == "q" && document.activeElement.value.endsWith("half-typ")`)

	b.evaluate(`(window.row = document.querySelector("tbody tr:nth-child(30) a")).focus() ?? row.scrollIntoView({block: "center"})`)
	name, top := b.evaluate("row.text"), b.evaluate("row.getBoundingClientRect().top")
	b.reserve("latecomer", nil)
	b.see("latecomer")
	b.await("document.activeElement == row && Math.abs(row.getBoundingClientRect().top - " + top + ") < 2")
	if got := b.evaluate("row.text"); got != name {
		t.Errorf("the focused row was %s and is now %s", name, got)
	}
}

func TestEmptyServerFillsAndConnectionDrops(t *testing.T) {
	b := newTab(t)
	b.open("/map")
	b.see("No nodes yet", "topoplace agent", "Live")
	b.expected = "net::ERR_"
	b.server.Stop()
	b.see("The connection to the server is lost")
	b.server.Restart()
	b.report("first-node", asBuilt)
	b.see("first-node", "Live")
	b.await(`document.getElementById("connection-lost").hidden`)
}

func TestNamesStayText(t *testing.T) {
	const markup = `<img src=x onerror="alert(1)">&amp;`
	b := newTab(t)
	b.report("n1", func(m *pb.Machine) {
		m.CpuModel, m.Devices[0].Attributes = markup, map[string]string{"model": markup}
	})
	b.reserve(`<b>"a'?#%`, map[string]string{"note": markup})
	b.open("/nodes/n1")
	b.see(markup)
	b.click("tr.owned td:last-child a")
	b.see(markup, `<b>"a'?#%`)
	b.open("/map?q=" + url.QueryEscape(markup))
	b.await(`document.querySelector("[name=q]").value.startsWith("<img") && document.querySelector("main img") == null`)
}
