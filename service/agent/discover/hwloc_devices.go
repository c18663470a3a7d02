package discover

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

var (
	pciTypePattern    = regexp.MustCompile(`^([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\]`)
	hostBridgePattern = regexp.MustCompile(`^([0-9a-f]{4,8}):\[([0-9a-f]{2})-`)
)

func (h *hwloc) readDevices() error {
	for _, object := range h.objects["PCIDev"] {
		address, ok := parsePCIAddress(object.get("pci_busid"))
		ids := pciTypePattern.FindStringSubmatch(object.get("pci_type"))
		if !ok || ids == nil {
			return fmt.Errorf("the PCIDev with pci_busid %.40q and pci_type %.40q is unreadable", object.get("pci_busid"), object.get("pci_type"))
		}
		u := newUnit(address)
		u.set(AttributeClass, ids[1])
		u.set(AttributeVendor, ids[2])
		u.set(AttributeDevice, ids[3])
		u.set(fleet.AttributeModel, object.info("PCIDevice"))
		u.virtual = strings.Contains(object.info("PCIDevice"), "Virtual Function")
		if err := h.locate(u, object); err != nil {
			return err
		}
		h.index(object, u)
		h.units = append(h.units, h.readOSDevices(u, slices.Collect(object.named("object")))...)
	}
	if len(h.units) == 0 {
		h.warn("the file has no PCI devices; lstopo --whole-io includes them")
	}
	return nil
}

func (h *hwloc) index(object *element, u *unit) {
	if index := object.get("gp_index"); index != "" {
		h.byIndex[index] = u
	}
}

// locate climbs through the bridges to the first object that has CPUs.
func (h *hwloc) locate(u *unit, object *element) error {
	var steps []string
	for object = object.parent; object != nil && object.get("cpuset") == ""; object = object.parent {
		if address, ok := parsePCIAddress(object.get("pci_busid")); ok {
			steps = slices.Insert(steps, 0, address)
		} else if host := hostBridgePattern.FindStringSubmatch(object.get("bridge_pci")); host != nil {
			u.PCIPath = append([]string{"pci" + host[1] + ":" + host[2]}, steps...)
		}
	}
	local, err := parseMask(object.get("cpuset"))
	u.NUMA = h.nodesNear(local)
	return err
}

// readOSDevices describes a function from its OS devices. One GPU appears once
// for each library that sees it, and once per partition in ROCm SMI's view.
func (h *hwloc) readOSDevices(u *unit, osDevices []*element) []*unit {
	var partitions []*element
	var interfaces, rdma []string
	for _, device := range osDevices {
		h.index(device, u)
		name := device.get("name")
		switch {
		case strings.HasPrefix(name, "rsmi"):
			partitions = append(partitions, device)
		case strings.HasPrefix(name, "renderD") && u.vendor() == VendorAMD:
			u.setNumber(AttributeMinor, strings.TrimPrefix(name, "renderD"))
		case h.isOSType(device, 3, 32):
			rdma = append(rdma, name)
		case h.isOSType(device, 2, 16):
			interfaces = append(interfaces, name)
		case strings.HasPrefix(name, "cuda"), strings.HasPrefix(name, "nvml"):
			describeFromOSDevice(u, device)
		}
	}
	u.set(AttributeInterface, strings.Join(interfaces, ","))
	u.set(AttributeRDMA, strings.Join(rdma, ","))
	if len(partitions) > 0 {
		describeFromOSDevice(u, partitions[0])
	}
	if len(partitions) < 2 {
		return []*unit{u}
	}
	var units []*unit
	for i, device := range partitions {
		part := &unit{Device: u.Device}
		part.ID, part.Attributes = u.ID+"-p"+strconv.Itoa(i), maps.Clone(u.Attributes)
		delete(part.Attributes, fleet.AttributeMemory)
		delete(part.Attributes, AttributeMinor)
		describeFromOSDevice(part, device)
		delete(part.Attributes, fleet.AttributeUUID) // It is the whole GPU's.
		h.index(device, part)
		units = append(units, part)
	}
	return units
}

// isOSType tests osdev_type, which is a number up to format 2 and a bit mask in format 3.
func (h *hwloc) isOSType(device *element, number, bit int64) bool {
	value, _ := parseCount(device.get("osdev_type"))
	if strings.HasPrefix(h.topology.get("version"), "3") {
		return value&bit != 0
	}
	return value == number
}

func describeFromOSDevice(u *unit, device *element) {
	if number, ok := strings.CutPrefix(device.get("name"), "rsmi"); ok {
		u.setNumber(AttributeIndex, number)
	}
	u.set(fleet.AttributeModel, device.info("GPUModel"))
	u.set(fleet.AttributeUUID, cmp.Or(device.info("NVIDIAUUID"), device.info("AMDUUID")))
	u.setMemory(cmp.Or(device.info("CUDAGlobalMemorySize"), device.info("RSMIVRAMSize")), "KiB")
}

// matrix is square, and its indexes are a number, or "Type:number" where types are mixed.
type matrix struct {
	indexes []string
	values  []int64
}

func (m matrix) at(row, column int) int64 { return m.values[row*len(m.indexes)+column] }

func parseMatrix(e *element) (matrix, error) {
	m := matrix{indexes: e.words("indexes")}
	for _, word := range e.words("u64values") {
		value, ok := parseCount(word)
		if !ok {
			return m, fmt.Errorf("the matrix %.40q has the value %.40q", e.get("name"), word)
		}
		m.values = append(m.values, value)
	}
	if n := len(m.indexes); len(m.values) != n*n {
		return m, fmt.Errorf("the matrix %.40q has %d values for %d objects", e.get("name"), len(m.values), n)
	}
	return m, nil
}

func (h *hwloc) readMatrices() error {
	h.readLatencies()
	for _, e := range h.topology.children {
		var use func(matrix)
		switch name := e.get("name"); {
		case !strings.HasPrefix(e.name, "distances2"):
			continue
		case name == "NVLinkBandwidth":
			use = func(m matrix) { h.addLinks(m, fleet.LinkNVLink) }
		case name == "XGMIBandwidth":
			use = func(m matrix) { h.addLinks(m, fleet.LinkXGMI) }
		case e.get("type") == "NUMANode" && e.get("indexing") == "os" && (name == "" || name == "NUMALatency"):
			use = h.addDistances
		default:
			continue
		}
		m, err := parseMatrix(e)
		if err != nil {
			return err
		}
		use(m)
	}
	return nil
}

func (h *hwloc) addDistances(m matrix) {
	for i, row := range m.indexes {
		for j, column := range m.indexes {
			from, okFrom := parseID(row, fleet.MaxNUMAID)
			to, okTo := parseID(column, fleet.MaxNUMAID)
			if okFrom && okTo {
				h.setDistance(from, to, m.at(i, j))
			}
		}
	}
}

// addLinks joins GPUs pair by pair. NVSwitches form one fabric, whose inner
// links no matrix shows, so two GPUs on it talk as fast as the slower one reaches it.
func (h *hwloc) addLinks(m matrix, kind fleet.LinkKind) {
	var gpus, switches []int
	units := make([]*unit, len(m.indexes))
	for i, index := range m.indexes {
		units[i] = h.byIndex[index[strings.Index(index, ":")+1:]]
		if units[i] == nil {
			continue // A processor package.
		}
		if _, deviceKind := units[i].defaultResource(); deviceKind == fleet.DeviceGPU {
			gpus = append(gpus, i)
		} else {
			switches = append(switches, i)
		}
	}
	toFabric := make([]int64, len(units))
	for _, gpu := range gpus {
		for _, other := range switches {
			toFabric[gpu] = min(toFabric[gpu]+m.at(gpu, other), fleet.MaxAmount)
		}
	}
	for n, a := range gpus {
		for _, b := range gpus[n+1:] {
			if speed := max(m.at(a, b), m.at(b, a)) + min(toFabric[a], toFabric[b]); speed > 0 {
				h.links = append(h.links, link{a: units[a], b: units[b], kind: kind, mbPerSecond: speed})
			}
		}
	}
}
