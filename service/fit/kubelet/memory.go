package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// memoryHints covers memory and huge pages together. A NUMA node that has
// assignments serves only the group that it is in; the others are open.
func (a *admission) memoryHints(amounts fleet.Resources) hintSet {
	var set hintSet
	for _, amount := range amounts {
		if !fleet.IsMemory(amount.Resource) {
			continue
		}
		byCell := make([]numaAmount, len(a.memory))
		for cell := range byCell {
			byCell[cell] = numaAmount{fleet.OneCell(cell), a.memory.free(a.node.Node, cell, amount.Resource), a.node.Supply.Memory[cell].Get(amount.Resource)}
		}
		set.supplies = append(set.supplies, resourceSupply{amount.Resource, amount.Value, byCell})
	}
	if len(set.supplies) == 0 {
		return set
	}
	for cell := range a.memory {
		switch group := a.memory[cell].group; {
		case a.memory[cell].assignments == 0:
			set.open |= fleet.OneCell(cell)
		case !slices.Contains(set.memoryGroups, group) && a.memory.conflicts(group) == 0 && a.groupHasRoom(&set, group):
			if set.memoryGroups == nil {
				set.memoryGroups = make([]fleet.CellMask, 0, len(a.memory))
			}
			set.memoryGroups = append(set.memoryGroups, group)
		}
	}
	set.setWidth(a.node.Machine.AllCells(), a.budget)
	return set
}

func (a *admission) groupHasRoom(set *hintSet, group fleet.CellMask) bool {
	for i := range set.supplies {
		s := &set.supplies[i]
		if s.on(group, capacity) < s.need || s.on(group, free)+a.reusableMemory.on(group).Get(s.resource) < s.need {
			return false
		}
	}
	return true
}

// allocateMemory pins to the hint if that has room, and otherwise to the
// narrowest of the Memory Manager's own hints that contains it.
func (a *admission) allocateMemory(c *fleet.Container, got *fleet.ContainerAllocation, h hint) *rejection {
	if !pinsMemory(a.node.Node, a.shape) {
		return nil
	}
	cells, ok := h.cells, true
	if cells == 0 || !a.memory.holds(a.node.Node, cells, c.Requests) {
		set := a.memoryHints(c.Requests)
		cells = set.narrowest(h.cells, a.budget)
		ok = cells != 0 && (!h.preferred || cells.Len() == set.width)
	}
	// A single NUMA node is let through even if it is in a group, and so leaves that group.
	if !ok || cells.Len() > 1 && a.memory.conflicts(cells) != 0 && !a.node.Kubelet.MixesMemoryGroups {
		return &rejection{kind: noMemoryNodes, hint: h, hintSets: []hintSet{a.memoryHints(c.Requests)}}
	}
	a.memory = slices.Clone(a.memory)
	a.memory.assign(a.node.Node, c, cells, &a.reusableMemory)
	got.MemoryNUMA = a.node.Machine.NUMAIDs(cells)
	return nil
}

// memoryState is the Static Memory Manager's state, by cell. It is nil under the policy None.
type memoryState []memoryCell

type memoryCell struct {
	group fleet.CellMask
	// assignments counts one for each resource of each container.
	assignments int
	used        fleet.Resources
}

func (s memoryState) free(n *fleet.Node, cell int, resource string) int64 {
	return max(0, n.Supply.Memory[cell].Get(resource)-s[cell].used.Get(resource))
}

// holds does not count what an init container left, unlike the hints.
func (s memoryState) holds(n *fleet.Node, cells fleet.CellMask, amounts fleet.Resources) bool {
	for _, amount := range amounts {
		if fleet.IsMemory(amount.Resource) {
			for cell := range cells.All() {
				amount.Value -= s.free(n, cell, amount.Resource)
			}
			if amount.Value > 0 {
				return false
			}
		}
	}
	return true
}

// conflicts returns those of the cells that serve another group than exactly these.
func (s memoryState) conflicts(cells fleet.CellMask) fleet.CellMask {
	var busy fleet.CellMask
	for cell := range cells.All() {
		if s[cell].assignments > 0 && s[cell].group != cells {
			busy |= fleet.OneCell(cell)
		}
	}
	return busy
}

// assign books a container's memory on the cells, filling the lowest first.
// The last takes the rest even if it is full, as it can be for a pod that is
// counted on top of an observation: release gives back the whole amount.
func (s memoryState) assign(n *fleet.Node, c *fleet.Container, cells fleet.CellMask, spare *reusableMemory) {
	reusable := spare.on(cells)
	for _, amount := range c.Requests {
		if !fleet.IsMemory(amount.Resource) {
			continue
		}
		bytes := max(0, amount.Value-reusable.Get(amount.Resource))
		for cell := range cells.All() {
			part := bytes
			if cells>>cell > 1 {
				part = min(bytes, s.free(n, cell, amount.Resource))
			}
			s[cell].group = cells
			s[cell].assignments++
			s[cell].add(amount.Resource, part)
			bytes -= part
		}
	}
	switch {
	case c.Role == fleet.RoleInit:
		spare.set(cells, reusable.Max(c.Requests))
	case reusable != nil:
		spare.set(cells, reusable.Minus(c.Requests).Max(nil))
	}
}

// release returns a block's bytes from the lowest cell first, whoever put them there.
func (s memoryState) release(b block) {
	for cell := range b.cells.All() {
		part := min(b.bytes, s[cell].used.Get(b.resource))
		s[cell].add(b.resource, -part)
		b.bytes -= part
		s[cell].assignments = max(0, s[cell].assignments-1)
		if s[cell].assignments == 0 {
			s[cell].group = fleet.OneCell(cell)
		}
	}
}

func (c *memoryCell) add(resource string, bytes int64) {
	if bytes != 0 {
		c.used = c.used.Plus(fleet.Resources{{Resource: resource, Value: bytes}})
	}
}

// reusableMemory is what init containers leave for reuse. Only a container on
// exactly the same NUMA nodes can have it.
type reusableMemory map[fleet.CellMask]fleet.Resources

func (s reusableMemory) on(cells fleet.CellMask) fleet.Resources { return s[cells] }

func (s *reusableMemory) set(cells fleet.CellMask, amounts fleet.Resources) {
	if *s == nil {
		*s = reusableMemory{}
	}
	(*s)[cells] = amounts
}
