package convert

import (
	"cmp"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Machine checks and indexes a machine.
func Machine(m *pb.Machine) (*fleet.Machine, error) {
	if err := checkMachine(m); err != nil {
		return nil, err
	}
	return fleet.NewMachine(hardwareOf(m))
}

// DecodeMachine indexes a machine that was once accepted. It checks nothing, so it is not for a caller's input.
func DecodeMachine(m *pb.Machine) *fleet.Machine { return fleet.IndexMachine(hardwareOf(m)) }

func hardwareOf(m *pb.Machine) fleet.Hardware {
	return fleet.Hardware{
		CPUModel: m.GetCpuModel(), CPUs: Map(m.GetCpus(), cpuOf), NUMANodes: Map(m.GetNumaNodes(), numaNodeOf),
		Devices: Map(m.GetDevices(), deviceOf), Links: Map(m.GetLinks(), linkOf), CacheControl: cacheControlOf(m.GetCacheControl()),
		Offline: valueOf(fleet.ParseCPUSet(m.GetOfflineCpus())), Isolated: valueOf(fleet.ParseCPUSet(m.GetIsolatedCpus())),
	}
}

// cpuOf takes a thread without a core to be a core of its own.
func cpuOf(c *pb.CPU) fleet.CPU {
	c = cmp.Or(c, &pb.CPU{})
	out := fleet.CPU{ID: int(c.GetId()), Core: int(c.GetId()), Socket: int(c.GetSocket()), NUMA: int(c.GetNuma()), L3: fleet.NoL3, Kind: fleet.CPUKind(c.GetKind())}
	if c.Core != nil {
		out.Core = int(c.GetCore())
	}
	if c.L3 != nil {
		out.L3 = int(c.GetL3())
	}
	return out
}

func numaNodeOf(n *pb.NUMANode) fleet.NUMANode {
	out := fleet.NUMANode{ID: int(n.GetId()), Kind: fleet.MemoryKind(n.GetKind()), MemoryBytes: n.GetMemoryBytes()}
	for size, pages := range n.GetHugepages() {
		put(&out.Hugepages, amountOf(fleet.ResourceMemory, size), int64(pages))
	}
	for to, distance := range n.GetDistances() {
		put(&out.Distances, int(to), int(distance))
	}
	return out
}

// put makes a map only when it gets an entry, so that an empty one stays nil both ways.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func deviceOf(d *pb.Device) fleet.Device {
	return fleet.Device{
		DeviceRef: fleet.DeviceRef{Resource: d.GetResource(), ID: d.GetId()},
		Kind:      fleet.DeviceKind(d.GetKind()), NUMA: idSet(d.GetNuma()),
		PCIAddress: d.GetPciAddress(), PCIPath: d.GetPciPath(), PhysicalFunction: d.GetPhysicalFunction(),
		Attributes: d.GetAttributes(), Unhealthy: d.GetUnhealthy(), Unadvertised: d.GetUnadvertised(),
	}
}

// idSet returns NUMA ids in ascending order, without repeats.
func idSet(ids []int32) []int {
	return slices.Compact(slices.Sorted(slices.Values(ints(ids))))
}

func linkOf(l *pb.DeviceLink) fleet.Link {
	return fleet.Link{A: deviceRefOf(l.GetA()), B: deviceRefOf(l.GetB()), Kind: fleet.LinkKind(l.GetKind()), Lanes: int(l.GetLanes()), MBPerSecond: l.GetMegabytesPerSecond()}
}

func deviceRefOf(r *pb.DeviceRef) fleet.DeviceRef {
	return fleet.DeviceRef{Resource: r.GetResource(), ID: r.GetId()}
}

// DeviceRefs reads a list of device names.
func DeviceRefs(field string, refs []*pb.DeviceRef) ([]fleet.DeviceRef, error) {
	return Each(field, refs, fleet.MaxDevices, func(r *pb.DeviceRef) (fleet.DeviceRef, error) { return deviceRefOf(r), checkDeviceRef(deviceRefOf(r)) })
}

// DeviceRefProto names a device.
func DeviceRefProto(r fleet.DeviceRef) *pb.DeviceRef {
	return &pb.DeviceRef{Resource: r.Resource, Id: r.ID}
}

// MachineProto is the inverse of Machine.
func MachineProto(h *fleet.Hardware) *pb.Machine {
	return &pb.Machine{
		CpuModel: h.CPUModel, OfflineCpus: h.Offline.String(), IsolatedCpus: h.Isolated.String(),
		Cpus: Map(h.CPUs, cpuProto), NumaNodes: Map(h.NUMANodes, numaNodeProto), CacheControl: cacheControlProto(h.CacheControl),
		Devices: Map(h.Devices, func(d fleet.Device) *pb.Device {
			return &pb.Device{
				Resource: d.Resource, Id: d.ID, Kind: string(d.Kind), Numa: int32s(d.NUMA), PciAddress: d.PCIAddress,
				PciPath: d.PCIPath, PhysicalFunction: d.PhysicalFunction, Attributes: d.Attributes, Unhealthy: d.Unhealthy, Unadvertised: d.Unadvertised,
			}
		}),
		Links: Map(h.Links, func(l fleet.Link) *pb.DeviceLink {
			return &pb.DeviceLink{A: DeviceRefProto(l.A), B: DeviceRefProto(l.B), Kind: string(l.Kind), Lanes: int32(l.Lanes), MegabytesPerSecond: l.MBPerSecond}
		}),
	}
}

func cpuProto(c fleet.CPU) *pb.CPU {
	ids := &[...]int32{int32(c.ID), int32(c.Core), int32(c.Socket), int32(c.NUMA), int32(c.L3)}
	out := &pb.CPU{Id: &ids[0], Core: &ids[1], Socket: &ids[2], Numa: &ids[3], Kind: string(c.Kind)}
	if c.L3 != fleet.NoL3 {
		out.L3 = &ids[4]
	}
	return out
}

func numaNodeProto(n fleet.NUMANode) *pb.NUMANode {
	out := &pb.NUMANode{Id: new(int32(n.ID)), Kind: string(cmp.Or(n.Kind, fleet.MemoryDRAM)), MemoryBytes: n.MemoryBytes}
	for size, pages := range n.Hugepages {
		put(&out.Hugepages, fleet.FormatBytes(size), int32(pages))
	}
	for to, distance := range n.Distances {
		put(&out.Distances, int32(to), int32(distance))
	}
	return out
}
