package simulate

import (
	"encoding/xml"
	"os"
	"slices"
	"strings"
	"testing"
)

func replayed(t *testing.T, s *Scenario, policies ...Policy) []Result {
	t.Helper()
	done := 0.0
	results, err := s.Run(t.Context(), policies, 1, func(share float64) { done = share })
	if err != nil || done != 1 {
		t.Fatalf("ended at %v with %v", done, err)
	}
	return results
}

func TestDeparturesFreeRoomAndWeighByTime(t *testing.T) {
	s := &Scenario{Nodes: GenerateNodes(1), Departures: true, Pods: func(int) []Pod {
		return []Pod{
			{GPUMilli: 8000, Arrives: 0, Leaves: 50}, {GPUMilli: 2000, Arrives: 10, Leaves: 20},
			{GPUMilli: 4000, Arrives: 50, Leaves: -1}, {GPUMilli: 4000, Arrives: 100, Leaves: 200},
		}
	}}
	r := replayed(t, s, Pack)[0]
	if r.Started != 3 || r.Refused != 1 || r.Allocated != 0.75 || r.StartedByGPUs[4] != 2 || r.Curve[1] != 1 || r.Curve[curvePoints] != 0.5 {
		t.Errorf("got %+v", r)
	}
}

func TestOnlyATotalsSchedulerSendsPodsToNodesThatRejectThem(t *testing.T) {
	nodes := GenerateNodes(10)
	s := &Scenario{
		Nodes: nodes, Sockets: 2, TopologyPolicy: "single-numa-node", Departures: true,
		Pods: func(seed int) []Pod { return GeneratePods(2000, nodes, 0.95, seed) },
	}
	results := replayed(t, s, Pack, Spread, Totals)
	pack, spread, totals := results[0], results[1], results[2]
	if pack.Rejected+spread.Rejected != 0 || totals.Rejected == 0 {
		t.Errorf("rejected: pack %v, spread %v, totals %v", pack.Rejected, spread.Rejected, totals.Rejected)
	}
	if pack.StartedByGPUs[4] <= spread.StartedByGPUs[4] {
		t.Errorf("4-GPU jobs started: pack %v, spread %v", pack.StartedByGPUs[4], spread.StartedByGPUs[4])
	}
	var chart struct {
		Lines []struct{} `xml:"polyline"`
	}
	if err := xml.Unmarshal([]byte(s.Chart(results)), &chart); err != nil || len(chart.Lines) != 3 {
		t.Errorf("the chart has %d lines: %v", len(chart.Lines), err)
	}
}

func TestResampleStopsJustShortOfTheTarget(t *testing.T) {
	pods := slices.Repeat([]Pod{{GPUMilli: 500}, {GPUMilli: 2000}, {}}, 10)
	for _, target := range []int64{9000, 90000} {
		if got := gpuDemand(resample(pods, target, newRandom(1))); got > target || got <= target-2000 {
			t.Errorf("asked for %d of %d", got, target)
		}
	}
}

func TestReadPodsHoweverTheyWereSaved(t *testing.T) {
	want := []Pod{{MilliCPU: 6000, MemoryMiB: 12288, GPUMilli: 460, Models: "T4|P100", Leaves: -1}}
	for name, text := range map[string]string{
		"clean":              "cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n6000,12288,1,460,T4|P100\n",
		"from a spreadsheet": "\uFEFFMy trace\r\n\r\nCPU milli;Memory MiB;Num GPU;GPU milli;GPU spec\r\n6000.0;12288; 1;460;T4|P100\r\n;;;;\r\n",
		"tabs, reordered":    "gpu_spec\tgpu_milli\tnum_gpu\tmemory_mib\tcpu_milli\nT4|P100\t460\t1\t12288\t6000",
	} {
		if got, err := ReadPods([]byte(text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestBadTracesAreRefusedWithTheirLine(t *testing.T) {
	const header = "title\ncpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,1\n"
	for text, want := range map[string]string{
		header + "12.000,1,1,1000": `line 4: cpu_milli is "12.000"`,
		header + "1,-5,1,1000":     `line 4: memory_mib is "-5"`,
		header + "1,1,2,500":       "a share is of one GPU",
		header + "1,1":             `line 4: num_gpu is ""`,
		"a,b\n1,2":                 "no header line has the columns cpu_milli",
	} {
		if _, err := ReadPods([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestPackBeatsFGDOnAlibabasTrace(t *testing.T) {
	const traces = "../../../shared/data/public/traces/"
	nodeList, err := os.ReadFile(traces + "openb_node_list_gpu_node.csv")
	if err != nil {
		t.Skipf("the public traces are absent: %v", err)
	}
	nodes, err := ReadNodes(nodeList)
	if err != nil {
		t.Fatal(err)
	}
	for list, published := range map[string]float64{"default": 0.9539, "multigpu50": 0.9718} {
		text, err := os.ReadFile(traces + "openb_pod_list_" + list + ".csv")
		if err != nil {
			t.Fatal(err)
		}
		pods, err := ReadPods(text)
		if err != nil {
			t.Fatal(err)
		}
		r := replayed(t, &Scenario{Nodes: nodes, Arrived: 1.3, Pods: func(int) []Pod { return pods }}, Pack)[0]
		if r.Allocated <= published || r.EarlyLargeLost > 0.02*r.EarlyLarge {
			t.Errorf("%s: allocated %.4f against FGD's %.4f, and lost %v of %v large pods early", list, r.Allocated, published, r.EarlyLargeLost, r.EarlyLarge)
		}
	}
}
