package lend

import (
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

func TestOutdated(t *testing.T) {
	// What is lent already does not count, since kube-scheduler takes that off itself.
	withAgent := fleettest.Fill(fleettest.Node("n", "cpu=100 memory=2Gi", ""), "cpu=40 memory=1Gi", "reclaimable cpu=10")
	without := fleettest.TotalsNode("n", "cpu=100 memory=2Gi", "")
	for _, tc := range []struct {
		name           string
		n              *fleet.NodeState
		milliCPU, want string
	}{
		{"new", withAgent, "", `{"topoplace/reclaimable-memory":"1073741824","topoplace/reclaimable-millicpu":"60k"}`},
		{"close enough", withAgent, "58000", `{}`},
		{"too low for what was granted", fleettest.Fill(withAgent, "reclaimable cpu=49"), "58000", `{"topoplace/reclaimable-millicpu":"60k"}`},
		{"too high", withAgent, "62001", `{"topoplace/reclaimable-millicpu":"60k"}`},
		{"reset by the kubelet", withAgent, "0", `{"topoplace/reclaimable-millicpu":"60k"}`},
		{"no agent", without, "", `{}`},
		{"no agent any more", without, "60k", `{"topoplace/reclaimable-memory":null,"topoplace/reclaimable-millicpu":null}`},
	} {
		node := &corev1.Node{}
		if tc.milliCPU != "" {
			node.Status.Allocatable = corev1.ResourceList{
				manifest.ReclaimableMilliCPU: resource.MustParse(tc.milliCPU), manifest.ReclaimableMemory: resource.MustParse("1Gi"),
			}
		}
		if got, err := json.Marshal(outdated(tc.n, node)); err != nil || string(got) != tc.want {
			t.Errorf("%s: got %s, %v; want %s", tc.name, got, err, tc.want)
		}
		if layer, err := manifest.Node(node); err != nil || len(layer.Allocatable) > 0 {
			t.Errorf("%s: the ledger would store %v, %v", tc.name, layer, err)
		}
	}
}

func TestAKubeletLagsOnlyBehindAFigureThatIsNeeded(t *testing.T) {
	n := fleettest.Fill(fleettest.Node("n", "cpu=100 memory=2Gi", ""), "reclaimable cpu=10")
	for _, tc := range []struct {
		name, replacedMilliCPU string
		after                  time.Duration
		want                   bool
	}{
		{"just raised from too little", "9999", 0, true},
		{"raised some time ago", "9999", kubeletLag, false},
		{"just raised from enough", "10000", 0, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, node := New(nil, nil, nil, nil), &corev1.Node{}
			node.Name, node.Status.Allocatable = "n", corev1.ResourceList{
				manifest.ReclaimableMilliCPU: resource.MustParse(tc.replacedMilliCPU), manifest.ReclaimableMemory: resource.MustParse("1Gi"),
			}
			if p.KubeletLags(n) {
				t.Error("it lags before any patch")
			}
			p.noteReplaced(node, kubeletLag)
			time.Sleep(tc.after)
			if got := p.KubeletLags(n); got != tc.want {
				t.Errorf("%s: got %t", tc.name, got)
			}
		})
	}
}
