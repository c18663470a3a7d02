package fleet

import (
	"slices"
	"strconv"
	"strings"
)

// Selects reports whether a device meets the shape's selectors for its resource, and has the memory asked for.
func (s *Shape) Selects(d *Device) bool {
	for i := range s.DeviceSelectors {
		if selector := &s.DeviceSelectors[i]; selector.Resource == d.Resource && !selector.Attributes.Matches(d.Attributes) {
			return false
		}
	}
	need := s.DeviceMemory.Get(d.Resource)
	return need == 0 || need <= d.Memory()
}

// Memory returns the bytes of the device's own memory, or zero if it does not say.
func (d *Device) Memory() int64 {
	bytes, err := strconv.ParseInt(d.Attributes[AttributeMemory], 10, 64)
	if err != nil || bytes < 0 || bytes > MaxAmount {
		return 0
	}
	return bytes
}

// LeastShare returns how many thousandths of a device that the shape Selects
// have the DeviceMemory that it asks for. It is zero if it asks for none.
//
// The share is rounded up, except that a device of 24Gi must hold three members
// of 8Gi: it is rounded down where only that lets the right number of equal shares fit.
func (s *Shape) LeastShare(d *Device) int64 {
	need := s.DeviceMemory.Get(d.Resource)
	if need == 0 {
		return 0
	}
	memory := d.Memory()
	share, copies := (need*Whole+memory-1)/memory, memory/need
	if share > 1 && Whole/share < copies && Whole/(share-1) == copies {
		return share - 1
	}
	return share
}

// withDeviceShares has the first app container ask for the smallest share of
// each resource that only DeviceMemory names. The device decides the true size.
func (s *ShapeSpec) withDeviceShares() []Container {
	containers := s.Containers
	app := slices.IndexFunc(containers, func(c Container) bool { return c.Role == RoleApp })
	for _, amount := range s.DeviceMemory {
		if app >= 0 && !slices.ContainsFunc(containers, func(c Container) bool { return c.Requests.Get(amount.Resource) > 0 }) {
			containers = slices.Clone(containers)
			containers[app].Requests = containers[app].Requests.With(amount.Resource, 1)
		}
	}
	return containers
}

// SelectorOf spells the shape's selectors for a resource. It is empty where there is none.
func (s *Shape) SelectorOf(resource string) string {
	var parts []string
	for _, selector := range s.DeviceSelectors {
		if selector.Resource == resource {
			parts = append(parts, selector.Attributes.String())
		}
	}
	if need := s.DeviceMemory.Get(resource); need > 0 {
		parts = append(parts, AttributeMemory+">="+FormatBytes(need))
	}
	return strings.Join(parts, ",")
}
