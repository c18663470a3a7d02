package manifest

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/api/convert"
)

func podAnnotated(annotations string) string {
	return `{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {` + annotations + `}},
  spec: {containers: [{name: main, resources: {limits: {cpu: 2, memory: 1Gi, nvidia.com/gpu: 2}}}]}}`
}

func TestAnnotationsNameHardware(t *testing.T) {
	group := mustParse(t, podAnnotated(`topoplace/whole-cores: "true", topoplace/whole-l3: "yes", topoplace/cpu-kind: performance,
  topoplace/memory-kind: dram, topoplace/linked-devices: "nvidia.com/gpu, nvidia.com/gpu", topoplace/device-memory: nvidia.com/gpu = 20480Mi`)).Workload.Groups[0]
	group.Name, group.Count, group.Containers = "", nil, nil
	wantMessage(t, group, `{wholeCores: true, wholeL3: true, cpuKind: performance, memoryKind: dram,
  linkedDevices: [nvidia.com/gpu], deviceMemory: {nvidia.com/gpu: 20Gi}}`)
}

// A manifest with a bad annotation is refused. A live pod is a fact, so it stays a valid workload and the fault is named.
func TestBadHardwareAnnotations(t *testing.T) {
	for _, tc := range []struct{ key, value, want string }{
		{wholeL3Annotation, "maybe", `"maybe" is not true or false`},
		{cpuKindAnnotation, "fast", `"fast" is not one of performance, efficiency, isolated`},
		{memoryKindAnnotation, "gpu", `"gpu" is not one of dram, expansion`},
		{linkedDevicesAnnotation, "gpu", `no container asks for the device "gpu"`},
		{linkedDevicesAnnotation, "cpu", `no container asks for the device "cpu"`},
		{deviceMemoryAnnotation, "20Gi", "as in nvidia.com/gpu=20Gi"},
		{deviceMemoryAnnotation, "nvidia.com/gpu=20", "at least 1Mi"},
		{deviceMemoryAnnotation, "amd.com/gpu=20Gi", `no container asks for the device "amd.com/gpu"`},
	} {
		_, err := Workload([]byte(podAnnotated(tc.key + `: "` + tc.value + `"`)))
		wantError(t, err, tc.want)

		live := PodWorkload(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{tc.key: tc.value}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}},
		})
		if _, err := convert.Workload("", live); err != nil || len(live.Groups[0].Unmodelled) != 1 {
			t.Errorf("%s: %s on a live pod gives %v, with the notes %q", tc.key, tc.value, err, live.Groups[0].Unmodelled)
		}
	}
}
