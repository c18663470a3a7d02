package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
)

const zoneLabel = "topology.kubernetes.io/zone"

func TestMapFiltersAndColours(t *testing.T) {
	s := fragmented(t)
	s.report("n2", "rack=r2 "+zoneLabel+"=east")
	s.report("n3", "")
	_, err := s.ledger.UpdateNode(t.Context(), tester, "n3", ledger.NodeUpdate{Cordoned: new(true)})
	s.must(err)
	for query, want := range map[string][]string{
		"":                  {"Zone east", "No zone", "Rack r1 4 of 8 GPUs free n1 2/4 2/4", "No rack", "n3 cordoned"},
		"resource=cpu":      {"n1 25% 25%"},
		"colour=slots":      {"n1 1 1", "n2 2 2"},
		"colour=stranded":   {"n1 0% 0%"},
		"labels=rack%3Dr2":  {"1 of 3 nodes", "n2", "!n1"},
		"q=EAST":            {"n2", "!n1"},
		"q=b":               {"n1", "!n2"},
		"state=cordoned":    {"n3", "!n1"},
		"q=nothing-like-it": {"No node matches"},
	} {
		s.check(s.get("/map?"+query), http.StatusOK, want...)
	}
}

// However a large fleet is labelled, its map is small and leads to every node.
func TestLargeMapsFold(t *testing.T) {
	empty := fleettest.Node("n", "2x cpu=2 memory=1Gi gpu=1", "")
	for name, labels := range map[string]func(i int) string{
		"zones and racks":  func(i int) string { return fmt.Sprintf("%s=z%d rack=r%d", zoneLabel, i%3, i/18) },
		"no labels":        func(int) string { return "" },
		"one rack":         func(int) string { return "rack=r1" },
		"a rack for each":  func(i int) string { return fmt.Sprintf("%s=z%d rack=r%d", zoneLabel, i%2, i) },
		"a rack for a few": func(i int) string { return strings.Repeat("rack=r1", min(1, max(0, 10-i))) },
	} {
		t.Run(name, func(t *testing.T) {
			var nodes []*capacity.NodeUse
			for i := range 5000 {
				name := fmt.Sprintf("ip-10-0-%04d.eu-central-1.compute.internal", i)
				nodes = append(nodes, capacity.NodeUseOf(fleettest.NodeOf(name, empty.Machine, labels(i)), nil))
			}
			here := mapSection.address()
			for depth := 0; ; depth++ {
				shown, err := filterNodes(nodes, here)
				if err != nil || depth > 3 {
					t.Fatalf("%s is folded after %d steps (%v)", here, depth, err)
				}
				v := fleetMap{here: here, fleetSize: len(nodes), matched: len(shown), painter: painter{colouring: byAllocated}}
				v.mapLayout = layOutMap(shown, place.DefaultLevels, here)
				var html strings.Builder
				if err := mapView(v).Render(t.Context(), &html); err != nil || html.Len() > 1_000_000 {
					t.Fatalf("%s has %d bytes (%v)", here, html.Len(), err)
				}
				if !v.folded {
					if !strings.Contains(html.String(), nodeURL(shown[0].Node.Name)) {
						t.Errorf("%s is open, but lacks its first node", here)
					}
					return
				}
				racks := v.zones[len(v.zones)-1].racks
				next, err := url.Parse(racks[len(racks)-1].url)
				if err != nil {
					t.Fatal(err)
				}
				here = addressOf(next)
			}
		})
	}
}

// busyFleet returns a site with 5,000 nodes of six types, half of them kubelets, after some churn.
func busyFleet(b *testing.B) site {
	const nodes, clients = 5000, 64
	s, types := newSite(b), demo.MachineTypes()
	machines := convert.Map(types, func(t demo.MachineType) *fleet.Machine {
		m, err := fleet.NewMachine(t.Hardware())
		s.must(err)
		return m
	})
	var forms []tryForm
	for _, gpus := range []int{0, 0, 0, 1, 1, 2, 4} {
		for _, cpus := range []int{4, 8, 12, 20} {
			forms = append(forms, tryForm{gpu: fmt.Sprint(gpus), cpu: fmt.Sprint(cpus), memory: fmt.Sprint(4*cpus, "Gi"), alignment: "single-numa-node"})
		}
	}
	inParallel := func(count int, work func(i int) error) {
		var running sync.WaitGroup
		for client := range clients {
			running.Go(func() {
				for i := client; i < count; i += clients {
					if err := work(i); err != nil && ledger.ReasonOf(err) == "" {
						b.Error(err)
					}
				}
			})
		}
		running.Wait()
	}
	inParallel(nodes, func(i int) error {
		report := &fleet.Report{Machine: machines[i%len(types)], Labels: map[string]string{zoneLabel: fmt.Sprint("z", i/1700), "rack": fmt.Sprint("r", i/20)}}
		if i/len(types)%2 == 1 {
			report.Kubelet = types[i%len(types)].KubeletConfig(fleet.TopologySingleNUMANode)
		}
		_, _, err := s.ledger.ReportNode(b.Context(), tester, fmt.Sprintf("node-%04d", i), report)
		return err
	})
	inParallel(9*nodes, func(i int) error {
		w, err := forms[i*11%len(forms)].workload()
		if err == nil {
			_, _, err = s.ledger.Reserve(b.Context(), tester, scheduler.ReserveRequest{Key: keyOf(fmt.Sprint("job-", i)), Workload: w})
		}
		return err
	})
	inParallel(9*nodes/5, func(i int) error {
		_, err := s.ledger.Release(b.Context(), tester, ledger.Ref{Key: keyOf(fmt.Sprint("job-", 5*i))})
		return err
	})
	return s
}

// BenchmarkPages draws pages of 5,000 nodes: cold with nothing analysed yet, and warm on an unchanged fleet.
func BenchmarkPages(b *testing.B) {
	s := busyFleet(b)
	for _, target := range []string{"/map", "/map?colour=stranded", "/map?colour=slots", "/map?q=node-0", "/", "/reservations", "/try?gpu=8&cpu=64"} {
		for _, state := range []string{"cold", "warm"} {
			b.Run(state+target, func(b *testing.B) {
				var size int
				for b.Loop() {
					if state == "cold" {
						s.Dashboard = New(Config{Backend: s.ledger})
					}
					w := s.get(target)
					if size = w.Body.Len(); w.Code != http.StatusOK {
						b.Fatal(textOf(w))
					}
				}
				b.ReportMetric(float64(size)/1000, "kB")
			})
		}
	}
}
