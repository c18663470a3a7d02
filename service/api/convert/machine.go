package convert

import (
	"cmp"
	"slices"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Machine checks and indexes a machine.
func Machine(m *pb.Machine) (*fleet.Machine, error) {
	if m == nil {
		return nil, fleet.Invalid("", "is required")
	}
	h := fleet.Hardware{CPUModel: m.GetCpuModel(), Links: Map(m.GetLinks(), link)}
	var errCPUs, errNUMA, errDevices, errOffline, errIsolated error
	h.CPUs, errCPUs = Each("cpus", m.GetCpus(), fleet.MaxCPUID+1, cpu)
	h.NUMANodes, errNUMA = Each("numaNodes", m.GetNumaNodes(), fleet.MaxNUMANodes, numaNode)
	h.Devices, errDevices = Each("devices", m.GetDevices(), fleet.MaxDevices, device)
	h.Offline, errOffline = CPUSet("offlineCpus", m.GetOfflineCpus())
	h.Isolated, errIsolated = CPUSet("isolatedCpus", m.GetIsolatedCpus())
	if err := cmp.Or(errCPUs, errNUMA, errDevices, errOffline, errIsolated, Text("cpuModel", h.CPUModel)); err != nil {
		return nil, err
	}
	return fleet.NewMachine(h)
}

// cpu takes a thread without a core to be a core of its own.
func cpu(c *pb.CPU) (fleet.CPU, error) {
	c = cmp.Or(c, &pb.CPU{})
	out := fleet.CPU{ID: int(c.GetId()), Core: int(c.GetId()), Socket: int(c.GetSocket()), NUMA: int(c.GetNuma()), L3: fleet.NoL3}
	if c.Core != nil {
		out.Core = int(c.GetCore())
	}
	if c.L3 != nil {
		if out.L3 = int(c.GetL3()); out.L3 < 0 {
			return out, fleet.Invalid("l3", "must not be negative; leave it out where there is none")
		}
	}
	return out, nil
}

func numaNode(n *pb.NUMANode) (fleet.NUMANode, error) {
	out := fleet.NUMANode{ID: int(n.GetId()), Kind: fleet.MemoryKind(n.GetKind()), MemoryBytes: n.GetMemoryBytes()}
	if err := cmp.Or(fleet.CheckLimit("hugepages", len(n.GetHugepages()), MaxResources),
		fleet.CheckLimit("distances", len(n.GetDistances()), fleet.MaxNUMAID+1)); err != nil {
		return out, err
	}
	for _, size := range sortedKeys(n.GetHugepages()) {
		bytes, err := pageSize(size)
		if err != nil {
			return out, fleet.Under("hugepages", err)
		}
		if _, twice := out.Hugepages[bytes]; twice {
			return out, fleet.Invalid("hugepages", "%s is given twice", fleet.FormatBytes(bytes))
		}
		put(&out.Hugepages, bytes, int64(n.GetHugepages()[size]))
	}
	for to, distance := range n.GetDistances() {
		put(&out.Distances, int(to), int(distance))
	}
	return out, nil
}

// put makes a map only when it gets an entry, so that an empty one stays nil both ways.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func device(d *pb.Device) (fleet.Device, error) {
	const deepestPCIPath = 64
	out := fleet.Device{
		DeviceRef: fleet.DeviceRef{Resource: d.GetResource(), ID: d.GetId()},
		Kind:      fleet.DeviceKind(d.GetKind()), NUMA: idSet(d.GetNuma()),
		PCIAddress: d.GetPciAddress(), PhysicalFunction: d.GetPhysicalFunction(),
		Attributes: d.GetAttributes(), Unhealthy: d.GetUnhealthy(),
	}
	var errPath error
	out.PCIPath, errPath = Each("pciPath", d.GetPciPath(), deepestPCIPath, func(hop string) (string, error) { return hop, Text("", hop) })
	return out, cmp.Or(checkRef(out.DeviceRef), errPath,
		OneOf("kind", cmp.Or(out.Kind, fleet.DeviceGPU), fleet.DeviceGPU, fleet.DeviceNIC, fleet.DeviceAccelerator),
		Text("pciAddress", out.PCIAddress), Text("physicalFunction", out.PhysicalFunction), attributes("attributes", out.Attributes))
}

// idSet returns NUMA ids in ascending order, without repeats.
func idSet(ids []int32) []int {
	set := ints(ids)
	slices.Sort(set)
	return slices.Compact(set)
}

func link(l *pb.DeviceLink) fleet.Link {
	return fleet.Link{A: ref(l.GetA()), B: ref(l.GetB()), Kind: fleet.LinkKind(l.GetKind()), Lanes: int(l.GetLanes()), MBPerSecond: l.GetMegabytesPerSecond()}
}

func ref(r *pb.DeviceRef) fleet.DeviceRef {
	return fleet.DeviceRef{Resource: r.GetResource(), ID: r.GetId()}
}

func checkRef(r fleet.DeviceRef) error {
	if r.ID == "" {
		return fleet.Invalid("id", "is required")
	}
	return cmp.Or(deviceResource("resource", r.Resource), Text("id", r.ID))
}

// DeviceRefs reads a list of device names.
func DeviceRefs(field string, refs []*pb.DeviceRef) ([]fleet.DeviceRef, error) {
	return Each(field, refs, fleet.MaxDevices, func(r *pb.DeviceRef) (fleet.DeviceRef, error) { return ref(r), checkRef(ref(r)) })
}

// DeviceRefProto names a device.
func DeviceRefProto(r fleet.DeviceRef) *pb.DeviceRef {
	return &pb.DeviceRef{Resource: r.Resource, Id: r.ID}
}

// MachineProto is the inverse of Machine.
func MachineProto(h *fleet.Hardware) *pb.Machine {
	return &pb.Machine{
		CpuModel: h.CPUModel, OfflineCpus: h.Offline.String(), IsolatedCpus: h.Isolated.String(),
		Cpus: Map(h.CPUs, cpuProto), NumaNodes: Map(h.NUMANodes, numaNodeProto),
		Devices: Map(h.Devices, func(d fleet.Device) *pb.Device {
			return &pb.Device{
				Resource: d.Resource, Id: d.ID, Kind: string(d.Kind), Numa: int32s(d.NUMA), PciAddress: d.PCIAddress,
				PciPath: d.PCIPath, PhysicalFunction: d.PhysicalFunction, Attributes: d.Attributes, Unhealthy: d.Unhealthy,
			}
		}),
		Links: Map(h.Links, func(l fleet.Link) *pb.DeviceLink {
			return &pb.DeviceLink{A: DeviceRefProto(l.A), B: DeviceRefProto(l.B), Kind: string(l.Kind), Lanes: int32(l.Lanes), MegabytesPerSecond: l.MBPerSecond}
		}),
	}
}

func cpuProto(c fleet.CPU) *pb.CPU {
	ids := &[...]int32{int32(c.ID), int32(c.Core), int32(c.Socket), int32(c.NUMA), int32(c.L3)}
	out := &pb.CPU{Id: &ids[0], Core: &ids[1], Socket: &ids[2], Numa: &ids[3]}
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
