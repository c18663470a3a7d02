//go:build e2e

package browser

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/chromedp/chromedp"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
	"github.com/topoplace/topoplace/store/bolt"
)

func (b *tab) paste(manifest string) {
	b.t.Helper()
	b.open("/try")
	b.do(chromedp.Click(chromedp.CSS("summary")))
	b.evaluate(`document.querySelector("textarea").value = ` + strconv.Quote(manifest))
	b.click("details button")
}

// restoreElsewhere moves the tab to a server on a restored copy of the store, which starts paused.
func (b *tab) restoreElsewhere() {
	b.t.Helper()
	b.server.Stop()
	folder := b.t.TempDir()
	from, err := bolt.Open(b.server.Data())
	b.must(err)
	into, err := bolt.Open(folder)
	b.must(err)
	_, err = journal.Restore(b.ctx, from, into, "tester")
	b.must(errors.Join(err, from.Close(), into.Close()))
	b.server, b.expected = servertest.Start(b.t, func(c *server.Config) { c.Data = folder }), "net::ERR_"
}

func job(name string, count, gpus int, more string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {parallelism: %d, template: {spec: {
  %s containers: [{name: c, resources: {limits: {cpu: 1, memory: 1Gi, nvidia.com/gpu: %d}}}]}}}}`, name, count, more, gpus)
}

func TestTryAnswersAsReserveWould(t *testing.T) {
	b := newTab(t)
	b.report("n1", asBuilt)
	b.reserve("taken", nil)
	b.ok(b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{Name: "running", Manifest: job("running", 1, 1, "")}))
	b.ok(b.server.Client.SetQuota(b.ctx, &pb.SetQuotaRequest{Namespace: "default", Hard: map[string]string{demo.ResourceGPU: "3"}}))
	b.paste(job("large", 2, 1, ""))
	b.see("It is over its quota", "Slots now: 0", "!It fits")
	b.paste(job("taken", 1, 1, ""))
	b.see("Its name is in use", "!It fits")
	b.paste(job("running", 1, 1, ""))
	b.see("It is reserved already", "!It fits")

	b.restoreElsewhere()
	b.paste(job("new", 1, 1, ""))
	b.see("The server is paused", "!It fits")
}

func TestAPastedManifestStaysTheQuestion(t *testing.T) {
	b := newTab(t)
	b.report("n0", asBuilt)
	b.reportLabelled("n1", map[string]string{"pool": "a"}, asBuilt)
	b.ok(b.server.Client.UpdateNode(b.ctx, &pb.UpdateNodeRequest{Name: "n1", SetTaints: []*pb.Taint{{Key: "team", Effect: "NoSchedule"}}}))
	same := func(members string) { b.see("It fits, on n1", members, "PriorityClass unknown") }
	b.paste(job("many", 60, 0, `priorityClassName: unknown, tolerations: [{key: team, operator: Exists}], affinity: {nodeAffinity:
  {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]}}},`))
	same("60 members")
	b.click("a[rel=next]")
	same("51–60 of 60")
	b.evaluate("history.back()")
	same("1–50 of 60")
	b.reopen()
	b.click(`.notice a[href^="/try"]`)
	same("60 members")
	b.click("form[aria-label=Shape] button")
	same("60 members")
	b.evaluate(`document.querySelector("[name=count]").value = 3, document.querySelector("[name=cpu]").value = 2`)
	b.click("form[aria-label=Shape] button")
	same("3 × 2 CPUs")
	b.click("form[aria-label=Shape] a")
	b.see("It does not fit", "Tainted")
}

func TestOverviewNamesWhatKeepsAJobWaiting(t *testing.T) {
	b := newTab(t)
	b.reportLabelled("n1", map[string]string{"rack": "r1"}, asBuilt)
	b.reportLabelled("n2", map[string]string{"rack": "r2"}, asBuilt)
	gpus := func(count string) map[string]string { return map[string]string{"cpu": "1", demo.ResourceGPU: count} }
	server := &pb.Group{Count: new(int32(2)), Containers: []*pb.Container{{Name: "c", Ports: []*pb.ContainerPort{{HostPort: 80}}}}}
	b.reserveGroup("servers", server)
	b.cordon("n2", true)
	for _, tc := range []struct {
		name  string
		group *pb.Group
		cause string
	}{
		{"gang", &pb.Group{Count: new(int32(3)), Resources: gpus("4")}, "2 of 3 members fit"},
		{"elsewhere", &pb.Group{Resources: gpus("1"), NodeSelector: map[string]string{"rack": "r2"}}, "1 cordoned"},
		{"wide", &pb.Group{Resources: map[string]string{"cpu": "999", demo.ResourceGPU: "1"}}, "short of cpu"},
		{"server", server, "host port"},
	} {
		if _, err := b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{Name: tc.name, Workload: &pb.Workload{Groups: []*pb.Group{tc.group}}}); err == nil {
			t.Fatalf("%s was granted", tc.name)
		}
		b.open("/")
		b.seeIn("[data-key=banner]", tc.name+" cannot start", tc.cause)
	}

	// Once the job has run, its old refusal says nothing, even if it would be refused again.
	b.release("servers")
	b.cordon("n2", false)
	b.reserveGroup("server", server)
	b.release("server")
	b.cordon("n2", true)
	b.open("/")
	b.see("Needs attention", "!server cannot start", "!server found no room")
}

func TestAShapeIsShownWithItsSelector(t *testing.T) {
	b := newTab(t)
	b.reportLabelled("n1", map[string]string{"pool": "small"}, asBuilt)
	b.report("n2", asBuilt)
	b.reserveGroup("job", &pb.Group{Resources: map[string]string{demo.ResourceGPU: "8"}, NodeSelector: map[string]string{"pool": "small"}})
	b.open("/")
	b.seeIn(`[data-key^="Slots"]`, "pool=small")
	b.click(`[data-key^="Slots"] a`)
	b.await(`document.querySelector("[name=workload]").selectedOptions[0].text.includes("pool=small")`)
}

func TestAPlanGivesItsCommands(t *testing.T) {
	b := newDemoTab(t)
	b.open("/try?gpu=4&cpu=32&alignment=single-numa-node")
	b.do(chromedp.Click(chromedp.CSS("[data-key='What to move'] summary")))
	b.seeIn("[data-key='What to move']", "topoplace defrag", "topoplace release", "topoplace reserve", "--device")
}
