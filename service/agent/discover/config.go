package discover

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/topoplace/topoplace/service/fleet"
)

// config is a site's corrections. One file can serve unlike machines, so a rule may match nothing.
type config struct {
	Devices   []deviceRule `yaml:"devices"`
	NUMANodes []nodeRule   `yaml:"numaNodes"`
}

// deviceRule changes the devices that it matches. Later rules win, field by field.
type deviceRule struct {
	Match      match             `yaml:"match"`
	Resource   string            `yaml:"resource"`
	Kind       fleet.DeviceKind  `yaml:"kind"`
	Ignore     bool              `yaml:"ignore"`
	NUMA       *[]int            `yaml:"numa"`
	Unhealthy  *bool             `yaml:"unhealthy"`
	Attributes map[string]string `yaml:"attributes"`
}

// match holds where all of its given fields do.
type match struct {
	Vendor  string `yaml:"vendor"`
	Device  string `yaml:"device"`
	Class   string `yaml:"class"`
	Address string `yaml:"address"`
	Virtual *bool  `yaml:"virtual"`
}

type nodeRule struct {
	ID   *int             `yaml:"id"`
	Kind fleet.MemoryKind `yaml:"kind"`
}

func (inv *inventory) configure(text string) error {
	c, err := parseConfig(text)
	if err != nil {
		return err
	}
	for i, rule := range c.Devices {
		if err := inv.applyRule(rule); err != nil {
			return fleet.Under(fmt.Sprintf("devices[%d]", i), err)
		}
	}
	for _, rule := range c.NUMANodes {
		if node := inv.node(*rule.ID); node != nil {
			node.Kind = rule.Kind
		} else {
			inv.warn("the configuration names NUMA node %d, which is not there", *rule.ID)
		}
	}
	return nil
}

var goTypePattern = regexp.MustCompile(` (not found in type|into) \S*discover\.\w+`)

func parseConfig(text string) (*config, error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	var all config
	for {
		var document config
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return &all, all.check()
		} else if err != nil {
			return nil, errors.New(goTypePattern.ReplaceAllString(printable(err.Error()), " is not expected here"))
		}
		all.Devices = append(all.Devices, document.Devices...)
		all.NUMANodes = append(all.NUMANodes, document.NUMANodes...)
	}
}

func (c *config) check() error {
	for i := range c.Devices {
		if err := c.Devices[i].check(); err != nil {
			return fleet.Under(fmt.Sprintf("devices[%d]", i), err)
		}
	}
	for i, rule := range c.NUMANodes {
		if rule.ID == nil || !slices.Contains([]fleet.MemoryKind{fleet.MemoryDRAM, fleet.MemoryExpansion, fleet.MemoryGPU}, rule.Kind) {
			return fleet.Invalid(fmt.Sprintf("numaNodes[%d]", i), "needs an id, and a kind of dram, expansion or gpu")
		}
	}
	return nil
}

func (r *deviceRule) check() error {
	changes := r.Resource != "" || r.Kind != "" || r.NUMA != nil || r.Unhealthy != nil || len(r.Attributes) > 0
	switch {
	case r.Resource != "" && (!strings.Contains(r.Resource, "/") || !fleet.IsExtended(r.Resource) || len(validation.IsQualifiedName(r.Resource)) > 0):
		return fleet.Invalid("resource", "%q is not a name such as example.com/fpga", r.Resource)
	case !slices.Contains([]fleet.DeviceKind{"", fleet.DeviceGPU, fleet.DeviceNIC, fleet.DeviceAccelerator}, r.Kind):
		return fleet.Invalid("kind", "%q is not gpu, nic or accelerator", r.Kind)
	case r.Ignore == changes:
		return fleet.Invalid("", "needs either ignore: true, or some of resource, kind, numa, unhealthy and attributes")
	}
	for _, key := range slices.Sorted(maps.Keys(r.Attributes)) {
		if len(validation.IsQualifiedName(key)) > 0 {
			return fleet.Invalid("attributes", "%q is not a key such as fabric or example.com/fabric", key)
		}
	}
	return fleet.Under("match", r.Match.normalize())
}

func (m *match) normalize() error {
	if *m == (match{}) {
		return errors.New("needs a vendor, device, class, address or virtual")
	}
	if m.Address != "" {
		address, ok := parsePCIAddress(m.Address)
		if !ok {
			return fleet.Invalid("address", "%q is not a PCI address such as 0000:18:00.0", m.Address)
		}
		m.Address = address
	}
	return cmp.Or(normalizeID("vendor", &m.Vendor, 4), normalizeID("device", &m.Device, 4), normalizeID("class", &m.Class, 2, 4))
}

func normalizeID(name string, id *string, lengths ...int) error {
	digits := strings.TrimPrefix(strings.ToLower(*id), "0x")
	if *id != "" && (strings.Trim(digits, "0123456789abcdef") != "" || !slices.Contains(lengths, len(digits))) {
		return fleet.Invalid(name, "%q is not four hexadecimal digits, as lspci -n prints them", *id)
	}
	*id = digits
	return nil
}

func (m *match) holds(u *unit) bool {
	return strings.HasPrefix(u.vendor(), m.Vendor) && strings.HasPrefix(u.Attributes[AttributeDevice], m.Device) &&
		strings.HasPrefix(u.class(), m.Class) && strings.HasPrefix(u.PCIAddress, m.Address) &&
		(m.Virtual == nil || *m.Virtual == u.virtual) && !strings.HasPrefix(u.class(), classBridge)
}

func (inv *inventory) applyRule(rule deviceRule) error {
	matched := false
	for _, u := range inv.units {
		if !rule.Match.holds(u) {
			continue
		}
		matched = true
		u.Resource, u.Kind = cmp.Or(rule.Resource, u.Resource), cmp.Or(rule.Kind, u.Kind)
		if rule.Ignore {
			u.Resource = ""
		}
		if rule.Unhealthy != nil {
			u.Unhealthy = *rule.Unhealthy
		}
		if rule.NUMA != nil {
			if i := slices.IndexFunc(*rule.NUMA, func(id int) bool { return inv.node(id) == nil }); i >= 0 {
				return fleet.Invalid("numa", "this machine has no NUMA node %d", (*rule.NUMA)[i])
			}
			u.numaConfigured = true
			u.NUMA = slices.Compact(slices.Sorted(slices.Values(*rule.NUMA)))
		}
		for key, value := range rule.Attributes {
			u.set(key, value)
		}
	}
	if !matched && rule.Match.Address != "" {
		inv.warn("the configuration names device %s, which is not there", rule.Match.Address)
	}
	return nil
}
