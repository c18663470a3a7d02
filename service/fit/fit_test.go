package fit_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// verdict gives the cause of a refusal, or else the NUMA nodes and the alignment reached.
func verdict(n *fleet.NodeState, shape string) string {
	a, refusal := fit.Member(n, fleettest.Shape(shape), fit.Preference{})
	if refusal != nil {
		return string(refusal.Cause)
	}
	return fmt.Sprint(a.NUMA, " ", a.Reached)
}

func observed(n *fleet.NodeState, name, shape string, assigned *fleet.Assignment) *fleet.Member {
	m := &fleet.Member{Owner: fleet.Key{Namespace: "ns", Name: name}, Workload: fleettest.Workload(shape)}
	m.Allocation = fit.Observed(n, m.Shape(), nil)
	if assigned != nil {
		m.Allocation = fit.ObservedAssignment(n, m.Shape(), *assigned)
	}
	return m
}

func gpus(ids ...string) (grants []fleet.DeviceGrant) {
	for _, id := range ids {
		grants = append(grants, fleet.DeviceGrant{DeviceRef: fleet.DeviceRef{Resource: fleettest.GPU, ID: id}, Milli: fleet.Whole})
	}
	return grants
}

func TestTotals(t *testing.T) {
	n := fleettest.TotalsNode("n", "cpu=4 memory=8Gi gpu=2 pods=2", "")
	n = fit.Add(n, observed(n, "over", "burstable cpu=6 port=80", nil))
	for shape, want := range map[string]string{
		"burstable memory=8Gi":                  "[] none",
		"burstable cpu=1m":                      "INSUFFICIENT",
		"burstable gpu=2":                       "[] none",
		"burstable gpu=3":                       "INSUFFICIENT",
		"burstable nic=1":                       "INSUFFICIENT",
		"burstable gpu=500m":                    "DEVICE_SHARE",
		"cpu=0 memory-kind=dram":                "NO_TOPOLOGY",
		"burstable gpu=2 linked":                "NO_TOPOLOGY",
		"burstable gpu=1 gpu-memory=1Gi":        "NO_TOPOLOGY",
		"burstable port=80":                     "HOST_PORT",
		"burstable gpu=1 model=a":               "NO_TOPOLOGY",
		"burstable memory=1Gi single-numa-node": "NO_TOPOLOGY",
	} {
		if got := verdict(n, shape); got != want {
			t.Errorf("%s: got %s, want %s", shape, got, want)
		}
	}
	if got := verdict(fleettest.Fill(n, "burstable"), "burstable"); got != "POD_LIMIT" {
		t.Errorf("a third pod: got %s", got)
	}
}

// zoned has zones of 8 CPUs and 2 GPUs, with so much of each available.
func zoned(policy, scope string, available ...string) *fleet.NodeState {
	zones := &fleet.Zones{Policy: policy, Scope: scope}
	for i, text := range available {
		all := fleettest.Resources("cpu=8 gpu=2")
		zones.List = append(zones.List, fleet.Zone{NUMA: i, Capacity: all, Allocatable: all, Available: fleettest.Resources(text)})
	}
	return fleettest.State(fleet.Layers{Name: "n", Cluster: &fleet.ClusterNode{
		Allocatable: fleettest.Resources("cpu=16 memory=64Gi gpu=4"), MaxPods: 110, Zones: zones}})
}

func TestZones(t *testing.T) {
	for _, tc := range []struct{ policy, scope, shape, want string }{
		{"single-numa-node", "container", "cpu=4", "[0] single-numa-node"},
		{"single-numa-node", "container", "cpu=4 gpu=1", "[1] single-numa-node"},
		{"single-numa-node", "container", "cpu=7", "ALIGNMENT"},
		{"single-numa-node", "container", "burstable cpu=7", "[] none"},
		{"single-numa-node", "container", "cpu=4 | cpu=4", "[0 1] none"},
		{"single-numa-node", "container", "cpu=4 | cpu=4 single-numa-node", "ALIGNMENT"},
		{"single-numa-node", "pod", "cpu=4 | cpu=4", "ALIGNMENT"},
		{"single-numa-node", "container", "init cpu=1 | cpu=6", "ALIGNMENT"},
		{"single-numa-node", "pod", "init cpu=1 | cpu=6", "[1] single-numa-node"},
		{"restricted", "pod", "cpu=7", "ALIGNMENT"},
		{"restricted", "pod", "cpu=9", "[0 1] restricted"},
		{"restricted", "pod", "cpu=9 gpu=1", "ALIGNMENT"},
		{"best-effort", "pod", "cpu=7", "[0 1] none"},
		{"best-effort", "pod", "cpu=7 restricted", "ALIGNMENT"},
		{"none", "pod", "cpu=7", "[] none"},
		{"none", "pod", "cpu=1 single-numa-node", "ALIGNMENT"},
	} {
		if got := verdict(zoned(tc.policy, tc.scope, "cpu=4", "cpu=6 gpu=2"), tc.shape); got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}

func TestZonesCountImportedPodsOnce(t *testing.T) {
	n := zoned("single-numa-node", "pod", "cpu=2", "cpu=8")
	n = fit.Add(n, observed(n, "imported", "cpu=6", nil))
	n = fleettest.Fill(n, "cpu=2", "cpu=5")
	if got := verdict(n, "cpu=3") + ", " + verdict(n, "cpu=4"); got != "[1] single-numa-node, INSUFFICIENT" {
		t.Errorf("got %s", got)
	}
}

func TestAlignmentIsATestOnTheKubeletsChoice(t *testing.T) {
	n := fleettest.State(fleet.Layers{Name: "n", Report: &fleet.Report{
		Machine: fleettest.Machine("2x cpu=8 memory=8Gi gpu=2 nic=1 switches=2"),
		Kubelet: &fleet.KubeletConfig{TopologyManagerPolicy: "best-effort", CPUManagerPolicy: "static", ReservedSystemCPUs: fleet.NewCPUSet(0)},
	}})
	for shape, want := range map[string]string{
		"cpu=4 gpu=1 single-numa-node":       "[0] single-numa-node",
		"cpu=9 restricted":                   "[0 1] restricted",
		"cpu=9 single-socket":                "ALIGNMENT",
		"cpu=500m single-numa-node":          "ALIGNMENT",
		"cpu=1 gpu=2 nic=1 pair=numa-node":   "[0] single-numa-node",
		"cpu=1 gpu=2 nic=1 pair=pcie-switch": "PAIRING",
	} {
		if got := verdict(n, shape); got != want {
			t.Errorf("%s: got %s, want %s", shape, got, want)
		}
	}
}

func TestNamedHardwareIsATestOnTheKubeletsChoice(t *testing.T) {
	n := fleettest.State(fleet.Layers{Name: "n", Report: &fleet.Report{
		Machine: fleettest.Machine("cpu=12 l3=4 efficiency=4 memory=8Gi gpu=4 nvlink=2 gpu-memory=24Gi | memory=8Gi kind=expansion"),
		Kubelet: &fleet.KubeletConfig{
			TopologyManagerPolicy: "best-effort", CPUManagerPolicy: "static", ReservedSystemCPUs: fleet.NewCPUSet(0, 1, 2, 3),
			MemoryManagerPolicy: "Static", ReservedMemory: map[int]fleet.Resources{0: fleettest.Resources("memory=100Mi")},
		},
	}})
	const fits = "[0] single-numa-node"
	for shape, want := range map[string]string{
		"cpu=4 whole-l3":                        fits,
		"cpu=3 whole-l3":                        "WHOLE_CORES",
		"cpu=4 cpu-kind=performance":            fits,
		"cpu=4 cpu-kind=efficiency":             "INSUFFICIENT",
		"cpu=1 memory-kind=dram":                fits,
		"cpu=1 memory-kind=expansion":           "INSUFFICIENT",
		"burstable memory=1Gi memory-kind=dram": "INSUFFICIENT",
		"cpu=1 gpu=2 linked":                    fits,
		"cpu=1 gpu=3 linked":                    "PAIRING",
		"cpu=1 gpu=1 gpu-memory=20Gi":           fits,
		"cpu=1 gpu=1 gpu-memory=30Gi":           "DEVICE_SELECTOR",
		"cpu=1 gpu-memory=20Gi":                 "DEVICE_SHARE",
	} {
		if got := verdict(n, shape); got != want {
			t.Errorf("%s: got %s, want %s", shape, got, want)
		}
	}
	if a, _ := fit.Member(n, fleettest.Shape("cpu=1 gpu=2 linked"), fit.Preference{}); a.Certainty != fleet.CertaintyDeviceChoice {
		t.Errorf("the plugin may pick GPUs of two pairs, yet the prediction is %s", a.Certainty)
	}
}

func TestAMemberHoldsWhatItKeepsFromOthers(t *testing.T) {
	n := fleettest.Fill(fleettest.Node("n", "cpu=8 l3=4 memory=8Gi gpu=1 gpu-memory=80Gi", ""), "cpu=1 memory=1Gi whole-l3 gpu-memory=20Gi")
	if got, want := n.Members[0].Holds().String(), "cpu=4 memory=1Gi nvidia.com/gpu=250m"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDevicesThatAreOnlyCountedMeetNoRule(t *testing.T) {
	n := fleettest.State(fleet.Layers{
		Report:  &fleet.Report{Machine: fleettest.Machine("2x cpu=4 memory=8Gi gpu=1")},
		Cluster: &fleet.ClusterNode{Allocatable: fleettest.Resources("nic=2")},
	})
	if got := verdict(n, "gpu=1 nic=1") + ", " + verdict(n, "gpu=1 nic=1 pair=socket"); got != "[0] none, NO_TOPOLOGY" {
		t.Errorf("got %s", got)
	}
}

func TestObservingAnAbsurdRequestEnds(t *testing.T) {
	n := fleettest.Node("n", "2x cpu=4 memory=8Gi gpu=1", "")
	m := observed(n, "job", "cpu=2 gpu=1000000000000", &fleet.Assignment{CPUs: fleet.NewCPUSet(0, 4), Devices: gpus("gpu0")})
	if m.Reached != fleet.AlignNone || len(m.NUMA) != 2 {
		t.Errorf("got %+v", m.Allocation)
	}
}

func TestSupply(t *testing.T) {
	h := fleettest.Hardware("cpu=4 memory=30Gi gpu=2 | cpu=4 memory=10Gi hugepages-1Gi=2Gi | memory=80Gi kind=gpu")
	h.Isolated = fleet.NewCPUSet(7)
	m, _ := fleet.NewMachine(h)
	l := fleet.Layers{Report: &fleet.Report{Machine: m, System: fleet.SystemReserve{CPUs: fleet.NewCPUSet(0), Memory: 4 << 30}}}
	l.Operator.Unhealthy = []fleet.DeviceRef{m.Devices[0].DeviceRef}
	supply := fleettest.State(l).Supply
	want := "1-6 cpu=6 hugepages-1Gi=2Gi memory=36Gi nvidia.com/gpu=1 [memory=27Gi hugepages-1Gi=2Gi memory=9Gi ]"
	if got := fmt.Sprint(supply.CPUs, supply.Totals, supply.Memory); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	for field, system := range map[string]fleet.SystemReserve{"systemReserve.cpus": {CPUs: fleet.NewCPUSet(8)}, "systemReserve.memory": {Memory: 41 << 30}} {
		l.Report.System = system
		if _, err := fit.NewNode(l); err == nil || !strings.HasPrefix(err.Error(), field) {
			t.Errorf("got %v, want an error about %s", err, field)
		}
	}
}

func TestLosses(t *testing.T) {
	n := fleettest.Fill(fleettest.Node("n", "2x cpu=4 memory=8Gi gpu=1", ""), "cpu=8 memory=16Gi gpu=2")
	m := n.Members[0]
	if losses := fit.Losses(n, m); losses != nil {
		t.Errorf("a sound member lost %q", losses)
	}
	n = fleet.NewNodeState(fleettest.Node("n", "cpu=4 memory=4Gi gpu=1", "").Node, n.Members, nil)
	other := observed(n, "other", "cpu=1 gpu=1", &fleet.Assignment{CPUs: fleet.NewCPUSet(2), Devices: gpus("gpu0")})
	n = fit.Add(n, other)
	want := []string{
		"CPUs 4-7 are offline or gone", "NUMA node 0 has 4Gi of memory, less than is pinned there", "NUMA node 1 is gone",
		"device nvidia.com/gpu=gpu1 is gone", "CPUs 2 are also held by reservation \"ns/other\"", "device nvidia.com/gpu=gpu0 is also held by reservation \"ns/other\"",
	}
	if got := fleet.ReasonTexts(fit.Losses(n, m), nil); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	n = fit.Remove(n, m)
	if n.FreeCPUs().String() != "0-1,3" || n.Free(fleettest.GPU) != 0 {
		t.Errorf("the last claimant has not left, yet CPUs %s and %d milli GPUs are free", n.FreeCPUs(), n.Free(fleettest.GPU))
	}
}

func TestObservedAssignmentIsDealtToContainers(t *testing.T) {
	n := fleettest.Node("n", "2x cpu=4 memory=8Gi gpu=2", "")
	m := observed(n, "job", "sidecar cpu=1 gpu=1 | cpu=2 memory=10Gi gpu=1",
		&fleet.Assignment{CPUs: fleet.NewCPUSet(2, 3, 4), MemoryNUMA: []int{1, 0}, Devices: gpus("gpu0", "gpu3")})
	got := fmt.Sprint(m.Containers[0].CPUs, m.Containers[1].CPUs, m.Containers[1].Devices, m.NUMA, m.Booked)
	if want := "2 3-4 [nvidia.com/gpu=gpu3] [0 1] [{0 memory=8Gi} {1 memory=2049Mi}]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestRoomNeverUndercounts(t *testing.T) {
	exact, cases := 0, 0
	for seed := range 2000 {
		r := fleettest.Rand(seed)
		n := fleettest.Churn(r, fleettest.NodeOf("n", fleettest.RandomHardware(r), ""), r.IntN(4))
		spec := fleettest.OneOf(r, fleettest.RandomShape, fleettest.RandomShape, fleettest.RandomHardwareShape)(r)
		w := fleettest.Workload(spec)
		room, placed := fit.Room(n, w.Groups[0].Shape), 0
		for m, refusal := fleettest.Member(n, "m", w); refusal == nil; m, refusal = fleettest.Member(n, "m", w) {
			n, placed = fit.Add(n, m), placed+1
		}
		if room < placed {
			t.Fatalf("seed %d: room for %d of %s, yet %d fit", seed, room, spec, placed)
		}
		if placed > 0 {
			cases++
			exact += 1 - min(1, room-placed)
		}
	}
	if exact*10 < cases*8 {
		t.Errorf("the count was exact in only %d of %d cases", exact, cases)
	}
}

func TestANodeThatNoLongerCompilesLoadsAndTakesNothing(t *testing.T) {
	sound := fleettest.Fill(fleettest.Node("n", "2x cpu=4 memory=8Gi gpu=1", ""), "cpu=2 gpu=1")
	for field, report := range map[string]fleet.Report{
		"systemReserve.cpus":       {System: fleet.SystemReserve{CPUs: fleet.NewCPUSet(99)}},
		"kubelet.cpuManagerPolicy": {Kubelet: &fleet.KubeletConfig{CPUManagerPolicy: "gone"}},
	} {
		report.Machine = fleet.IndexMachine(sound.Machine.Hardware)
		n := fleet.NewNodeState(fit.RestoreNode(fleet.Layers{Name: "n", Report: &report}), sound.Members, nil)
		shape := fleettest.Shape("burstable")
		if _, refusal := fit.Member(n, shape, fit.Preference{}); refusal == nil || !strings.Contains(refusal.Message, field) {
			t.Errorf("got %+v, want a refusal that names %s", refusal, field)
		}
		n = fit.Add(n, observed(n, "fact", "cpu=2", &fleet.Assignment{CPUs: fleet.NewCPUSet(3, 4), MemoryNUMA: []int{1}}))
		if room, losses := fit.Room(n, shape), fit.Losses(n, n.Members[0]); room != 0 || losses != nil {
			t.Errorf("%s: room for %d, and its member has lost %v", field, room, losses)
		}
	}
}

func TestSummary(t *testing.T) {
	hardware := fleettest.Fill(fleettest.Node("n", "2x cpu=4 memory=8Gi gpu=1", ""), "cpu=2 memory=2Gi gpu=300m", "burstable cpu=500m")
	zones := fleettest.Fill(zoned("single-numa-node", "pod", "cpu=4", "cpu=6 gpu=2"), "cpu=1 gpu=1")
	for _, tc := range []struct {
		node           *fleet.NodeState
		resource, want string
	}{
		{hardware, "cpu", "{8000 5500} {4000 2000} {4000 4000}"},
		{hardware, fleettest.GPU, "{2000 1700} {1000 700} {1000 1000}"},
		{zones, "cpu", "{16000 15000} {8000 4000} {8000 5000}"},
		{zones, fleettest.GPU, "{4000 3000} {2000 0} {2000 1000}"},
	} {
		s := fit.Summarize(tc.node)
		i := s.Column(tc.resource)
		if got := fmt.Sprint(s.Total[i], s.Cells[0][i], s.Cells[1][i]); got != tc.want {
			t.Errorf("%s on a %s node: got %s, want %s", tc.resource, s.Kind, got, tc.want)
		}
	}
}
