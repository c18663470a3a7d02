package pods_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/scheduler"
)

// podBench is one observed kubelet. CPUs 1-7 and gpu0-1 are free on NUMA 0, and 8-15 and gpu2-3 on NUMA 1.
type podBench struct {
	*testing.T
	*api.Backend
	groups fleet.MemoryGroups
}

func newPodBench(t *testing.T, memoryPolicy string) *podBench {
	b := &podBench{T: t, Backend: ledgertest.New(t).Backend}
	reserve := fleettest.Resources("memory=1Gi")
	_, _, err := b.ReportNode(t.Context(), ledger.Caller{}, "n", &fleet.Report{
		Machine: fleettest.Machine("2x cpu=8 memory=64Gi gpu=2"), BootID: "boot", Observes: true,
		Kubelet: &fleet.KubeletConfig{
			TopologyManagerPolicy: fleet.TopologySingleNUMANode, CPUManagerPolicy: "static", ReservedSystemCPUs: fleet.NewCPUSet(0),
			MemoryManagerPolicy: memoryPolicy, SystemReserved: reserve, ReservedMemory: map[int]fleet.Resources{0: reserve},
			EvictionHard: map[string]fleet.Threshold{"nodefs.available": {Percent: 10}},
		},
	})
	b.ok(err)
	b.see()
	return b
}

func (b *podBench) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func podKey(name string) fleet.Key { return fleet.Key{Namespace: "ns", Name: name} }

func (b *podBench) pod(name, cpus string) pods.Pod {
	w, err := convert.Workload("ns", &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": cpus, "memory": "1Gi"}}}})
	b.ok(err)
	return pods.Pod{Key: podKey(name), UID: "uid-" + name, Workload: w, Node: "n"}
}

func (b *podBench) sync(synced ...pods.Pod) {
	b.Helper()
	b.ok(b.SyncPods(b.Context(), ledger.Caller{}, synced))
}

func (b *podBench) end(name, rejection string) {
	b.sync(pods.Pod{Key: podKey(name), UID: "uid-" + name, Ended: true, Rejection: rejection})
}

// see reports pods as NAME=CPUS, with memory on NUMA 1 if the bench has groups. It returns the revision.
func (b *podBench) see(given ...string) int64 {
	b.Helper()
	seen := pods.Observation{Node: "n", BootID: "boot", MemoryGroups: b.groups}
	for _, pod := range given {
		name, list, _ := strings.Cut(pod, "=")
		c := fleet.ContainerAllocation{Name: "main"}
		var err error
		c.CPUs, err = fleet.ParseCPUSet(list)
		b.ok(err)
		if b.groups != nil {
			c.MemoryNUMA = []int{1}
		}
		seen.Pods = append(seen.Pods, pods.ObservedPod{Key: podKey(name), UID: "uid-" + name, Containers: []fleet.ContainerAllocation{c}})
	}
	revision, _, err := b.ReportAllocations(b.Context(), ledger.Caller{}, seen)
	b.ok(err)
	return revision
}

func (b *podBench) snapshot() *ledger.Snapshot {
	snapshot, err := b.Snapshot(b.Context())
	b.ok(err)
	return snapshot
}

func (b *podBench) has(want ...string) {
	b.Helper()
	var got []string
	for r := range b.snapshot().Reservations() {
		m := r.Members[0]
		line := fmt.Sprintf("%s %s %s %s", r.Name, r.State, m.Certainty, m.CPUs)
		if r.Degraded() {
			line += " degraded"
		}
		got = append(got, strings.TrimSpace(line))
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		b.Errorf("the ledger has\n%q, want\n%q", got, want)
	}
}

func (b *podBench) scored(want map[pods.Outcome]int64) {
	b.Helper()
	if got := b.Agreement().Counts; !maps.Equal(got, want) {
		b.Errorf("outcomes %v, want %v", got, want)
	}
}

func TestPodIsHeldBoundObservedAndReleased(t *testing.T) {
	b := newPodBench(t, "None")
	a := b.pod("a", "2")
	_, _, err := b.Reserve(t.Context(), ledger.Caller{}, scheduler.ReserveRequest{
		Key: a.Key, Workload: a.Workload, TTL: time.Hour, Manager: fleet.ManagerKubernetes, Steered: &fleet.Steered{ID: a.UID},
	})
	b.ok(err)
	b.has("a held exact 1-2")
	b.sync(a)
	b.has("a active exact 1-2")
	revision := b.see("a=1-2")
	if b.sync(a); b.see("a=1-2") != revision {
		t.Error("repeating the pod and its observation wrote something")
	}
	a.Terminating = true
	b.sync(a)
	b.see()
	b.has("a active observed 1-2")
	b.sync(pods.Pod{Key: a.Key, UID: "an earlier pod's", Ended: true})
	b.has("a active observed 1-2")
	b.end("a", "")
	b.has()
	b.scored(map[pods.Outcome]int64{pods.OutcomeExact: 1})
}

func TestObservationsReplacePredictionsPodByPod(t *testing.T) {
	b := newPodBench(t, "None")
	b.sync(b.pod("a", "2"), b.pod("b", "2"), b.pod("c", "2"))
	b.see("b=1-2", "c=8-9")
	b.has("a active exact 3-4", "b active observed 1-2", "c active observed 8-9")
	b.scored(map[pods.Outcome]int64{pods.OutcomeEquivalent: 1, pods.OutcomeElsewhere: 1})
	const want = "container main was predicted to get 2 CPUs on NUMA 0, but got 2 CPUs on NUMA 1"
	if recent := b.Agreement().Recent; len(recent) != 1 || recent[0].Name != "c" || recent[0].Message != want {
		t.Errorf("drifts %v", recent)
	}
	b.see("a=9-10", "b=1-2", "c=8-9")
	b.has("a active observed 9-10 degraded", "b active observed 1-2", "c active observed 8-9 degraded")
}

func TestRacesAreNotDrift(t *testing.T) {
	b := newPodBench(t, "None")
	b.sync(b.pod("first", "6"), b.pod("second", "6"))
	b.see("first=8-13", "second=1-6")
	b.scored(map[pods.Outcome]int64{pods.OutcomeTiming: 2})
	b.sync(b.pod("third", "6"))
	b.see("first=8-13", "third=1-6")
	b.scored(map[pods.Outcome]int64{pods.OutcomeTiming: 3})
}

func TestPodSeenBeforeTheClusterTellsOfIt(t *testing.T) {
	b := newPodBench(t, "None")
	b.see("early=8-9", "unlisted=4", "shared=")
	b.has("early@n active observed 8-9", "unlisted@n active observed 4")
	b.sync(b.pod("early", "2"))
	b.has("early active observed 8-9", "unlisted@n active observed 4")
	b.see("early=8-9")
	b.has("early active observed 8-9")
	b.scored(nil)
}

func TestSuccessorDoesNotInheritAnObservation(t *testing.T) {
	b := newPodBench(t, "None")
	a := b.pod("a", "2")
	b.sync(a)
	b.see("a=8-9")
	a.UID = "successor"
	b.sync(a)
	b.has("a active exact 1-2")
	b.see("a=8-9")
	b.has("a active exact 1-2", "a@n active observed 8-9")
}

func TestPodListedBeforeItsAdmissionKeepsItsPrediction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newPodBench(t, "None")
		b.sync(b.pod("a", "2"))
		for range 2 {
			b.see("a=")
			b.has("a active exact 1-2")
			time.Sleep(10 * time.Second)
		}
		b.see("a=")
		b.has("a active observed")
		b.scored(map[pods.Outcome]int64{pods.OutcomeElsewhere: 1})
	})
}

func TestVerdictsOnPodsBoundByOthersAreScored(t *testing.T) {
	b := newPodBench(t, "None")
	b.sync(b.pod("wide", "10"), b.pod("wider", "12"), b.pod("fits", "6"))
	b.has("fits active exact 1-6", "wide active totals", "wider active totals")
	b.end("wide", "TopologyAffinityError")
	b.end("fits", "TopologyAffinityError")
	b.see("wider=1-12")
	b.scored(map[pods.Outcome]int64{pods.OutcomeRejectedAsPredicted: 1, pods.OutcomeRejectedUnexpectedly: 1, pods.OutcomeAdmittedUnexpectedly: 1})
}

func TestPodIsRecordedWhereItsNameIsTakenOrItsNodeUnknown(t *testing.T) {
	b := newPodBench(t, "None")
	a, lost := b.pod("a", "2"), b.pod("lost", "2")
	_, _, err := b.Reserve(t.Context(), ledger.Caller{}, scheduler.ReserveRequest{Key: a.Key, Workload: b.pod("", "1").Workload})
	b.ok(err)
	lost.Node = "elsewhere"
	b.sync(a, lost)
	b.see("a=8-9")
	b.has("a active exact 1", "a@kubernetes active observed 8-9", "lost active totals  degraded")
	b.end("a", "")
	b.end("lost", "")
	b.has("a active exact 1")
}

func TestInitContainersCPUsAreFoundByUID(t *testing.T) {
	b := newPodBench(t, "None")
	container := func(name, cpus string) []*pb.Container {
		return []*pb.Container{{Name: name, Resources: &pb.ResourceRequirements{Limits: map[string]string{"cpu": cpus, "memory": "1Gi"}}}}
	}
	w, err := convert.Workload("ns", &pb.Workload{Groups: []*pb.Group{{InitContainers: container("init", "2"), Containers: container("main", "500m")}}})
	b.ok(err)
	b.sync(pods.Pod{Key: podKey("static"), UID: "mirror", StaticUID: "hash", Workload: w, Node: "n"})
	_, _, err = b.ReportAllocations(t.Context(), ledger.Caller{}, pods.Observation{Node: "n", BootID: "boot", Pods: []pods.ObservedPod{
		{Key: podKey("static"), Containers: []fleet.ContainerAllocation{{Name: "main"}}},
		{UID: "hash", Containers: []fleet.ContainerAllocation{{Name: "init", CPUs: fleet.NewCPUSet(8, 9)}}},
		{UID: "gone", Containers: []fleet.ContainerAllocation{{Name: "init", CPUs: fleet.NewCPUSet(4)}}},
	}})
	b.ok(err)
	b.has("static active observed 8-9")
}

func TestMemoryGroupsAreTheKubeletsPlusPodsOnTheirWay(t *testing.T) {
	b := newPodBench(t, "Static")
	pinned := func(want string) {
		t.Helper()
		var got []string
		for _, g := range b.snapshot().Nodes[0].MemoryGroups {
			got = append(got, fleet.FormatBytes(g.Used.Get(fleet.ResourceMemory)))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("pinned %v, want %s", got, want)
		}
	}
	b.sync(b.pod("coming", "2"), b.pod("seen", "2"))
	pinned("2Gi 0")
	b.groups = fleet.MemoryGroups{{NUMA: 0, Group: []int{0}}, {NUMA: 1, Group: []int{1}, Assignments: 2, Used: fleettest.Resources("memory=2Gi")}}
	if first := b.see("seen=8-9", "early=10"); b.see("seen=8-9", "early=10") != first {
		t.Error("repeating the observation wrote something")
	}
	pinned("1Gi 2Gi")
	b.sync(b.pod("early", "1"))
	pinned("1Gi 2Gi")
	b.end("seen", "")
	b.end("coming", "")
	pinned("0 1Gi")
}

func TestPodWhoseMemoryIsTakenAgainFreesNoneWhenItEnds(t *testing.T) {
	b := newPodBench(t, "Static")
	b.groups = fleet.MemoryGroups{{NUMA: 0, Group: []int{0}}, {NUMA: 1, Group: []int{1}, Assignments: 2, Used: fleettest.Resources("memory=64Gi")}}
	b.sync(b.pod("old", "2"), b.pod("new", "2"))
	b.see("old=8-9")
	b.see("new=10-11")
	b.end("old", "")
	if free := b.snapshot().Nodes[0].FreeMemory(1, fleet.ResourceMemory); free != 0 {
		t.Errorf("%s is free on a full NUMA node", fleet.FormatBytes(free))
	}
}

func TestFinishedPodThatIsStillListedHoldsNothing(t *testing.T) {
	b := newPodBench(t, "Static")
	b.groups = fleet.MemoryGroups{{NUMA: 0, Group: []int{0}}, {NUMA: 1, Group: []int{1}, Assignments: 1, Used: fleettest.Resources("memory=1Gi")}}
	a := b.pod("a", "2")
	b.sync(a)
	b.see("a=8-9")
	a.Ended = true
	b.sync(a)
	b.see("a=8-9")
	b.has()
	if groups := b.snapshot().Nodes[0].MemoryGroups; groups != nil {
		t.Errorf("the groups are %v", groups)
	}
	// Once it is deleted, a pod of its name is another.
	b.end("a", "")
	b.see("a=8-9")
	b.has("a@n active observed 8-9")
}

func TestPodThatSpansNUMANodesIsNotDegradedByItsOwnPrediction(t *testing.T) {
	b := newPodBench(t, "Static")
	w, err := convert.Workload("ns", &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "2", "memory": "100Gi"}}}})
	b.ok(err)
	b.sync(pods.Pod{Key: podKey("wide"), UID: "uid-wide", Workload: w, Node: "n"})
	used := func(numa int, amount string) fleet.MemoryGroup {
		return fleet.MemoryGroup{NUMA: numa, Group: []int{0, 1}, Assignments: 1, Used: fleettest.Resources("memory=" + amount)}
	}
	seen := pods.Observation{Node: "n", BootID: "boot", MemoryGroups: fleet.MemoryGroups{used(0, "63Gi"), used(1, "37Gi")}}
	seen.Pods = []pods.ObservedPod{{Key: podKey("wide"), UID: "uid-wide", Containers: []fleet.ContainerAllocation{{Name: "main", CPUs: fleet.NewCPUSet(1, 2), MemoryNUMA: []int{0, 1}}}}}
	for _, cpu := range []int{2, 3} {
		seen.Pods[0].Containers[0].CPUs = fleet.NewCPUSet(1, cpu)
		_, _, err = b.ReportAllocations(t.Context(), ledger.Caller{}, seen)
		b.ok(err)
	}
	b.has("wide active observed 1,3")
}
