package manifest

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/topoplace/topoplace/service/api/convert"
)

func TestPodsThatBorrow(t *testing.T) {
	const lent = "topoplace/reclaimable-millicpu: 2500, topoplace/reclaimable-memory: 1Gi"
	const plain, borrowed = "cpu=2 memory=1Gi", "reclaimable-cpu=2500m reclaimable-memory=1Gi"
	for _, tc := range []struct{ name, annotations, limits, sidecar, live, manifest, refusal string }{
		{name: "by their resources", limits: lent, live: borrowed, manifest: borrowed},
		{name: "a sidecar's CPU is reserved", limits: lent, sidecar: "cpu: 100m", live: "cpu=100m " + borrowed, manifest: "cpu=100m " + borrowed},
		{name: "the annotation cannot free a live pod's CPU", annotations: `topoplace/reclaimable: "true"`, limits: "cpu: 2, memory: 1Gi",
			live: plain + ", noted", manifest: "reclaimable-cpu=2 reclaimable-memory=1Gi"},
		{name: "no GPUs", limits: lent + ", nvidia.com/gpu: 1", live: "nvidia.com/gpu=1, noted", refusal: "only for cpu and memory"},
		{name: "no exclusive CPUs", limits: lent + ", cpu: 2, memory: 1Gi", live: plain + ", noted", refusal: "a Guaranteed pod cannot borrow"},
		{name: "ways", annotations: `topoplace/cache-ways: "2"`, limits: "cpu: 2, memory: 1Gi", live: plain + ", 2 ways", manifest: plain + ", 2 ways"},
		{name: "ways need CPUs", annotations: `topoplace/cache-ways: "2"`, limits: "cpu: 500m", live: "cpu=500m, noted", refusal: "needs CPUs of its own"},
		{name: "ways are a number", annotations: "topoplace/cache-ways: some", limits: "cpu: 2, memory: 1Gi", live: plain + ", noted", refusal: "not a number of ways"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			containers := "{name: main, resources: {limits: {" + tc.limits + "}}}"
			if tc.sidecar != "" {
				containers += ", {name: proxy, resources: {limits: {" + tc.sidecar + "}}}"
			}
			text := "{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {" + tc.annotations + "}}, spec: {containers: [" + containers + "]}}"
			spell := func(p *Parsed) string {
				w, err := convert.Workload("", p.Workload)
				if err != nil {
					t.Fatal(err)
				}
				shape := w.Groups[0].Shape
				words := shape.Peak.String()
				if shape.CacheWays > 0 {
					words += fmt.Sprintf(", %d ways", shape.CacheWays)
				}
				if len(shape.Unmodelled) > 0 {
					words += ", noted"
				}
				return words
			}
			var pod corev1.Pod
			if err := yaml.Unmarshal([]byte(text), &pod); err != nil {
				t.Fatal(err)
			}
			wantEqual(t, spell(&Parsed{Workload: PodWorkload(&pod)}), tc.live)
			if parsed, err := Workload([]byte(text)); tc.refusal != "" {
				wantError(t, err, tc.refusal)
			} else {
				wantEqual(t, spell(parsed), tc.manifest)
			}
		})
	}
}

func TestAGangBorrowsAsAWhole(t *testing.T) {
	_, err := Workload([]byte(documents(podAnnotated(""), `{apiVersion: v1, kind: Pod, metadata: {name: q},
  spec: {containers: [{name: main, resources: {limits: {topoplace/reclaimable-memory: 1Gi}}}]}}`)))
	wantError(t, err, "reclaimable as a whole")
}
