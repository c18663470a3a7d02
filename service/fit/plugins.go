package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// On an NRI node topoplace chooses the CPUs and memory, but the kubelet picks among a device
// plugin's devices. A member with such devices has a provisional place until the agent has
// seen the pick, and then gets the CPUs and memory beside it.

// MarkProvisional says in an allocation what a device plugin may yet change.
func MarkProvisional(n *fleet.Node, a *fleet.Allocation) {
	for _, grant := range a.Devices {
		if !n.PluginPicks(grant.Resource) {
			continue
		}
		a.Certainty = fleet.CertaintyDeviceChoice
		if caveat := fleet.NewReason(fleet.ReasonPluginPicks, grant.Resource); !slices.ContainsFunc(a.Caveats, caveat.Equal) {
			a.Caveats = append(a.Caveats, caveat)
		}
	}
}

// Provisional reports whether a member's place has yet to follow a device plugin's pick.
func Provisional(m *fleet.Member) bool {
	return slices.ContainsFunc(m.Caveats, isPluginPicks)
}

func isPluginPicks(r fleet.Reason) bool { return r.Code == fleet.ReasonPluginPicks }

// FollowPlugins returns a provisional member's place beside the devices that its containers are seen
// to have, or false while they lack some. The pick is a fact, so it is never refused.
func FollowPlugins(n *fleet.NodeState, m *fleet.Member, seen []fleet.ContainerAllocation) (fleet.Allocation, bool) {
	a := WithPicked(n.Node, m.Allocation, seen)
	if len(a.Devices) < len(m.Devices) {
		return m.Allocation, false
	}
	a.Certainty, a.Caveats = fleet.CertaintyExact, slices.DeleteFunc(slices.Clone(a.Caveats), isPluginPicks)
	if !slices.ContainsFunc(a.Devices, func(g fleet.DeviceGrant) bool { return !slices.Contains(m.Devices, g) }) {
		return a, true
	}
	// The other provisional members have no real claim to their devices.
	var others []*fleet.Member
	for _, other := range n.Members {
		if other == m {
			continue
		}
		if Provisional(other) {
			other = new(*other)
			other.Allocation = WithPicked(n.Node, other.Allocation, nil)
		}
		others = append(others, other)
	}
	rest := fleet.NewNodeState(n.Node, others, nil)
	beside, refusal := Around(rest, m.Shape(), a)
	if refusal != nil {
		a.Certainty, a.Caveats = fleet.CertaintyObserved, append(a.Caveats, fleet.NewReason(fleet.ReasonPluginPickedOtherwise, refusal.Message))
		relaxed := m.Shape().ShapeSpec
		relaxed.Alignment, relaxed.DeviceSelectors, relaxed.Pairings, relaxed.LinkedDevices = fleet.AlignBestEffort, nil, nil, nil
		beside, refusal = Around(rest, fleet.NewShape(relaxed), a)
	}
	if refusal != nil {
		a.Pairs = nil
		describePlace(rest, m.Shape(), &a)
		return a, true
	}
	a.CPUs, a.Booked, a.CacheWays, a.NUMA, a.Reached, a.Pairs = beside.CPUs, beside.Booked, beside.CacheWays, beside.NUMA, beside.Reached, beside.Pairs
	for i := range a.Containers {
		a.Containers[i].CPUs, a.Containers[i].MemoryNUMA = beside.Containers[i].CPUs, beside.Containers[i].MemoryNUMA
	}
	return a, true
}

// Around places a member beside the devices and claims that it has in an allocation, and chooses all else afresh.
func Around(n *fleet.NodeState, s *fleet.Shape, has fleet.Allocation) (fleet.Allocation, *fleet.Refusal) {
	named := slices.Clone(has.Devices)
	for _, claim := range has.Claims {
		for _, device := range claim.Devices {
			if !device.Admin {
				named = append(named, fleet.DeviceGrant{DeviceRef: device.DeviceRef, Milli: device.Milli})
			}
		}
	}
	a, refusal := Assign(n, s, fleet.Assignment{Devices: named})
	// The cluster may have them on record already.
	if len(has.Claims) > 0 {
		a.Claims = has.Claims
	}
	return a, refusal
}

// WithPicked returns an allocation whose devices from plugins are those that its containers are seen to have.
func WithPicked(n *fleet.Node, a fleet.Allocation, seen []fleet.ContainerAllocation) fleet.Allocation {
	withoutPlugins := func(grants []fleet.DeviceGrant) []fleet.DeviceGrant {
		return slices.DeleteFunc(slices.Clone(grants), func(g fleet.DeviceGrant) bool { return n.PluginPicks(g.Resource) })
	}
	a.Devices, a.Containers = withoutPlugins(a.Devices), slices.Clone(a.Containers)
	for i := range a.Containers {
		c := &a.Containers[i]
		c.Devices = withoutPlugins(c.Devices)
		at := slices.IndexFunc(seen, func(s fleet.ContainerAllocation) bool { return s.Name == c.Name })
		if at < 0 {
			continue
		}
		for _, grant := range seen[at].Devices {
			if !n.PluginPicks(grant.Resource) {
				continue
			}
			c.Devices = append(c.Devices, grant)
			// An init container's devices go on to the containers after it.
			if !slices.Contains(a.Devices, grant) {
				a.Devices = append(a.Devices, grant)
			}
		}
	}
	return a
}
