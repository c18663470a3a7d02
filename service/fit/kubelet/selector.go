package kubelet

import (
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

func selects(s *fleet.Shape, d *fleet.Device) bool {
	return !slices.ContainsFunc(s.DeviceSelectors, func(by fleet.DeviceSelector) bool {
		return by.Resource == d.Resource && !by.Attributes.Matches(d.Attributes)
	})
}

func selectorOf(s *fleet.Shape, resource string) (text string) {
	for _, by := range s.DeviceSelectors {
		if by.Resource == resource {
			text += "," + by.Attributes.String()
		}
	}
	return strings.TrimPrefix(text, ",")
}
