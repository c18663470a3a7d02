package direct

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// cpuPicker is the state of picking exclusive CPUs within a set of cells.
type cpuPicker struct {
	cores []freeCore
	bins  []bin
	// caps is how many more CPUs each cell can give up.
	caps [fleet.MaxNUMANodes]int
	// left is how many CPUs are still wanted, and loose how many of those may
	// come from cores that are not taken whole.
	left, loose int
	// running lists the picked CPUs core by core, and idle the siblings held with them.
	running, idle []int
}

// freeCore is a core with a free thread.
type freeCore struct {
	index, bin int
	threads    int
	// free counts the threads that are neither held nor picked.
	free int
}

// bin is the part of an L3 group that lies in one cell and socket.
type bin struct {
	cell, socket, l3 int
	// whole and broken count the free threads of idle and of partly held cores.
	whole, broken int
	used          bool
}

// pickCPUs picks the exclusive CPUs, and reports whether shared CPU keeps its room.
// Without wholeCores it succeeds wherever the dimensions add up.
func (s *solver) pickCPUs(set fleet.CellMask) bool {
	p := &s.cpus
	if !s.fixed.held.IsEmpty() {
		p.running = append(p.running[:0], ByCore(s.machine, s.fixed.running)...)
		p.idle = append(p.idle[:0], s.fixed.held.Difference(s.fixed.running).List()...)
		return s.leavesSharedRoom(set)
	}
	s.surveyCores(set)
	s.keepToOneSocket(set)
	for p.left > 0 {
		b := p.nextBin()
		if b < 0 {
			break
		}
		s.takeFromBin(b)
	}
	if !s.shape.WholeCores {
		s.takeAnyThreads()
		return true
	}
	if p.left > 0 || len(p.running)+len(p.idle) > s.heldCPUs {
		// Cores of several sizes may add up better across L3 groups.
		s.surveyCores(set)
		s.takeCoresBySize()
	}
	return p.left == 0 && s.leavesSharedRoom(set)
}

func (s *solver) leavesSharedRoom(set fleet.CellMask) bool {
	need := int64(len(s.cpus.running)+len(s.cpus.idle))*fleet.Whole + s.shape.SharedMilliCPU
	var room int64
	for cell := range set.All() {
		room += s.cpuRoom[cell]
	}
	return need <= room && (s.idle || need <= s.node.Free(fleet.ResourceCPU))
}

func (s *solver) surveyCores(set fleet.CellMask) {
	p := &s.cpus
	p.cores, p.bins, p.running, p.idle = p.cores[:0], p.bins[:0], p.running[:0], p.idle[:0]
	var whole [fleet.MaxNUMANodes]int
	widest := 1
	for i := range s.machine.Cores {
		core := &s.machine.Cores[i]
		if core.Cells&set == 0 {
			continue
		}
		free, threads := core.CPUs.Overlap(s.freeCPUs), core.CPUs.Len()
		if free == 0 || free < threads && s.shape.WholeCores {
			continue
		}
		b := p.binOf(s.machine, core)
		p.cores = append(p.cores, freeCore{index: i, bin: b, threads: threads, free: free})
		widest = max(widest, threads)
		if free == threads {
			p.bins[b].whole += free
			whole[p.bins[b].cell] += free
		} else {
			p.bins[b].broken += free
		}
	}
	p.left = s.shape.ExclusiveCPUs
	inWholeCores := 0
	for cell := range set.All() {
		p.caps[cell] = s.cpuCap(cell)
		inWholeCores += min(whole[cell], p.caps[cell])
	}
	p.loose = max(p.left%widest, p.left-inWholeCores)
}

func (p *cpuPicker) binOf(m *fleet.Machine, core *fleet.CPUGroup) int {
	var cpu fleet.CPU
	for id := range core.CPUs.All() {
		cpu, _ = m.CPU(id)
		break
	}
	cell := core.Cells.First()
	for i := len(p.bins) - 1; i >= 0; i-- {
		if b := &p.bins[i]; b.l3 == cpu.L3 && b.cell == cell && b.socket == cpu.Socket {
			return i
		}
	}
	p.bins = append(p.bins, bin{cell: cell, socket: cpu.Socket, l3: cpu.L3})
	return len(p.bins) - 1
}

// keepToOneSocket closes the other sockets' bins where one cell spans sockets
// and one of them has enough.
func (s *solver) keepToOneSocket(set fleet.CellMask) {
	p := &s.cpus
	if set.Len() != 1 || !slices.ContainsFunc(p.bins, func(b bin) bool { return b.socket != p.bins[0].socket }) {
		return
	}
	best, least := -1, 0
	for _, socket := range s.machine.Sockets {
		whole, broken := 0, 0
		for _, b := range p.bins {
			if b.socket == socket.ID {
				whole, broken = whole+b.whole, broken+b.broken
			}
		}
		if whole+min(broken, p.loose) >= p.left && (best < 0 || whole+broken < least) {
			best, least = socket.ID, whole+broken
		}
	}
	for i := range p.bins {
		p.bins[i].used = best >= 0 && p.bins[i].socket != best
	}
}

// nextBin returns the fullest bin that holds all that is left, or else the
// largest, which makes for the fewest L3 groups. It is -1 if none has anything.
func (p *cpuPicker) nextBin() int {
	best, bestRank := -1, [3]int{}
	for i := range p.bins {
		b := &p.bins[i]
		gives := min(p.caps[b.cell], b.whole+min(b.broken, p.loose))
		if b.used || gives == 0 {
			continue
		}
		// Breaking one more core is worse than a loose fit.
		rank := [3]int{max(0, p.left-gives), max(0, p.loose-b.broken), b.whole + b.broken}
		if best < 0 || slices.Compare(rank[:], bestRank[:]) < 0 {
			best, bestRank = i, rank
		}
	}
	return best
}

// takeFromBin takes whole cores, then threads of broken cores, and breaks a core only for the remainder.
func (s *solver) takeFromBin(b int) {
	p := &s.cpus
	p.bins[b].used = true
	for i := range p.cores {
		if core := &p.cores[i]; core.bin == b && core.free == core.threads && core.threads <= p.room(core) {
			s.take(core, core.threads)
		}
	}
	for i := range p.cores {
		if core := &p.cores[i]; core.bin == b && core.free < core.threads {
			n := min(core.free, p.room(core), p.loose)
			p.loose -= n
			s.take(core, n)
		}
	}
	for i := range p.cores {
		if core := &p.cores[i]; core.bin == b && core.free > p.left && core.free == core.threads {
			s.takeRemainder(core)
		}
	}
}

// room is how many CPUs are both wanted and allowed from a core's cell.
func (p *cpuPicker) room(core *freeCore) int { return min(p.left, p.caps[p.bins[core.bin].cell]) }

// takeRemainder takes all that is left from one idle core, if its cell allows.
func (s *solver) takeRemainder(core *freeCore) {
	p := &s.cpus
	held := p.left
	if s.shape.WholeCores {
		held = core.threads
	}
	if held <= p.caps[p.bins[core.bin].cell] {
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
	cell := p.bins[core.bin].cell
	p.left -= n
	for id := range s.machine.Cores[core.index].CPUs.All() {
		switch {
		case !s.freeCPUs.Has(id), core.free < core.threads && slices.Contains(p.running, id):
			continue
		case n > 0:
			p.running = append(p.running, id)
			n--
		case s.shape.WholeCores:
			p.idle = append(p.idle, id)
		default:
			continue
		}
		core.free--
		p.caps[cell]--
	}
}
