//go:build e2e

package browser

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/demo"
)

var screenshots = flag.String("screenshots", "", "save a picture of every page, in each theme and at each width, in this `folder`")

// checkLayout wants no page to be wider than a desktop's window or a phone's, and each to follow the theme.
func (b *tab) checkLayout(pages map[string]string) {
	for name, path := range pages {
		b.open(path)
		for _, width := range []int64{1280, 360} {
			b.do(chromedp.EmulateViewport(width, 700))
			if got := b.evaluate("document.documentElement.scrollWidth"); got != b.evaluate("document.documentElement.clientWidth") {
				b.t.Errorf("%s is %s pixels wide in a window of %d", path, got, width)
			}
			for theme, lighter := range map[string]string{"light": ">", "dark": "<"} {
				b.setTheme(theme)
				b.await(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] ` + lighter + ` 128`)
				if *screenshots != "" {
					picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
					b.must(err)
					b.must(os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, theme)), picture, 0o600))
				}
			}
		}
	}
}

func TestEveryPageOfTheDemoFitsItsWindowInBothThemes(t *testing.T) {
	b := newDemoTab(t)
	b.checkLayout(map[string]string{
		"overview": "/", "map": "/map", "slots": "/map?colour=slots", "nodes": "/nodes", "racks": "/nodes?by=rack",
		"node": "/nodes/demo-tune-04", "node-earmarked": "/nodes/demo-pool-01", "node-db": "/nodes/demo-db-02",
		"reservations": "/reservations", "gang": "/reservations/research/pretrain-1", "evicted": "/reservations/vision/augment",
		"line": "/line", "waiter": "/reservations/foundation/llm-pretrain", "teams": "/teams", "team": "/teams?namespace=vision",
		"try": "/try?gpu=1&count=3", "try-miss": "/try?gpu=4&cpu=32&alignment=single-numa-node",
	})
	b.applyPlan()
	b.drain("new power strip", "demo-compute-01", "demo-compute-02")
	b.cordon("demo-edge-01", true)
	b.checkLayout(map[string]string{"maintenance": "/maintenance", "node-draining": "/nodes/demo-compute-01"})
}

func TestLongNamesAndLargeGangsFitTheirWindows(t *testing.T) {
	const team, job = "foundation-models-multimodal-research-europe", "llama_400b_instruct_continued_pretraining_ablation_long_context_seed_"
	node := func(i int) string {
		return fmt.Sprintf("gke-production-europe-west4-a3-megagpu-8g-pool-5f2c9d1e-%04d", i)
	}
	b := newTab(t)
	for i := range 136 {
		b.reportLabelled(node(i), map[string]string{"topology.kubernetes.io/zone": "europe-west4-a", "rack": fmt.Sprint("7f3a9c2e5b1d48f6a0c4e8b2d6f1a3c5-", i/32)}, asBuilt)
	}
	b.ok(b.server.Client.SetQuota(b.ctx, &pb.SetQuotaRequest{Namespace: team, Guaranteed: map[string]string{demo.ResourceGPU: "512"}}))
	for _, seed := range []string{"1", "2"} {
		b.ok(b.server.Client.Reserve(b.ctx, &pb.ReserveRequest{
			Namespace: team, Name: job + seed, Wait: true, TimeLimit: durationpb.New(30 * time.Hour),
			Workload: &pb.Workload{Groups: []*pb.Group{{Count: new(int32(1024)), Resources: map[string]string{"cpu": "12", "memory": "96Gi", demo.ResourceGPU: "1"}}}},
		}))
	}
	b.drain(strings.Repeat("replace the power distribution unit, ", 4), node(1), node(2), node(3))
	reservation := "/reservations/" + team + "/" + job
	b.checkLayout(map[string]string{
		"long-overview": "/", "long-map": "/map", "long-nodes": "/nodes", "long-racks": "/nodes?by=rack", "long-node": "/nodes/" + node(20),
		"long-reservations": "/reservations", "long-gang": reservation + "1", "long-waiter": reservation + "2",
		"long-maintenance": "/maintenance", "long-line": "/line", "long-teams": "/teams", "long-try": "/try?gpu=8&count=8",
	})
}
