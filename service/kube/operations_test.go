package kube_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/scheduler"
)

func replica(name, cpus string) *corev1.Pod {
	p := pod(name, cpus)
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}}
	return p
}

func (b *fixture) drain(node string) {
	must(b.TB, ledgertest.ErrorOf(b.ledger.DrainNodes(b.Context(), ledger.Caller{}, []string{node}, "", metav1.Now().Time)))
}

// empty applies a plan that moves all off a node, and returns where its first member goes.
func (b *fixture) empty(node string) string {
	answer, err := b.ledger.ApplyRepack(b.Context(), ledger.Caller{}, capacity.NewAnalyzer(), scheduler.RepackRequest{Workload: ledgertest.Job("lab", "cpu=14500m node="+node)})
	must(b.TB, err)
	if answer.Repack == nil {
		return "nowhere"
	}
	return answer.Repack.Moves[0].To.Node
}

func (b *fixture) planIs(want string) {
	b.Helper()
	b.await("the plan", func() string {
		plan := b.snapshot().Repacks()[0]
		return string(plan.State) + " " + string(plan.MoveState(0))
	}, want)
}

func TestDrainEvictsOnlyTheGangsPodsOnItsNode(t *testing.T) {
	b := startJob(t, kube.Options{}, "a", "b", "c")
	b.drain("a")
	b.await("evictions", b.evicted, "train-0-0")
	b.remove("pods", b.bind(indexed(0, 0), "a"))
	b.put("pods", indexed(0, 1))
	b.members("train@job", "train-0-1@c? train-1-0@b")
	b.passes(indexed(0, 1), "c", "a", "b", "c")
	b.passes(pod("small", "500m"), "b c", "a", "b", "c")
	b.await("evictions", b.evicted, "train-0-0")
}

// The first pod needs a place of its own, and the second would not but for the plan.
func TestSuccessorGoesToTheHeldPlace(t *testing.T) {
	for _, cpus := range []string{"4", "3500m"} {
		b := newFixture(t, "a", "b", "c").start(kube.Options{})
		old := b.bind(replica("web-0", cpus), "b")
		b.has("web-0:active@b")
		to := b.empty("b")
		b.await("evictions", b.evicted, "web-0")
		b.refuses(pod("thief", "500m"), "held or earmarked", "b", to)

		// Its controller makes the successor while it is still ending.
		old.DeletionTimestamp = new(metav1.Now())
		b.put("pods", old)
		b.passes(replica("web-1", cpus), to, "a", "b", "c")
		b.remove("pods", old)
		b.planIs("keeping moved")
	}
}

func TestSuccessorInAGangGoesToTheHeldPlace(t *testing.T) {
	b := startJob(t, kube.Options{}, "a", "b", "c", "d")
	to := b.empty("a")
	b.await("evictions", b.evicted, "train-0-0")
	b.remove("pods", b.bind(indexed(0, 0), "a"))
	b.members("train@job", "@"+to+"? train-1-0@b")
	b.passes(indexed(0, 1), to, "a", "b", "c", "d")
	b.planIs("keeping moved")
}

func TestNoPodIsMovedThatNothingWouldMakeAgainOrOutOfItsCluster(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	b.bind(pod("bare", "1500m"), "a")
	b.has("bare:active@a")
	ledgertest.Equal(t, "the bare pod goes", b.empty("a"), "nowhere")

	b.bind(replica("web-0", "14500m"), "b")
	b.has("bare:active@a web-0:active@b")
	_, _, err := b.ledger.ReportNode(b.Context(), ledger.Caller{}, "outside", ledgertest.Report(ledgertest.TwoSockets, ""))
	must(t, err)
	ledgertest.Equal(t, "the replica goes", b.empty("b"), "nowhere")
}
