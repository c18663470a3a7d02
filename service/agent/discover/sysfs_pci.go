package discover

import (
	"encoding/binary"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

func (s *sysfs) readPCI() {
	for _, name := range s.names(pciDir) {
		if address, ok := parsePCIAddress(name); ok && address == name {
			s.units = append(s.units, s.readFunction(address))
		}
	}
	for _, address := range s.names(nvidiaDir) {
		status := s.text(nvidiaDir, address, "numa_status")
		if id, ok := parseID(field(status, "Node"), fleet.MaxNUMAID); ok {
			s.markGPUMemory(id)
		}
	}
	s.readKFD()
}

// readKFD reads AMD's compute driver. ROCr counts GPUs in the order of its nodes, which need not be PCI order.
func (s *sysfs) readKFD() {
	index := 0
	for _, node := range s.numbered(kfdDir, "", fleet.MaxDevices) {
		properties := map[string]uint64{}
		for line := range strings.Lines(s.text(kfdDir, strconv.Itoa(node), "properties")) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			properties[key], _ = strconv.ParseUint(value, 10, 64) // What is unreadable counts as absent.
		}
		if properties["simd_count"] == 0 {
			continue // The node is a CPU.
		}
		location := properties["location_id"]
		address := fmt.Sprintf("%04x:%02x:%02x.%d", properties["domain"], location>>8, location>>3&0x1f, location&7)
		// A partitioned GPU has several nodes, and is named by the first.
		if u := findAddress(s.units, address); u != nil && u.Attributes[AttributeIndex] == "" {
			u.set(AttributeIndex, strconv.Itoa(index))
			if minor := properties["drm_render_minor"]; minor != 0 {
				u.set(AttributeMinor, strconv.FormatUint(minor, 10))
			}
			if id := properties["unique_id"]; id != 0 {
				u.set(fleet.AttributeUUID, fmt.Sprintf("%016x", id))
			}
		}
		index++
	}
}

func (s *sysfs) readFunction(address string) *unit {
	dir := pciDir + "/" + address
	u := newUnit(address)
	u.set(AttributeVendor, s.pciID(dir, "vendor", 0x00))
	u.set(AttributeDevice, s.pciID(dir, "device", 0x02))
	u.set(AttributeClass, s.pciID(dir, "class", 0x0a))
	if strings.HasPrefix(u.class(), classBridge) {
		return u
	}
	u.PCIPath = pciPath(s.target(dir))
	u.NUMA = s.locality(dir)
	driver := path.Base(s.target(dir, "driver"))
	if driver != "." {
		u.set(AttributeDriver, driver)
	}
	u.PhysicalFunction, u.virtual = parsePCIAddress(path.Base(s.target(dir, "physfn")))
	// Dumps may lack the link, but drivers such as igbvf and iavf serve only virtual functions.
	u.virtual = u.virtual || strings.HasSuffix(driver, "vf")
	if isNetwork(u.class()) {
		s.describeNIC(u, dir)
	} else {
		s.describeGPU(u, dir)
	}
	return u
}

// pciID reads an id from its own file, or else from its place in configuration space.
func (s *sysfs) pciID(dir, file string, offset int) string {
	if text := strings.TrimPrefix(s.text(dir, file), "0x"); len(text) >= 4 {
		return strings.ToLower(text[:4])
	}
	if config := s.read(dir + "/config"); len(config) >= offset+2 {
		return fmt.Sprintf("%04x", binary.LittleEndian.Uint16(config[offset:]))
	}
	return ""
}

var rootComplexPattern = regexp.MustCompile(`^pci[0-9a-f]{4,8}:[0-9a-f]{2}$`)

// pciPath takes the root complex and the bridges from a device's place under sys/devices.
func pciPath(target string) []string {
	var steps []string
	for step := range strings.SplitSeq(path.Dir(target), "/") {
		if len(steps) == 0 && rootComplexPattern.MatchString(step) || len(steps) > 0 && pciAddressPattern.MatchString(step) {
			steps = append(steps, step)
		}
	}
	return steps
}

// locality trusts numa_node, where -1 is unknown. Only without that file do the local CPUs decide.
func (s *sysfs) locality(dir string) []int {
	id, err := strconv.Atoi(s.text(dir, "numa_node"))
	switch {
	case err != nil:
		local, _ := s.set(dir, "local_cpus", "local_cpulist")
		return s.nodesNear(local)
	case id < 0:
		return nil
	default:
		return []int{id}
	}
}

func (s *sysfs) describeNIC(u *unit, dir string) {
	interfaces := s.names(dir, "net")
	for _, name := range s.names(dir) {
		if strings.HasPrefix(name, "virtio") {
			interfaces = append(interfaces, s.names(dir, name, "net")...)
		} else if old, ok := strings.CutPrefix(name, "net:"); ok {
			interfaces = append(interfaces, old)
		}
	}
	u.set(AttributeInterface, strings.Join(interfaces, ","))
	u.set(AttributeRDMA, strings.Join(s.names(dir, "infiniband"), ","))
}

func (s *sysfs) describeGPU(u *unit, dir string) {
	if s.isDir(nvidiaDir, u.PCIAddress) {
		information := s.text(nvidiaDir, u.PCIAddress, "information")
		u.set(AttributeVendor, VendorNVIDIA)
		u.set(fleet.AttributeModel, field(information, "Model"))
		u.setNumber(AttributeMinor, field(information, "Device Minor"))
		// The driver shows question marks until the GPU has been initialized.
		if uuid := field(information, "GPU UUID"); !strings.Contains(uuid, "?") {
			u.set(fleet.AttributeUUID, uuid)
		}
	}
	if u.vendor() != VendorAMD {
		return
	}
	u.set(fleet.AttributeModel, s.text(dir, "product_name"))
	u.set(fleet.AttributeUUID, s.text(dir, "unique_id"))
	u.setMemory(s.text(dir, "mem_info_vram_total"), "B")
	if mode := s.text(dir, "current_compute_partition"); mode != "" && mode != "SPX" {
		s.warn("GPU %s is partitioned (%s) but counted as one; hwloc XML lists its partitions", u.ID, mode)
	}
}

func (u *unit) setMemory(text, unit string) {
	if bytes, _ := parseSize(text, unit); bytes > 0 {
		u.set(fleet.AttributeMemory, strconv.FormatInt(bytes, 10))
	}
}
