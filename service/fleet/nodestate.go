package fleet

import (
	"slices"
)

// NodeState is a node with its members, and the use that follows from them.
//
// To add or remove a member use package fit, which also keeps MemoryGroups in step.
type NodeState struct {
	*Node
	// Members is in no meaningful order.
	Members []*Member
	// MemoryGroups is nil until a kubelet's Static Memory Manager has pinned something.
	MemoryGroups MemoryGroups
	Used         Usage
	// Measured is nil without a fresh measurement.
	Measured *Measurement
	// Unearmarked is set on a state that has a placeholder for earmarked room among its members, or that is shown BeforeDrain. It is the state without that.
	Unearmarked *NodeState
}

// Usage is the sum of what a node's members hold.
type Usage struct {
	// Requested is the sum of the members' peaks.
	Requested Resources
	// CPUs are held exclusively.
	CPUs CPUSet
	// SharedMilliCPU is all CPU that is not held by id, booked on a cell or not.
	SharedMilliCPU int64
	// Booked is by cell, or by position in Zones.List on a node without hardware.
	Booked []Resources
	// DeviceMilli is parallel to Machine.Devices. Observed use can exceed Whole.
	DeviceMilli []int64
	HostPorts   []HostPort
	// Claims is nil on a node without published devices.
	Claims *ClaimUsage
	// Reclaimable counts the members that are.
	Reclaimable int
}

// NewNodeState derives the state of a node with these members.
func NewNodeState(n *Node, members []*Member, groups MemoryGroups) *NodeState {
	s := &NodeState{Node: n, Members: members, MemoryGroups: groups}
	s.Used.Booked = make([]Resources, n.CellCount())
	if n.Machine != nil {
		s.Used.DeviceMilli = make([]int64, len(n.Machine.Devices))
	}
	for _, m := range members {
		s.hold(m)
	}
	return s.withClaimUsage()
}

// WithMembers returns the state of the same node, as it was measured, with other members.
func (s *NodeState) WithMembers(members []*Member, groups MemoryGroups) *NodeState {
	next := NewNodeState(s.Node, members, groups)
	next.Measured = s.Measured
	return next
}

// With returns the state with one more member and the given memory groups.
func (s *NodeState) With(m *Member, groups MemoryGroups) *NodeState {
	return s.appendTo(append(make([]*Member, 0, len(s.Members)+1), s.Members...), m, groups)
}

// Append is With, but shares the list of members with s as the built-in append does.
func (s *NodeState) Append(m *Member, groups MemoryGroups) *NodeState {
	return s.appendTo(s.Members, m, groups)
}

func (s *NodeState) appendTo(members []*Member, m *Member, groups MemoryGroups) *NodeState {
	next := s.successor(append(members, m), groups)
	next.hold(m)
	next.withClaimUsage()
	// What is lent is worked out without the placeholder, for a gang's next member too.
	if s.Unearmarked != nil && m.Shape().Reclaimable {
		next.Unearmarked = s.Unearmarked.With(m, groups)
	}
	return next
}

// Without returns the state less one of its members, with the given memory groups.
func (s *NodeState) Without(m *Member, groups MemoryGroups) *NodeState {
	at := slices.Index(s.Members, m)
	if at < 0 {
		return s
	}
	next := s.successor(slices.Concat(s.Members[:at], s.Members[at+1:]), groups)
	next.count(m, -1)
	// Observed members can overlap, and a unit is free only when its last claimant leaves.
	freed := m.CPUs
	for _, other := range next.Members {
		if other.CPUs.Overlap(freed) > 0 {
			freed = freed.Difference(other.CPUs)
		}
	}
	next.Used.CPUs = s.Used.CPUs.Difference(freed)
	if len(m.Shape().HostPorts) > 0 {
		next.Used.HostPorts = nil
		for _, other := range next.Members {
			next.Used.HostPorts = append(next.Used.HostPorts, other.Shape().HostPorts...)
		}
	}
	return next.withClaimUsage()
}

func (s *NodeState) successor(members []*Member, groups MemoryGroups) *NodeState {
	next := &NodeState{Node: s.Node, Members: members, MemoryGroups: groups, Used: s.Used, Measured: s.Measured}
	next.Used.Booked = slices.Clone(s.Used.Booked)
	next.Used.DeviceMilli = slices.Clone(s.Used.DeviceMilli)
	return next
}

func (s *NodeState) hold(m *Member) {
	s.count(m, +1)
	s.Used.CPUs = s.Used.CPUs.Union(m.CPUs)
	s.Used.HostPorts = append(slices.Clip(s.Used.HostPorts), m.Shape().HostPorts...)
}

// count adds or removes the amounts of a member. CPUs and devices that the node
// has since lost count against nothing. Memory that was on a lost NUMA node
// still counts against the total, since the kernel moves pages before it lets one go.
func (s *NodeState) count(m *Member, sign int64) {
	apply := Resources.Plus
	if sign < 0 {
		apply = Resources.Minus
	}
	shape := m.Shape()
	s.Used.Requested = apply(s.Used.Requested, shape.Peak)
	if shape.Reclaimable {
		s.Used.Reclaimable += int(sign)
	}
	if m.CPUs.IsEmpty() {
		s.Used.SharedMilliCPU += sign * shape.Peak.Get(ResourceCPU)
	} else {
		s.Used.SharedMilliCPU += sign * shape.SharedMilliCPU
	}
	for _, use := range m.Booked {
		if cell, ok := s.cellOf(use.NUMA); ok {
			s.Used.Booked[cell] = apply(s.Used.Booked[cell], use.Resources)
		}
	}
	if s.Machine == nil {
		return
	}
	for _, grant := range m.Devices {
		if i, ok := s.Machine.DeviceIndex(grant.DeviceRef); ok {
			s.Used.DeviceMilli[i] += sign * grant.Milli
		}
	}
}

func (s *NodeState) cellOf(numaID int) (int, bool) {
	switch {
	case s.Machine != nil:
		return s.Machine.Cell(numaID)
	case s.Zones != nil:
		at := slices.IndexFunc(s.Zones.List, func(z Zone) bool { return z.NUMA == numaID })
		return at, at >= 0
	}
	return 0, false
}
