package discover

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// finish repairs what fleet.NewMachine would refuse, whichever source it came from.
func (inv *inventory) finish() (*Result, error) {
	inv.limitNodes()
	inv.splitCores()
	for i := range inv.nodes {
		inv.repairNode(&inv.nodes[i])
	}
	inv.shareSwitchLocality()
	inv.splitMIG()
	devices, offered := inv.devices()
	machine, err := fleet.NewMachine(fleet.Hardware{
		CPUModel: inv.cpuModel, CPUs: inv.cpus, Offline: inv.offline, Isolated: inv.isolated,
		NUMANodes: inv.nodes, Devices: devices, Links: inv.linksAmong(offered), CacheControl: inv.cacheControl,
	})
	if err != nil {
		return nil, fmt.Errorf("the discovered hardware is inconsistent: %w", err)
	}
	return &Result{Machine: machine, Warnings: inv.warnings}, nil
}

// limitNodes drops the least useful nodes of a machine that has too many, and moves their CPUs to the nearest that stays.
func (inv *inventory) limitNodes() {
	if len(inv.nodes) <= fleet.MaxNUMANodes {
		return
	}
	cpus := map[int]int{}
	for _, cpu := range inv.cpus {
		cpus[cpu.NUMA]++
	}
	slices.SortStableFunc(inv.nodes, func(a, b fleet.NUMANode) int {
		return cmp.Or(cmp.Compare(cpus[b.ID], cpus[a.ID]), cmp.Compare(b.MemoryBytes, a.MemoryBytes))
	})
	kept, dropped := inv.nodes[:fleet.MaxNUMANodes], inv.nodes[fleet.MaxNUMANodes:]
	heirs := map[int]int{}
	for _, node := range dropped {
		heirs[node.ID] = slices.MinFunc(kept, func(a, b fleet.NUMANode) int {
			return cmp.Compare(node.Distances[a.ID], node.Distances[b.ID])
		}).ID
	}
	for i, cpu := range inv.cpus {
		if heir, ok := heirs[cpu.NUMA]; ok {
			inv.cpus[i].NUMA = heir
		}
	}
	inv.nodes = kept
	inv.warn("only %d NUMA nodes are supported; the memory of nodes %s is left out, and their CPUs are counted in the nearest others",
		fleet.MaxNUMANodes, fleet.NewCPUSet(slices.Collect(maps.Keys(heirs))...))
}

// splitCores numbers the cores from 0, dividing any that firmware spreads over sockets or nodes.
func (inv *inventory) splitCores() {
	type place struct{ core, socket, numa int }
	ids, seen := map[place]int{}, map[int]bool{}
	var split []int
	for i, cpu := range inv.cpus {
		at := place{cpu.Core, cpu.Socket, cpu.NUMA}
		if _, ok := ids[at]; !ok {
			if seen[cpu.Core] {
				split = append(split, cpu.ID)
			}
			ids[at], seen[cpu.Core] = len(ids), true
		}
		inv.cpus[i].Core = ids[at]
	}
	if len(split) > 0 {
		inv.warn("CPUs %s lie on another socket or NUMA node than their thread siblings; they count as cores of their own", fleet.NewCPUSet(split...))
	}
}

func (inv *inventory) repairNode(node *fleet.NUMANode) {
	maps.DeleteFunc(node.Distances, func(to, _ int) bool { return inv.node(to) == nil })
	left := node.MemoryBytes
	for _, size := range slices.Sorted(maps.Keys(node.Hugepages)) {
		if room := left / size; node.Hugepages[size] > room {
			inv.warn("NUMA node %d has more %s pages (%d) than its memory holds; %d are counted",
				node.ID, fleet.FormatBytes(size), node.Hugepages[size], room)
			node.Hugepages[size] = room
		}
		left -= node.Hugepages[size] * size
	}
}

// shareSwitchLocality gives a device whose NUMA node is unknown that of the GPUs on its
// PCIe switch, since a switch hangs from one root port. nvidia-smi gives no NIC's own.
func (inv *inventory) shareSwitchLocality() {
	gpus := slices.DeleteFunc(slices.Clone(inv.units), func(u *unit) bool { return u.Kind != fleet.DeviceGPU || len(u.NUMA) == 0 })
	linked := map[[2]*unit]bool{}
	for _, l := range inv.links {
		if l.kind == fleet.LinkPCIeSwitch {
			linked[[2]*unit{l.a, l.b}], linked[[2]*unit{l.b, l.a}] = true, true
		}
	}
	for _, u := range inv.units {
		if len(u.NUMA) > 0 || u.numaConfigured {
			continue
		}
		var localities [][]int
		for _, gpu := range gpus {
			sameRootPort := len(u.PCIPath) > 1 && len(gpu.PCIPath) > 1 && slices.Equal(u.PCIPath[:2], gpu.PCIPath[:2])
			if sameRootPort || linked[[2]*unit{u, gpu}] {
				localities = append(localities, gpu.NUMA)
			}
		}
		// A virtual machine can show one switch over GPUs of several nodes, which then says nothing.
		if len(slices.CompactFunc(localities, slices.Equal)) == 1 {
			u.NUMA = localities[0]
		}
	}
}

// devices returns the units that are offered, in PCI order.
func (inv *inventory) devices() ([]fleet.Device, map[*unit]bool) {
	slices.SortStableFunc(inv.units, inPCIOrder)
	var devices []fleet.Device
	var unknown []string
	offered, seen := map[*unit]bool{}, map[string]bool{}
	for _, u := range inv.units {
		switch {
		case u.Resource == "":
		case seen[u.ID]:
			inv.warn("device %s is listed twice; the first is used", u.ID)
		case len(devices) == fleet.MaxDevices:
			inv.warn("only the first %d devices are offered", fleet.MaxDevices)
		default:
			if slices.ContainsFunc(u.NUMA, func(id int) bool { return inv.node(id) == nil }) {
				inv.warn("device %s names NUMA node %v, which is not there", u.ID, u.NUMA)
				u.NUMA = nil
			}
			if len(u.NUMA) == 0 && len(inv.nodes) > 1 {
				unknown = append(unknown, u.ID)
			}
			offered[u], seen[u.ID] = true, true
			devices = append(devices, u.Device)
		}
	}
	if len(unknown) > 0 {
		inv.warn("the NUMA node of %s is unknown; the configuration file can set it", someOf(unknown))
	}
	return devices, offered
}

func someOf(ids []string) string {
	const shown = 4
	if len(ids) <= shown {
		return strings.Join(ids, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(ids[:shown], ", "), len(ids)-shown)
}

// linksAmong returns one link for each pair and kind, with what all sources know of it.
func (inv *inventory) linksAmong(offered map[*unit]bool) []fleet.Link {
	var links []fleet.Link
	position := map[fleet.Link]int{}
	for _, l := range inv.links {
		if !offered[l.a] || !offered[l.b] || l.a == l.b {
			continue
		}
		key := fleet.Link{A: l.a.DeviceRef, B: l.b.DeviceRef, Kind: l.kind}
		if key.A.Compare(key.B) > 0 {
			key.A, key.B = key.B, key.A
		}
		if _, ok := position[key]; !ok {
			if len(links) == fleet.MaxLinks {
				inv.warn("only the first %d links between devices are kept", fleet.MaxLinks)
				break
			}
			position[key] = len(links)
			links = append(links, key)
		}
		merged := &links[position[key]]
		merged.Lanes, merged.MBPerSecond = max(merged.Lanes, l.lanes), max(merged.MBPerSecond, l.mbPerSecond)
	}
	return links
}
