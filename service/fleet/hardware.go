package fleet

import (
	"cmp"
	"strings"
)

// Hardware is a plain description of a machine, as discovered or reported.
// NewMachine checks and indexes it.
type Hardware struct {
	CPUModel string
	// CPUs are the online hardware threads.
	CPUs      []CPU
	Offline   CPUSet
	Isolated  CPUSet
	NUMANodes []NUMANode
	Devices   []Device
	Links     []Link
	// CacheControl is nil without resctrl.
	CacheControl *CacheControl
}

// NoL3 is the L3 of a CPU that has no such cache.
const NoL3 = -1

// CPU is one hardware thread. Core and L3 are unique across the machine.
type CPU struct {
	ID, Core, Socket, NUMA, L3 int
	// Kind is empty where the machine's cores are all alike, or it is not known.
	Kind CPUKind
}

// CPUKind tells apart the cores of a hybrid processor.
type CPUKind string

// The kinds of CPU.
const (
	CPUPerformance CPUKind = "performance"
	CPUEfficiency  CPUKind = "efficiency"
	// CPUIsolated is only asked for, and is no CPU's Kind. It stands for Hardware.Isolated.
	CPUIsolated CPUKind = "isolated"
)

// MemoryKind says what backs a NUMA node's memory.
type MemoryKind string

// The kinds of memory. An empty kind is read as MemoryDRAM.
const (
	MemoryDRAM MemoryKind = "dram"
	// MemoryExpansion is host memory on a node without CPUs: CXL, HBM or persistent memory.
	MemoryExpansion MemoryKind = "expansion"
	// MemoryGPU belongs to a GPU and is never handed out as host memory.
	MemoryGPU MemoryKind = "gpu"
)

// NUMANode is one memory node.
type NUMANode struct {
	ID   int
	Kind MemoryKind
	// MemoryBytes includes the huge pages.
	MemoryBytes int64
	// Hugepages counts pages by their size in bytes.
	Hugepages map[int64]int64
	// Distances are the firmware's, by NUMA id. They may be missing.
	Distances map[int]int
}

// DeviceRef names a device. Ids are unique only within a resource.
type DeviceRef struct {
	Resource, ID string
}

func (r DeviceRef) String() string { return r.Resource + "=" + r.ID }

// Compare orders by resource and then by id, in string order.
func (r DeviceRef) Compare(other DeviceRef) int {
	return cmp.Or(strings.Compare(r.Resource, other.Resource), strings.Compare(r.ID, other.ID))
}

// DeviceKind is a device's broad class. It may be empty.
type DeviceKind string

// The kinds of device.
const (
	DeviceGPU         DeviceKind = "gpu"
	DeviceNIC         DeviceKind = "nic"
	DeviceAccelerator DeviceKind = "accelerator"
)

// Attributes that discovery sets, and that requests can select on.
const (
	AttributeModel = "model"
	// AttributeMemory is the device's own memory, in bytes.
	AttributeMemory = "memory"
	AttributeUUID   = "uuid"
)

// Device is one unit of an extended resource.
type Device struct {
	DeviceRef
	Kind DeviceKind
	// NUMA lists the nodes that the device is local to. Empty means unknown.
	NUMA       []int
	PCIAddress string
	// PCIPath is the root complex ("pci0000:17"), then each bridge above the
	// device, root port first.
	PCIPath []string
	// PhysicalFunction is the PCI address of an SR-IOV function's parent.
	PhysicalFunction string
	Attributes       map[string]string
	Unhealthy        bool
	// Unadvertised is set where no device plugin offers it. It is then in no pool, and only a claim can get it.
	Unadvertised bool
}

// LinkKind says how two devices are connected.
type LinkKind string

// The kinds of link. The PCIe kinds serve sources that give closeness without a PCI path.
const (
	LinkNVLink      LinkKind = "nvlink"
	LinkXGMI        LinkKind = "xgmi"
	LinkPCIeSwitch  LinkKind = "pcie-switch"
	LinkRootComplex LinkKind = "root-complex"
)

// IsFabric reports whether the kind is a direct link between accelerators, and not a PCIe path.
func (k LinkKind) IsFabric() bool { return k == LinkNVLink || k == LinkXGMI }

// Link connects two devices, in both directions. GPUs behind a common NVSwitch
// are linked pair by pair.
type Link struct {
	A, B DeviceRef
	Kind LinkKind
	// Lanes counts bonded links, as in NV12. Zero is unknown.
	Lanes int
	// MBPerSecond is the bandwidth in one direction. Zero is unknown.
	MBPerSecond int64
}
