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

// Kubelet checks and builds a kubelet's settings. Nil gives nil.
func Kubelet(k *pb.KubeletSettings) (*fleet.KubeletConfig, error) {
	if err := checkKubelet(k); err != nil {
		return nil, err
	}
	return kubeletOf(k), nil
}

func kubeletOf(k *pb.KubeletSettings) *fleet.KubeletConfig {
	if k == nil {
		return nil
	}
	c := &fleet.KubeletConfig{
		TopologyManagerPolicy: k.GetTopologyManagerPolicy(), TopologyManagerScope: k.GetTopologyManagerScope(),
		TopologyManagerPolicyOptions: k.GetTopologyManagerPolicyOptions(),
		CPUManagerPolicy:             k.GetCpuManagerPolicy(), CPUManagerPolicyOptions: k.GetCpuManagerPolicyOptions(),
		MemoryManagerPolicy: k.GetMemoryManagerPolicy(), ReservedSystemCPUs: valueOf(fleet.ParseCPUSet(k.GetReservedSystemCpus())),
		SystemReserved: resourcesOf(k.GetSystemReserved()), KubeReserved: resourcesOf(k.GetKubeReserved()),
		MaxPods: int(k.GetMaxPods()), PodsPerCore: int(k.GetPodsPerCore()), Unmodelled: k.GetUnmodelled(),
		Version: k.GetVersion(), Contradictions: k.GetContradictions(),
	}
	for signal, text := range k.GetEvictionHard() {
		put(&c.EvictionHard, signal, valueOf(threshold(text)))
	}
	for _, reserved := range k.GetReservedMemory() {
		id := int(reserved.GetNumaNode())
		put(&c.ReservedMemory, id, c.ReservedMemory[id].Plus(resourcesOf(reserved.GetLimits())))
	}
	return c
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
		Version: c.Version, Contradictions: c.Contradictions,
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
	seen := set[int]{}
	groups, err := Each("memoryGroups", list, fleet.MaxNUMANodes, func(g *pb.MemoryGroup) (fleet.MemoryGroup, error) {
		id := int(g.GetNuma())
		if !seen.add(id) {
			return fleet.MemoryGroup{}, fleet.Invalid("numa", "NUMA node %d is listed twice", id)
		}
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
