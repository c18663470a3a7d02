package fleet

import (
	"cmp"
	"slices"
)

// Origin says where an allocation came from.
type Origin string

// The origins.
const (
	// Granted was chosen here, for a direct node.
	Granted Origin = "granted"
	// Predicted is what a kubelet is expected to choose.
	Predicted Origin = "predicted"
	// Observed is a fact, recorded even over capacity.
	Observed Origin = "observed"
)

// Certainty says what an allocation rests on.
type Certainty string

// The certainties.
const (
	// CertaintyExact follows from the full inventory, with nothing left open.
	CertaintyExact    Certainty = "exact"
	CertaintyObserved Certainty = "observed"
	// CertaintyTiming depends on when held pods reach the kubelet or start.
	CertaintyTiming Certainty = "depends-on-timing"
	// CertaintyDeviceChoice depends on which permitted devices the plugin picks.
	CertaintyDeviceChoice Certainty = "depends-on-device-choice"
	// CertaintyUnmodelled leaves out a setting or feature, which a caveat names.
	CertaintyUnmodelled Certainty = "unmodelled"
	// CertaintyNUMATotals rests on amounts per NUMA node, without ids.
	CertaintyNUMATotals Certainty = "numa-totals"
	// CertaintyTotals rests on the node's totals alone.
	CertaintyTotals Certainty = "totals"
)

// DeviceGrant is a whole device, or a share of one.
type DeviceGrant struct {
	DeviceRef
	Milli int64
}

// ContainerAllocation is what one container is given.
type ContainerAllocation struct {
	Name string
	// CPUs is empty where CPUs are shared.
	CPUs CPUSet
	// MemoryNUMA lists NUMA ids in ascending order. It is empty where memory is not pinned.
	MemoryNUMA []int
	Devices    []DeviceGrant
}

// NUMAUse is what a member has booked on one NUMA node, apart from the CPUs
// and devices that it holds by id.
type NUMAUse struct {
	NUMA      int
	Resources Resources
}

// DevicePair is one answer to a Pairing.
type DevicePair struct {
	Device, With DeviceRef
	Reached      Closeness
}

// Allocation is what one member has on its node.
type Allocation struct {
	// Containers is parallel to the shape's.
	Containers []ContainerAllocation

	// CPUs, Devices and Booked are held for the member's whole life. CPUs
	// includes any threads that wholeCores or wholeL3 keeps idle.
	CPUs    CPUSet
	Devices []DeviceGrant
	Booked  []NUMAUse
	// Claims hold published devices, which neither Devices nor Containers lists.
	Claims []ClaimAllocation
	// CacheWays has an entry for each L3 cache of CPUs, where the shape asks for ways.
	CacheWays []CacheGrant

	// NUMA lists the ids of the NUMA nodes that the member is tied to.
	NUMA []int
	// Reached is the strongest of single-numa-node, single-socket and
	// restricted that the allocation meets, or none.
	Reached Alignment
	Pairs   []DevicePair

	Origin    Origin
	Certainty Certainty
	// Caveats say what the allocation leaves open.
	Caveats []Reason
}

// Book adds an amount to what an allocation under construction has on a NUMA node.
func (a *Allocation) Book(numaID int, resource string, value int64) {
	at, found := slices.BinarySearchFunc(a.Booked, numaID, func(use NUMAUse, id int) int { return cmp.Compare(use.NUMA, id) })
	if found {
		a.Booked[at].Resources = a.Booked[at].Resources.Plus(Resources{{resource, value}})
	} else {
		a.Booked = slices.Insert(a.Booked, at, NUMAUse{numaID, Resources{{resource, value}}})
	}
}

// BareContainers returns the shape's containers with nothing given to them yet.
func (s *Shape) BareContainers() []ContainerAllocation {
	containers := make([]ContainerAllocation, len(s.Containers))
	for i := range containers {
		containers[i].Name = s.Containers[i].Name
	}
	return containers
}

// Assignment names the exact place of a member that already runs.
type Assignment struct {
	Group, Index int
	Node         string
	CPUs         CPUSet
	MemoryNUMA   []int
	Devices      []DeviceGrant
}
