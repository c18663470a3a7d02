package fleet

import (
	"slices"
)

// The names of the kubelet's policies and scopes.
const (
	TopologyNone           = "none"
	TopologyBestEffort     = "best-effort"
	TopologyRestricted     = "restricted"
	TopologySingleNUMANode = "single-numa-node"

	ScopeContainer = "container"
	ScopePod       = "pod"
)

// KubeletConfig is the part of a KubeletConfiguration that affects admission,
// as it was given. Empty fields take the kubelet's defaults.
type KubeletConfig struct {
	TopologyManagerPolicy        string
	TopologyManagerScope         string
	TopologyManagerPolicyOptions map[string]string
	CPUManagerPolicy             string
	CPUManagerPolicyOptions      map[string]string
	MemoryManagerPolicy          string
	ReservedSystemCPUs           CPUSet
	SystemReserved, KubeReserved Resources
	// EvictionHard is nil where the configuration has no such field.
	EvictionHard map[string]Threshold
	// ReservedMemory is keyed by NUMA id.
	ReservedMemory map[int]Resources
	MaxPods        int
	PodsPerCore    int
	// Unmodelled names settings that were found and that predictions do not cover.
	Unmodelled []string
	// Version is as the kubelet prints it. Empty means 1.34.
	Version string
	// Contradictions are signs that the kubelet runs with other settings.
	Contradictions []string
}

// Threshold is an eviction threshold: an amount, or a percentage of capacity.
type Threshold struct {
	Bytes   int64
	Percent float64
}

// KubeletPolicy is a KubeletConfig checked against a machine, with defaults filled in.
type KubeletPolicy struct {
	Topology string
	Scope    string
	// StaticCPU and StaticMemory say whether those managers pin anything.
	StaticCPU, StaticMemory bool
	// MixesMemoryGroups is set for a kubelet before 1.32, which can pin memory across several groups.
	MixesMemoryGroups bool
	// RoundsUncoreDown is set for a kubelet before 1.34, which counts only whole cores when it fits a request into one uncore cache.
	RoundsUncoreDown bool
	// PreferClosest is the Topology Manager's prefer-closest-numa-nodes.
	PreferClosest bool
	CPUOptions    CPUOptions
	// Reserved are the CPUs kept for the system, whether listed or picked by
	// quantity. ReservedCores adds their sibling threads.
	Reserved, ReservedCores CPUSet
	View                    KubeletView
	// Unmodelled lists the caveats that every prediction on this node has.
	Unmodelled []Reason
}

// CPUOptions are the options of the static CPU Manager policy.
type CPUOptions struct {
	FullCores         bool // full-pcpus-only
	AcrossNUMA        bool // distribute-cpus-across-numa
	AcrossCores       bool // distribute-cpus-across-cores
	AlignBySocket     bool // align-by-socket
	AlignByUncore     bool // prefer-align-cpus-by-uncorecache
	StrictReservation bool // strict-cpu-reservation
}

// KubeletView is a machine as its kubelet numbers and orders it.
type KubeletView struct {
	// NUMA lists the NUMA nodes that have CPUs, and CPUCells is their mask.
	NUMA     []CPUGroup
	CPUCells CellMask
	// Uncores is sorted by id. It is set only with CPUOptions.AlignByUncore.
	Uncores []CPUGroup
	// Cores lists positions in Machine.Cores, ordered by each core's lowest thread.
	Cores []int16
	// Pools is parallel to Machine.Pools, with the devices in string order of their ids.
	Pools []DevicePool
}

// MemoryGroups is the Memory Manager's state, by NUMA id in ascending order.
// It depends on history, so it is stored rather than derived.
type MemoryGroups []MemoryGroup

// MemoryGroup is one NUMA node in the Memory Manager's state.
type MemoryGroup struct {
	NUMA int
	// Group lists the NUMA ids that this node hands out memory together with.
	Group       []int
	Assignments int
	Used        Resources
}

// Equal reports whether two Memory Managers are in the same state.
func (g MemoryGroups) Equal(other MemoryGroups) bool {
	return slices.EqualFunc(g, other, func(a, b MemoryGroup) bool {
		return a.NUMA == b.NUMA && a.Assignments == b.Assignments && slices.Equal(a.Group, b.Group) && slices.Equal(a.Used, b.Used)
	})
}
