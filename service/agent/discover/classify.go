package discover

import (
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// The resources that devices are offered as, unless the configuration names others.
const (
	ResourceNVIDIA      = "nvidia.com/gpu"
	ResourceAMD         = "amd.com/gpu"
	ResourceIntel       = "intel.com/gpu"
	ResourceNIC         = "topoplace.io/nic"
	ResourceVF          = "topoplace.io/nic-vf"
	ResourceAccelerator = "topoplace.io/accelerator"
)

// PCI vendors of GPUs.
const (
	VendorNVIDIA = "10de"
	VendorAMD    = "1002"
	vendorIntel  = "8086"
)

// PCI classes. Two digits stand for all their subclasses.
const (
	classNetwork     = "02"
	classDisplay     = "03"
	classVGA         = "0300"
	class3D          = "0302"
	classBridge      = "0604"
	classCoprocessor = "0b40"
	classInfiniBand  = "0c06"
	classAccelerator = "12"
)

// atiConsoles are the ATI chips that server boards carry for their console:
// Rage II, Rage Pro, Rage XL, Rage Mobility, Radeon 7000 and ES1000.
var atiConsoles = []string{"4742", "4750", "4752", "4754", "4755", "4756", "4757", "475a", "4c52", "5159", "515a", "515e", "515f", "5969"}

func isNetwork(class string) bool {
	return strings.HasPrefix(class, classNetwork) || class == classInfiniBand
}

// defaultResource returns nothing for a function that is not offered.
func (u *unit) defaultResource() (string, fleet.DeviceKind) {
	class, vendor := u.class(), u.vendor()
	display, accelerator := strings.HasPrefix(class, classDisplay), strings.HasPrefix(class, classAccelerator)
	switch {
	case display && vendor == VendorNVIDIA:
		return ResourceNVIDIA, fleet.DeviceGPU
	case (display || accelerator) && vendor == VendorAMD && !slices.Contains(atiConsoles, u.Attributes[AttributeDevice]):
		return ResourceAMD, fleet.DeviceGPU
	case display && vendor == vendorIntel && class != classVGA && !strings.HasPrefix(u.PCIAddress, "0000:00:"):
		// Integrated graphics sit on the first bus; data centre cards have no VGA function.
		return ResourceIntel, fleet.DeviceGPU
	case isNetwork(class) && u.virtual:
		return ResourceVF, fleet.DeviceNIC
	case isNetwork(class):
		return ResourceNIC, fleet.DeviceNIC
	case accelerator || class == classCoprocessor:
		return ResourceAccelerator, fleet.DeviceAccelerator
	default:
		return "", ""
	}
}

func (inv *inventory) classify() {
	for _, u := range inv.units {
		u.Resource, u.Kind = u.defaultResource()
	}
	// A GPU set aside for a virtual machine is hidden from the vendor's runtime.
	hasDriver := func(u *unit) bool {
		return !slices.Contains([]string{"vfio-pci", "pci-stub"}, u.Attributes[AttributeDriver])
	}
	nvidia, amd := inv.gpus(VendorNVIDIA), inv.gpus(VendorAMD)
	numberGPUs(nvidia, AttributeIndex, hasDriver)
	// PCI order stands in for the numbers that no driver has told.
	if !anyHas(nvidia, AttributeMinor) {
		numberGPUs(nvidia, AttributeMinor, hasDriver)
	}
	if !anyHas(amd, AttributeIndex) {
		numberGPUs(amd, AttributeIndex, hasDriver)
	}
	// POWER9 firmware numbers GPU memory down from 255. Without the NVIDIA
	// driver's own word, that is the only sign of it.
	const lowestGPUNode, highestGPUNode = 248, 255
	for _, node := range inv.nodes {
		if node.ID >= lowestGPUNode && node.ID <= highestGPUNode && len(inv.gpus(VendorNVIDIA)) > 0 {
			inv.markGPUMemory(node.ID)
		}
	}
}

func anyHas(units []*unit, attribute string) bool {
	return slices.ContainsFunc(units, func(u *unit) bool { return u.Attributes[attribute] != "" })
}

// numberGPUs counts the visible GPUs from 0 in an attribute, and removes it from the others.
func numberGPUs(gpus []*unit, attribute string, visible func(*unit) bool) {
	next := 0
	for _, u := range gpus {
		delete(u.Attributes, attribute)
		if visible(u) {
			u.set(attribute, strconv.Itoa(next))
			next++
		}
	}
}

// markGPUMemory keeps a node's memory from being handed out. A node with CPUs is the host's, whoever says otherwise.
func (inv *inventory) markGPUMemory(id int) {
	if node := inv.node(id); node != nil && !inv.hasCPUs(id) {
		node.Kind = fleet.MemoryGPU
	}
}
