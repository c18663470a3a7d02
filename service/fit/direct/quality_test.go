package direct_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// A grade rates a choice of NUMA nodes and devices. Lower is better, field by field.
type grade [5]int

const (
	crossesSockets = iota
	worstMiss
	summedMiss
	unlinkedPairs
	peersLost
)

func (g grade) min(other grade) grade {
	if slices.Compare(other[:], g[:]) < 0 {
		return other
	}
	return g
}

// grade rates some GPUs, each with the NIC at its position in partners.
func (t twin) grade(set fleet.CellMask, gpus, partners []int) (g grade) {
	m := t.n.Machine
	if set.Len() > 1 && !t.onOneSocket(set) {
		g[crossesSockets] = 1
	}
	for i, nic := range partners {
		miss := max(0, int(m.Closeness(gpus[i], nic)-t.s.Pairings[0].Within))
		g[worstMiss], g[summedMiss] = max(g[worstMiss], miss), g[summedMiss]+miss
	}
	for i, a := range gpus {
		for _, b := range gpus[:i] {
			if !m.Linked(a, b) {
				g[unlinkedPairs]++
			}
		}
	}
	if t.s.Peak.Get(fleettest.GPU) == fleet.Whole && m.PoolOf(fleettest.GPU).PartlyLinked {
		g[peersLost] = t.n.IdlePeers(gpus[0])
	}
	return g
}

// bestGrade tries every set of so many NUMA nodes, every set of devices and every matching.
func (t twin) bestGrade(width int) grade {
	best := grade{math.MaxInt}
	for set := range t.n.Machine.AllCells() + 1 {
		if set.Len() != width || !t.permits(set) || !t.hasMemory(set) || !t.hasCPUs(set) {
			continue
		}
		for _, gpus := range t.deviceSets(fleettest.GPU, set) {
			for _, nics := range t.deviceSets(fleettest.NIC, set) {
				best = best.min(t.bestMatching(set, gpus, nics, nil, make([]int, len(nics))))
			}
		}
	}
	return best
}

func (t twin) bestMatching(set fleet.CellMask, gpus, nics, partners, load []int) grade {
	best := grade{math.MaxInt}
	if len(nics) == 0 || len(partners) == len(gpus) {
		g := t.grade(set, gpus, partners)
		if len(nics) > 0 && (slices.Max(load)-slices.Min(load) > 1 || t.s.Pairings[0].Required && g[worstMiss] > 0) {
			return best
		}
		return g
	}
	for i, nic := range nics {
		load[i]++
		best = best.min(t.bestMatching(set, gpus, nics, append(partners, nic), load))
		load[i]--
	}
	return best
}

func (t twin) gradeOf(a *fleet.Allocation) grade {
	m := t.n.Machine
	gpus := m.Granted(a.Devices, fleettest.GPU)
	partners := make([]int, len(a.Pairs))
	for _, pair := range a.Pairs {
		gpu, _ := m.DeviceIndex(pair.Device)
		partners[slices.Index(gpus, gpu)], _ = m.DeviceIndex(pair.With)
	}
	return t.grade(m.CellsOf(a.NUMA), gpus, partners)
}

// misplaced names a core or some memory that could move to a NUMA node with
// room, and so bring the member nearer to the proportions of its GPUs.
func (t twin) misplaced(member *fleet.Member) string {
	m, after := t.n.Machine, fit.Add(t.n, member)
	gpus := make([]int64, len(m.Cells))
	var homes fleet.CellMask
	for _, gpu := range m.Granted(member.Devices, fleettest.GPU) {
		gpus[m.DeviceCells[gpu].First()]++
		homes |= m.DeviceCells[gpu]
	}
	if homes.Len() < 2 {
		return ""
	}
	core, all := int64(m.Cores[0].CPUs.Len()), t.s.Peak.Get(fleettest.GPU)/fleet.Whole
	cpus := func(cell int) int64 { return int64(m.Cells[cell].CPUs.Overlap(member.CPUs)) }
	for to := range homes.All() {
		memory := t.n.FreeMemory(to, fleet.ResourceMemory) - after.FreeMemory(to, fleet.ResourceMemory)
		if t.s.Pinned() && m.CellsOfKind(t.memory).Has(to) && after.FreeMemory(to, fleet.ResourceMemory) > 0 &&
			memory < t.s.Peak.Get(fleet.ResourceMemory)*gpus[to]/all-1<<20 {
			return fmt.Sprintf("cell %d has too little of the memory", to)
		}
		if t.s.NamesHardware() || after.FreeMilliCPU(to) < core*fleet.Whole {
			continue
		}
		for from := range m.Cells {
			if cpus(from) >= core && (cpus(from)-core)*gpus[to] >= (cpus(to)+core)*gpus[from] {
				return fmt.Sprintf("a core should move from cell %d to cell %d", from, to)
			}
		}
	}
	return ""
}

// ignored names hardware that the shape asks for and the member did not get.
func (t twin) ignored(member *fleet.Member) string {
	m, got := t.n.Machine, member.Containers[0]
	splitsL3 := func(g fleet.CPUGroup) bool { return g.CPUs.Overlap(member.CPUs) > 0 && !g.CPUs.IsSubsetOf(member.CPUs) }
	lacksMemory := func(g fleet.DeviceGrant) bool {
		device, _ := m.DeviceIndex(g.DeviceRef)
		return (g.Milli+1)*m.Devices[device].Memory()/fleet.Whole < t.s.DeviceMemory.Get(g.Resource)
	}
	switch {
	case !got.CPUs.IsSubsetOf(m.CPUsOfKind(t.s.CPUKind)):
		return "cpuKind"
	case m.CellsOf(got.MemoryNUMA)&^m.CellsOfKind(t.memory) != 0:
		return "memoryKind"
	case t.s.WholeL3 && slices.ContainsFunc(m.L3Groups, splitsL3):
		return "wholeL3"
	case t.s.LinkedDevices != nil && !m.Joined(m.Granted(got.Devices, fleettest.GPU)):
		return "linkedDevices"
	case slices.ContainsFunc(got.Devices, lacksMemory):
		return "deviceMemory"
	}
	return ""
}

func TestAnswersAreAsGoodAsTheTwins(t *testing.T) {
	var fits, paired, followed int
	for seed := range 1500 {
		r := fleettest.Rand(seed)
		n := fleettest.Churn(r, fleettest.NodeOf("n", fleettest.RandomHardware(r), ""), r.IntN(4))
		for range 6 {
			spec := fleettest.RandomHardwareShape(r)
			w := fleettest.Workload(spec)
			twin := newTwin(n, w.Groups[0].Shape)
			a, refusal := direct.Solve(n, twin.s, direct.Preference{})
			fail := func(problem string) { t.Fatalf("seed %d, %s: %s\ngot %s", seed, spec, problem, describe(a, refusal)) }
			width := twin.width()
			if (refusal == nil) != (width >= 0) || refusal == nil && len(a.NUMA) != width {
				fail(fmt.Sprint("the twin's width is ", width))
			}
			if refusal != nil {
				continue
			}
			member := &fleet.Member{Workload: w, Allocation: a}
			if problem := audit(n, member) + twin.ignored(member) + twin.misplaced(member); problem != "" {
				fail(problem)
			}
			if got, want := twin.gradeOf(&a), twin.bestGrade(width); got != want {
				fail(fmt.Sprintf("the grade is %v, and the twin's %v", got, want))
			}
			fits, paired = fits+1, paired+min(1, len(a.Pairs))
			followed += min(1, n.Machine.CellsOfCPUs(a.CPUs).Len()/2, len(a.Devices))
		}
	}
	if fits < 1500 || paired < 150 || followed < 150 {
		t.Errorf("%d fit, %d with pairs, %d with devices and CPUs on several NUMA nodes: the cases are too one-sided", fits, paired, followed)
	}
}
