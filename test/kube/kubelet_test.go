//go:build e2e

package kube_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/test/rig"
)

func (s *site) awaitUnhealthy(t *testing.T, n *rig.Node, want int) {
	t.Helper()
	rig.Eventually(t, "the unhealthy devices", func() error {
		node, err := s.api.GetNode(t.Context(), &pb.GetNodeRequest{Name: n.Name})
		unhealthy := slices.DeleteFunc(node.GetMachine().GetDevices(), func(d *pb.Device) bool { return !d.GetUnhealthy() })
		if err == nil && len(unhealthy) != want {
			return fmt.Errorf("they are %v", unhealthy)
		}
		return err
	})
}

func (s *site) placeOn(t *testing.T, n *rig.Node, resources map[string]string) *pb.PlaceResponse {
	t.Helper()
	answer, err := s.api.Place(t.Context(), &pb.PlaceRequest{Nodes: []string{n.Name}, Workload: &pb.Workload{Groups: []*pb.Group{{Resources: resources}}}})
	must(t, err)
	return answer
}

// With three healthy GPUs on each socket, four would need both, as 70 CPUs do.
// But the kubelet prefers one socket for them, and so rejects the pod.
func (s *site) testUnhealthyWidth(t *testing.T) {
	n := s.nodes[slices.IndexFunc(s.nodes, func(n *rig.Node) bool { return n.Policy == "restricted" })]
	for _, id := range []string{"gpu0", "gpu4"} {
		n.SetHealthy(gpu, id, false)
		defer n.SetHealthy(gpu, id, true)
	}
	s.awaitUnhealthy(t, n, 2)
	for gpus, want := range map[string]string{"4": "TopologyAffinityError", "5": ""} {
		if got := s.cluster.Probe(t, n, single("cpu 70 memory 300Gi nvidia.com/gpu "+gpus)); got != want {
			t.Errorf("%s GPUs: the kubelet says %q", gpus, got)
		}
		rig.Eventually(t, "the same verdict on "+gpus+" GPUs", func() error {
			if answer := s.placeOn(t, n, map[string]string{"cpu": "70", "memory": "300Gi", gpu: gpus}); answer.GetFits() != (want == "") {
				return fmt.Errorf("the answer is %v", answer)
			}
			return nil
		})
	}
}

// The file is edited, but the kubelet is not restarted.
func (s *site) testContradictedSettings(t *testing.T) {
	n, agent := s.nodes[1], s.agents[1]
	path := n.Path("/var/lib/kubelet/config.yaml")
	original, err := os.ReadFile(path)
	must(t, err)
	for _, tc := range []struct{ policy, certainty string }{{"None", "unmodelled"}, {"Static", "exact"}} {
		must(t, os.WriteFile(path, []byte(strings.Replace(string(original), "Policy: Static", "Policy: "+tc.policy, 1)), 0o644))
		agent.Kill()
		agent.Start()
		rig.Eventually(t, "the certainty "+tc.certainty, func() error {
			node, err := s.api.GetNode(t.Context(), &pb.GetNodeRequest{Name: n.Name})
			must(t, err)
			warned := strings.Contains(strings.Join(node.GetWarnings(), " "), "memoryManagerPolicy is Static in the kubelet")
			answer := s.placeOn(t, n, map[string]string{"cpu": "2", "memory": "1Gi"})
			if !answer.GetFits() || answer.Members[0].GetCertainty() != tc.certainty || warned != (tc.policy == "None") {
				return fmt.Errorf("the warnings are %q, and the answer is %v", node.GetWarnings(), answer)
			}
			return nil
		})
	}
}

// The kubelet frees the first pods' memory only when it is sent another.
func (s *site) testFinishedPod(t *testing.T) {
	for _, name := range []string{"done-0", "done-1"} {
		s.onFirstNode(t, name, "", "cpu 500m memory 200Gi")
		s.awaitRunning(t, name)
	}
	for _, name := range []string{"done-0", "done-1"} {
		s.nodes[0].Finish(s.pod(name))
	}
	s.awaitEmpty(t)
	// A new agent repeats the observation at once, with the finished pods in it.
	s.agents[0].Kill()
	reports := strings.Count(s.agents[0].Log(), "msg=reported")
	s.agents[0].Start()
	rig.Eventually(t, "the new agent's report", func() error {
		if strings.Count(s.agents[0].Log(), "msg=reported") == reports {
			return errors.New("it has not come")
		}
		return nil
	})
	checkpoint, err := os.ReadFile(s.nodes[0].Path("/var/lib/kubelet/memory_manager_state"))
	must(t, err)
	if !strings.Contains(string(checkpoint), string(s.pod("done-0").UID)) {
		t.Error("the kubelet has freed the memory by itself, so this shows nothing")
	}
	s.onFirstNode(t, "next", "", "cpu 500m memory 200Gi")
	s.awaitRunning(t, "next")
	s.clear(t)
}
