package capacity

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// mostCopiesSolved bounds the members that are solved one by one on a node.
const mostCopiesSolved = 1024

// Slots is a count of copies of a workload.
type Slots struct {
	// Now can be reserved. ByTotals would be promised by free totals alone.
	Now, ByTotals int
}

// Fragmented returns the slots that totals promise and the fleet cannot give.
func (s Slots) Fragmented() int { return max(0, s.ByTotals-s.Now) }

// mostSlots is where counts saturate: a member that asks for nothing fits without end.
const mostSlots = 1<<31 - 1

func (s *Slots) add(other Slots) {
	s.Now, s.ByTotals = min(mostSlots, s.Now+other.Now), min(mostSlots, s.ByTotals+other.ByTotals)
}

// NodeSlots is the count on one node.
type NodeSlots struct {
	Node *fleet.NodeState
	Slots
	// Sockets is parallel to the machine's, and counts the copies that lie on one socket.
	Sockets []Slots
	// TooSmall is set where even the empty node's totals would hold no copy.
	TooSmall bool
}

// AcrossSockets returns the slots that belong to no single socket.
func (n NodeSlots) AcrossSockets() Slots {
	rest := n.Slots
	for _, socket := range n.Sockets {
		rest.Now -= socket.Now
		rest.ByTotals -= socket.ByTotals
	}
	return rest
}

// nodeCount is one shape's count on one node, whatever the node's labels and taints.
type nodeCount struct {
	NodeSlots
	caveat Caveat
}

func countOnNode(n *fleet.NodeState, s *fleet.Shape) nodeCount {
	c := nodeCount{NodeSlots: slotsByTotals(n, s)}
	switch {
	case c.ByTotals == 0:
	case followsTotals(n, s):
		if _, refusal := fit.Member(n, s, fit.Preference{}); refusal == nil {
			c.Now = c.ByTotals
			for i := range c.Sockets {
				c.Sockets[i].Now = c.Sockets[i].ByTotals
			}
		}
	default:
		c.fill(s)
	}
	return c
}

// fill adds members to the node until it refuses one.
func (c *nodeCount) fill(s *fleet.Shape) {
	w := &fleet.Workload{Groups: []fleet.Group{{Count: 1, Shape: s}}}
	most := min(c.ByTotals, fit.Room(c.Node, s))
	for n := c.Node; c.Now < most; {
		if c.Now == mostCopiesSolved {
			c.caveat = NodeCountStopped
			c.cutShort()
			return
		}
		allocation, refusal := fit.Member(n, s, fit.Preference{})
		if refusal != nil && refusal.Cause == fleet.CauseSearchLimit {
			c.caveat = SearchGaveUp
			return
		}
		if refusal != nil {
			break
		}
		m := &fleet.Member{Workload: w, Node: n.Name, Allocation: allocation}
		c.count(m)
		if c.Now < most {
			n = fit.Add(n, m)
		}
	}
	if c.Now > 0 && c.ByTotals > 1 && dependsOnOrder(c.Node, s) {
		c.caveat = OrderDependent
	}
}

// cutShort ends the count by totals where the true count ended, so that what
// was left uncounted does not show as fragmentation.
func (n *NodeSlots) cutShort() {
	n.ByTotals = n.Now
	for i := range n.Sockets {
		n.Sockets[i].ByTotals = n.Sockets[i].Now
	}
}

// count adds a copy whose members on this node are these.
func (n *NodeSlots) count(members ...*fleet.Member) {
	n.Now++
	for i := range n.Sockets {
		machine := n.Node.Machine
		socket := machine.Sockets[i]
		outside := func(m *fleet.Member) bool {
			cells := machine.CellsOf(m.NUMA)
			return cells == 0 || cells&^socket.Cells != 0 || !m.CPUs.IsSubsetOf(socket.CPUs)
		}
		if len(n.Sockets) == 1 || !slices.ContainsFunc(members, outside) {
			n.Sockets[i].Now++
			return
		}
	}
}

// membersByTotals counts as a scheduler would that sees only a node's sums.
func membersByTotals(n *fleet.NodeState, s *fleet.Shape) int {
	most := min(copies(s.Peak, n.Free), max(0, n.Supply.MaxPods-len(n.Members)))
	for _, port := range s.HostPorts {
		if slices.ContainsFunc(n.Used.HostPorts, port.Conflicts) {
			return 0
		}
		most = min(most, 1)
	}
	return most
}

func slotsByTotals(n *fleet.NodeState, s *fleet.Shape) NodeSlots {
	slots := NodeSlots{Node: n, Slots: Slots{ByTotals: membersByTotals(n, s)}, TooSmall: copies(s.Peak, n.Supply.Totals.Get) == 0}
	if n.Machine == nil {
		return slots
	}
	slots.Sockets = make([]Slots, len(n.Machine.Sockets))
	if slots.ByTotals == 0 {
		return slots
	}
	r, left := roomOf(n), slots.ByTotals
	for i, socket := range n.Machine.Sockets {
		slots.Sockets[i].ByTotals = min(left, copies(s.Peak, func(resource string) int64 { return r.freeOn(socket, resource) }))
		left -= slots.Sockets[i].ByTotals
	}
	return slots
}

func copies(need fleet.Resources, free func(resource string) int64) int {
	most := int64(mostSlots)
	for _, want := range need {
		most = min(most, free(want.Resource)/want.Value)
	}
	return int(most)
}

// freeOn returns what a socket can draw on. Amounts that lie on no NUMA node serve any socket.
func (r room) freeOn(socket fleet.CPUGroup, resource string) int64 {
	i := r.position(resource)
	if i < 0 {
		return 0
	}
	free := r.whole.free[i] - r.inCells(r.allCells(), i, freeOf)
	free = max(0, free) + r.inCells(socket.Cells, i, freeOf)
	if resource == fleet.ResourceCPU {
		free = min(free, int64(r.FreeCPUs().Overlap(socket.CPUs))*fleet.Whole)
	}
	return free
}

// followsTotals reports whether a node that takes one member takes as many as
// its totals promise, which spares solving each of them.
func followsTotals(n *fleet.NodeState, s *fleet.Shape) bool {
	if n.Kind == fleet.KindTotals {
		return true
	}
	if s.Alignment.Strict() || s.WholeCores || slices.ContainsFunc(s.Peak, isDeviceOrPages) {
		return false
	}
	if n.Kind != fleet.KindDirect {
		return s.QoS != fleet.Guaranteed
	}
	// Shared CPU that is booked on a NUMA node can leave fractions there that no exclusive CPU fits in.
	booksCPU := func(booked fleet.Resources) bool { return booked.Get(fleet.ResourceCPU) > 0 }
	return !s.Pinned() || s.SharedMilliCPU == 0 && !slices.ContainsFunc(n.Used.Booked, booksCPU)
}

func isDeviceOrPages(a fleet.Amount) bool {
	return fleet.IsExtended(a.Resource) || fleet.IsHugepages(a.Resource)
}

// dependsOnOrder reports whether the number of copies that a node takes can
// depend on which NUMA node each is steered to. A kubelet cannot be steered.
func dependsOnOrder(n *fleet.NodeState, s *fleet.Shape) bool {
	m := n.Machine
	if n.Kind != fleet.KindDirect {
		return false
	}
	if slices.ContainsFunc(s.Pairings, func(p fleet.Pairing) bool { return p.Required }) {
		return true
	}
	if len(m.Cells) == 1 {
		return false
	}
	if s.ExclusiveCPUs > 0 && s.SharedMilliCPU > 0 && s.Alignment != fleet.AlignSingleNUMANode || s.WholeCores && hasUnequalCores(n) {
		return true
	}
	if !s.Alignment.Strict() {
		return false
	}
	for _, want := range s.Peak {
		if slices.ContainsFunc(m.Pool(want.Resource), func(device int) bool { return m.DeviceCells[device].Len() != 1 }) {
			return true
		}
	}
	return s.Alignment == fleet.AlignSingleSocket && m.HomedCells() != m.AllCells()
}

func hasUnequalCores(n *fleet.NodeState) bool {
	threads := n.Machine.Cores[0].CPUs.Len()
	return slices.ContainsFunc(n.Machine.Cores, func(core fleet.CPUGroup) bool { return core.CPUs.Len() != threads })
}
