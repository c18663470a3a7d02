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

func (s Slots) atMost(limit int) Slots { return Slots{min(s.Now, limit), min(s.ByTotals, limit)} }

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
	case fit.FollowsTotals(n, s):
		if fits(n, s) {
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
	if c.Now > 0 && c.ByTotals > 1 && fit.DependsOnOrder(c.Node, s) {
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

func slotsByTotals(n *fleet.NodeState, s *fleet.Shape) NodeSlots {
	slots := newNodeSlots(n, fit.RoomByTotals(n, s))
	slots.TooSmall = tooSmall(n.Node, s)
	if slots.ByTotals == 0 || len(slots.Sockets) == 0 {
		return slots
	}
	node, left := fit.Summarize(n), slots.ByTotals
	for i, socket := range n.Machine.Sockets {
		room := int64(left)
		for column, total := range n.Supply.Totals {
			if need := s.Peak.Get(total.Resource); need > 0 {
				room = min(room, freeOnSocket(node, socket, column)/need)
			}
		}
		slots.Sockets[i].ByTotals = int(room)
		left -= int(room)
	}
	return slots
}

func newNodeSlots(n *fleet.NodeState, byTotals int) NodeSlots {
	slots := NodeSlots{Node: n, Slots: Slots{ByTotals: byTotals}}
	if n.Machine != nil {
		slots.Sockets = make([]Slots, len(n.Machine.Sockets))
	}
	return slots
}

// freeOnSocket returns what a socket can draw on. Amounts that lie on no NUMA node serve any socket.
func freeOnSocket(node fit.Summary, socket fleet.CPUGroup, column int) int64 {
	free := max(0, node.Total[column].Free-node.In(node.AllCells(), column).Free) + node.In(socket.Cells, column).Free
	if node.Supply.Totals[column].Resource == fleet.ResourceCPU {
		// A NUMA node can span sockets.
		free = min(free, int64(node.FreeCPUs().Overlap(socket.CPUs))*fleet.Whole)
	}
	return free
}
