package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// AsPlanned returns a member whose place was chosen earlier as it would be on its node
// now, or nil if that place is not free. On a node that is not Steerable, the allocation is worked out again.
func AsPlanned(n *fleet.NodeState, planned *fleet.Member) *fleet.Member {
	if RoomByTotals(n, planned.Shape()) == 0 || n.Steerable != (planned.Origin == fleet.Granted) {
		return nil
	}
	m := new(*planned)
	if !n.Steerable {
		allocation, refusal := Member(n, m.Shape(), Preference{})
		if refusal != nil {
			return nil
		}
		m.Allocation = allocation
		return m
	}
	withheld := func(grant fleet.DeviceGrant) bool {
		device, known := n.Machine.DeviceIndex(grant.DeviceRef)
		return !known || !n.Supply.Usable[device]
	}
	if len(Losses(Add(n, m), m)) > 0 || slices.ContainsFunc(m.Devices, withheld) || !HasBooked(n, m) {
		return nil
	}
	return m
}

// HasBooked reports whether each NUMA node of a direct node has free what a member would book there.
func HasBooked(n *fleet.NodeState, m *fleet.Member) bool {
	for _, use := range m.Booked {
		cell, _ := n.Machine.Cell(use.NUMA)
		if slices.ContainsFunc(use.Resources, func(a fleet.Amount) bool { return a.Value > n.CellSpace(cell, a.Resource).Free }) {
			return false
		}
	}
	return true
}
