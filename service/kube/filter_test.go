package kube_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	extender "k8s.io/kube-scheduler/extender/v1"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
)

func TestHoldsKeepPodsApartBeforeAnyIsBound(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	for i, want := range []string{"a", "a", "b", "b"} {
		b.passes(pod(fmt.Sprint("p", i), "5"), want, "a", "b")
	}
	b.refuses(pod("p4", "5"), "5 CPUs", "a", "b")
	b.has("p0:held@a p1:held@a p2:held@b p3:held@b")
}

func TestRepeatedFilterKeepsOrMovesTheHold(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	b.passes(pod("p", "4"), "b", "b")
	revision := b.snapshot().Revision
	b.passes(pod("p", "4"), "b", "a", "b")
	if b.snapshot().Revision != revision {
		t.Error("asking again wrote something")
	}
	b.passes(pod("p", "4"), "a", "a")
	b.has("p:held@a")
}

func TestHoldEndsWithItsTimeOrItsPod(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{HoldTTL: 20 * time.Millisecond})
	b.put("pods", pod("p", "4"))
	b.tells("p", "did not bind it while its place was held")

	b = newFixture(t, "a").start(kube.Options{HoldTTL: time.Hour})
	b.passes(pod("p", "4"), "a", "a")
	b.remove("pods", pod("p", "4"))
	b.has("")
}

func TestHoldOutlastsTheWaitForAVolume(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	p := pod("p", "4")
	p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
	b.passes(p, "a", "a")
	if ttl := pods.ReservationOf(b.snapshot(), fleet.Key{Namespace: "ns", Name: "p"}).TTL; ttl != 10*time.Minute {
		t.Errorf("the hold lasts %v", ttl)
	}
}

func TestOtherPodsPassUntouched(t *testing.T) {
	b := newFixture(t, "a")
	b.create(kube.Options{})
	b.passes(pod("fractional", "1500m"), "a unknown", "a", "unknown")
	b.refuses(pod("pinned", "2"), "error topoplace: the server has not yet caught up", "a")
	b.has("")
}

func TestNothingGoesToANodeThatIsNotObserved(t *testing.T) {
	b := newFixture(t, "a")
	b.put("nodes", node("agentless", "boot"))
	b.start(kube.Options{})
	b.refuses(pod("elsewhere", "2"), "not offered", "agentless")
	b.remove("pods", pod("elsewhere", "2"))

	b.put("nodes", node("a", "second boot"))
	b.await("the boot", func() string { return b.snapshot().Nodes[0].Cluster.BootID }, "second boot")
	const unobserved = "not reported"
	b.refuses(pod("p", "2"), unobserved, "a")
	b.report("a", "second boot")
	b.refuses(pod("p", "2"), unobserved, "a")
	b.observe("a", "second boot")
	b.wakes("p")
	b.passes(pod("p", "2"), "a", "a")
}

func TestUnlikePodWaitsUntilTheLastIsSeen(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.passes(pod("first", "2"), "a", "a")
	b.refuses(pod("second", "3"), "waiting to see where the kubelet puts", "a")
	if got := b.preempt(pod("second", "3"), "a", "first"); got != "" {
		t.Errorf("evictions on %q were approved for a pod that only has to wait", got)
	}
	b.bind(pod("first", "2"), "a")
	b.observe("a", "boot", "first=1-2")
	b.wakes("second")
	b.passes(pod("second", "3"), "a", "a")
}

func TestPodThatALeaverWouldUpsetWaitsForIt(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	leaver := pod("leaver", "2")
	leaver.DeletionTimestamp = new(metav1.Now())
	b.bind(leaver, "a")
	b.has("leaver:terminating@a")
	b.observe("a", "boot", "leaver=1-2")
	// Beside the leaver only NUMA 1 has 6 CPUs. Without it they come from NUMA 0, which then lacks 4 for the GPU.
	b.refuses(pod("p", "6", "4+gpu"), "waiting for a terminating pod", "a")
	b.remove("pods", pod("p"))
	b.has("leaver:terminating@a")
	b.passes(pod("q", "4+gpu", "6"), "a", "a")
}

func TestQuotaIsARefusal(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	_, err := b.ledger.SetQuota(t.Context(), ledger.Caller{}, &fleet.Quota{Namespace: "ns", Hard: map[string]int64{"cpu": 1000}})
	must(t, err)
	b.refuses(pod("p", "2"), "quota", "a")
}

func TestWholeNodesAreAnsweredInKind(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.put("pods", pod("p", "2"))
	result := call[extender.ExtenderFilterResult](b, "filter", extender.ExtenderArgs{
		Pod: pod("p", "2"), Nodes: &corev1.NodeList{Items: []corev1.Node{*node("other", ""), *node("a", "boot")}},
	})
	if result.Nodes == nil || len(result.Nodes.Items) != 1 || result.Nodes.Items[0].Name != "a" {
		t.Errorf("got %+v", result)
	}
}

// preempt returns the node if evicting the victims there is approved.
func (b *fixture) preempt(p *corev1.Pod, node string, victims ...string) string {
	b.Helper()
	plan := &extender.MetaVictims{}
	for _, name := range victims {
		plan.Pods = append(plan.Pods, &extender.MetaPod{UID: "uid-" + name})
	}
	result := call[extender.ExtenderPreemptionResult](b, "preempt",
		extender.ExtenderPreemptionArgs{Pod: p, NodeNameToMetaVictims: map[string]*extender.MetaVictims{node: plan}})
	return strings.Join(slices.Collect(maps.Keys(result.NodeNameToMetaVictims)), " ")
}

func TestOnlyEvictionsThatMakeRoomAreApproved(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	for _, name := range []string{"w", "x", "y", "z"} {
		b.bind(foreign(pod(name, "3")), "a")
	}
	b.has("w:active@a x:active@a y:active@a z:active@a")
	b.observe("a", "boot", "w=1-3", "x=4-6", "y=8-10", "z=11-13")
	for _, tc := range []struct{ name, pod, victims, want string }{
		{"both on one NUMA node", "7", "w x", "a"},
		{"enough in all, but split", "7", "x y", ""},
		{"room, but not beside the GPU", "7+gpu", "y z", ""},
		{"a pod that is not steered", "7500m", "x y", "a"},
	} {
		p := pod(strings.ReplaceAll("p"+tc.pod+tc.victims, " ", ""), tc.pod)
		p.Name = strings.ReplaceAll(p.Name, "+", "-")
		b.filter(p, "a")
		if got := b.preempt(p, "a", strings.Fields(tc.victims)...); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
		b.remove("pods", p)
		b.await("the line", func() string { return fmt.Sprint(b.snapshot().WaiterCount(), b.ledger.Line().IsEmpty()) }, "0 true")
	}
}

func TestShadowModeSteersNothingAndStillCompares(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{Shadow: true})
	wide := pod("wide", "10")
	b.passes(wide, "a unknown", "a", "unknown")
	if b.preempt(wide, "a", "anyone") != "a" {
		t.Error("an eviction was vetoed")
	}
	b.has("")
	b.bind(wide, "a")
	b.has("wide:active@a")
	wide.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "TopologyAffinityError"}
	b.put("pods", wide)
	b.has("")
	if counts := b.ledger.Agreement().Counts; !maps.Equal(counts, map[pods.Outcome]int64{pods.OutcomeRejectedAsPredicted: 1}) {
		t.Errorf("outcomes %v", counts)
	}
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.refuses(pod("empty"), "cannot read the pod", "a")
	for _, tc := range []struct {
		verb, body string
		code       int
		words      string
	}{
		{"filter", `{"Pod":`, http.StatusBadRequest, "not an extender's arguments"},
		{"filter", `{}`, http.StatusBadRequest, "Pod: needs a name"},
		{"preempt", `{"Pod":{"metadata":{"name":"p"}}}`, http.StatusBadRequest, "Pod: needs a name"},
		{"filter", strings.Repeat(" ", 17<<20), http.StatusRequestEntityTooLarge, "nodeCacheCapable"},
		{"bind", `{}`, http.StatusNotFound, ""},
	} {
		if reply := b.post(tc.verb, strings.NewReader(tc.body)); reply.Code != tc.code || !strings.Contains(reply.Body.String(), tc.words) {
			t.Errorf("%s %.40q: got %d %s", tc.verb, tc.body, reply.Code, reply.Body)
		}
	}
}

// foreign makes a pod another scheduler's.
func foreign(p *corev1.Pod) *corev1.Pod {
	p.Spec.SchedulerName = "another"
	return p
}

func nominated(p *corev1.Pod, node string, priority int32) *corev1.Pod {
	p.Spec.Priority, p.Status.NominatedNodeName = &priority, node
	return p
}

func TestNominatedPodKeepsItsAlignedRoom(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.put("pods", nominated(foreign(pod("nominee", "7+gpu")), "a", 10))
	b.has("nominee:active@a")
	// The totals have room for this pod too, but the kubelet would put it beside the GPUs.
	b.refuses(nominated(pod("equal", "2"), "", 10), "kept for a nominated pod", "a")
	b.remove("pods", pod("equal"))
	b.has("nominee:active@a")
	b.passes(pod("elsewhere", "8"), "a", "a")
}

func TestNominationYieldsToHigherPriorityAndEnds(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	b.put("pods", nominated(foreign(pod("nominee", "7+gpu")), "a", 10))
	b.has("nominee:active@a")
	b.passes(nominated(pod("urgent", "7+gpu"), "", 11), "a", "a")
	b.put("pods", nominated(foreign(pod("nominee", "7+gpu")), "", 10))
	b.has("urgent:held@a")
}

func TestPodWithoutAPlaceKeepsOutOfHeldRoom(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	b.passes(pod("held", "8"), "a", "a", "b")
	b.passes(pod("small", "6500m"), "a b", "a", "b")
	b.passes(pod("large", "7500m"), "b", "a", "b")
	b.refuses(pod("large", "7500m"), "held or earmarked", "a")
	b.remove("pods", pod("held"))
	b.wakes("large")
}

func TestPodWaitsElsewhereForANodeThatTheSchedulerRulesOut(t *testing.T) {
	b := newFixture(t, "a", "b").start(kube.Options{})
	blocker := b.bind(foreign(pod("blocker", "8")), "b")
	b.has("blocker:active@b")
	b.observe("b", "boot", "blocker=8-15")
	b.refuses(nominated(pod("p", "8"), "a", 0), "in line", "b")
	b.remove("pods", blocker)
	b.has("p:held@b")
}

func TestResourceThatNoPluginServesIsLeftToTheScheduler(t *testing.T) {
	b := newFixture(t, "a").start(kube.Options{})
	claiming := func(name, cpus string, resourceName corev1.ResourceName) *corev1.Pod {
		p := pod(name, cpus)
		p.Spec.Containers[0].Resources.Limits[resourceName] = resource.MustParse("1")
		return p
	}
	shared := claiming("shared", "500m", "deviceclass.resource.kubernetes.io/gpu")
	b.passes(shared, "a", "a")
	b.passes(claiming("pinned", "2", "example.com/tpu"), "a", "a")
	b.refuses(claiming("wide", "10", "example.com/tpu"), "topoplace: ", "a")
	b.has("pinned:held@a")
	if b.preempt(shared, "a", "anyone") != "a" {
		t.Error("an eviction was vetoed")
	}
}
