package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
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
				v := fleetMap{nodeFilter: newNodeFilter(nodes, here, nil), painter: painter{colouring: byAllocated}}
				shown := v.nodes
				if v.problem != "" || depth > 3 {
					t.Fatalf("%s is folded after %d steps (%s)", here, depth, v.problem)
				}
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

func TestLongNamesLoseOnlyWhatTheyShare(t *testing.T) {
	for names, want := range map[string]string{
		"n1 n2":                      "n1 n2",
		"gke-production-pool-a-0001": "gke-production-pool-a-0001",
		"gke-production-pool-a-0001 gke-production-pool-b-0001":        "…-a-0001 …-b-0001",
		"gke-production-pool-a gke-production-pool-a-2":                "…-a …-a-2",
		"gke-production-pool- gke-production-pool-a":                   "…-pool- …-pool-a",
		"ip-10-0-1.eu.compute.internal ip-10-0-22.eu.compute.internal": "…-1… …-22…",
		"a-very-long-name-indeed other":                                "a-very-long-name-indeed other",
	} {
		list := strings.Fields(names)
		if got := strings.Join(convert.Map(list, abbreviator(list)), " "); got != want {
			t.Errorf("%s: got %s, want %s", names, got, want)
		}
	}
}
