package capacity

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// amounts is parallel to a node's Supply.Totals.
type amounts []int64

// space is what a node, or a part of it, has when empty and has now.
type space struct {
	supply, free amounts
}

// room is a node's space by NUMA node. What members use without being tied to
// a NUMA node is taken from the whole alone.
type room struct {
	*fleet.NodeState
	whole space
	cells []space
}

func roomOf(n *fleet.NodeState) room {
	r := room{NodeState: n, cells: make([]space, len(n.Used.Booked))}
	width := len(n.Supply.Totals)
	backing := make(amounts, 2*width*(1+len(r.cells)))
	next := func() (s space) {
		s.supply, s.free, backing = backing[:width], backing[width:2*width], backing[2*width:]
		return s
	}
	r.whole = next()
	for cell := range r.cells {
		r.cells[cell] = next()
	}
	for i, total := range n.Supply.Totals {
		r.whole.supply[i], r.whole.free[i] = total.Value, min(total.Value, n.Free(total.Resource))
		for cell, s := range r.cells {
			s.supply[i], s.free[i] = r.measure(cell, total.Resource)
		}
	}
	return r
}

func (r room) measure(cell int, resource string) (supply, free int64) {
	booked := r.Used.Booked[cell].Get(resource)
	switch {
	case r.Machine == nil:
		zone := r.Cluster.Zones.List[cell]
		supply = zone.Allocatable.Get(resource)
		return supply, min(supply, max(0, zone.Available.Get(resource)-booked))
	case resource == fleet.ResourceCPU:
		cpus := r.Supply.CPUs.Intersection(r.Machine.Cells[cell].CPUs)
		supply = int64(cpus.Len()) * fleet.Whole
		return supply, max(0, supply-int64(cpus.Overlap(r.Used.CPUs))*fleet.Whole-booked)
	case fleet.IsMemory(resource) && r.Kind == fleet.KindKubelet && !r.Kubelet.StaticMemory:
		supply = r.Machine.Cells[cell].Memory.Get(resource)
		return supply, supply
	case fleet.IsMemory(resource):
		return r.Supply.Memory[cell].Get(resource), r.FreeMemory(cell, resource)
	}
	for _, device := range r.Machine.Pool(resource) {
		if r.Supply.Usable[device] && r.homeOf(device) == cell {
			supply += fleet.Whole
			free += r.FreeDeviceMilli(device)
		}
	}
	return supply, free
}

// homeOf returns the one cell that a device is counted in, or -1 if its locality is unknown.
func (r room) homeOf(device int) int {
	if cells := r.Machine.DeviceCells[device]; cells != 0 {
		return cells.First()
	}
	return -1
}

// position returns a resource's place in amounts, or -1 if the node has none of it.
func (r room) position(resource string) int {
	return slices.IndexFunc(r.Supply.Totals, func(a fleet.Amount) bool { return a.Resource == resource })
}

// need returns a shape's peak in the node's order, or false if the empty node is too small.
func (r room) need(s *fleet.Shape, into amounts) bool {
	clear(into)
	for _, want := range s.Peak {
		i := r.position(want.Resource)
		if i < 0 || want.Value > r.whole.supply[i] {
			return false
		}
		into[i] = want.Value
	}
	return true
}

// tied reports whether the node ties a shape's use of a resource to NUMA nodes.
func (r room) tied(s *fleet.Shape, i int) bool {
	resource := r.Supply.Totals[i].Resource
	if fleet.IsExtended(resource) || resource == fleet.ResourceEphemeralStorage {
		return r.inCells(r.allCells(), i, supplyOf) == r.whole.supply[i]
	}
	switch {
	case r.Kind == fleet.KindDirect:
		return s.Pinned()
	case resource == fleet.ResourceCPU:
		return s.ExclusiveCPUs > 0 && (r.Kubelet == nil || r.Kubelet.StaticCPU)
	}
	return s.QoS == fleet.Guaranteed && (r.Kubelet == nil || r.Kubelet.StaticMemory) && r.inCells(r.allCells(), i, supplyOf) > 0
}

func supplyOf(s space) amounts { return s.supply }

func freeOf(s space) amounts { return s.free }

func (r room) allCells() fleet.CellMask { return fleet.OneCell(len(r.cells)) - 1 }

func (r room) inCells(cells fleet.CellMask, i int, of func(space) amounts) (sum int64) {
	for cell := range cells.All() {
		sum += of(r.cells[cell])[i]
	}
	return sum
}

// noShortage is the position of no resource.
const noShortage = -1

// shortage returns the resource that covers the least of the need, if any falls short.
func shortage(need amounts, have func(i int) int64) int {
	worst, least := noShortage, 1.0
	for i, want := range need {
		if want == 0 {
			continue
		}
		if got := have(i); got < want && (worst == noShortage || float64(got)/float64(want) < least) {
			worst, least = i, float64(got)/float64(want)
		}
	}
	return worst
}

// shortageIn is shortage for a shape that must stay within some cells.
func (r room) shortageIn(cells fleet.CellMask, s *fleet.Shape, need amounts, of func(space) amounts) int {
	return shortage(need, func(i int) int64 { return r.available(cells, s, i, of) })
}

// available returns how much of a resource a shape can draw on within some cells.
func (r room) available(cells fleet.CellMask, s *fleet.Shape, i int, of func(space) amounts) int64 {
	if cells == r.allCells() || !r.tied(s, i) {
		return of(r.whole)[i]
	}
	return min(of(r.whole)[i], r.inCells(cells, i, of))
}

// confinement returns the alignment that binds a shape here: its own, or the node's policy.
func (r room) confinement(s *fleet.Shape) fleet.Alignment {
	var policy, scope string
	switch r.Kind {
	case fleet.KindKubelet:
		policy, scope = r.Kubelet.Topology, r.Kubelet.Scope
	case fleet.KindNUMATotals:
		policy, scope = r.Cluster.Zones.Policy, r.Cluster.Zones.Scope
	}
	ofNode := fleet.Alignment(policy)
	if !ofNode.Strict() || scope != fleet.ScopePod && len(s.Containers) > 1 {
		return s.Alignment
	}
	if s.Alignment == fleet.AlignSingleNUMANode {
		return s.Alignment
	}
	return ofNode
}

// reach returns the cells that a member could draw on together with the given one.
func (r room) reach(cell int, s *fleet.Shape, need amounts) fleet.CellMask {
	alone := fleet.OneCell(cell)
	switch r.confinement(s) {
	case fleet.AlignSingleNUMANode:
		return alone
	case fleet.AlignRestricted:
		for other := range r.cells {
			if r.shortageIn(fleet.OneCell(other), s, need, supplyOf) == noShortage {
				return alone
			}
		}
	case fleet.AlignSingleSocket:
		if r.Machine == nil {
			return alone
		}
		var socket fleet.CellMask
		for _, candidate := range r.Machine.Sockets {
			if candidate.Cells.Has(cell) {
				socket |= candidate.Cells
			}
		}
		return cmp.Or(socket, alone)
	}
	return r.allCells()
}
