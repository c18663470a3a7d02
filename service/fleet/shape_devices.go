package fleet

import "strings"

// Selects reports whether a device meets the shape's selectors for its resource.
func (s *Shape) Selects(d *Device) bool {
	for i := range s.DeviceSelectors {
		if selector := &s.DeviceSelectors[i]; selector.Resource == d.Resource && !selector.Attributes.Matches(d.Attributes) {
			return false
		}
	}
	return true
}

// SelectorOf spells the shape's selectors for a resource. It is empty where there is none.
func (s *Shape) SelectorOf(resource string) string {
	var parts []string
	for _, selector := range s.DeviceSelectors {
		if selector.Resource == resource {
			parts = append(parts, selector.Attributes.String())
		}
	}
	return strings.Join(parts, ",")
}
