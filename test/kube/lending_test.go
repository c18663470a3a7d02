//go:build e2e

package kube_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/test/rig"
)

// lendableCPUs returns what the first Node says that it can lend, in whole CPUs, or -1 if it does not say.
func (s *site) lendableCPUs(t *testing.T) int64 {
	var node corev1.Node
	must(t, s.cluster.Core.Get().Resource("nodes").Name(s.nodes[0].Name).Do(t.Context()).Into(&node))
	milli, has := node.Status.Allocatable[manifest.ReclaimableMilliCPU]
	if !has {
		return -1
	}
	return milli.Value() / 1000
}

func (s *site) awaitLendable(t *testing.T, least, most int64) {
	t.Helper()
	rig.Eventually(t, "the Node's reclaimable CPU", func() error {
		if got := s.lendableCPUs(t); got < least || got > most {
			return fmt.Errorf("it is %d CPUs, want %d to %d", got, least, most)
		}
		return nil
	})
}

func (s *site) testReclaimable(t *testing.T) {
	s.awaitLendable(t, 100, 124)
	s.onFirstNode(t, "batch", "", "topoplace/reclaimable-millicpu 90000 topoplace/reclaimable-memory 64Gi")
	s.awaitRunning(t, "batch")
	node, err := s.api.GetNode(t.Context(), &pb.GetNodeRequest{Name: s.nodes[0].Name})
	must(t, err)
	if lent := node.GetLending().GetLent(); lent["cpu"] != "90" || lent["memory"] != "64Gi" {
		t.Errorf("the node has lent %v", lent)
	}

	// Neither kube-scheduler nor the kubelet counts the batch pod against this one.
	s.onFirstNode(t, "service", "", "cpu 60 memory 1Gi")
	s.awaitRunning(t, "service")
	rig.Eventually(t, "the eviction of the batch pod", func() error {
		if pod := s.pod("batch"); pod != nil {
			return fmt.Errorf("it is %s", pod.Status.Phase)
		}
		return nil
	})
	s.awaitLendable(t, 40, 64)
	after, err := s.api.GetNode(t.Context(), &pb.GetNodeRequest{Name: s.nodes[0].Name})
	must(t, err)
	if after.GetRevision() != node.GetRevision() {
		t.Errorf("publishing changed the node's record, from revision %d to %d", node.GetRevision(), after.GetRevision())
	}
	s.clear(t)
}
