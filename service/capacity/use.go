package capacity

import (
	"fmt"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Use is the state of one resource.
type Use struct {
	Resource        string
	Allocated, Free int64
	// Stranded is the part of Free that the fleet's recent shapes cannot use.
	Stranded int64
}

// Total returns what can be handed out in all.
func (u Use) Total() int64 { return u.Allocated + u.Free }

// Uses is sorted by resource.
type Uses []Use

// Get returns the use of a resource, which is zero where there is none of it.
func (u Uses) Get(resource string) Use {
	for _, use := range u {
		if use.Resource == resource {
			return use
		}
	}
	return Use{Resource: resource}
}

// Sorted returns the uses in the order of CompareResources.
func (u Uses) Sorted() []Use {
	return slices.SortedFunc(slices.Values(u), func(a, b Use) int { return CompareResources(a.Resource, b.Resource) })
}

func (u *Uses) add(use Use) {
	if use.Total() == 0 {
		return
	}
	at, found := slices.BinarySearchFunc(*u, use.Resource, func(a Use, name string) int { return strings.Compare(a.Resource, name) })
	if !found {
		*u = slices.Insert(*u, at, Use{Resource: use.Resource})
	}
	sum := &(*u)[at]
	sum.Allocated += use.Allocated
	sum.Free += use.Free
	sum.Stranded += use.Stranded
}

// Part is one socket or NUMA node.
type Part struct {
	ID   int
	Uses Uses
	// LimitedBy is the resource that ran out first, where anything is stranded for lack of one.
	LimitedBy string
}

// NodeUse is the use of one node. It has parts as far as its data allows.
type NodeUse struct {
	Node               *fleet.NodeState
	Total              Uses
	Sockets, NUMANodes []Part
}

// Unpinned returns what the node's members use without being tied to a CPU, device or NUMA node.
func (u *NodeUse) Unpinned() fleet.Resources {
	var sum fleet.Resources
	for _, m := range u.Node.Members {
		if m.Shape().Reclaimable {
			continue
		}
		rest := m.Shape().Peak.Minus(fleet.NewResources(map[string]int64{fleet.ResourceCPU: int64(m.CPUs.Len()) * fleet.Whole}))
		for _, use := range m.Booked {
			rest = rest.Minus(use.Resources.With(fleet.ResourceCPU, 0))
		}
		for _, grant := range m.Devices {
			rest = rest.Minus(fleet.Resources{{Resource: grant.Resource, Value: grant.Milli}})
		}
		sum = sum.Plus(rest.Max(nil))
	}
	return sum
}

// FleetUse is the use of a whole fleet. It is shared, and must not be changed.
type FleetUse struct {
	Total Uses
	// Nodes is parallel to the snapshot's.
	Nodes []*NodeUse
}

// Sum adds up the use of some nodes.
func Sum(nodes []*NodeUse) Uses {
	var sum Uses
	for _, n := range nodes {
		for _, use := range n.Total {
			sum.add(use)
		}
	}
	return sum
}

// FleetUse returns what is allocated, free and stranded on every node.
func (a *Analyzer) FleetUse(snap *place.Snapshot) *FleetUse {
	shared, _, _ := a.running.Do(fmt.Sprintf("use %p", snap), func() (any, error) {
		mix := topShapes(snap.Mix)
		digest := digestOf(mix)
		uses := make([]NodeUse, len(snap.Nodes))
		all := &FleetUse{Nodes: make([]*NodeUse, len(snap.Nodes))}
		for i, n := range snap.Nodes {
			uses[i] = a.nodeUse(n, mix, digest)
			all.Nodes[i] = &uses[i]
		}
		all.Total = Sum(all.Nodes)
		return all, nil
	})
	return shared.(*FleetUse)
}

func digestOf(mix fleet.Mix) fleet.Digest {
	var identity fleet.Identity
	for _, d := range mix {
		identity.Text(d.Key())
		identity.Int(d.Count)
	}
	return fleet.DigestOf(string(identity))
}

// NodeUseOf returns the use of one node. What is stranded depends on the mix of shapes.
func NodeUseOf(n *fleet.NodeState, mix fleet.Mix) *NodeUse { return nodeUse(n, topShapes(mix)) }

func nodeUse(n *fleet.NodeState, mix fleet.Mix) *NodeUse {
	node := fit.Summarize(n)
	demand := demandOn(node, mix)
	u := &NodeUse{Node: n, Total: make(Uses, 0, len(node.Total)), NUMANodes: make([]Part, len(node.Cells))}
	for column, total := range node.Total {
		use := Use{Resource: n.Supply.Totals[column].Resource, Allocated: total.Supply - total.Free, Free: total.Free}
		outsideCells := total.Free
		for cell := range node.Cells {
			part := cellUse(node, cell, column)
			part.Stranded = demand.cells[cell][column].stranded(part.Free)
			u.NUMANodes[cell].Uses.add(part)
			use.Stranded += part.Stranded
			outsideCells -= part.Free
		}
		use.Stranded = min(use.Free, use.Stranded+demand.total[column].stranded(max(0, outsideCells)))
		u.Total.add(use)
	}
	complete := func(part *Part, id int, cells fleet.CellMask) {
		part.ID = id
		if slices.ContainsFunc(part.Uses, func(u Use) bool { return u.Stranded > 0 }) {
			part.LimitedBy = demand.limit(n.Node, cells)
		}
	}
	for cell := range node.Cells {
		complete(&u.NUMANodes[cell], numaID(n.Node, cell), fleet.OneCell(cell))
	}
	if n.Machine != nil {
		u.Sockets = make([]Part, len(n.Machine.Sockets))
		for i, socket := range n.Machine.Sockets {
			u.Sockets[i].Uses = socketUses(n.Machine, socket, u.NUMANodes)
			complete(&u.Sockets[i], socket.ID, socket.Cells)
		}
	}
	return u
}

// cellUse takes what the node keeps back, or hands out without naming a NUMA
// node, from the cells in proportion, so that they add up to the node's total.
func cellUse(node fit.Summary, cell, column int) Use {
	share := func(own, sum, total int64) int64 {
		if sum > total {
			return scale(own, float64(total), float64(sum))
		}
		return own
	}
	own, sum, total := node.Cells[cell][column], node.In(node.AllCells(), column), node.Total[column]
	supply := share(own.Supply, sum.Supply, total.Supply)
	free := min(supply, share(own.Free, sum.Free, total.Free))
	return Use{Resource: node.Supply.Totals[column].Resource, Allocated: supply - free, Free: free}
}

func numaID(n *fleet.Node, cell int) int {
	if n.Machine == nil {
		return n.Zones.List[cell].NUMA
	}
	return n.Machine.NUMANodes[cell].ID
}

// socketUses sums a socket's cells. A cell that spans sockets is shared out by its CPUs.
func socketUses(m *fleet.Machine, socket fleet.CPUGroup, cells []Part) Uses {
	var sum Uses
	for cell := range socket.Cells.All() {
		cpus := m.Cells[cell].CPUs
		own, all := float64(cpus.Overlap(socket.CPUs)), float64(cpus.Len())
		for _, use := range cells[cell].Uses {
			if own < all {
				use = Use{use.Resource, scale(use.Allocated, own, all), scale(use.Free, own, all), scale(use.Stranded, own, all)}
			}
			sum.add(use)
		}
	}
	return sum
}
