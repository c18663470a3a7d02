package fit

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
)

// Losses says what a member was given and may no longer have: lost
// CPUs, memory and devices, and units that another member of the node claims too.
func Losses(n *fleet.NodeState, m *fleet.Member) []fleet.Reason {
	return append(hardwareLosses(n, m), claims.Losses(n, m)...)
}

func hardwareLosses(n *fleet.NodeState, m *fleet.Member) []fleet.Reason {
	if n.Machine == nil {
		if !m.CPUs.IsEmpty() || len(m.Devices) > 0 {
			return []fleet.Reason{{Code: fleet.ReasonHardwareMissing}}
		}
		return nil
	}
	var losses []fleet.Reason
	if lost := m.CPUs.Difference(n.Machine.Online); !lost.IsEmpty() {
		losses = append(losses, fleet.NewReason(fleet.ReasonCPUsGone, lost.String()))
	}
	losses = append(losses, lostMemory(n, m)...)
	for _, caveat := range m.Caveats {
		if caveat.Code == fleet.ReasonUnpinned {
			losses = append(losses, caveat)
		}
	}
	for _, grant := range m.CacheWays {
		if cache, _ := n.Machine.CacheControl.Cache(grant.L3); !n.Steerable || grant.Ways&^cache.HoldableWays() != 0 {
			losses = append(losses, fleet.NewReason(fleet.ReasonCacheWaysGone, strconv.Itoa(grant.L3)))
		}
	}
	for _, grant := range m.Devices {
		switch device, ok := n.Machine.DeviceIndex(grant.DeviceRef); {
		case !ok:
			losses = append(losses, fleet.NewReason(fleet.ReasonDeviceGone, grant.String()))
		case n.Machine.Devices[device].Unhealthy || slices.Contains(n.Operator.Unhealthy, grant.DeviceRef):
			losses = append(losses, fleet.NewReason(fleet.ReasonDeviceUnhealthy, grant.String()))
		}
	}
	return append(losses, conflicts(n, m)...)
}

func lostMemory(n *fleet.NodeState, m *fleet.Member) (losses []fleet.Reason) {
	for _, use := range m.Booked {
		cell, ok := n.Machine.Cell(use.NUMA)
		if !ok {
			losses = append(losses, fleet.NewReason(fleet.ReasonNUMANodeGone, strconv.Itoa(use.NUMA)))
			continue
		}
		for _, amount := range use.Resources {
			// A kubelet's bookings are estimates where memory spans nodes, so only the member's own part counts there.
			pinned, has := amount.Value, n.Machine.Cells[cell].Memory.Get(amount.Resource)
			if n.Steerable {
				pinned = n.Used.Booked[cell].Get(amount.Resource)
			}
			if fleet.IsMemory(amount.Resource) && pinned > has {
				losses = append(losses, fleet.NewReason(fleet.ReasonMemoryShrunk, strconv.Itoa(use.NUMA), fleet.Describe(amount.Resource, has)))
			}
		}
	}
	return losses
}

// conflicts is sorted, since the node's members are in no order.
func conflicts(n *fleet.NodeState, m *fleet.Member) (found []fleet.Reason) {
	contested := slices.DeleteFunc(slices.Clone(m.Devices), func(g fleet.DeviceGrant) bool {
		device, ok := n.Machine.DeviceIndex(g.DeviceRef)
		return !ok || n.Used.DeviceMilli[device] <= fleet.Whole
	})
	for _, other := range n.Members {
		if other == m || other.Owner == m.Owner && other.Group == m.Group && other.Index == m.Index {
			continue
		}
		if other.CPUs.Overlap(m.CPUs) > 0 {
			found = append(found, fleet.Reason{Code: fleet.ReasonCPUConflict, Args: []string{m.CPUs.Intersection(other.CPUs).String()}, Other: other.Owner})
		}
		for _, grant := range contested {
			if slices.ContainsFunc(other.Devices, func(g fleet.DeviceGrant) bool { return g.DeviceRef == grant.DeviceRef }) {
				found = append(found, fleet.Reason{Code: fleet.ReasonDeviceConflict, Args: []string{grant.String()}, Other: other.Owner})
			}
		}
	}
	slices.SortFunc(found, func(a, b fleet.Reason) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), slices.Compare(a.Args, b.Args), a.Other.Compare(b.Other))
	})
	return slices.CompactFunc(found, fleet.Reason.Equal)
}
