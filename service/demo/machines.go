package demo

import (
	"fmt"
	"strconv"

	"github.com/topoplace/topoplace/service/fleet"
)

// The device resources of the synthetic machines.
const (
	ResourceGPU = "nvidia.com/gpu"
	ResourceNIC = "topoplace.io/nic"
)

const gib = 1 << 30

// MachineType describes a synthetic machine. Every core has two threads.
type MachineType struct {
	Name     string
	CPUModel string

	Sockets, NUMAPerSocket, CoresPerNUMA int
	// CoresPerL3 is zero where a whole socket shares one cache.
	CoresPerL3 int
	// GiBPerNUMA includes HugepagesPerNUMA pages of 1 GiB.
	GiBPerNUMA, HugepagesPerNUMA int64
	// ExpansionGiB adds a memory node without CPUs to each socket.
	ExpansionGiB int64

	// Each NUMA node has SwitchesPerNUMA PCIe switches, each with this many GPUs and NICs.
	SwitchesPerNUMA, GPUsPerSwitch, NICsPerSwitch int
	GPUModel                                      string
	GPUGiB                                        int64
	// NVLink joins each run of NVLinkGroup GPUs pair by pair, with NVLinkLanes lanes.
	NVLinkGroup, NVLinkLanes int
}

// The synthetic machine types.
var (
	// Trainer has eight GPUs behind an NVSwitch, and a NIC for every two.
	Trainer = MachineType{
		Name: "train", CPUModel: "Synthetic 32-core", Sockets: 2, NUMAPerSocket: 1, CoresPerNUMA: 32, GiBPerNUMA: 512,
		SwitchesPerNUMA: 2, GPUsPerSwitch: 2, NICsPerSwitch: 1, GPUModel: "H100", GPUGiB: 80, NVLinkGroup: 8, NVLinkLanes: 18,
	}
	// Bridged has eight PCIe GPUs that NVLink bridges join in pairs.
	Bridged = MachineType{
		Name: "tune", CPUModel: "Synthetic 32-core chiplet", Sockets: 2, NUMAPerSocket: 1, CoresPerNUMA: 32, CoresPerL3: 8,
		GiBPerNUMA: 384, HugepagesPerNUMA: 16,
		SwitchesPerNUMA: 2, GPUsPerSwitch: 2, NICsPerSwitch: 1, GPUModel: "A100", GPUGiB: 80, NVLinkGroup: 2, NVLinkLanes: 12,
	}
	// Inference has four small GPUs and no links between them.
	Inference = MachineType{
		Name: "infer", CPUModel: "Synthetic 16-core", Sockets: 2, NUMAPerSocket: 1, CoresPerNUMA: 16, GiBPerNUMA: 128,
		SwitchesPerNUMA: 1, GPUsPerSwitch: 2, NICsPerSwitch: 1, GPUModel: "L40S", GPUGiB: 48,
	}
	// Compute has eight NUMA nodes and no devices.
	Compute = MachineType{
		Name: "compute", CPUModel: "Synthetic 48-core chiplet", Sockets: 2, NUMAPerSocket: 4, CoresPerNUMA: 12, CoresPerL3: 6, GiBPerNUMA: 96,
	}
	// Database has sub-NUMA clusters, huge pages and memory expansion.
	Database = MachineType{
		Name: "db", CPUModel: "Synthetic 24-core", Sockets: 2, NUMAPerSocket: 2, CoresPerNUMA: 12,
		GiBPerNUMA: 256, HugepagesPerNUMA: 64, ExpansionGiB: 256, SwitchesPerNUMA: 1, NICsPerSwitch: 1,
	}
	// Edge has one socket and two NICs.
	Edge = MachineType{
		Name: "edge", CPUModel: "Synthetic 16-core", Sockets: 1, NUMAPerSocket: 1, CoresPerNUMA: 16,
		GiBPerNUMA: 128, HugepagesPerNUMA: 8, SwitchesPerNUMA: 1, NICsPerSwitch: 2,
	}
)

// MachineTypes lists every synthetic type.
func MachineTypes() []MachineType {
	return []MachineType{Trainer, Bridged, Inference, Compute, Database, Edge}
}

// Hardware builds the machine, numbered as Linux does: a core's second thread
// follows the first threads of all cores.
func (t MachineType) Hardware() fleet.Hardware {
	h := fleet.Hardware{CPUModel: t.CPUModel, CPUs: t.cpus(), NUMANodes: t.numaNodes(), Devices: t.devices()}
	h.Links = t.links(h.Devices)
	return h
}

// KubeletConfig returns settings under which a kubelet pins CPUs and aligns them by policy.
func (t MachineType) KubeletConfig(policy string) *fleet.KubeletConfig {
	return &fleet.KubeletConfig{
		TopologyManagerPolicy: policy,
		CPUManagerPolicy:      "static",
		ReservedSystemCPUs:    fleet.NewCPUSet(0, t.cores()),
	}
}

func (t MachineType) cpuNodes() int { return t.Sockets * t.NUMAPerSocket }

func (t MachineType) cores() int { return t.cpuNodes() * t.CoresPerNUMA }

func (t MachineType) cpus() []fleet.CPU {
	cpus := make([]fleet.CPU, 2*t.cores())
	for id := range cpus {
		core := id % t.cores()
		numa := core / t.CoresPerNUMA
		cpu := fleet.CPU{ID: id, Core: core, NUMA: numa, Socket: numa / t.NUMAPerSocket}
		cpu.L3 = cpu.Socket
		if t.CoresPerL3 > 0 {
			cpu.L3 = core / t.CoresPerL3
		}
		cpus[id] = cpu
	}
	return cpus
}

func (t MachineType) numaNodes() []fleet.NUMANode {
	var nodes []fleet.NUMANode
	for id := range t.cpuNodes() {
		node := fleet.NUMANode{ID: id, MemoryBytes: t.GiBPerNUMA * gib}
		if t.HugepagesPerNUMA > 0 {
			node.Hugepages = map[int64]int64{gib: t.HugepagesPerNUMA}
		}
		nodes = append(nodes, node)
	}
	if t.ExpansionGiB > 0 {
		for range t.Sockets {
			nodes = append(nodes, fleet.NUMANode{ID: len(nodes), Kind: fleet.MemoryExpansion, MemoryBytes: t.ExpansionGiB * gib})
		}
	}
	for from := range nodes {
		nodes[from].Distances = map[int]int{}
		for to := range nodes {
			nodes[from].Distances[to] = t.distance(from, to)
		}
	}
	return nodes
}

func (t MachineType) distance(from, to int) int {
	if from == to {
		return 10
	}
	distance := 12
	if t.socketOf(from) != t.socketOf(to) {
		distance = 21
	}
	if max(from, to) >= t.cpuNodes() {
		distance += 5
	}
	return distance
}

func (t MachineType) socketOf(numa int) int {
	if numa >= t.cpuNodes() {
		return numa - t.cpuNodes()
	}
	return numa / t.NUMAPerSocket
}

func (t MachineType) devices() []fleet.Device {
	var devices []fleet.Device
	for sw := range t.cpuNodes() * t.SwitchesPerNUMA {
		bus := 0x10 + 0x20*sw
		for port := range t.GPUsPerSwitch + t.NICsPerSwitch {
			d := t.nic(sw*t.NICsPerSwitch + port - t.GPUsPerSwitch)
			if port < t.GPUsPerSwitch {
				d = t.gpu(sw*t.GPUsPerSwitch + port)
			}
			d.NUMA = []int{sw / t.SwitchesPerNUMA}
			d.PCIAddress = pciAddress(bus+3+port, 0)
			d.PCIPath = []string{fmt.Sprintf("pci0000:%02x", bus), pciAddress(bus, 1), pciAddress(bus+1, 0), pciAddress(bus+2, port)}
			devices = append(devices, d)
		}
	}
	return devices
}

func pciAddress(bus, slot int) string { return fmt.Sprintf("0000:%02x:%02x.0", bus, slot) }

func (t MachineType) gpu(n int) fleet.Device {
	return fleet.Device{
		DeviceRef:  fleet.DeviceRef{Resource: ResourceGPU, ID: "gpu" + strconv.Itoa(n)},
		Kind:       fleet.DeviceGPU,
		Attributes: map[string]string{fleet.AttributeModel: t.GPUModel, fleet.AttributeMemory: strconv.FormatInt(t.GPUGiB*gib, 10)},
	}
}

func (t MachineType) nic(n int) fleet.Device {
	return fleet.Device{DeviceRef: fleet.DeviceRef{Resource: ResourceNIC, ID: "ib" + strconv.Itoa(n)}, Kind: fleet.DeviceNIC}
}

func (t MachineType) links(devices []fleet.Device) []fleet.Link {
	const megabytesPerLane = 25_000
	if t.NVLinkGroup == 0 {
		return nil
	}
	var gpus []fleet.DeviceRef
	var links []fleet.Link
	for _, d := range devices {
		if d.Kind != fleet.DeviceGPU {
			continue
		}
		for _, peer := range gpus[len(gpus)-len(gpus)%t.NVLinkGroup:] {
			links = append(links, fleet.Link{
				A: peer, B: d.DeviceRef, Kind: fleet.LinkNVLink,
				Lanes: t.NVLinkLanes, MBPerSecond: int64(t.NVLinkLanes) * megabytesPerLane,
			})
		}
		gpus = append(gpus, d.DeviceRef)
	}
	return links
}
