package direct

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// cpuPicker is the state of picking exclusive CPUs within a set of cells.
type cpuPicker struct {
	cores  []freeCore
	groups []cacheGroup
	// from are the CPUs to pick among.
	from fleet.CPUSet
	// caps is how many more CPUs each cell can give up.
	caps [fleet.MaxNUMANodes]int
	// left is how many CPUs are still wanted, and singles how many of those may
	// come from cores that are not taken whole.
	left, singles int
	// running lists the picked CPUs core by core, and idle the siblings held with them.
	running, idle []int
}

// freeCore is a core with a free thread.
type freeCore struct {
	index, group int
	threads      int
	// free counts the threads that are neither held nor picked.
	free int
}

// cacheGroup is the part of an L3 group that lies in one cell and socket, and is all isolated or all not.
type cacheGroup struct {
	cell, socket, l3 int
	isolated         bool
	// whole and partial count the free threads of idle and of partly held cores.
	whole, partial int
	used           bool
}

// pickCPUs picks the exclusive CPUs, and reports whether shared CPU keeps its room.
// Without wholeCores and wholeL3 it succeeds wherever the dimensions add up.
// Unless it is nil, quota limits how many come from each cell.
func (s *solver) pickCPUs(set fleet.CellMask, quota *perCell) bool {
	p := &s.cpus
	switch {
	case !s.named.held.IsEmpty():
		p.running = append(p.running[:0], ByCore(s.machine, s.named.running)...)
		p.idle = append(p.idle[:0], s.named.held.Difference(s.named.running).List()...)
	case s.shape.WholeL3:
		held, ok := s.pickL3Groups(set, quota)
		if !ok || !s.pickFrom(held.Intersection(s.usableCPUs), set, quota) {
			return false
		}
		p.idle = append(p.idle, held.Difference(fleet.NewCPUSet(p.running...)).List()...)
	default:
		if ok := s.pickFrom(s.usableCPUs, set, quota); !ok || !s.shape.WholeCores {
			return ok
		}
	}
	return s.leavesSharedRoom(set)
}

func (s *solver) pickFrom(cpus fleet.CPUSet, set fleet.CellMask, quota *perCell) bool {
	p := &s.cpus
	p.from = cpus
	s.listFreeCores(set, quota)
	s.keepToOneSocket(set)
	for p.left > 0 {
		b := p.nextGroup()
		if b < 0 {
			break
		}
		s.takeFromGroup(b)
	}
	if !s.wholeCores() {
		s.takeAnyThreads()
	} else if p.left > 0 || p.held() > s.heldCPUs {
		// Cores of several sizes may add up better across L3 groups.
		s.listFreeCores(set, quota)
		s.takeCoresBySize()
	}
	return p.left == 0
}

func (p *cpuPicker) held() int { return len(p.running) + len(p.idle) }

// quotaOf returns the most CPUs that the member may run on in a cell.
func (s *solver) quotaOf(cell int, quota *perCell) int {
	if quota == nil {
		return s.cpuCap(cell)
	}
	return int(quota[cell])
}

// leavesSharedRoom reports whether the CPUs picked leave room for the shared CPU of this member and of others.
func (s *solver) leavesSharedRoom(set fleet.CellMask) bool {
	held := fleet.NewCPUSet(slices.Concat(s.cpus.running, s.cpus.idle)...)
	var room int64
	for cell := range s.machine.Cells {
		left := s.cpuRoom[cell] - int64(s.machine.Cells[cell].CPUs.Overlap(held))*fleet.Whole
		if left < 0 {
			return false
		}
		if set.Has(cell) {
			room += left
		}
	}
	need := int64(held.Len())*fleet.Whole + s.shape.SharedMilliCPU
	return s.shape.SharedMilliCPU <= room && (s.idle || need <= s.node.Free(fleet.ResourceCPU))
}

func (s *solver) listFreeCores(set fleet.CellMask, quota *perCell) {
	p := &s.cpus
	p.cores, p.groups, p.running, p.idle = p.cores[:0], p.groups[:0], p.running[:0], p.idle[:0]
	var whole [fleet.MaxNUMANodes]int
	widest := 1
	for i := range s.machine.Cores {
		core := &s.machine.Cores[i]
		if core.Cells&set == 0 {
			continue
		}
		free, threads := core.CPUs.Overlap(p.from), core.CPUs.Len()
		if free == 0 || free < threads && s.wholeCores() {
			continue
		}
		b := p.groupOf(s.machine, core)
		p.cores = append(p.cores, freeCore{index: i, group: b, threads: threads, free: free})
		widest = max(widest, threads)
		if free == threads {
			p.groups[b].whole += free
			whole[p.groups[b].cell] += free
		} else {
			p.groups[b].partial += free
		}
	}
	p.left = s.shape.ExclusiveCPUs
	inWholeCores := 0
	for cell := range set.All() {
		p.caps[cell] = s.quotaOf(cell, quota)
		inWholeCores += min(whole[cell], p.caps[cell])
	}
	p.singles = max(p.left%widest, p.left-inWholeCores)
}

func (p *cpuPicker) groupOf(m *fleet.Machine, core *fleet.CPUGroup) int {
	var cpu fleet.CPU
	for id := range core.CPUs.All() {
		cpu, _ = m.CPU(id)
		break
	}
	cell, isolated := core.Cells.First(), m.Isolated.Has(cpu.ID)
	for i := len(p.groups) - 1; i >= 0; i-- {
		if b := &p.groups[i]; b.l3 == cpu.L3 && b.cell == cell && b.socket == cpu.Socket && b.isolated == isolated {
			return i
		}
	}
	p.groups = append(p.groups, cacheGroup{cell: cell, socket: cpu.Socket, l3: cpu.L3, isolated: isolated})
	return len(p.groups) - 1
}

// keepToOneSocket closes the other sockets' groups where one cell spans sockets
// and one of them has enough.
func (s *solver) keepToOneSocket(set fleet.CellMask) {
	p := &s.cpus
	if set.Len() != 1 || !slices.ContainsFunc(p.groups, func(b cacheGroup) bool { return b.socket != p.groups[0].socket }) {
		return
	}
	best, least := -1, 0
	for _, socket := range s.machine.Sockets {
		whole, partial := 0, 0
		for _, b := range p.groups {
			if b.socket == socket.ID {
				whole, partial = whole+b.whole, partial+b.partial
			}
		}
		if whole+min(partial, p.singles) >= p.left && (best < 0 || whole+partial < least) {
			best, least = socket.ID, whole+partial
		}
	}
	for i := range p.groups {
		p.groups[i].used = best >= 0 && p.groups[i].socket != best
	}
}

// nextGroup returns the fullest group that holds all that is left, or else the
// largest, which makes for the fewest L3 groups. It is -1 if none has anything.
func (p *cpuPicker) nextGroup() int {
	best, bestRank := -1, [4]int{}
	for i := range p.groups {
		b := &p.groups[i]
		gives := min(p.caps[b.cell], b.whole+min(b.partial, p.singles))
		if b.used || gives == 0 {
			continue
		}
		// Breaking one more core is worse than a loose fit.
		rank := [4]int{0, max(0, p.left-gives), max(0, p.singles-b.partial), b.whole + b.partial}
		if b.isolated {
			rank[0] = 1 // They are kept for the members that ask for them.
		}
		if best < 0 || slices.Compare(rank[:], bestRank[:]) < 0 {
			best, bestRank = i, rank
		}
	}
	return best
}

// takeFromGroup takes whole cores, then threads of partly held cores, and breaks a core only for the remainder.
func (s *solver) takeFromGroup(b int) {
	p := &s.cpus
	p.groups[b].used = true
	for i := range p.cores {
		if core := &p.cores[i]; core.group == b && core.free == core.threads && core.threads <= p.room(core) {
			s.take(core, core.threads)
		}
	}
	for i := range p.cores {
		if core := &p.cores[i]; core.group == b && core.free < core.threads {
			n := min(core.free, p.room(core), p.singles)
			p.singles -= n
			s.take(core, n)
		}
	}
	for i := range p.cores {
		if core := &p.cores[i]; core.group == b && core.free > p.left && core.free == core.threads {
			s.takeRemainder(core)
		}
	}
}

// room is how many CPUs are both wanted and allowed from a core's cell.
func (p *cpuPicker) room(core *freeCore) int { return min(p.left, p.caps[p.groups[core.group].cell]) }

// takeRemainder takes all that is left from one idle core, if its cell allows.
func (s *solver) takeRemainder(core *freeCore) {
	p := &s.cpus
	held := p.left
	if s.wholeCores() {
		held = core.threads
	}
	if held <= p.caps[p.groups[core.group].cell] {
		s.take(core, p.left)
	}
}

func (s *solver) takeAnyThreads() {
	p := &s.cpus
	for i := 0; i < len(p.cores) && p.left > 0; i++ {
		s.take(&p.cores[i], min(p.cores[i].free, p.room(&p.cores[i])))
	}
}

// takeCoresBySize takes the largest cores that are not too large, then the smallest one that covers the rest.
func (s *solver) takeCoresBySize() {
	p := &s.cpus
	slices.SortStableFunc(p.cores, func(a, b freeCore) int { return cmp.Compare(b.threads, a.threads) })
	for i := range p.cores {
		if core := &p.cores[i]; core.threads <= p.room(core) {
			s.take(core, core.threads)
		}
	}
	for i := len(p.cores) - 1; i >= 0; i-- {
		if p.cores[i].free > p.left {
			s.takeRemainder(&p.cores[i])
		}
	}
}

// take runs on n more of a core's free threads. Under wholeCores it holds the others idle.
func (s *solver) take(core *freeCore, n int) {
	if n == 0 {
		return
	}
	p := &s.cpus
	cell := p.groups[core.group].cell
	p.left -= n
	for id := range s.machine.Cores[core.index].CPUs.All() {
		switch {
		case !p.from.Has(id), core.free < core.threads && slices.Contains(p.running, id):
			continue
		case n > 0:
			p.running = append(p.running, id)
			n--
		case s.wholeCores():
			p.idle = append(p.idle, id)
		default:
			continue
		}
		core.free--
		p.caps[cell]--
	}
}
