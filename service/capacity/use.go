package capacity

import (
	"fmt"
	"slices"
	"strings"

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
	r := roomOf(n)
	verdicts := r.judge(mix)
	u := &NodeUse{Node: n, Total: make(Uses, 0, len(n.Supply.Totals)), NUMANodes: make([]Part, len(r.cells))}
	for i, total := range n.Supply.Totals {
		free := r.whole.free[i]
		use := Use{Resource: total.Resource, Allocated: total.Value - free, Free: free}
		for cell := range r.cells {
			part := r.useOf(cell, i)
			part.Stranded = verdicts[cell].stranded(i, part.Free)
			u.NUMANodes[cell].Uses.add(part)
			use.Stranded += part.Stranded
			free -= part.Free
		}
		use.Stranded = min(use.Free, use.Stranded+verdicts[len(r.cells)].stranded(i, max(0, free)))
		u.Total.add(use)
	}
	for cell := range r.cells {
		u.NUMANodes[cell].ID = r.numaID(cell)
		r.blame(&u.NUMANodes[cell], fleet.OneCell(cell), verdicts)
	}
	if n.Machine != nil {
		for _, socket := range n.Machine.Sockets {
			part := r.socketUse(socket, u.NUMANodes)
			r.blame(&part, socket.Cells, verdicts)
			u.Sockets = append(u.Sockets, part)
		}
	}
	return u
}

// useOf returns a cell's use. What the node keeps back, or hands out without
// naming a NUMA node, is taken from the cells in proportion, so that they add up.
func (r room) useOf(cell, i int) Use {
	share := func(of func(space) amounts) int64 {
		own, sum, limit := of(r.cells[cell])[i], r.inCells(r.allCells(), i, of), of(r.whole)[i]
		if sum > limit {
			return scale(own, float64(limit), float64(sum))
		}
		return own
	}
	supply := share(supplyOf)
	free := min(supply, share(freeOf))
	return Use{Resource: r.Supply.Totals[i].Resource, Allocated: supply - free, Free: free}
}

func (r room) numaID(cell int) int {
	if r.Machine == nil {
		return r.Cluster.Zones.List[cell].NUMA
	}
	return r.Machine.NUMANodes[cell].ID
}

// socketUse sums a socket's cells. A cell that spans sockets is shared out by its CPUs.
func (r room) socketUse(socket fleet.CPUGroup, cells []Part) Part {
	part := Part{ID: socket.ID}
	for cell := range socket.Cells.All() {
		cpus := r.Machine.Cells[cell].CPUs
		own, all := float64(cpus.Overlap(socket.CPUs)), float64(cpus.Len())
		for _, use := range cells[cell].Uses {
			if own < all {
				use = Use{use.Resource, scale(use.Allocated, own, all), scale(use.Free, own, all), scale(use.Stranded, own, all)}
			}
			part.Uses.add(use)
		}
	}
	return part
}

// blame names the resource whose lack turned the most members away from the cells.
func (r room) blame(part *Part, cells fleet.CellMask, verdicts []verdict) {
	if !slices.ContainsFunc(part.Uses, func(u Use) bool { return u.Stranded > 0 }) {
		return
	}
	var most float64
	for i, total := range r.Supply.Totals {
		var turnedAway float64
		for cell := range cells.All() {
			turnedAway += verdicts[cell].blame[i]
		}
		if turnedAway > most {
			part.LimitedBy, most = total.Resource, turnedAway
		}
	}
}
