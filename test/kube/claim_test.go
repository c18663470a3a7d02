//go:build e2e

package kube_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/test/rig"
)

// testClaims gives two nodes three devices each. A gang's two pods claim two each, which leaves another such pod waiting.
func (s *site) testClaims(t *testing.T) {
	const driver = "tpu.example.com"
	drivers := map[string]*rig.DRADriver{}
	for _, n := range s.nodes[1:3] {
		drivers[n.Name] = n.StartDRADriver(t, driver)
		s.apply(t, fmt.Sprintf(`{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": %[1]q}, "spec": {"driver": %[2]q,
			"nodeName": %[1]q, "pool": {"name": %[1]q, "generation": 1, "resourceSliceCount": 1}, "devices": [{"name": "a"}, {"name": "b"}, {"name": "c"}]}}`, n.Name, driver))
	}
	s.apply(t, `{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "tpu"}, "spec": {}}`)
	s.apply(t, `{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "two"},
		"spec": {"spec": {"devices": {"requests": [{"name": "tpus", "exactly": {"deviceClassName": "tpu", "count": 2}}]}}}}`)
	spec := single("cpu 4 memory 1Gi")
	spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "tpus", ResourceClaimTemplateName: new("two")}}
	spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "tpus"}}

	s.submit(t, "train", 2, spec)
	for _, m := range s.awaitGang(t, "train", 2).Members {
		var chosen []string
		for _, device := range m.Containers[0].Devices {
			chosen = append(chosen, strings.TrimPrefix(device.Id, m.Node+"/"))
		}
		claim := *s.pod(m.Pod.Name).Status.ResourceClaimStatuses[0].ResourceClaimName
		written := strings.Fields(s.cluster.Run(t, "kubectl", "get", "resourceclaim", "-n", workSpace, claim, "-o", "jsonpath={.status.allocation.devices.results[*].device}"))
		slices.Sort(chosen)
		slices.Sort(written)
		if len(chosen) != 2 || !slices.Equal(chosen, written) || !drivers[m.Node].Prepared(claim) {
			t.Errorf("%s holds %v, its claim has %v, and the kubelet has prepared it: %t", m.Pod.Name, chosen, written, drivers[m.Node].Prepared(claim))
		}
	}
	s.create(t, newPod("next", schedulerName, spec))
	s.awaitOutput(t, "in line", "describe", "pod", "next")
	s.cluster.Run(t, "kubectl", "delete", "job", "-n", workSpace, "train")
	s.awaitRunning(t, "next")
	s.deleteJobs(t)
}
