package claims

import (
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// Join adds a node's published devices to its supply, which must be complete otherwise.
func Join(n *fleet.Node) {
	n.Supply.Published = make([]fleet.PublishedSupply, len(n.DRA.Devices))
	parts, usable := map[int]int{}, map[string]int64{}
	for i := range n.DRA.Devices {
		d, supply := &n.DRA.Devices[i], &n.Supply.Published[i]
		supply.Cells = n.PublishedCells(d.NUMA)
		if n.Machine != nil {
			locate(n.Machine, d, supply)
		}
		supply.Usable = !slices.Contains(n.Operator.Unhealthy, d.DeviceRef) && !slices.ContainsFunc(supply.Same, func(same int) bool { return !n.Supply.Usable[same] })
		if supply.Usable {
			usable[d.Resource] += fleet.Whole
		}
		for _, same := range supply.Same {
			parts[same]++
		}
	}
	n.Supply.Totals = n.Supply.Totals.Max(fleet.NewResources(usable))
	for i := range n.Supply.Published {
		d, supply := &n.DRA.Devices[i], &n.Supply.Published[i]
		if len(supply.Same) == 0 {
			continue
		}
		same := &n.Machine.Devices[supply.Same[0]]
		if equal(d.UUID, same.Attributes[fleet.AttributeUUID]) || parts[supply.Same[0]] == 1 && d.ParentUUID == "" {
			supply.Alias = same.Resource
		}
	}
}

func equal(a, b string) bool { return a != "" && strings.EqualFold(a, b) }

// locate finds a published device in the agent's hardware. Failing that, its PCIe root can still tell its NUMA node.
func locate(m *fleet.Machine, d *fleet.PublishedDevice, supply *fleet.PublishedSupply) {
	var byAddress []int
	for i := range m.Devices {
		switch own := &m.Devices[i]; {
		case equal(d.UUID, own.Attributes[fleet.AttributeUUID]), equal(d.UUID, own.ID):
			supply.Same = append(supply.Same, i)
		case equal(d.PCIAddress, own.PCIAddress), equal(d.ParentUUID, own.Attributes[fleet.AttributeUUID]):
			byAddress = append(byAddress, i)
		case supply.Cells == 0 && len(own.PCIPath) > 0 && equal(d.PCIeRoot, own.PCIPath[0]):
			supply.Cells = m.DeviceCells[i]
		}
	}
	// Partitions share an address, and only a UUID tells them apart.
	if len(supply.Same) == 0 || d.ParentUUID == "" {
		supply.Same = append(supply.Same, byAddress...)
	}
	switch {
	case len(m.Cells) == 1:
		supply.Cells = m.AllCells()
	case len(supply.Same) > 0 && m.DeviceCells[supply.Same[0]] != 0:
		supply.Cells = m.DeviceCells[supply.Same[0]]
	}
}

// WithAliases returns claims in which each device also counts under its resource in the agent's hardware.
func WithAliases(n *fleet.Node, claims []fleet.ClaimAllocation) []fleet.ClaimAllocation {
	if n.DRA == nil {
		return claims
	}
	claims = slices.Clone(claims)
	for c := range claims {
		claims[c].Devices = slices.Clone(claims[c].Devices)
		for i := range claims[c].Devices {
			d := &claims[c].Devices[i]
			at, known := n.DRA.Index[d.DeviceRef]
			if !known {
				continue
			}
			if alias := n.Supply.Published[at].Alias; alias != "" && !slices.Contains(d.Aliases, alias) {
				d.Aliases = append(slices.Clip(d.Aliases), alias)
			}
		}
	}
	return claims
}

// Losses says which of a member's claimed devices are gone, unhealthy, or held by another member too.
func Losses(n *fleet.NodeState, m *fleet.Member) (losses []fleet.Reason) {
	for c := range m.Claims {
		for _, d := range m.Claims[c].Devices {
			at, known := 0, false
			if n.DRA != nil {
				at, known = n.DRA.Index[d.DeviceRef]
			}
			switch {
			case !known:
				losses = append(losses, fleet.NewReason(fleet.ReasonDeviceGone, d.String()))
			case isUnhealthy(n.Node, at):
				losses = append(losses, fleet.NewReason(fleet.ReasonDeviceUnhealthy, d.String()))
			}
		}
	}
	if n.DRA == nil {
		return losses
	}
	first := len(losses)
	for _, other := range n.Members {
		if fleet.CompareMembers(m, other) == 0 {
			continue
		}
		for _, ref := range slices.Concat(contested(n.Node, m, other), grantedAndClaimed(n.Node, other, m)) {
			losses = append(losses, fleet.Reason{Code: fleet.ReasonDeviceConflict, Args: []string{ref.String()}, Other: other.Owner})
		}
	}
	// The node's members are in no order.
	slices.SortStableFunc(losses[first:], func(a, b fleet.Reason) int { return a.Other.Compare(b.Other) })
	return slices.CompactFunc(losses, fleet.Reason.Equal)
}

func isUnhealthy(n *fleet.Node, device int) bool {
	return slices.Contains(n.Operator.Unhealthy, n.DRA.Devices[device].DeviceRef) || slices.ContainsFunc(n.Supply.Published[device].Same, func(same int) bool {
		return n.Machine.Devices[same].Unhealthy || slices.Contains(n.Operator.Unhealthy, n.Machine.Devices[same].DeviceRef)
	})
}

// Overlap reports whether two members of a node need one device, where at least one of them claims it.
func Overlap(n *fleet.Node, a, b *fleet.Member) bool {
	return n.DRA != nil && len(contested(n, a, b))+len(grantedAndClaimed(n, b, a)) > 0
}

// contested lists the devices that one member claims and another has too, by either name.
func contested(n *fleet.Node, m, other *fleet.Member) []fleet.DeviceRef {
	refs := grantedAndClaimed(n, m, other)
	for _, own := range m.Claims {
		for _, d := range own.Devices {
			at, known := n.DRA.Index[d.DeviceRef]
			if known && !d.Admin && !n.DRA.Devices[at].Shareable && slices.ContainsFunc(other.Claims, func(theirs fleet.ClaimAllocation) bool {
				return theirs.Holds(d.DeviceRef) && (!own.IsShared() || own.Shared != theirs.Shared)
			}) {
				refs = append(refs, d.DeviceRef)
			}
		}
	}
	return refs
}

// grantedAndClaimed lists the devices that one member claims and another has as a resource.
func grantedAndClaimed(n *fleet.Node, claimant, grantee *fleet.Member) (refs []fleet.DeviceRef) {
	for _, c := range claimant.Claims {
		for _, d := range c.Devices {
			if at, known := n.DRA.Index[d.DeviceRef]; known && !d.Admin && isGranted(n, at, grantee.Devices) {
				refs = append(refs, d.DeviceRef)
			}
		}
	}
	return refs
}

// isGranted reports whether a published device is among some grants of the agent's hardware.
func isGranted(n *fleet.Node, device int, grants []fleet.DeviceGrant) bool {
	return slices.ContainsFunc(n.Supply.Published[device].Same, func(same int) bool {
		return slices.ContainsFunc(grants, func(g fleet.DeviceGrant) bool { return g.DeviceRef == n.Machine.Devices[same].DeviceRef })
	})
}

// LinkedPairs counts the pairs among an allocation's claimed devices that could be linked, and those that NVLink or XGMI does join.
func LinkedPairs(n *fleet.Node, a *fleet.Allocation) (pairs, linked int) {
	var hardware []int
	for _, c := range a.Claims {
		for _, d := range c.Devices {
			if at, known := n.DRA.Index[d.DeviceRef]; known && len(n.Supply.Published[at].Same) > 0 {
				hardware = append(hardware, n.Supply.Published[at].Same[0])
			}
		}
	}
	for i, device := range hardware {
		for _, other := range hardware[:i] {
			if n.Machine.Devices[device].Kind == fleet.DeviceGPU && n.Machine.Devices[other].Kind == fleet.DeviceGPU {
				pairs++
				if device == other || n.Machine.Linked(device, other) {
					linked++
				}
			}
		}
	}
	return pairs, linked
}
