//go:build e2e

// Package kube_test installs the Helm chart on a real control plane, runs its
// pods' programs beside real kubelets, and counts what those kubelets reject.
package kube_test

import (
	"flag"
	"testing"

	"github.com/topoplace/topoplace/test/rig"
)

var (
	podCount = flag.Int("pods", 300, "pods in each run")
	seed     = flag.Uint64("seed", 1, "seed of the pods' shapes and lifetimes")
)

const (
	gpu = "nvidia.com/gpu"
	nic = "example.com/nic"
)

// machine has 62 free CPUs, 255Gi, 4 GPUs and 4 NICs on each socket.
var machine = rig.Machine{CoresPerSocket: 32, GiBPerSocket: 256, DevicesPerSocket: map[string]int{gpu: 4, nic: 4}}

func TestMain(m *testing.M) { rig.Main(m, "github.com/topoplace/topoplace/cmd/topoplace") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKubernetes(t *testing.T) {
	cluster := rig.StartCluster(t)
	install(t, cluster)
	t.Run("chart", func(t *testing.T) { testChart(t, cluster) })
	for _, policy := range []string{"single-numa-node", "restricted"} {
		t.Run(policy, func(t *testing.T) {
			s := newSite(t, cluster, policy)
			t.Run("default scheduler", s.testWithoutSteering)
			s.steer(t)
			t.Run("topoplace", s.testWithSteering)
			if policy == "single-numa-node" {
				s.testBehaviour(t)
			}
		})
	}
	t.Run("uninstall", func(t *testing.T) { testUninstall(t, cluster) })
}

// testWithoutSteering leaves the pods to the default scheduler, with topoplace in shadow mode.
func (s *site) testWithoutSteering(t *testing.T) {
	s.cluster.StartScheduler(t)
	run := s.newRun(t, "default-scheduler")
	for range 3 {
		run.burst(*podCount / 3)
		run.churnUntil(len(run.names) - *podCount/6)
	}
	run.churnUntil(len(run.names))
	rejected := run.rejections()
	t.Logf("%s without topoplace: %d of %d pods rejected %v", s.policy, sum(rejected), len(run.names), rejected)
	if sum(rejected) == 0 {
		t.Error("the load is too easy to show anything")
	}
	outcomes := s.metric(t, "topoplace_predictions_total")
	t.Logf("shadow mode: %v", outcomes)
	if outcomes["rejected_as_predicted"] == 0 || outcomes["exact"] == 0 {
		t.Error("shadow mode foresaw no rejection, or no placement")
	}
	run.clear()
}

func (s *site) testWithSteering(t *testing.T) {
	run := s.newRun(t, schedulerName)
	third := *podCount / 3
	run.burst(third)
	run.churnUntil(third / 4)
	run.audit()

	run.burst(third)
	run.churnUntil(third)
	t.Logf("before the restart: %v", s.metric(t, "topoplace_predictions_total"))
	s.server.Kill()
	run.churnUntil(min(run.ended+5, run.ended+run.running()))
	s.server.Start()
	s.server.AwaitReady(t)
	run.audit()

	run.burst(third)
	run.churnUntil(2 * third)
	run.audit()
	run.churnUntil(len(run.names))

	rejected := run.rejections()
	t.Logf("%s with topoplace: %d of %d pods rejected %v; the kubelets confirmed %d refusals", s.policy, sum(rejected), len(run.names), rejected, run.confirmed)
	t.Logf("since the restart: %v", s.metric(t, "topoplace_predictions_total"))
	if sum(rejected) > 0 {
		t.Error("a kubelet rejected a pod that topoplace sent it")
	}
	if run.confirmed == 0 {
		t.Error("no pod had to wait, so the audits showed nothing")
	}
	// Pods that have finished are still there, and must hold nothing.
	s.awaitEmpty(t)
	run.clear()
}

func sum(counts map[string]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
