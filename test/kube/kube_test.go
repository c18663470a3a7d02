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
	podCount       = flag.Int("pods", 300, "pods under each policy, in each of the two runs")
	firstNodeGates = flag.String("gates", "KubeletPodResourcesListUseActivePods=false", "feature gates of the first kubelet; empty for one before 1.34")
	seed           = flag.Uint64("seed", 1, "seed of the pods' shapes and lifetimes")
)

const (
	gpu = "nvidia.com/gpu"
	nic = "example.com/nic"

	policyLabel       = "policy"
	predictionsMetric = "topoplace_predictions_total"
)

// policies run side by side, on two nodes each.
var policies = []string{"single-numa-node", "restricted"}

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
	t.Run("nodes", func(t *testing.T) {
		s := newSite(t, cluster)
		t.Run("default scheduler", s.testWithoutSteering)
		s.steer(t)
		t.Run("topoplace", s.testWithSteering)
		s.testBehaviour(t)
	})
	t.Run("replicas on etcd", func(t *testing.T) { testOnEtcd(t, cluster) })
	t.Run("uninstall", func(t *testing.T) { testUninstall(t, cluster) })
}

// testWithoutSteering leaves the pods to the default scheduler, with topoplace in shadow mode.
func (s *site) testWithoutSteering(t *testing.T) {
	s.cluster.Start(t, "kube-scheduler", "--kubeconfig="+rig.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		// At its default rate, marking the pods that wait would take up most of the run.
		"--kube-api-qps=500", "--kube-api-burst=1000")
	run := s.newRun(t, "default-scheduler")
	for range 3 {
		run.burst()
		run.churnUntil(len(run.names) - burstSize()/2)
	}
	run.churnUntil(len(run.names))
	for _, policy := range policies {
		if run.logRejections(policy) == 0 {
			t.Errorf("under %s the load is too easy to show anything", policy)
		}
	}
	outcomes := s.metric(t, predictionsMetric)
	t.Logf("shadow mode: %v", outcomes)
	if outcomes["rejected_as_predicted"] == 0 || outcomes["exact"] == 0 {
		t.Error("shadow mode foresaw no rejection, or no placement")
	}
	if s.lendableCPUs(t) != -1 {
		t.Error("shadow mode wrote to a Node")
	}
	s.clear(t)
}

func (s *site) testWithSteering(t *testing.T) {
	run := s.newRun(t, schedulerName)
	run.burst()
	run.churnUntil(burstSize() / 4)
	run.audit()

	run.burst()
	run.churnUntil(burstSize())
	t.Logf("before the restart: %v", s.metric(t, predictionsMetric))
	s.server.Kill()
	run.churnUntil(run.ended + min(10, run.running()))
	s.server.Start()
	s.server.AwaitReady(t)
	run.audit()

	run.burst()
	run.churnUntil(2 * burstSize())
	run.audit()
	run.churnUntil(len(run.names))

	t.Logf("since the restart: %v", s.metric(t, predictionsMetric))
	t.Logf("refusals that the kubelets confirmed: %v", run.confirmed)
	for _, policy := range policies {
		if run.logRejections(policy) > 0 {
			t.Errorf("under %s a kubelet rejected a pod that topoplace sent it", policy)
		}
		if run.confirmed[policy] == 0 {
			t.Errorf("under %s no pod had to wait, so the audits showed nothing", policy)
		}
	}
	// Pods that have finished are still there, and must hold nothing.
	s.awaitEmpty(t)
	s.clear(t)
}

// burstSize is a third of the pods of every policy.
func burstSize() int { return *podCount / 3 * len(policies) }
