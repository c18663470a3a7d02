package kubelet

import (
	"cmp"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	defaultMaxPods        = 110
	defaultEvictionMemory = 100 << 20
	signalMemory          = "memory.available"
)

var evictionSignals = []string{
	signalMemory, "allocatableMemory.available", "pid.available",
	"nodefs.available", "nodefs.inodesFree", "imagefs.available", "imagefs.inodesFree",
	"containerfs.available", "containerfs.inodesFree",
}

// reserve works out what the kubelet keeps for the system and what is left.
func reserve(m *fleet.Machine, c *fleet.KubeletConfig, p *fleet.KubeletPolicy) (fleet.Supply, error) {
	if err := cmp.Or(checkReserved("systemReserved", c.SystemReserved), checkReserved("kubeReserved", c.KubeReserved),
		checkEviction(c.EvictionHard), checkPodLimits(c)); err != nil {
		return fleet.Supply{}, err
	}
	keptMilliCPU, err := reserveCPUs(m, c, p)
	if err != nil {
		return fleet.Supply{}, err
	}
	keptMemory, err := reserveMemory(m, c, p)
	if err != nil {
		return fleet.Supply{}, err
	}
	supply := fleet.Supply{CPUs: m.Online.Difference(p.Reserved), MaxPods: cmp.Or(c.MaxPods, defaultMaxPods)}
	if c.PodsPerCore > 0 {
		supply.MaxPods = min(supply.MaxPods, c.PodsPerCore*len(m.CPUs))
	}
	for cell := range m.Cells {
		memory := m.Cells[cell].Memory
		supply.Totals = supply.Totals.Plus(memory)
		if kept := c.ReservedMemory[m.NUMANodes[cell].ID]; p.StaticMemory && kept != nil {
			memory = memory.Minus(kept).Max(nil)
		}
		supply.Memory = append(supply.Memory, memory)
	}
	supply.Totals = supply.Totals.
		With(fleet.ResourceMemory, max(0, supply.Totals.Get(fleet.ResourceMemory)-keptMemory)).
		With(fleet.ResourceCPU, int64(len(m.CPUs))*fleet.Whole-keptMilliCPU)
	for _, pool := range m.Pools {
		var healthy int64
		for _, device := range pool.Devices {
			if !m.Devices[device].Unhealthy {
				healthy += fleet.Whole
			}
		}
		supply.Totals = supply.Totals.With(pool.Resource, healthy)
	}
	return supply, nil
}

func checkReserved(field string, amounts fleet.Resources) error {
	for _, amount := range amounts {
		if err := oneOf(field, amount.Resource, fleet.ResourceCPU, fleet.ResourceMemory, fleet.ResourceEphemeralStorage, "pid"); err != nil {
			return err
		}
		if amount.Value < 0 {
			return fleet.Invalid(field, "%s must not be negative", amount.Resource)
		}
	}
	return nil
}

func checkEviction(thresholds map[string]fleet.Threshold) error {
	for _, signal := range slices.Sorted(maps.Keys(thresholds)) {
		if !slices.Contains(evictionSignals, signal) {
			return fleet.Invalid("evictionHard", "%.60q is not an eviction signal such as %s", signal, signalMemory)
		}
		if t := thresholds[signal]; t.Bytes < 0 || t.Percent < 0 || t.Percent > 100 {
			return fleet.Invalid("evictionHard", "%s must be a positive quantity, or a percentage of at most 100", signal)
		}
	}
	return nil
}

func checkPodLimits(c *fleet.KubeletConfig) error {
	switch {
	case c.MaxPods < 0:
		return fleet.Invalid("maxPods", "must not be negative")
	case c.PodsPerCore < 0:
		return fleet.Invalid("podsPerCore", "must not be negative")
	}
	return nil
}

// reserveCPUs sets the policy's reserved CPUs, and returns how much CPU is not allocatable.
func reserveCPUs(m *fleet.Machine, c *fleet.KubeletConfig, p *fleet.KubeletPolicy) (int64, error) {
	milli := c.SystemReserved.Get(fleet.ResourceCPU) + c.KubeReserved.Get(fleet.ResourceCPU)
	switch listed := c.ReservedSystemCPUs; {
	case !listed.IsSubsetOf(m.Online):
		return 0, fleet.Invalid("reservedSystemCPUs", "%s is not among the online CPUs, %s", listed.Difference(m.Online), m.Online)
	case !listed.IsEmpty():
		p.Reserved, milli = listed, int64(listed.Len())*fleet.Whole
	case milli > int64(len(m.CPUs))*fleet.Whole:
		return 0, fleet.Invalid("systemReserved", "with kubeReserved it keeps %s, and the machine has %d", fleet.Describe(fleet.ResourceCPU, milli), len(m.CPUs))
	case p.StaticCPU && milli == 0:
		return 0, fleet.Invalid("reservedSystemCPUs", "cpuManagerPolicy static needs reserved CPUs: list them here, or give cpu in systemReserved or kubeReserved")
	case p.StaticCPU:
		count := int((milli + fleet.Whole - 1) / fleet.Whole)
		p.Reserved, _ = pickCPUs(m, p, m.Online, count, newBudget())
		if p.Reserved.Len() != count {
			return 0, fleet.Invalid("systemReserved", "the CPU Manager's options cannot pick %d CPUs to reserve; list them in reservedSystemCPUs", count)
		}
	}
	p.ReservedCores = withSiblings(m, p.Reserved)
	return milli, nil
}

// reserveMemory returns how much ordinary memory is not allocatable.
func reserveMemory(m *fleet.Machine, c *fleet.KubeletConfig, p *fleet.KubeletPolicy) (int64, error) {
	var capacity int64
	for _, node := range m.NUMANodes {
		capacity += node.MemoryBytes
	}
	kept := c.SystemReserved.Get(fleet.ResourceMemory) + c.KubeReserved.Get(fleet.ResourceMemory) + evictionMemory(c, capacity)
	if kept > capacity {
		return 0, fleet.Invalid("systemReserved", "with kubeReserved and evictionHard it keeps %s, and the machine has %s",
			fleet.Describe(fleet.ResourceMemory, kept), fleet.RoundQuantity(fleet.ResourceMemory, capacity))
	}
	return kept, checkReservedMemory(m, c.ReservedMemory, p.StaticMemory, kept)
}

func evictionMemory(c *fleet.KubeletConfig, capacity int64) int64 {
	if c.EvictionHard == nil {
		return defaultEvictionMemory
	}
	t := c.EvictionHard[signalMemory]
	if t.Percent == 100 {
		return 0 // Like 0%, it turns the threshold off.
	}
	// The kubelet holds the fraction in single precision, and reservedMemory must match to the byte.
	return t.Bytes + int64(float64(capacity)*float64(float32(t.Percent)/100))
}

func checkReservedMemory(m *fleet.Machine, reserved map[int]fleet.Resources, static bool, kept int64) error {
	const field = "reservedMemory"
	var total int64
	for _, id := range slices.Sorted(maps.Keys(reserved)) {
		if _, ok := m.Cell(id); static && !ok {
			return fleet.Invalid(field, "the machine has no NUMA node %d", id)
		}
		for _, amount := range reserved[id] {
			switch {
			case !fleet.IsMemory(amount.Resource):
				return fleet.Invalid(field, "%.60q is neither memory nor huge pages", amount.Resource)
			case static && fleet.IsHugepages(amount.Resource):
				return fleet.Invalid(field, "kubelet 1.34 cannot reserve %s, since systemReserved cannot match it", amount.Resource)
			}
			total += amount.Value
		}
	}
	switch {
	case static && total != kept:
		return fleet.Invalid(field, "it adds up to %s, and memoryManagerPolicy Static needs exactly the %s of systemReserved, kubeReserved and evictionHard",
			fleet.FormatBytes(total), fleet.FormatBytes(kept))
	case static && total == 0:
		return fleet.Invalid(field, "memoryManagerPolicy Static needs some memory to be reserved")
	}
	return nil
}
