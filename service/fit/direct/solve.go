// Package direct chooses a member's CPUs, memory and devices on a node where
// the choice is ours.
//
// All resources are chosen together. The solver first looks for the narrowest
// set of cells (NUMA nodes) that holds the whole request, working with amounts
// alone, and only then picks ids inside that set. The same state and shape
// always give the same answer, and every search is bounded by a count of steps.
package direct

import (
	"cmp"
	"slices"
	"sync"

	"github.com/topoplace/topoplace/service/fleet"
)

// Preference steers the choice among places that fit. It never changes the
// verdict. The zero value asks for best fit.
type Preference struct {
	// Cell is one cell, to be used if the member fits in it.
	Cell fleet.CellMask
	// Packed are the cells that packing likes best. They give way to the
	// member's own pairings and links, and best fit decides among them.
	Packed fleet.CellMask
	// ShareFree puts a device share on a device with exactly this many milli free.
	ShareFree int64
}

// solver holds one attempt. Solvers are pooled for their slices' sake.
type solver struct {
	problem

	// freeCPUs may be held, and usableCPUs are those of them that the member may run on.
	freeCPUs, usableCPUs fleet.CPUSet
	// heldCPUs is the least number that the member takes, which wholeCores can raise above what it runs on.
	heldCPUs int
	// cpuRoom is each cell's CPU, in milli, that is neither held nor booked.
	cpuRoom [fleet.MaxNUMANodes]int64
	dims    []dimension
	pools   []pool

	cells   cellSearch
	cpus    cpuPicker
	devices devicePicker
}

// problem is what a solver is asked.
type problem struct {
	node    *fleet.NodeState
	machine *fleet.Machine
	shape   *fleet.Shape
	prefer  Preference
	named   named
	// socket, unless empty, has the only CPUs that may be granted.
	socket fleet.CPUSet
	// pinned ties CPUs and memory to cells, and strict rules out devices of unknown locality.
	pinned, strict bool
	// idle judges the node as if it had no members and no faults.
	idle bool
	// widthOnly wants to know only how many cells are needed, so any answer will do.
	widthOnly bool
	// dramOnly leaves out expansion memory.
	dramOnly bool
	// anyLocality allows devices of unknown locality even where there are enough others.
	anyLocality bool
}

var solvers = sync.Pool{New: func() any { return new(solver) }}

func newSolver(p problem) *solver {
	s := solvers.Get().(*solver)
	s.problem = p
	s.measure()
	return s
}

func (s *solver) release() {
	s.problem = problem{}
	solvers.Put(s)
}

func newProblem(n *fleet.NodeState, shape *fleet.Shape) problem {
	return problem{node: n, machine: n.Machine, shape: shape, pinned: shape.Pinned(), strict: shape.Alignment.Strict()}
}

// Solve chooses what a member gets on a direct node, or says why it does not fit.
// Host ports are the caller's to check.
func Solve(n *fleet.NodeState, shape *fleet.Shape, prefer Preference) (fleet.Allocation, *fleet.Refusal) {
	p := newProblem(n, shape)
	p.prefer = prefer
	return p.solve()
}

func (p problem) solve() (fleet.Allocation, *fleet.Refusal) {
	if refusal := p.checkTotals(); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if p.shape.Alignment == fleet.AlignSingleSocket && socketsShareCells(p.machine) {
		if refusal := p.checkSocketRoom(); refusal != nil {
			return fleet.Allocation{}, refusal
		}
	}
	if p.shape.MemoryKind == "" && p.named.memory == 0 && p.machine.CellsOfKind(fleet.MemoryExpansion) != 0 {
		onDRAM := p
		onDRAM.dramOnly = true
		if allocation, refusal := onDRAM.search(); refusal == nil {
			return allocation, nil
		}
	}
	return p.search()
}

func (p problem) search() (fleet.Allocation, *fleet.Refusal) {
	if p.shape.Alignment == fleet.AlignSingleSocket && p.shape.ExclusiveCPUs > 0 && socketsShareCells(p.machine) {
		return p.solveBySocket()
	}
	allocation, refusal := p.attempt()
	if refusal != nil && !p.strict && slices.Contains(p.machine.DeviceCells, 0) {
		p.anyLocality = true
		return p.attempt()
	}
	return allocation, refusal
}

func (p problem) attempt() (fleet.Allocation, *fleet.Refusal) {
	s := newSolver(p)
	defer s.release()
	if refusal := s.checkSupply(); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if !s.chooseCells() {
		return fleet.Allocation{}, s.explain()
	}
	return s.build(s.cells.best), nil
}

// socketsShareCells reports whether a NUMA node spans sockets, as it does
// where the firmware interleaves memory.
func socketsShareCells(m *fleet.Machine) bool {
	var seen fleet.CellMask
	for i := range m.Sockets {
		if seen&m.Sockets[i].Cells != 0 {
			return true
		}
		seen |= m.Sockets[i].Cells
	}
	return false
}

// checkSocketRoom refuses more CPU than any socket has, which a cell that spans sockets hides.
func (p *problem) checkSocketRoom() *fleet.Refusal {
	free, most := p.node.FreeCPUs(), int64(0)
	for i := range p.machine.Sockets {
		most = max(most, int64(p.machine.Sockets[i].CPUs.Overlap(free))*fleet.Whole)
	}
	need := p.shape.Peak.Get(fleet.ResourceCPU)
	if need <= most {
		return nil
	}
	refusal := shortage(fleet.CauseAlignment, fleet.ResourceCPU, need, most, "on one socket", "the best has")
	refusal.Message += " free"
	return refusal
}

// solveBySocket tries each socket's CPUs on their own, fullest socket first.
func (p problem) solveBySocket() (best fleet.Allocation, refusal *fleet.Refusal) {
	free := p.node.FreeCPUs()
	sockets := slices.SortedStableFunc(slices.Values(p.machine.Sockets), func(a, b fleet.CPUGroup) int {
		return cmp.Compare(a.CPUs.Overlap(free), b.CPUs.Overlap(free))
	})
	for _, socket := range sockets {
		p.socket = socket.CPUs
		allocation, refused := p.attempt()
		switch {
		case refused == nil && (best.NUMA == nil || len(allocation.NUMA) < len(best.NUMA)):
			best = allocation
		case refused != nil && (refusal == nil || refusal.Cause != fleet.CauseSearchLimit):
			refusal = refused
		}
	}
	if best.NUMA != nil {
		return best, nil
	}
	return best, refusal
}

// idleWidth returns how many cells the request needs on the empty machine. If
// the search gave up, that is a lower bound and exact is false. It is zero
// where the request could never fit.
func (p problem) idleWidth() (width int, exact bool) {
	s := newSolver(problem{node: p.node, machine: p.machine, shape: p.shape, pinned: true, strict: true, idle: true, widthOnly: true})
	defer s.release()
	s.cells.reset(s)
	found := s.widen(len(p.machine.Cells))
	if !found && !s.cells.gaveUp {
		return 0, true
	}
	return s.cells.width, found
}

// Meets reports whether a member that is tied to these cells and runs on these
// CPUs has an alignment. The node may be a kubelet's.
func Meets(n *fleet.NodeState, shape *fleet.Shape, cells fleet.CellMask, cpus fleet.CPUSet, want fleet.Alignment) bool {
	switch want {
	case fleet.AlignSingleNUMANode:
		return cells.Len() == 1
	case fleet.AlignSingleSocket:
		return cells != 0 && slices.ContainsFunc(n.Machine.Sockets, func(socket fleet.CPUGroup) bool {
			return cells&^socket.Cells == 0 && cpus.IsSubsetOf(socket.CPUs)
		})
	case fleet.AlignRestricted:
		if cells.Len() <= 1 {
			return cells != 0
		}
		width, _ := newProblem(n, shape).idleWidth()
		return cells.Len() <= width
	}
	return true
}

// Reached returns the strongest alignment that Meets grants.
func Reached(n *fleet.NodeState, shape *fleet.Shape, cells fleet.CellMask, cpus fleet.CPUSet) fleet.Alignment {
	for _, alignment := range [...]fleet.Alignment{fleet.AlignSingleNUMANode, fleet.AlignSingleSocket, fleet.AlignRestricted} {
		if Meets(n, shape, cells, cpus, alignment) {
			return alignment
		}
	}
	return fleet.AlignNone
}
