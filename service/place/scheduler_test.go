package place_test

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/place"
)

// recordedCluster is one line of the recording: a cluster, and the nodes that
// kube-scheduler 1.34.3 found feasible for each probe.
type recordedCluster struct {
	Name        string
	Nodes, Pods []json.RawMessage
	Probes      []struct {
		Pod      json.RawMessage
		Feasible []string
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *recordedCluster) load() *place.Fleet {
	list := struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Items      []json.RawMessage `json:"items"`
	}{"v1", "List", slices.Concat(c.Nodes, c.Pods)}
	dump := must(manifest.Cluster(must(json.Marshal(list))))
	f := place.New(nil)
	for name, node := range dump.Nodes {
		f.Put(fleet.NewNodeState(must(fit.NewNode(fleet.Layers{Name: name, Cluster: node})), nil, nil))
	}
	for _, pod := range dump.Pods {
		w := must(convert.Workload(pod.Namespace, pod.Workload))
		f.Add(&fleet.Member{Workload: w, Node: pod.Node, Allocation: fit.Observed(f.Node(pod.Node), w.Groups[0].Shape, nil)})
	}
	return f
}

func TestFiltersAgreeWithKubeScheduler(t *testing.T) {
	file := must(os.Open("testdata/kube-scheduler.jsonl.gz"))
	defer file.Close()
	probes := 0
	for lines := json.NewDecoder(must(gzip.NewReader(file))); lines.More(); {
		var c recordedCluster
		if err := lines.Decode(&c); err != nil {
			t.Fatal(err)
		}
		f := c.load()
		for _, probe := range c.Probes {
			probes++
			parsed := must(manifest.Workload(probe.Pod))
			request := place.Request{Workload: must(convert.Workload(parsed.Namespace, parsed.Workload))}
			var explained, candidates []string
			for _, verdict := range f.Explain(t.Context(), request) {
				if verdict.Refusal == nil {
					explained = append(explained, verdict.Node)
				}
			}
			for _, candidate := range f.Candidates(t.Context(), request, f.Len()) {
				candidates = append(candidates, candidate.Member.Node)
			}
			slices.Sort(candidates)
			slices.Sort(probe.Feasible)
			fits := f.Place(t.Context(), request).NoFit == nil
			if !slices.Equal(explained, probe.Feasible) || !slices.Equal(candidates, probe.Feasible) || fits != (len(probe.Feasible) > 0) {
				t.Errorf("%s %s: explained %v, candidates %v, fits %t; want %v", c.Name, parsed.Name, explained, candidates, fits, probe.Feasible)
			}
		}
	}
	if probes < 1000 {
		t.Errorf("the recording has only %d probes", probes)
	}
}
