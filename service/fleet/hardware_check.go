package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

func (h *Hardware) check() error {
	if err := cmp.Or(
		CheckLimit("cpus", len(h.CPUs), MaxCPUID+1),
		CheckLimit("numaNodes", len(h.NUMANodes), MaxNUMANodes),
		CheckLimit("devices", len(h.Devices), MaxDevices),
		CheckLimit("links", len(h.Links), MaxLinks),
	); err != nil {
		return err
	}
	numaIDs := map[int]bool{}
	for i, node := range h.NUMANodes {
		if err := node.check(numaIDs); err != nil {
			return Under(fmt.Sprintf("numaNodes[%d]", i), err)
		}
		numaIDs[node.ID] = true
	}
	return cmp.Or(h.checkCPUs(numaIDs), h.checkDevices(numaIDs), Under("cacheControl", h.checkCacheControl()))
}

func (n *NUMANode) check(seen map[int]bool) error {
	switch {
	case n.ID < 0 || n.ID > MaxNUMAID:
		return Invalid("id", "%d is outside 0 to %d", n.ID, MaxNUMAID)
	case seen[n.ID]:
		return Invalid("id", "NUMA node %d is listed twice", n.ID)
	case n.MemoryBytes < 0 || n.MemoryBytes > MaxAmount:
		return Invalid("memoryBytes", "%d is outside 0 to %s", n.MemoryBytes, FormatBytes(MaxAmount))
	case !slices.Contains([]MemoryKind{"", MemoryDRAM, MemoryExpansion, MemoryGPU}, n.Kind):
		return Invalid("kind", "%q is not dram, expansion or gpu", n.Kind)
	}
	left := n.MemoryBytes
	for _, size := range slices.Sorted(maps.Keys(n.Hugepages)) {
		pages := n.Hugepages[size]
		if size <= 0 || pages < 0 {
			return Invalid("hugepages", "%d pages of %d bytes: the size must be positive and the count not negative", pages, size)
		}
		if pages > left/size {
			return Invalid("hugepages", "the pages are larger than memoryBytes, which includes them")
		}
		left -= pages * size
	}
	for _, to := range slices.Sorted(maps.Keys(n.Distances)) {
		if n.Distances[to] < 0 {
			return Invalid("distances", "the distance to NUMA node %d is negative", to)
		}
	}
	return nil
}

func (h *Hardware) checkCPUs(numaIDs map[int]bool) error {
	if len(h.CPUs) == 0 {
		return Invalid("cpus", "a machine needs at least one CPU")
	}
	seen, firstOfCore := map[int]bool{}, map[int]CPU{}
	for i, cpu := range h.CPUs {
		sibling, hasSibling := firstOfCore[cpu.Core]
		var err error
		switch {
		case cpu.ID < 0 || cpu.ID > MaxCPUID:
			err = Invalid("id", "%d is outside 0 to %d", cpu.ID, MaxCPUID)
		case seen[cpu.ID]:
			err = Invalid("id", "CPU %d is listed twice", cpu.ID)
		case cpu.Core < 0:
			err = Invalid("core", "must not be negative")
		case cpu.Socket < 0:
			err = Invalid("socket", "must not be negative")
		case cpu.L3 < NoL3:
			err = Invalid("l3", "must not be negative")
		case cpu.Kind != "" && cpu.Kind != CPUPerformance && cpu.Kind != CPUEfficiency:
			err = Invalid("kind", "%.40q is not performance or efficiency", cpu.Kind)
		case !numaIDs[cpu.NUMA]:
			err = Invalid("numa", "NUMA node %d is not in numaNodes", cpu.NUMA)
		case hasSibling && (sibling.Socket != cpu.Socket || sibling.NUMA != cpu.NUMA):
			err = Invalid("core", "core %d also has CPU %d, on another socket or NUMA node; core ids must be unique across the machine",
				cpu.Core, sibling.ID)
		}
		if err != nil {
			return Under(fmt.Sprintf("cpus[%d]", i), err)
		}
		seen[cpu.ID] = true
		if !hasSibling {
			firstOfCore[cpu.Core] = cpu
		}
	}
	return nil
}

func (h *Hardware) checkDevices(numaIDs map[int]bool) error {
	seen := map[DeviceRef]bool{}
	for i, device := range h.Devices {
		missing := slices.IndexFunc(device.NUMA, func(id int) bool { return !numaIDs[id] })
		var err error
		switch {
		case device.Resource == "" || !IsExtended(device.Resource):
			err = Invalid("resource", "%q is not a device resource such as nvidia.com/gpu", device.Resource)
		case device.ID == "":
			err = Invalid("id", "is required")
		case seen[device.DeviceRef]:
			err = Invalid("id", "device %s is listed twice", device.DeviceRef)
		case missing >= 0:
			err = Invalid("numa", "NUMA node %d is not in numaNodes", device.NUMA[missing])
		}
		if err != nil {
			return Under(fmt.Sprintf("devices[%d]", i), err)
		}
		seen[device.DeviceRef] = true
	}
	for i, link := range h.Links {
		var err error
		switch {
		case !seen[link.A]:
			err = Invalid("a", "%s is not in devices", link.A)
		case !seen[link.B]:
			err = Invalid("b", "%s is not in devices", link.B)
		case link.A == link.B:
			err = Invalid("b", "%s is linked to itself", link.B)
		case !slices.Contains([]LinkKind{LinkNVLink, LinkXGMI, LinkPCIeSwitch, LinkRootComplex}, link.Kind):
			err = Invalid("kind", "%q is not nvlink, xgmi, pcie-switch or root-complex", link.Kind)
		case link.Lanes < 0 || link.MBPerSecond < 0:
			err = Invalid("", "lanes and bandwidth must not be negative")
		}
		if err != nil {
			return Under(fmt.Sprintf("links[%d]", i), err)
		}
	}
	return nil
}
