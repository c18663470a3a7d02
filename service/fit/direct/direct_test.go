package direct_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

const (
	twoSockets = "2x cpu=8 memory=32Gi gpu=2"
	fourCells  = "2x socket=0 cpu=4 memory=8Gi | 2x socket=1 cpu=4 memory=8Gi"
	threaded   = "cpu=16 threads=2 l3=8 memory=32Gi"
	tiered     = "2x cpu=4 memory=8Gi | memory=64Gi kind=expansion socket=0"
	cards      = "cpu=4 memory=8Gi gpu=1 gpu-memory=80Gi | cpu=4 memory=8Gi gpu=1 gpu-memory=24Gi"
	switched   = "2x cpu=8 memory=32Gi gpu=4 nic=2 switches=2"
)

// describe gives each container's CPUs, memory nodes and devices, or the refusal.
func describe(a fleet.Allocation, refusal *fleet.Refusal) string {
	if refusal != nil {
		return string(refusal.Cause) + ": " + refusal.Message
	}
	var parts []string
	running := fleet.CPUSet{}
	for _, c := range a.Containers {
		words := []string{c.CPUs.String()}
		running = running.Union(c.CPUs)
		if len(c.MemoryNUMA) > 0 {
			words = append(words, "mem"+fleet.NewCPUSet(c.MemoryNUMA...).String())
		}
		for _, d := range c.Devices {
			words = append(words, d.ID)
		}
		parts = append(parts, strings.TrimSpace(strings.Join(words, " ")))
	}
	if idle := a.CPUs.Difference(running); !idle.IsEmpty() {
		parts = append(parts, "idle "+idle.String())
	}
	for _, pair := range a.Pairs {
		parts = append(parts, fmt.Sprintf("%s+%s %s", pair.Device.ID, pair.With.ID, pair.Reached))
	}
	return strings.Join(parts, " | ")
}

func solve(n *fleet.NodeState, shape string) string {
	return describe(direct.Solve(n, fleettest.Shape(shape), direct.Preference{}))
}

func filled(machine, members string) *fleet.NodeState {
	return fleettest.Fill(fleettest.Node("n", machine, ""), strings.FieldsFunc(members, func(r rune) bool { return r == ';' })...)
}

func TestSolve(t *testing.T) {
	for _, tc := range []struct{ name, machine, members, shape, want string }{
		{"small jobs share a socket", twoSockets, "cpu=2 gpu=1", "cpu=2 gpu=1", "2-3 mem0 gpu1"},
		{"a job without GPUs avoids free GPUs", "cpu=8 memory=8Gi gpu=2 | cpu=16 memory=8Gi", "", "cpu=2", "8-9 mem1"},
		{"and huge pages", "cpu=8 memory=8Gi hugepages-1Gi=2Gi | cpu=8 memory=8Gi", "", "cpu=2", "8-9 mem1"},
		{"and NICs", "cpu=8 memory=8Gi nic=1 | cpu=8 memory=8Gi", "", "cpu=2", "8-9 mem1"},
		{"and large memory", "cpu=8 memory=256Gi | cpu=8 memory=8Gi", "", "cpu=2", "8-9 mem1"},
		{"an idle socket stays whole", "socket=0 cpu=4 memory=8Gi | 2x socket=1 cpu=4 memory=8Gi | socket=0 cpu=4 memory=8Gi", "cpu=4", "cpu=4", "12-15 mem3"},
		{"memory decides the NUMA node", twoSockets, "cpu=1 memory=30Gi", "cpu=1 memory=4Gi", "8 mem1"},
		{"best-effort spans when it must", twoSockets, "", "cpu=3 memory=3Gi gpu=3", "0-1,8 mem0-1 gpu0 gpu1 gpu2"},
		{"CPUs and memory follow the GPUs", "2x cpu=16 threads=2 memory=32Gi gpu=4", "", "cpu=12 memory=8Gi gpu=6", "0-7,16-19 mem0-1 gpu0 gpu1 gpu2 gpu3 gpu4 gpu5"},
		{"as far as there is room", twoSockets, "cpu=7 memory=32Gi", "cpu=6 memory=8Gi gpu=4", "7-12 mem1 gpu0 gpu1 gpu2 gpu3"},
		{"the CPUs beside the only GPU come first", "cpu=8 memory=8Gi | cpu=4 memory=8Gi gpu=1", "", "cpu=9 memory=9Gi gpu=1", "0-4,8-11 mem0-1 gpu0"},
		{"a lone job takes the GPU whose partner is gone", "cpu=4 memory=8Gi gpu=2 nvlink=2 | cpu=4 memory=8Gi gpu=4 nvlink=2 model=b", "gpu=1 model=b", "gpu=1", "gpu3"},
		{"and so does a share", "cpu=4 memory=8Gi gpu=3 nvlink=2", "", "gpu=300m", "gpu2"},
		{"a GPU keeps its own NIC", "cpu=4 memory=8Gi gpu=1 | cpu=4 memory=8Gi gpu=1 nic=1 switches=1 | cpu=4 memory=8Gi nic=1", "", "gpu=2 nic=2 pair=pcie-switch?",
			"nic1 nic0 gpu0 gpu1 | gpu0+nic1 machine | gpu1+nic0 pcie-switch"},
		{"wholeL3 holds the rest of the group", threaded, "cpu=1", "cpu=3 whole-l3", "8-10 mem0 | idle 11-15"},
		{"wholeL3 counts idle groups", threaded, "cpu=1", "cpu=9 whole-l3", "WHOLE_CORES: needs 9 CPUs in L3 groups of its own; idle groups have 8"},
		{"wholeL3 leaves room for shared CPU", threaded, "cpu=500m", "cpu=9 whole-l3", "WHOLE_CORES: the CPUs that it would hold idle would leave too little for shared CPU"},
		{"whole L3 groups follow the GPUs", "2x cpu=8 l3=2 memory=8Gi gpu=1", "", "cpu=4 memory=2Gi gpu=2 whole-l3", "0-1,8-9 mem0-1 gpu0 gpu1"},
		{"but no more are held for that", "2x cpu=8 l3=4 memory=8Gi gpu=1", "", "cpu=4 memory=2Gi gpu=2 whole-l3", "0-3 mem0-1 gpu0 gpu1"},
		{"efficiency cores", "cpu=8 efficiency=4 memory=8Gi", "", "cpu=2 cpu-kind=efficiency", "4-5 mem0"},
		{"a machine of one kind has neither", threaded, "", "cpu=2 cpu-kind=performance",
			"INSUFFICIENT: needs 2 CPUs of the kind performance; those that it could have come to 0, since the node reports none"},
		{"expansion memory when asked", tiered, "", "cpu=500m memory=1Gi memory-kind=expansion", "mem2"},
		{"DRAM first, even on the other socket", tiered, "", "cpu=1 memory=12Gi", "0 mem0-1"},
		{"then expansion memory", tiered, "", "cpu=1 memory=20Gi", "0 mem0,2"},
		{"unless DRAM is asked for", tiered, "", "cpu=1 memory=20Gi memory-kind=dram", "INSUFFICIENT: needs 20Gi of memory of the kind dram; what is free of it comes to 16Gi"},
		{"linked devices", "cpu=4 memory=8Gi gpu=4 nvlink=2", "", "gpu=3 linked", "PAIRING: needs 3 nvidia.com/gpu joined by NVLink or XGMI; the devices it could get are not"},
		{"device memory takes the smallest card that has it", cards, "", "gpu-memory=20Gi", "gpu1"},
		{"three thirds of a card fit", cards, "2x gpu-memory=8Gi", "gpu-memory=8Gi", "gpu1"},
		{"device memory lies on one card", cards, "gpu-memory=60Gi", "gpu-memory=30Gi", "DEVICE_SHARE: needs 30Gi of the memory of one nvidia.com/gpu; the most that any has free is 24Gi"},
		{"a whole card must have it too", cards, "", "gpu=2 gpu-memory=30Gi", "DEVICE_SELECTOR: needs 2 nvidia.com/gpu with memory>=30Gi; the free ones that match come to 1"},
		{"memory follows the CPUs", twoSockets, "", "cpu=12 memory=6Gi", "0-11 mem0-1"},
		{"two NUMA nodes of one socket beat two sockets", fourCells, "cpu=4", "cpu=6 memory=3Gi", "8-13 mem2-3"},
		{"restricted allows the empty machine's width", fourCells, "", "cpu=6 memory=3Gi restricted", "0-5 mem0-1"},
		{"restricted allows no more", fourCells, "4x cpu=3", "cpu=2 restricted", "ALIGNMENT: needs 2 CPUs on one NUMA node; the best, NUMA node 0, has 1 free"},
		{"single-socket", fourCells, "", "cpu=9 single-socket", "ALIGNMENT: needs 9 CPUs on one socket; the best has 8 free"},
		{"totals come first", twoSockets, "cpu=6", "cpu=12", "INSUFFICIENT: needs 12 CPUs; the node has 10 of 16 free"},
		{"whole cores, not siblings of others", threaded, "cpu=1", "cpu=2", "2-3 mem0"},
		{"an odd CPU fills a broken core", threaded, "cpu=1", "cpu=3", "1-3 mem0"},
		{"one L3 group", threaded, "cpu=4", "cpu=6 memory=3Gi", "8-13 mem0"},
		{"the fullest L3 group", threaded, "cpu=4", "cpu=4", "4-7 mem0"},
		{"wholeCores holds the idle sibling", threaded, "cpu=1", "cpu=3 whole-cores", "2-4 mem0 | idle 5"},
		{"others keep off a held sibling", threaded, "cpu=1 whole-cores", "cpu=1", "2 mem0"},
		{"wholeCores counts cores", "cpu=4 threads=2 memory=1Gi", "cpu=1", "cpu=3 whole-cores", "WHOLE_CORES: needs 4 CPUs as whole cores; idle cores have 2"},
		{"shared CPU keeps its room", "cpu=4 memory=1Gi", "cpu=1500m", "cpu=3", "INSUFFICIENT: needs 3 CPUs; the node has 2.5 of 4 free once 1.5 CPUs stay with the workloads that share CPUs"},
		{"shared CPU keeps its NUMA node", twoSockets, "cpu=500m single-numa-node", "cpu=8", "8-15 mem1"},
		{"shared CPU is not pinned", twoSockets, "", "cpu=12500m memory=50Gi gpu=2", "gpu0 gpu1"},
		{"init containers reuse the apps' CPUs", twoSockets, "", "init cpu=1 gpu=1 | cpu=6 gpu=2", "0 mem0 gpu0 | 0-5 mem0 gpu0 gpu1"},
		{"sidecars keep theirs", "cpu=12 memory=8Gi", "", "init cpu=12 | sidecar cpu=4 | init cpu=2 | cpu=8", "0-11 mem0 | 0-3 mem0 | 4-5 mem0 | 4-11 mem0"},
		{"containers split no core needlessly", threaded, "", "cpu=1 | cpu=2", "2 mem0 | 0-1 mem0"},
		{"GPU memory is not host memory", "cpu=4 memory=8Gi | memory=80Gi kind=gpu", "", "cpu=1 memory=9Gi", "INSUFFICIENT: needs 9Gi of memory; the node has 8Gi of 8Gi free"},
		{"a NUMA node without memory borrows", "cpu=4 socket=0 | cpu=2 memory=8Gi socket=0", "", "cpu=4 single-socket", "0-3 mem1"},
		{"huge pages lie somewhere", "cpu=4 memory=8Gi | cpu=4 memory=8Gi hugepages-1Gi=2Gi", "", "cpu=1 hugepages-1Gi=2Gi", "4 mem1"},
		{"a share fills a used device", twoSockets, "cpu=8 gpu=1; cpu=1 gpu=400m", "burstable gpu=500m", "gpu2"},
		{"a share lies on one device", "cpu=4 memory=8Gi gpu=2", "2x burstable gpu=600m", "burstable gpu=500m", "DEVICE_SHARE: needs 0.5 nvidia.com/gpu on one device; the most that any has free is 0.4"},
		{"selectors", "cpu=4 memory=8Gi gpu=1 model=a | cpu=4 memory=8Gi gpu=1 model=b", "", "cpu=1 gpu=1 model=b", "4 mem1 gpu1"},
		{"selectors refuse", "cpu=4 memory=8Gi gpu=1 model=a", "", "gpu=1 model=b", "DEVICE_SELECTOR: needs 1 nvidia.com/gpu with model=b; the free ones that match come to 0"},
		{"two GPUs on one switch", switched, "cpu=1 gpu=1", "cpu=1 gpu=2", "1 mem0 gpu2 gpu3"},
		{"a NIC beside each GPU", switched, "", "cpu=1 gpu=2 nic=2 pair=pcie-switch", "0 mem0 nic0 nic1 gpu0 gpu2 | gpu0+nic0 pcie-switch | gpu2+nic1 pcie-switch"},
		{"GPUs share a NIC", switched, "", "cpu=1 gpu=2 nic=1 pair=pcie-switch", "0 mem0 nic0 gpu0 gpu1 | gpu0+nic0 pcie-switch | gpu1+nic0 pcie-switch"},
		{"a preferred pairing gives way", "cpu=4 memory=8Gi gpu=1 | cpu=4 memory=8Gi nic=1", "", "gpu=1 nic=1 pair=numa-node?", "nic0 gpu0 | gpu0+nic0 machine"},
		{"a required pairing refuses", "cpu=4 memory=8Gi gpu=1 | cpu=4 memory=8Gi nic=1", "", "gpu=1 nic=1 pair=socket",
			"PAIRING: needs one example.com/nic for each nvidia.com/gpu on the same socket; the devices it could get are farther apart"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := solve(filled(tc.machine, tc.members), tc.shape); got != tc.want {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

func edited(machine string, edit func(*fleet.Hardware)) *fleet.NodeState {
	h := fleettest.Hardware(machine)
	edit(&h)
	m, err := fleet.NewMachine(h)
	if err != nil {
		panic(err)
	}
	return fleettest.NodeOf("n", m, "")
}

func expect(t *testing.T, n *fleet.NodeState, shape, want string) {
	t.Helper()
	if got := solve(n, shape); !strings.HasPrefix(got, want) || !strings.HasSuffix(want, ":") && got != want {
		t.Errorf("%s: got %q, want %q", shape, got, want)
	}
}

func TestUnknownLocalityPromisesNothing(t *testing.T) {
	n := edited("2x cpu=4 memory=8Gi gpu=1", func(h *fleet.Hardware) { h.Devices[0].NUMA = nil })
	expect(t, n, "cpu=1 gpu=1", "4 mem1 gpu1")
	for _, alignment := range []string{"restricted", "single-socket", "single-numa-node"} {
		expect(t, n, "cpu=1 gpu=2 "+alignment, "ALIGNMENT:")
	}
	a, _ := direct.Solve(n, fleettest.Shape("cpu=1 gpu=2"), direct.Preference{})
	if len(a.Devices) != 2 || a.Reached != fleet.AlignNone || len(a.Caveats) != 1 {
		t.Errorf("best-effort got %+v", a)
	}
}

func TestOneNUMANodeOverTwoSockets(t *testing.T) {
	n := edited("cpu=8 memory=8Gi", func(h *fleet.Hardware) {
		for i := range h.CPUs {
			h.CPUs[i].Socket = i / 4
		}
	})
	expect(t, n, "cpu=5 single-socket", "ALIGNMENT:")
	expect(t, n, "cpu=4500m single-socket", "ALIGNMENT: needs 4.5 CPUs on one socket; the best has 4 free")
	expect(t, n, "cpu=3500m single-socket", "mem0")
	expect(t, fleettest.Fill(n, "cpu=2"), "cpu=3", "4-6 mem0")
}

func TestWholeCoresOfTwoSizes(t *testing.T) {
	n := edited("cpu=6 l3=4 memory=8Gi", func(h *fleet.Hardware) { h.CPUs[1].Core, h.CPUs[3].Core = 0, 2 })
	expect(t, n, "cpu=3 whole-cores", "0-1,4 mem0")
}

func TestIsolatedCPUs(t *testing.T) {
	h := fleettest.Hardware("cpu=8 memory=8Gi")
	h.Isolated = fleet.NewCPUSet(0, 1)
	report := fleet.Report{Machine: fleet.IndexMachine(h)}
	expect(t, fleettest.State(fleet.Layers{Report: &report}), "cpu=2 cpu-kind=isolated",
		"INSUFFICIENT: needs 2 CPUs of the kind isolated; those that it could have come to 0, since the node's systemReserve does not set grantIsolatedCpus")
	report.System.GrantIsolated = true
	n := fleettest.State(fleet.Layers{Report: &report})
	expect(t, n, "cpu=2 cpu-kind=isolated", "0-1 mem0")
	expect(t, n, "cpu=2", "2-3 mem0")
	expect(t, n, "cpu=7", "0,2-7 mem0")
}

func TestAnL3GroupOverTwoNUMANodes(t *testing.T) {
	n := edited("2x socket=0 cpu=4 memory=8Gi", func(h *fleet.Hardware) {
		for i := range h.CPUs {
			h.CPUs[i].L3 = 0
		}
	})
	expect(t, n, "cpu=2 whole-l3 single-numa-node", "0-1 mem0 | idle 2-7")
	expect(t, fleettest.Fill(n, "cpu=1"), "cpu=2 whole-l3", "WHOLE_CORES:")
}

func link(h *fleet.Hardware, lanes int, pairs ...[2]int) {
	for _, p := range pairs {
		h.Links = append(h.Links, fleet.Link{A: h.Devices[p[0]].DeviceRef, B: h.Devices[p[1]].DeviceRef, Kind: fleet.LinkNVLink, Lanes: lanes})
	}
}

func TestLinkedGPUs(t *testing.T) {
	n := edited("cpu=8 memory=8Gi gpu=5", func(h *fleet.Hardware) { link(h, 2, [2]int{0, 1}, [2]int{0, 2}, [2]int{1, 3}) })
	expect(t, n, "gpu=1", "gpu4")
	expect(t, n, "gpu=2", "gpu0 gpu2") // Not the middle pair, which would leave none.
	n = edited("2x cpu=8 memory=8Gi gpu=2", func(h *fleet.Hardware) { link(h, 1, [2]int{0, 1}); link(h, 4, [2]int{2, 3}) })
	expect(t, n, "cpu=1 gpu=2", "8 mem1 gpu2 gpu3")
}

func TestBestLinkedAmongMany(t *testing.T) {
	n := edited("cpu=8 memory=8Gi gpu=32", func(h *fleet.Hardware) {
		for a := 3; a < 32; a += 4 {
			for b := 3; b < a; b += 4 {
				link(h, 1, [2]int{a, b})
			}
		}
	})
	expect(t, n, "gpu=8", "gpu3 gpu7 gpu11 gpu15 gpu19 gpu23 gpu27 gpu31")
}

func TestManyFunctionsPairQuickly(t *testing.T) {
	a, refusal := direct.Solve(filled("2x cpu=8 memory=8Gi gpu=8 nic=256 switches=4", ""), fleettest.Shape("gpu=12 nic=12 pair=pcie-switch"), direct.Preference{})
	if refusal != nil || len(a.Pairs) != 12 {
		t.Errorf("got %s", describe(a, refusal))
	}
}

func TestPreference(t *testing.T) {
	n := filled(twoSockets, "cpu=1 gpu=300m")
	for _, tc := range []struct {
		prefer      direct.Preference
		shape, want string
	}{
		{direct.Preference{Cell: fleet.OneCell(1)}, "cpu=1", "8 mem1"},
		{direct.Preference{Packed: fleet.OneCell(1)}, "cpu=1", "8 mem1"},
		{direct.Preference{Packed: fleet.OneCell(0) | fleet.OneCell(1)}, "cpu=1", "1 mem0"},
		{direct.Preference{Cell: fleet.OneCell(0)}, "cpu=8", "8-15 mem1"},
		{direct.Preference{ShareFree: 1000}, "gpu=200m", "gpu1"},
		{direct.Preference{ShareFree: 123}, "gpu=200m", "gpu0"},
	} {
		if got := describe(direct.Solve(n, fleettest.Shape(tc.shape), tc.prefer)); got != tc.want {
			t.Errorf("%s with %+v: got %q, want %q", tc.shape, tc.prefer, got, tc.want)
		}
	}
}

func TestSixtyFourNUMANodes(t *testing.T) {
	a, refusal := direct.Solve(filled("64x cpu=4 memory=8Gi", "9x cpu=3"), fleettest.Shape("cpu=121 memory=100Gi restricted"), direct.Preference{})
	if refusal != nil || len(a.NUMA) != 31 || a.Reached != fleet.AlignRestricted {
		t.Errorf("got %d NUMA nodes, %s: %v", len(a.NUMA), a.Reached, refusal)
	}
	// Each cell has an even amount of both, and the amounts asked for are odd and
	// add up to exactly 20 cells. No 20 cells do, and no bound shows it.
	var cells []string
	for i := range 64 {
		cpus := 2 + 2*(i%7)
		cells = append(cells, fmt.Sprintf("cpu=%d memory=%dGi", cpus, 16-cpus))
	}
	n := filled(strings.Join(cells, "|"), "")
	expect(t, n, "cpu=161 memory=159Gi restricted", "SEARCH_LIMIT:")
	expect(t, n, "cpu=161 memory=159Gi single-numa-node", "ALIGNMENT:")
	if a, refusal = direct.Solve(n, fleettest.Shape("cpu=161 memory=159Gi"), direct.Preference{}); refusal != nil || len(a.Caveats) != 1 || len(a.NUMA) > 24 {
		t.Errorf("best-effort must not give up: got %d NUMA nodes, %q, %v", len(a.NUMA), a.Caveats, refusal)
	}
}

func TestAssign(t *testing.T) {
	n := filled("2x cpu=8 threads=2 l3=4 memory=32Gi gpu=2", "cpu=1 gpu=1")
	for _, tc := range []struct {
		shape, cpus, gpu string
		memory           []int
		want             string
	}{
		{"cpu=2 gpu=1", "3,12", "gpu3", []int{1}, "3,12 mem1 gpu3"},
		{"cpu=2 gpu=1", "12-13", "", nil, "12-13 mem1 gpu2"},
		{"cpu=2 gpu=1", "", "gpu3", nil, "8-9 mem1 gpu3"},
		{"cpu=2 whole-cores", "2,4", "", nil, "2,4 mem0 | idle 3,5"},
		{"cpu=1 whole-cores", "1", "", nil, "WHOLE_CORES: wholeCores also needs the sibling CPUs 0, which are not free"},
		{"cpu=1 whole-l3", "9", "", nil, "9 mem1 | idle 8,10-11"},
		{"cpu=1 whole-l3", "2", "", nil, "WHOLE_CORES: wholeL3 also needs the CPUs 0, which are not free"},
		{"cpu=1 cpu-kind=efficiency", "2", "", nil, "ASSIGNMENT: CPUs 2 are not of the kind efficiency"},
		{"cpu=1 memory-kind=expansion", "", "", []int{0}, "ASSIGNMENT: the memory of NUMA node 0 is not of the kind expansion"},
		{"cpu=2", "0-1", "", nil, "TAKEN: CPUs 0 are already held"},
		{"gpu=1", "", "gpu0", nil, "TAKEN: device nvidia.com/gpu=gpu0 is already held"},
		{"cpu=2", "2-4", "", nil, "ASSIGNMENT: the assignment names 3 CPUs, but the member asks for 2"},
		{"cpu=1", "99", "", nil, "ASSIGNMENT: the node has no online CPUs 99"},
		{"cpu=1", "", "", []int{7}, "ASSIGNMENT: the node has no NUMA node 7 with host memory"},
		{"cpu=1 single-numa-node", "2", "", []int{0, 1}, "ALIGNMENT: what is named lies on NUMA nodes 0-1, which is not single-numa-node"},
	} {
		assigned := fleet.Assignment{MemoryNUMA: tc.memory}
		assigned.CPUs, _ = fleet.ParseCPUSet(tc.cpus)
		if tc.gpu != "" {
			assigned.Devices = []fleet.DeviceGrant{{DeviceRef: fleet.DeviceRef{Resource: fleettest.GPU, ID: tc.gpu}, Milli: fleet.Whole}}
		}
		if got := describe(fit.Assign(n, fleettest.Shape(tc.shape), assigned)); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}

func BenchmarkSolve(b *testing.B) {
	n := filled("2x cpu=64 threads=2 l3=16 memory=256Gi gpu=4 nic=2 switches=2", "3x cpu=5 memory=8Gi; cpu=4 gpu=1")
	for _, spec := range []string{
		"cpu=500m", "cpu=8 memory=8Gi", "cpu=8 memory=8Gi gpu=2 single-numa-node", "cpu=80 gpu=4 nic=4 pair=pcie-switch", "cpu=70 single-numa-node",
		"cpu=8 gpu=6 nic=2 pair=pcie-switch?",
	} {
		shape := fleettest.Shape(spec)
		b.Run(spec, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				direct.Solve(n, shape, direct.Preference{})
			}
		})
	}
}
