package discover

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/topoplace/topoplace/service/fleet"
)

// Attributes that discovery sets besides those that package fleet names.
const (
	// AttributeVendor, AttributeDevice and AttributeClass are PCI ids, as four hexadecimal digits.
	AttributeVendor = "vendor"
	AttributeDevice = "device"
	AttributeClass  = "class"
	AttributeDriver = "driver"
	// AttributeInterface and AttributeRDMA are a network function's names, such as "eth0" and "mlx5_0".
	AttributeInterface = "interface"
	AttributeRDMA      = "rdma"
	// AttributeIndex is the number that its vendor's runtime gives a GPU. It changes when another GPU is lost.
	AttributeIndex = "index"
	// AttributeMinor is the number in the name of a GPU's device file, as in
	// /dev/nvidia3 or /dev/dri/renderD129. It stays when another GPU is lost.
	AttributeMinor = "minor"
	// AttributeMIGProfile is the profile of a MIG instance, such as "1g.10gb".
	AttributeMIGProfile = "mig-profile"
)

// inventory is a machine while its sources are being combined.
type inventory struct {
	cpuModel          string
	cpus              []fleet.CPU
	offline, isolated fleet.CPUSet
	nodes             []fleet.NUMANode
	cacheControl      *fleet.CacheControl
	// units holds every PCI function, since the configuration may make a resource of any.
	units    []*unit
	links    []link
	warnings []string
}

// unit is a PCI function, or one partition of a GPU. It is offered if it has a resource.
type unit struct {
	fleet.Device
	virtual bool
	// smiName is the GPU's row in nvidia-smi's matrix, where a query has told.
	smiName string
	// migEnabled is set for a GPU that only its instances can use.
	migEnabled bool
	instances  []migInstance
	// numaConfigured is set where the configuration has given the NUMA nodes, even as unknown.
	numaConfigured bool
}

type link struct {
	a, b        *unit
	kind        fleet.LinkKind
	lanes       int
	mbPerSecond int64
}

// newUnit names a device by its address, which unlike a running number stays
// the same when a neighbour drops off the bus.
func newUnit(address string) *unit {
	return &unit{Device: fleet.Device{
		DeviceRef:  fleet.DeviceRef{ID: address},
		PCIAddress: address,
		Attributes: map[string]string{},
	}}
}

// set records an attribute, unless its value is empty.
func (u *unit) set(key, value string) {
	value = printable(value)
	if value != "" {
		u.Attributes[key] = value
	}
}

// setNumber records an attribute, unless its value is not a number.
func (u *unit) setNumber(key, value string) {
	if n, ok := parseCount(value); ok {
		u.set(key, strconv.FormatInt(n, 10))
	}
}

func (u *unit) vendor() string { return u.Attributes[AttributeVendor] }
func (u *unit) class() string  { return u.Attributes[AttributeClass] }

// printable makes text from firmware safe for terminals and protobuf strings.
func printable(text string) string {
	const maxRunes = 250
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
	return fmt.Sprintf("%.*s", maxRunes, strings.Join(strings.Fields(text), " "))
}

func (inv *inventory) warn(format string, args ...any) {
	const maxWarnings = 32
	switch text := printable(fmt.Sprintf(format, args...)); {
	case slices.Contains(inv.warnings, text):
	case len(inv.warnings) < maxWarnings-1:
		inv.warnings = append(inv.warnings, text)
	case len(inv.warnings) < maxWarnings:
		inv.warnings = append(inv.warnings, "further warnings are left out")
	}
}

func (inv *inventory) node(id int) *fleet.NUMANode {
	for i := range inv.nodes {
		if inv.nodes[i].ID == id {
			return &inv.nodes[i]
		}
	}
	return nil
}

func (inv *inventory) hasCPUs(node int) bool {
	return slices.ContainsFunc(inv.cpus, func(c fleet.CPU) bool { return c.NUMA == node })
}

// nodesNear returns the NUMA nodes of a device's local CPUs. Firmware that does
// not know names every CPU, so all of several nodes means unknown.
func (inv *inventory) nodesNear(local fleet.CPUSet) []int {
	var ids []int
	everywhere := true
	for _, cpu := range inv.cpus {
		if !local.Has(cpu.ID) {
			everywhere = false
		} else if !slices.Contains(ids, cpu.NUMA) {
			ids = append(ids, cpu.NUMA)
		}
	}
	if everywhere && len(ids) > 1 {
		return nil
	}
	slices.Sort(ids)
	return ids
}

// gpus returns a vendor's GPUs in PCI order.
func (inv *inventory) gpus(vendor string) []*unit {
	var found []*unit
	for _, u := range inv.units {
		if u.Kind == fleet.DeviceGPU && u.vendor() == vendor {
			found = append(found, u)
		}
	}
	slices.SortStableFunc(found, inPCIOrder)
	return found
}

func inPCIOrder(a, b *unit) int { return ComparePCI(a.PCIAddress, b.PCIAddress) }

// ComparePCI orders PCI addresses, whose domains may have more than four digits.
func ComparePCI(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
