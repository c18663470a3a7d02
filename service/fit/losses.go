package fit

import (
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Losses says, in words, what a member was given and may no longer have: lost
// CPUs, memory and devices, and units that another member of the node claims too.
func Losses(n *fleet.NodeState, m *fleet.Member) []string {
	if n.Machine == nil {
		if !m.CPUs.IsEmpty() || len(m.Devices) > 0 {
			return []string{"the node no longer reports its hardware"}
		}
		return nil
	}
	var losses []string
	if lost := m.CPUs.Difference(n.Machine.Online); !lost.IsEmpty() {
		losses = append(losses, fmt.Sprintf("CPUs %s are offline or gone", lost))
	}
	losses = append(losses, lostMemory(n, m)...)
	for _, grant := range m.Devices {
		switch device, ok := n.Machine.DeviceIndex(grant.DeviceRef); {
		case !ok:
			losses = append(losses, fmt.Sprintf("device %s is gone", grant.DeviceRef))
		case n.Machine.Devices[device].Unhealthy || slices.Contains(n.Operator.Unhealthy, grant.DeviceRef):
			losses = append(losses, fmt.Sprintf("device %s is unhealthy", grant.DeviceRef))
		}
	}
	return append(losses, conflicts(n, m)...)
}

func lostMemory(n *fleet.NodeState, m *fleet.Member) (losses []string) {
	for _, use := range m.Booked {
		cell, ok := n.Machine.Cell(use.NUMA)
		if !ok {
			losses = append(losses, fmt.Sprintf("NUMA node %d is gone", use.NUMA))
			continue
		}
		for _, amount := range use.Resources {
			// A kubelet's bookings are estimates where memory spans nodes, so only the member's own part counts there.
			pinned, has := amount.Value, n.Machine.Cells[cell].Memory.Get(amount.Resource)
			if n.Kind == fleet.KindDirect {
				pinned = n.Used.Booked[cell].Get(amount.Resource)
			}
			if fleet.IsMemory(amount.Resource) && pinned > has {
				losses = append(losses, fmt.Sprintf("NUMA node %d has %s, less than is pinned there", use.NUMA, fleet.Describe(amount.Resource, has)))
			}
		}
	}
	return losses
}

// conflicts is sorted, since the node's members are in no order.
func conflicts(n *fleet.NodeState, m *fleet.Member) (found []string) {
	contested := slices.DeleteFunc(slices.Clone(m.Devices), func(g fleet.DeviceGrant) bool {
		device, ok := n.Machine.DeviceIndex(g.DeviceRef)
		return !ok || n.Used.DeviceMilli[device] <= fleet.Whole
	})
	for _, other := range n.Members {
		if other == m || other.Owner == m.Owner && other.Group == m.Group && other.Index == m.Index {
			continue
		}
		if other.CPUs.Overlap(m.CPUs) > 0 {
			found = append(found, fmt.Sprintf("CPUs %s are also held by %s", m.CPUs.Intersection(other.CPUs), other.Owner.Mention()))
		}
		for _, grant := range contested {
			if slices.ContainsFunc(other.Devices, func(g fleet.DeviceGrant) bool { return g.DeviceRef == grant.DeviceRef }) {
				found = append(found, fmt.Sprintf("device %s is also held by %s", grant.DeviceRef, other.Owner.Mention()))
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
