package kubelet_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// with admits pods in turn, named p0, p1 and so on.
func with(n *fleet.NodeState, origin fleet.Origin, held bool, pods ...string) *fleet.NodeState {
	for _, text := range pods {
		got, refusal := kubelet.Predict(n, fleettest.Shape(text))
		if refusal != nil {
			panic(text + ": " + refusal.Message)
		}
		got.Origin = origin
		n = add(n, member(fmt.Sprint("p", len(n.Members)), fleettest.Shape(text), got, held))
	}
	return n
}

func running(n *fleet.NodeState, pods ...string) *fleet.NodeState {
	return with(n, fleet.Observed, false, pods...)
}

func held(n *fleet.NodeState, pods ...string) *fleet.NodeState {
	return with(n, fleet.Predicted, true, pods...)
}

// starting pods are admitted, and may be in their init containers.
func starting(n *fleet.NodeState, pods ...string) *fleet.NodeState {
	return with(n, fleet.Observed, true, pods...)
}

func imported(n *fleet.NodeState, text string) *fleet.NodeState {
	return add(n, member("old", fleettest.Shape(text), fleet.Allocation{Origin: fleet.Observed}, false))
}

func describe(got fleet.Allocation, refusal *fleet.Refusal) string {
	if refusal != nil {
		return fmt.Sprintf("%s/%s: %s", refusal.Cause, refusal.KubeletReason, refusal.Text(nil))
	}
	return strings.Join(append([]string{string(got.Certainty)}, fleet.ReasonTexts(got.Caveats, nil)...), ": ")
}

type row struct {
	name      string
	node      *fleet.NodeState
	pod, want string
}

func check(t *testing.T, rows []row) {
	t.Helper()
	for _, tc := range rows {
		if got := describe(kubelet.Predict(tc.node, fleettest.Shape(tc.pod))); got != tc.want {
			t.Errorf("%s:\n got %s\nwant %s", tc.name, got, tc.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	restricted, single := twoNodes.node("restricted memory"), twoNodes.node("single-numa-node")
	unhealthy, unplaced := twoNodes.hardware(), twoNodes.hardware()
	unhealthy.Devices[0].Unhealthy, unhealthy.Devices[3].Unhealthy = true, true
	unplaced.Devices[2].NUMA = nil
	// A real kubelet gave CPUs 0-1 on such a machine, although CPU 0 was reserved.
	mixedCores, oneThread := fleettest.Hardware("cpu=4 threads=2 memory=8Gi"), config("none")
	mixedCores.CPUs[3].Core, oneThread.ReservedSystemCPUs = 9, fleet.NewCPUSet(0)
	hybrid := emptyNode(&fleet.Report{Machine: must(fleet.NewMachine(mixedCores)), Kubelet: oneThread})
	full := twoNodes.node("none")
	full.Supply.MaxPods = 1
	check(t, []row{
		{"unequal widths", restricted, "cpu=20 gpu=1",
			"ALIGNMENT/TopologyAffinityError: restricted: 20 CPUs need 2 NUMA nodes but 1 nvidia.com/gpu prefers 1"},
		{"too wide for one node", single, "cpu=20",
			"ALIGNMENT/TopologyAffinityError: single-numa-node: 20 CPUs need 2 NUMA nodes even on the empty node"},
		{"stranded CPUs", running(single, "cpu=10", "cpu=10"), "cpu=8",
			"ALIGNMENT/TopologyAffinityError: single-numa-node: 8 CPUs must fit on 1 NUMA node, and the best has 6 free"},
		{"resources apart", running(single, "gpu=2", "cpu=16"), "cpu=4 gpu=1",
			"ALIGNMENT/TopologyAffinityError: single-numa-node: nowhere has room for all: 4 CPUs fit on NUMA node 0; 1 nvidia.com/gpu fits on NUMA node 1"},
		{"an init container pins the node", single, "init cpu=1 | cpu=16",
			"ALIGNMENT/TopologyAffinityError: container c1: single-numa-node: 16 CPUs must fit on 1 NUMA node, and an init container ties it to NUMA node 0"},
		{"a small pod blocks a group", running(restricted, "cpu=1"), "cpu=20 memory=40Gi",
			"MEMORY_GROUP/UnexpectedAdmissionError: 40Gi of memory must fit on 2 NUMA nodes, but the memory of another pod keeps NUMA node 0 in a memory group of its own (in the way: reservation \"default/p0\")"},
		{"a group blocks a small pod", running(restricted, "cpu=20 memory=40Gi"), "cpu=1",
			"MEMORY_GROUP/TopologyAffinityError: restricted: 1Mi of memory must fit on 1 NUMA node, but the memory of another pod binds NUMA nodes 0-1 into one memory group (in the way: reservation \"default/p0\")"},
		{"groups exist under none too", running(twoNodes.node("none memory"), "cpu=1"), "cpu=1 memory=40Gi",
			"MEMORY_GROUP/UnexpectedAdmissionError: 40Gi of memory must fit on 2 NUMA nodes, but the memory of another pod keeps NUMA node 0 in a memory group of its own (in the way: reservation \"default/p0\")"},
		{"memory cannot follow a wide hint", running(twoNodes.node("best-effort memory"), "cpu=1"), "cpu=20 memory=40Gi",
			"MEMORY_GROUP/UnexpectedAdmissionError: 40Gi of memory must fit on 2 NUMA nodes, but the memory of another pod keeps NUMA node 0 in a memory group of its own (in the way: reservation \"default/p0\")"},
		{"memory cannot spread over groups", running(twoNodes.node("none memory"), "cpu=1 memory=20Gi", "cpu=1 memory=20Gi"), "cpu=1 memory=10Gi",
			"MEMORY_GROUP/UnexpectedAdmissionError: 10Gi of memory must fit on 1 NUMA node, and the best has 8Gi free; " +
				"it cannot spread, since the memory of another pod keeps NUMA node 0 in a memory group of its own (in the way: reservation \"default/p0\")"},
		{"the kubelet miscounts hybrid cores", hybrid, "cpu=2",
			"TAKEN/: the kubelet would hand out CPUs 0, which are not free: it miscounts where cores or sockets differ in size"},
		{"topology is checked before totals", single, "cpu=40",
			"INSUFFICIENT/TopologyAffinityError: needs 40 CPUs; the node has 30 of 30 free"},
		{"totals", single, "cpu=40500m",
			"INSUFFICIENT/OutOfcpu: needs 40.5 CPUs; the node has 30 of 30 free"},
		{"pod limit", running(full, "cpu=1"), "cpu=1",
			"POD_LIMIT/OutOfpods: the kubelet's pod limit of 1 is reached"},
		{"an unknown resource", single, "cpu=1 example.com/tpu=1",
			"INSUFFICIENT/: needs 1 example.com/tpu; the node has none"},
		{"odd threads", twoNodes.node("none full-pcpus-only"), "cpu=3",
			"WHOLE_CORES/SMTAlignmentError: full-pcpus-only: whole cores of 2 threads cannot make up 3 CPUs"},
		{"init CPUs stay held", running(twoNodes.node("none"), "init cpu=1 | cpu=16"), "cpu=14",
			"INSUFFICIENT/UnexpectedAdmissionError: needs 14 CPUs; the node has 13 of 30 free for exclusive use; the kubelet keeps the CPUs of finished init containers for another pod (in the way: reservation \"default/p0\")"},
		{"unhealthy devices count toward the width", nodeOf(unhealthy, "restricted"), "gpu=2",
			"ALIGNMENT/TopologyAffinityError: restricted: 2 nvidia.com/gpu must fit on 1 NUMA node, and the best has 1 free"},
		{"devices without topology", nodeOf(unplaced, "restricted"), "nic=2",
			"ALIGNMENT/TopologyAffinityError: restricted: needs 2 example.com/nic, with 1 free among those that report a NUMA node"},
		{"a share", single, "gpu=500m",
			"DEVICE_SHARE/: a kubelet hands out only whole devices, not 0.5 nvidia.com/gpu"},
	})
}

func TestALimitOfZeroDevices(t *testing.T) {
	broken := twoNodes.hardware()
	for i := range broken.Devices {
		broken.Devices[i].Unhealthy = true
	}
	spec := fleettest.Shape("cpu=20").ShapeSpec
	spec.Containers[0].ZeroDevices = []string{fleettest.GPU}
	for n, want := range map[*fleet.NodeState]string{
		twoNodes.node("none"):       "exact",
		twoNodes.node("restricted"): "ALIGNMENT/TopologyAffinityError: restricted: 20 CPUs need 2 NUMA nodes but 0 nvidia.com/gpu prefer 1; leave out the limit of 0",
		nodeOf(broken, "none"):      "INSUFFICIENT/UnexpectedAdmissionError: no nvidia.com/gpu is healthy, and the kubelet then rejects even a limit of 0; leave that limit out",
	} {
		if got := describe(kubelet.Predict(n, fleet.NewShape(spec))); got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
}

func TestCaveats(t *testing.T) {
	pinned, restricted, none := twoNodes.node("single-numa-node memory"), twoNodes.node("restricted"), twoNodes.node("none")
	withheld := twoNodes.node("restricted")
	withheld.Supply.Usable[0] = false
	const bigInit = "init cpu=1 memory=20Gi | cpu=1"
	check(t, []row{
		{"equal devices need no caveat", pinned, "cpu=2 gpu=1", "exact"},
		{"any choice spans both nodes", restricted, "gpu=3", "exact"},
		{"all devices", none, "gpu=4", "exact"},
		{"the plugin decides the NUMA node", none, "gpu=1",
			"depends-on-device-choice: the NUMA nodes of its nvidia.com/gpu depend on which devices the plugin picks"},
		{"one container steers the next", restricted, "gpu=3 | gpu=1",
			"depends-on-device-choice: which nvidia.com/gpu one container gets can change the alignment of the next"},
		{"an unobserved pod's choice", with(restricted, fleet.Predicted, false, "gpu=3"), "gpu=1",
			"depends-on-device-choice: which devices are free depends on those that the plugin picked for reservation \"default/p0\""},
		{"an observed pod's choice", running(restricted, "gpu=3"), "gpu=1", "exact"},
		{"a device that only we withhold", withheld, "gpu=1",
			"depends-on-device-choice: the kubelet does not know that nvidia.com/gpu=gpu0 is withheld, and may hand it out"},
		{"init memory moves the place", starting(pinned, bigInit), "cpu=2 memory=8Gi",
			"depends-on-timing: the place differs if reservation \"default/p0\" is past its init containers by then"},
		{"init memory is beside the point", starting(pinned, bigInit), "cpu=2", "exact"},
		{"init memory is released", running(pinned, bigInit), "cpu=2 memory=8Gi", "exact"},
		{"init memory is in the way", starting(pinned, bigInit, bigInit), "cpu=2 memory=10Gi",
			"ALIGNMENT/UnexpectedAdmissionError: 10Gi of memory must fit on 1 NUMA node, and the best has 8Gi free; it would fit once another pod is past its init containers (in the way: reservation \"default/p0\")"},
		{"an imported pod's CPUs", imported(pinned, "cpu=4"), "cpu=2",
			"totals: only the totals are checked, since it is not known which CPUs, memory or devices reservation \"default/old\" holds"},
		{"an imported pod that holds nothing", imported(restricted, "cpu=500m"), "cpu=2", "exact"},
		{"storage", none, "cpu=1 ephemeral-storage=1Gi",
			"exact: the node does not report ephemeral-storage, so that request is not checked"},
		{"an empty shared pool", twoNodes.node("none strict-cpu-reservation"), "cpu=30",
			"exact: with strict-cpu-reservation this leaves no CPU for the pods that share"},
	})
}

func TestHoldsInAnyOrder(t *testing.T) {
	single, observing := twoNodes.node("single-numa-node"), twoNodes.node("single-numa-node")
	observing.Report.Observes = true
	check(t, []row{
		{"safe in one order only", held(single, "cpu=14"), "cpu=2 gpu=1 | cpu=14",
			"HOLD_ORDER/: held pods can reach the kubelet in any order, and a held pod would be rejected with TopologyAffinityError if it came after this pod (in the way: reservation \"default/p0\")"},
		{"devices alone", held(single, "cpu=14", "cpu=16"), "gpu=1", "exact"},
		{"a small pod strands a hold", held(single, "cpu=12", "cpu=12"), "cpu=4",
			"HOLD_ORDER/: held pods can reach the kubelet in any order, and a held pod would be rejected with TopologyAffinityError if it came after this pod, then a held pod (in the way: reservation \"default/p1\")"},
		{"running pods have no order", running(single, "cpu=12", "cpu=12"), "cpu=4", "exact"},
		{"bound but not yet observed", with(observing, fleet.Predicted, false, "cpu=12", "cpu=12"), "cpu=4",
			"HOLD_ORDER/: held pods can reach the kubelet in any order, and a held pod would be rejected with TopologyAffinityError if it came after this pod, then a held pod (in the way: reservation \"default/p1\")"},
		{"a pod that pins nothing", held(single, "cpu=12", "cpu=12"), "cpu=3500m", "exact"},
		{"safe and in the same place", held(single, "cpu=2"), "cpu=4", "exact"},
		{"safe but elsewhere", held(single, "cpu=12"), "cpu=10",
			"depends-on-timing: its NUMA nodes depend on whether it reaches the kubelet before reservation \"default/p0\""},
		{"many equal holds", held(single, slices.Repeat([]string{"cpu=1"}, 29)...), "cpu=1", "exact"},
	})
}

// safeInEveryOrder tries the permutations one by one.
func safeInEveryOrder(n *fleet.NodeState, pods []string, slow bool) bool {
	for i, text := range pods {
		if _, refusal := kubelet.Predict(n, fleettest.Shape(text)); refusal != nil ||
			!safeInEveryOrder(with(n, fleet.Observed, slow, text), slices.Delete(slices.Clone(pods), i, i+1), slow) {
			return false
		}
	}
	return true
}

func TestOrderSearchAgreesWithAllPermutations(t *testing.T) {
	policies, unsafe := []string{"single-numa-node", "restricted pod memory", "best-effort", "none memory", "best-effort full-pcpus-only"}, 0
	for seed := range uint64(250) {
		r := rand.New(rand.NewPCG(seed, 2))
		base := churned(twoNodes.node(policies[seed%5]), seed)
		n, holds := base, []string(nil)
		for range 4 {
			text := fmt.Sprintf("%scpu=%d memory=%dGi%s", []string{"", "", "", "init cpu=4 memory=12Gi | "}[r.IntN(4)], 2+2*r.IntN(5), 1+8*r.IntN(3), []string{"", " gpu=1"}[r.IntN(2)])
			_, refusal := kubelet.Predict(n, fleettest.Shape(text))
			pods := append(slices.Clip(holds), text)
			if want := safeInEveryOrder(base, pods, true) && safeInEveryOrder(base, pods, false); want != (refusal == nil) {
				t.Fatalf("seed %d: %q after holds %q: got %+v, want safe=%v", seed, text, holds, refusal, want)
			}
			if refusal == nil {
				n, holds = held(n, text), append(holds, text)
			} else if refusal.Cause == fleet.CauseHoldOrder {
				unsafe++
			}
		}
	}
	if unsafe < 10 {
		t.Errorf("only %d cases depend on the order", unsafe)
	}
}

func TestSearchesAreBounded(t *testing.T) {
	var distinct []string
	for i := range 14 {
		distinct = append(distinct, fmt.Sprintf("cpu=1 memory=%dMi", 100+i))
	}
	crowded := running(twoNodes.node("single-numa-node"), distinct...)
	for _, m := range crowded.Members {
		m.Origin, m.Held = fleet.Predicted, true
	}
	check(t, []row{
		{"34 NUMA nodes", thirtyFourNodes.node("restricted memory closest"), everything, "exact"},
		{"64 NUMA nodes", sixtyFourNodes.node("restricted memory closest"), everything, "exact"},
		{"half of 64", sixtyFourNodes.node("restricted"), "cpu=500", "exact"},
		{"the closest 19 of 64", sixtyFourNodes.node("restricted closest"), "cpu=300",
			"SEARCH_LIMIT/: gave up on the kubelet's choice among 64 NUMA nodes"},
		{"the evenest 19 of 64", sixtyFourNodes.node("none distribute-cpus-across-numa"), "cpu=300",
			"SEARCH_LIMIT/: gave up on the kubelet's choice among 64 NUMA nodes"},
		{"too many different holds", crowded, "cpu=1",
			"SEARCH_LIMIT/: gave up on the orders in which 14 held pods can reach the kubelet; try again when some have arrived"},
	})
}

func TestDemandsAreTestedOnThePrediction(t *testing.T) {
	restricted, mixed := twoNodes.node("restricted"), twoNodes.hardware()
	mixed.Devices[0].Attributes, mixed.Devices[1].Attributes = fleettest.Labels("model=a"), fleettest.Labels("model=b")
	check(t, []row{
		{"whole cores", restricted, "cpu=4 whole-cores", "exact"},
		{"a split core", restricted, "cpu=3 whole-cores",
			"WHOLE_CORES/: wholeCores: the kubelet would pick CPUs 2-4 and leave their sibling threads 5 to others"},
		{"no cores at all", twoNodes.node("restricted shared"), "cpu=4 whole-cores",
			"WHOLE_CORES/: wholeCores: the kubelet would give no exclusive CPUs"},
		{"the wrong model", nodeOf(mixed, "restricted"), "gpu=1 model=b",
			"DEVICE_SELECTOR/: the kubelet would pick nvidia.com/gpu=gpu0, which does not match model=b"},
		{"the right model by luck", nodeOf(mixed, "restricted"), "gpu=1 model=a",
			"depends-on-device-choice: the plugin may pick nvidia.com/gpu devices that do not match model=a"},
		{"a pairing by luck", restricted, "gpu=1 nic=1 pair=pcie-switch",
			"depends-on-device-choice: the pairing holds only if the plugin picks the predicted nvidia.com/gpu"},
	})
}

func TestUnmodelledPodFeaturesAreNamed(t *testing.T) {
	spec := fleettest.Shape("cpu=20").ShapeSpec
	spec.Unmodelled, spec.PodRequests = []string{"resourceClaims"}, fleettest.Resources("cpu=20")
	got, refusal := kubelet.Predict(twoNodes.node("single-numa-node memory"), fleet.NewShape(spec))
	text := describe(got, refusal)
	if got.Certainty != fleet.CertaintyUnmodelled || !strings.Contains(text, "resourceClaims") || !strings.Contains(text, "pod-level") {
		t.Errorf("got %s, want both features named", text)
	}
	if !got.CPUs.IsEmpty() || got.Booked != nil {
		t.Errorf("a pod with pod-level resources got CPUs %s and memory %v", got.CPUs, got.Booked)
	}
}

func TestStartingLaterGivesTheSameGroups(t *testing.T) {
	const pod = "init cpu=1 memory=9Gi | init cpu=1 memory=20Gi hugepages-1Gi=1Gi | cpu=2 memory=3Gi | cpu=1 memory=2Gi"
	empty := twoNodes.node("restricted memory")
	waiting, started := held(empty, pod), running(empty, pod)
	if got := waiting.FreeMemory(0, "memory"); got != 7*gib {
		t.Errorf("%d bytes free while held, want 7Gi", got)
	}
	if got, want := fmt.Sprint(kubelet.Start(waiting, waiting.Members[0])), "[{0 [0] 2 memory=5Gi} {1 [1] 0 }]"; got != want || fmt.Sprint(started.MemoryGroups) != want {
		t.Errorf("after Start %s and after Admit %v, want %s", got, started.MemoryGroups, want)
	}
	if got := fmt.Sprint(started.Members[0].Booked); got != "[{0 memory=5Gi}]" {
		t.Errorf("booked %s, want 5Gi on NUMA node 0", got)
	}
	for _, n := range []*fleet.NodeState{waiting, started} {
		if left := kubelet.Release(n, n.Members[0]); left != nil {
			t.Errorf("held=%v: release leaves %v", n.Members[0].Held, left)
		}
	}
}

func TestAdvice(t *testing.T) {
	for _, tc := range []struct{ policy, pod, want string }{
		{"restricted memory", "init cpu=100m | cpu=4 gpu=1", ""},
		{"restricted memory", "cpu=1500m", "container main asks for 1.5 CPUs, not a whole number"},
		{"restricted memory", "gpu=1 guaranteed", "container main asks for no CPUs"},
		{"restricted memory", "init burstable | cpu=4", "the pod is Burstable, not Guaranteed"},
		{"restricted memory shared", "cpu=4", "cpuManagerPolicy is none"},
		{"restricted", "cpu=4", "memoryManagerPolicy is None"},
		{"none memory", "cpu=4", "aligns nothing"},
		{"none", "burstable memory=1Gi", ""},
	} {
		got := kubelet.Advice(twoNodes.node(tc.policy).Node, fleettest.Shape(tc.pod))
		if len(got) != min(1, len(tc.want)) || !strings.Contains(strings.Join(got, ""), tc.want) {
			t.Errorf("%s under %s: got %q, want %q", tc.pod, tc.policy, got, tc.want)
		}
	}
}
