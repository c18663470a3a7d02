package kubelet

import (
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

func viewOf(m *fleet.Machine) fleet.KubeletView {
	view := fleet.KubeletView{Cores: make([]int16, 0, len(m.Cores))}
	for cell := range m.Cells {
		if cpus := m.Cells[cell].CPUs; !cpus.IsEmpty() {
			view.NUMA = append(view.NUMA, fleet.CPUGroup{ID: m.NUMANodes[cell].ID, CPUs: cpus, Cells: fleet.OneCell(cell)})
			view.CPUCells |= fleet.OneCell(cell)
		}
	}
	seen := make([]bool, len(m.Cores))
	for _, cpu := range m.CPUs {
		if core := m.CoreOf(cpu.ID); !seen[core] {
			seen[core] = true
			view.Cores = append(view.Cores, int16(core))
		}
	}
	byID := func(a, b int) int { return strings.Compare(m.Devices[a].ID, m.Devices[b].ID) }
	for _, pool := range m.Pools {
		if !slices.IsSortedFunc(pool.Devices, byID) {
			pool.Devices = slices.SortedFunc(slices.Values(pool.Devices), byID)
		}
		view.Pools = append(view.Pools, pool)
	}
	return view
}

// uncoresOf groups CPUs by the uncore cache that the kubelet sees. An L3 as
// large as its NUMA node is filed as the node's cache, and CPUs that are left
// without one take their socket's id.
func uncoresOf(m *fleet.Machine) []fleet.CPUGroup {
	l3Size := map[int]int{}
	for _, group := range m.L3Groups {
		l3Size[group.ID] = group.CPUs.Len()
	}
	coresOn := map[fleet.CellMask]int{}
	for _, core := range m.Cores {
		coresOn[core.Cells]++
	}
	members := map[int][]int{}
	for _, cpu := range m.CPUs {
		core, id := m.Cores[m.CoreOf(cpu.ID)], cpu.L3
		if id == fleet.NoL3 || l3Size[id] == coresOn[core.Cells]*core.CPUs.Len() {
			id = cpu.Socket
		}
		members[id] = append(members[id], cpu.ID)
	}
	var groups []fleet.CPUGroup
	for _, id := range slices.Sorted(maps.Keys(members)) {
		cpus := fleet.NewCPUSet(members[id]...)
		groups = append(groups, fleet.CPUGroup{ID: id, CPUs: cpus, Cells: m.CellsOfCPUs(cpus)})
	}
	return groups
}

// threadsPerCore rounds down where cores differ, as the kubelet does.
func threadsPerCore(m *fleet.Machine) int { return len(m.CPUs) / len(m.Cores) }

// withSiblings returns the CPUs and every other thread of their cores.
func withSiblings(m *fleet.Machine, cpus fleet.CPUSet) fleet.CPUSet {
	var ids []int
	for id := range cpus.All() {
		ids = slices.AppendSeq(ids, m.Cores[m.CoreOf(id)].CPUs.All())
	}
	return fleet.NewCPUSet(ids...)
}

// deviceCells is zero for a device without topology. Machine.DeviceCells puts
// such a device on the only NUMA node of a small machine; the kubelet does not.
func deviceCells(m *fleet.Machine, device int) fleet.CellMask {
	if len(m.Devices[device].NUMA) == 0 {
		return 0
	}
	return m.DeviceCells[device]
}

// poolOf returns a resource's devices in string order of their ids, or nil.
func poolOf(n *fleet.Node, resource string) []int {
	for _, pool := range n.Kubelet.View.Pools {
		if pool.Resource == resource {
			return pool.Devices
		}
	}
	return nil
}
