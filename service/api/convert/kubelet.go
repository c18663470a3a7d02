package convert

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Kubelet reads a kubelet's settings; nil gives nil. Whether a kubelet would
// start with them depends on the machine, and is for package fit to say.
func Kubelet(k *pb.KubeletSettings) (*fleet.KubeletConfig, error) {
	if k == nil {
		return nil, nil
	}
	c := &fleet.KubeletConfig{
		TopologyManagerPolicy: k.GetTopologyManagerPolicy(), TopologyManagerScope: k.GetTopologyManagerScope(),
		TopologyManagerPolicyOptions: k.GetTopologyManagerPolicyOptions(),
		CPUManagerPolicy:             k.GetCpuManagerPolicy(), CPUManagerPolicyOptions: k.GetCpuManagerPolicyOptions(),
		MemoryManagerPolicy: k.GetMemoryManagerPolicy(),
		MaxPods:             int(k.GetMaxPods()), PodsPerCore: int(k.GetPodsPerCore()), Unmodelled: k.GetUnmodelled(),
	}
	var errCPUs, errSystem, errKube, errEviction, errMemory error
	c.ReservedSystemCPUs, errCPUs = CPUSet("reservedSystemCPUs", k.GetReservedSystemCpus())
	c.SystemReserved, errSystem = Resources(k.GetSystemReserved())
	c.KubeReserved, errKube = Resources(k.GetKubeReserved())
	c.EvictionHard, errEviction = thresholds(k.GetEvictionHard())
	c.ReservedMemory, errMemory = reservedMemory(k.GetReservedMemory())
	if err := cmp.Or(errCPUs, fleet.Under("systemReserved", errSystem), fleet.Under("kubeReserved", errKube),
		fleet.Under("evictionHard", errEviction), errMemory,
		attributes("topologyManagerPolicyOptions", c.TopologyManagerPolicyOptions), attributes("cpuManagerPolicyOptions", c.CPUManagerPolicyOptions),
		NotNegative("maxPods", c.MaxPods), NotNegative("podsPerCore", c.PodsPerCore), notes("unmodelled", c.Unmodelled),
	); err != nil {
		return nil, err
	}
	return c, nil
}

// NotNegative refuses a count or revision below zero.
func NotNegative[N int | int32 | int64](field string, n N) error {
	if n < 0 {
		return fleet.Invalid(field, "must not be negative")
	}
	return nil
}

func thresholds(bySignal map[string]string) (map[string]fleet.Threshold, error) {
	if err := attributes("", bySignal); err != nil {
		return nil, err
	}
	var out map[string]fleet.Threshold
	for _, signal := range sortedKeys(bySignal) {
		t, err := threshold(bySignal[signal])
		if err != nil {
			return nil, fleet.Under(signal, err)
		}
		put(&out, signal, t)
	}
	return out, nil
}

func threshold(text string) (fleet.Threshold, error) {
	number, isPercent := strings.CutSuffix(text, "%")
	if !isPercent {
		bytes, err := Quantity(fleet.ResourceMemory, text)
		return fleet.Threshold{Bytes: bytes}, err
	}
	if percent, err := strconv.ParseFloat(number, 64); err == nil && percent >= 0 && percent <= 100 {
		return fleet.Threshold{Percent: percent}, nil
	}
	return fleet.Threshold{}, fleet.Invalid("", "%s is not a percentage from 0 to 100", quoted(text))
}

// reservedMemory lets one NUMA node appear in several entries, as the kubelet does, but not one resource of it.
func reservedMemory(list []*pb.MemoryReservation) (map[int]fleet.Resources, error) {
	var out map[int]fleet.Resources
	_, err := Each("reservedMemory", list, MaxTerms, func(m *pb.MemoryReservation) (int, error) {
		id := int(m.GetNumaNode())
		amounts, err := Amounts(m.GetLimits())
		for _, name := range sortedKeys(amounts) {
			switch {
			case !fleet.IsMemory(name):
				err = fleet.Invalid(name, "is not memory or huge pages")
			case amounts[name] == 0:
				err = fleet.Invalid(name, "must not be zero")
			case out[id].Get(name) != 0:
				err = fleet.Invalid(name, "is given twice for NUMA node %d", id)
			}
		}
		put(&out, id, out[id].Plus(fleet.NewResources(amounts)))
		return id, cmp.Or(NotNegative("numaNode", id), fleet.Under("limits", err))
	})
	return out, err
}

// KubeletProto is the inverse of Kubelet.
func KubeletProto(c *fleet.KubeletConfig) *pb.KubeletSettings {
	if c == nil {
		return nil
	}
	k := &pb.KubeletSettings{
		TopologyManagerPolicy: c.TopologyManagerPolicy, TopologyManagerScope: c.TopologyManagerScope,
		TopologyManagerPolicyOptions: c.TopologyManagerPolicyOptions,
		CpuManagerPolicy:             c.CPUManagerPolicy, CpuManagerPolicyOptions: c.CPUManagerPolicyOptions,
		MemoryManagerPolicy: c.MemoryManagerPolicy, ReservedSystemCpus: c.ReservedSystemCPUs.String(),
		SystemReserved: ResourcesProto(c.SystemReserved), KubeReserved: ResourcesProto(c.KubeReserved),
		MaxPods: int32(c.MaxPods), PodsPerCore: int32(c.PodsPerCore), Unmodelled: c.Unmodelled,
		ReservedMemory: Map(slices.Sorted(maps.Keys(c.ReservedMemory)), func(id int) *pb.MemoryReservation {
			return &pb.MemoryReservation{NumaNode: new(int32(id)), Limits: ResourcesProto(c.ReservedMemory[id])}
		}),
	}
	for signal, t := range c.EvictionHard {
		text := fleet.FormatBytes(t.Bytes)
		if t.Bytes == 0 {
			text = strconv.FormatFloat(t.Percent, 'f', -1, 64) + "%"
		}
		put(&k.EvictionHard, signal, text)
	}
	// An empty evictionHard turns the defaults off, but protobuf would drop an empty map.
	if c.EvictionHard != nil && len(c.EvictionHard) == 0 {
		put(&k.EvictionHard, "memory.available", "0%")
	}
	return k
}

// MemoryGroups reads the Memory Manager's state.
func MemoryGroups(list []*pb.MemoryGroup) (fleet.MemoryGroups, error) {
	seen := map[int]bool{}
	groups, err := Each("memoryGroups", list, fleet.MaxNUMANodes, func(g *pb.MemoryGroup) (fleet.MemoryGroup, error) {
		id := int(g.GetNuma())
		if seen[id] {
			return fleet.MemoryGroup{}, fleet.Invalid("numa", "NUMA node %d is listed twice", id)
		}
		seen[id] = true
		used, errUsed := Resources(g.GetUsed())
		group, errGroup := numaIDs("group", g.GetGroup())
		return fleet.MemoryGroup{NUMA: id, Group: group, Assignments: int(g.GetAssignments()), Used: used},
			cmp.Or(NotNegative("numa", id), errGroup, NotNegative("assignments", g.GetAssignments()), fleet.Under("used", errUsed))
	})
	slices.SortFunc(groups, func(a, b fleet.MemoryGroup) int { return cmp.Compare(a.NUMA, b.NUMA) })
	return groups, err
}

// MemoryGroupsProto is the inverse of MemoryGroups.
func MemoryGroupsProto(groups fleet.MemoryGroups) []*pb.MemoryGroup {
	return Map(groups, func(g fleet.MemoryGroup) *pb.MemoryGroup {
		return &pb.MemoryGroup{Numa: new(int32(g.NUMA)), Group: int32s(g.Group), Assignments: int32(g.Assignments), Used: ResourcesProto(g.Used)}
	})
}
