package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Admit returns the memory groups after m is admitted and, unless it is held, has started.
func Admit(n *fleet.NodeState, m *fleet.Member) fleet.MemoryGroups {
	if !hasPinnedMemory(n, m) {
		return n.MemoryGroups
	}
	memory := memoryOf(n)
	var spare reusableMemory
	for i, got := range m.Containers {
		if cells := n.Machine.CellsOf(got.MemoryNUMA); cells != 0 {
			memory.assign(n.Node, &m.Shape().Containers[i], cells, &spare)
		}
	}
	if !m.Held {
		memory.start(n.Machine, m.Shape(), m.Containers)
	}
	return memory.stored(n.Machine)
}

// Start returns the memory groups after the held member m starts, which
// releases the memory of its init containers.
func Start(n *fleet.NodeState, m *fleet.Member) fleet.MemoryGroups {
	if !hasPinnedMemory(n, m) || !hasInitMemory(m) {
		return n.MemoryGroups
	}
	memory := memoryOf(n)
	memory.start(n.Machine, m.Shape(), m.Containers)
	return memory.stored(n.Machine)
}

// Release returns the memory groups after m is gone.
func Release(n *fleet.NodeState, m *fleet.Member) fleet.MemoryGroups {
	if !hasPinnedMemory(n, m) {
		return n.MemoryGroups
	}
	memory := memoryOf(n)
	for _, b := range blocksOf(n.Machine, m.Shape(), m.Containers) {
		if !b.init || m.Held {
			memory.release(b)
		}
	}
	return memory.stored(n.Machine)
}

func hasPinnedMemory(n *fleet.NodeState, m *fleet.Member) bool {
	return n.Kubelet != nil && n.Kubelet.StaticMemory &&
		slices.ContainsFunc(m.Containers, func(c fleet.ContainerAllocation) bool { return len(c.MemoryNUMA) > 0 })
}

func hasInitMemory(m *fleet.Member) bool {
	for i := range m.Containers {
		if m.Shape().Containers[i].Role == fleet.RoleInit && len(m.Containers[i].MemoryNUMA) > 0 {
			return true
		}
	}
	return false
}

func (s memoryState) start(m *fleet.Machine, shape *fleet.Shape, containers []fleet.ContainerAllocation) {
	for _, b := range blocksOf(m, shape, containers) {
		if b.init {
			s.release(b)
		}
	}
}

// block is one container's assignment of one resource.
type block struct {
	cells    fleet.CellMask
	resource string
	bytes    int64
	init     bool
}

// blocksOf derives a member's blocks from its requests and memory nodes. What a
// container reuses is taken off the blocks of the init containers before it.
func blocksOf(m *fleet.Machine, shape *fleet.Shape, containers []fleet.ContainerAllocation) []block {
	var blocks []block
	for i, got := range containers {
		c, cells := &shape.Containers[i], m.CellsOf(got.MemoryNUMA)
		for _, amount := range c.Requests {
			if cells == 0 || !fleet.IsMemory(amount.Resource) {
				continue
			}
			wanted := amount.Value
			for j := range blocks {
				if earlier := &blocks[j]; earlier.init && earlier.cells == cells && earlier.resource == amount.Resource {
					reused := min(wanted, earlier.bytes)
					earlier.bytes, wanted = earlier.bytes-reused, wanted-reused
				}
			}
			blocks = append(blocks, block{cells, amount.Resource, amount.Value, c.Role == fleet.RoleInit})
		}
	}
	return blocks
}

func memoryOf(n *fleet.NodeState) memoryState {
	if !n.Kubelet.StaticMemory {
		return nil
	}
	s := make(memoryState, len(n.Machine.Cells))
	for cell := range s {
		s[cell].group = fleet.OneCell(cell)
	}
	for _, g := range n.MemoryGroups {
		if cell, ok := n.Machine.Cell(g.NUMA); ok {
			s[cell] = memoryCell{n.Machine.CellsOf(g.Group) | fleet.OneCell(cell), g.Assignments, g.Used}
		}
	}
	return s
}

// stored is nil where nothing is pinned, so that a node that has emptied equals a new one.
func (s memoryState) stored(m *fleet.Machine) fleet.MemoryGroups {
	if !slices.ContainsFunc(s, func(c memoryCell) bool { return c.assignments > 0 || len(c.used) > 0 }) {
		return nil
	}
	groups := make(fleet.MemoryGroups, len(s))
	for cell, c := range s {
		groups[cell] = fleet.MemoryGroup{NUMA: m.NUMANodes[cell].ID, Group: m.NUMAIDs(c.group), Assignments: c.assignments, Used: c.used}
	}
	return groups
}

// booked says where the memory of the containers that keep running lies, when
// laid onto the state before their admission.
func (s memoryState) booked(n *fleet.Node, shape *fleet.Shape, containers []fleet.ContainerAllocation) []fleet.NUMAUse {
	var uses []fleet.NUMAUse
	for i, got := range containers {
		for _, amount := range shape.Containers[i].Requests {
			if shape.Containers[i].Role == fleet.RoleInit || !fleet.IsMemory(amount.Resource) {
				continue
			}
			for _, id := range got.MemoryNUMA {
				cell, _ := n.Machine.Cell(id)
				at, found := slices.BinarySearchFunc(uses, id, func(u fleet.NUMAUse, id int) int { return u.NUMA - id })
				if !found {
					uses = slices.Insert(uses, at, fleet.NUMAUse{NUMA: id})
				}
				part := min(amount.Value, s.free(n, cell, amount.Resource)-uses[at].Resources.Get(amount.Resource))
				uses[at].Resources = uses[at].Resources.Plus(fleet.Resources{{Resource: amount.Resource, Value: part}})
				amount.Value -= part
			}
		}
	}
	return slices.DeleteFunc(uses, func(u fleet.NUMAUse) bool { return len(u.Resources) == 0 })
}
