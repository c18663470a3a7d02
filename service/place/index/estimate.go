package index

import (
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/packing"
)

// An estimate is a summary's verdict on a need. A refusal is certain. A fit is a
// lower bound: the exact solver may still refuse the node, or reach a worse alignment.
type estimate struct {
	key key
	// alignment, links and claims are the penalties of those names that the key includes.
	alignment, links, claims int
	// devices counts the whole main devices.
	devices int64
	// cells and shareFree are the places that the key was scored for; zero leaves it open.
	cells     fleet.CellMask
	shareFree int64
}

func (e estimate) preference() fit.Preference {
	return fit.Preference{Packed: e.cells, ShareFree: e.shareFree}
}

// noDevices is the need for the main device of a shape that asks for none.
var noDevices otherNeed

const everyCell = ^fleet.CellMask(0)

func (r *summary) estimate(n *need, s ruleScore) estimate {
	switch {
	case r.state == nil:
		return estimate{key: noNode}
	case s&ruledOut != 0:
		return estimate{key: refusalKey(stageRules, int(s&^ruledOut), noResource, 0)}
	}
	main, refusal := r.checkTotals(n)
	if refusal != 0 {
		return estimate{key: refusal}
	}
	if n.shape.Reclaimable {
		return estimate{key: fitKey(int(s), r.lendingOrder())}
	}
	claimed, hasClaims, mayMeetClaims := claims.Estimate{}, len(n.shape.Claims) > 0, true
	if hasClaims {
		claimed, mayMeetClaims = claims.EstimateOf(r.state, n.shape)
	}
	if !mayMeetClaims {
		// A node with published devices is a nearer miss than one without.
		shortfall := worstShortfall
		if r.state.DRA != nil {
			shortfall = 0
		}
		return estimate{key: refusalKey(stageTotals, codeClaim, noResource, shortfall)}
	}
	taken, ok := r.takeDevices(main, &r.space, everyCell)
	if !ok {
		return estimate{key: refusalKey(stageLayout, codeDeviceShare, main.at, 0)}
	}
	e := estimate{shareFree: taken.shareFree, devices: main.whole, links: r.leastLinksPenalty(main.whole)}
	if hasClaims && claimed.SurelyUnlinked() {
		e.claims = unlinkedClaims
	}
	if n.aligns && len(r.cells) > 0 {
		if r.bestCell(n, main, taken, &e) {
			// A kubelet does not look at claimed devices, so the member spans its cell and theirs. Should the
			// kubelet pass that cell over after all, the node scores worse than it might, but is not refused.
			if hasClaims && r.kubelet && r.localNeed(n) != (local{}) && !claimed.MayLieIn(e.cells) {
				e.alignment = max(e.alignment, oneSocket)
			}
			e.key = e.key.plus(int(s) + weightAlignment*e.alignment + weightLinks*e.links + weightClaims*e.claims)
			return e
		}
		e.alignment, refusal = r.spanning(n, main)
		if refusal != 0 {
			return estimate{key: refusal}
		}
		if n.pinned && !r.PinsCPU {
			e.alignment = unaligned
		}
	} else if n.aligns && r.numaUnknown {
		e.alignment = unaligned
	}
	var order uint64
	if n.spread {
		order = r.spreadOrder(n, main.amount)
	} else {
		// The node stands in for the NUMA node too, so that all keys are on one scale.
		loss := r.loss(&r.space, local{n.milliCPU, n.memory}, taken)
		order = packingOrder(2*loss+r.lostLinkLoss(main)+r.reserveLoss(), 2*(r.deviceMilli-main.amount), 2*(r.milliCPU-n.milliCPU), r.memory-n.memory)
	}
	e.key = fitKey(int(s)+weightAlignment*e.alignment+weightLinks*e.links+weightClaims*e.claims, order)
	return e
}

// checkTotals returns the need for the summary's main device, or the refusal for
// the resource that is shortest.
func (r *summary) checkTotals(n *need) (main *otherNeed, refusal key) {
	short := func(at int, missing int64) {
		refusal = max(refusal, refusalKey(stageTotals, codeInsufficient, at, n.shortfall(at, missing)))
	}
	if n.milliCPU > r.milliCPU {
		short(n.cpuAt, n.milliCPU-r.milliCPU)
	}
	if n.memory > r.memory {
		short(n.memoryAt, n.memory-r.memory)
	}
	main = &noDevices
	for i := range n.others {
		o := &n.others[i]
		var free int64
		switch {
		case o.name == r.main:
			main, free = o, r.deviceMilli
		case o.lent:
			free = r.state.Free(o.name.Value())
		case !o.extended && !fleet.IsHugepages(o.name.Value()):
			continue // Not every kind of node knows its storage; the solver decides.
		case r.resources&o.bit != 0:
			free = r.state.Free(o.name.Value())
		}
		if o.amount > free {
			short(o.at, o.amount-free)
		}
	}
	if refusal == 0 && r.full {
		refusal = refusalKey(stageTotals, codePodLimit, noResource, 0)
	}
	return main, refusal
}

// devicesTaken is what a member removes from a space's main devices.
type devicesTaken struct {
	usable, whole int64
	// shareFree is what the device that takes a share has free beforehand.
	shareFree int64
}

// takeDevices reports whether a space, made of some cells, has the main devices.
func (r *summary) takeDevices(main *otherNeed, from *space, cells fleet.CellMask) (devicesTaken, bool) {
	if main.share == 0 {
		if main.whole == 0 {
			return devicesTaken{}, true
		}
		needed := main.whole
		if r.kubelet {
			needed = main.wholeInOne
		}
		return devicesTaken{usable: main.whole * r.model.Usable(fleet.Whole), whole: main.whole}, from.whole >= needed
	}
	// A share fills a used device first: the one that loses least, then the fullest.
	var best devicesTaken
	for _, s := range r.shares {
		if s.free >= main.share && s.cells&cells != 0 {
			lost := r.model.Usable(s.free) - r.model.Usable(s.free-main.share)
			if best.shareFree == 0 || lost < best.usable || lost == best.usable && s.free < best.shareFree {
				best = devicesTaken{usable: lost, shareFree: s.free}
			}
		}
	}
	if best.shareFree > 0 {
		return best, true
	}
	lost := r.model.Usable(fleet.Whole) - r.model.Usable(fleet.Whole-main.share)
	return devicesTaken{usable: lost, whole: 1, shareFree: fleet.Whole}, from.whole > 0
}

// loss returns how much less a space is worth with a member in it.
func (r *summary) loss(from *space, amount local, taken devicesTaken) int64 {
	if from.worth == 0 {
		return 0
	}
	return from.worth - r.model.Worth(packing.Pool{
		MilliCPU: from.milliCPU - amount.milliCPU, MemoryMiB: (from.memory - amount.memory) >> 20,
		Usable: max(0, from.usable-taken.usable), Whole: from.whole - taken.whole,
	})
}

// localNeed returns the CPU and memory that this node would tie to NUMA nodes.
func (r *summary) localNeed(n *need) local {
	if r.Steerable {
		return n.direct
	}
	var amount local
	if r.PinsCPU {
		amount.milliCPU = n.kubelet.milliCPU
	}
	if r.PinsMemory {
		amount.memory = n.kubelet.memory
	}
	return amount
}

// bestCell scores the member in the one NUMA node where it would go, and
// reports whether there is one.
func (r *summary) bestCell(n *need, main *otherNeed, onNode devicesTaken, e *estimate) bool {
	amount, whole := r.localNeed(n), local{n.milliCPU, n.memory}
	nodeLoss := int64(-1)
	var best uint64
	for cell := range r.cells {
		c := &r.cells[cell]
		if c.milliCPU < amount.milliCPU || c.memory < amount.memory {
			continue
		}
		taken, ok := r.takeDevices(main, c, fleet.OneCell(cell))
		if !ok {
			continue
		}
		if nodeLoss < 0 || taken != onNode {
			nodeLoss, onNode = r.loss(&r.space, whole, taken), taken
		}
		order := packingOrder(nodeLoss+r.loss(c, amount, taken)+r.lostLinkLoss(main)+r.reserveLoss(),
			r.deviceMilli+c.deviceMilli-2*main.amount, r.milliCPU-n.milliCPU+c.milliCPU-amount.milliCPU, r.memory-n.memory)
		if e.cells == 0 || order < best {
			best, e.cells, e.shareFree = order, fleet.OneCell(cell), taken.shareFree
		} else if order == best && taken.shareFree == e.shareFree {
			e.cells |= fleet.OneCell(cell)
		}
		if r.kubelet {
			break // It takes the first that fits, and ignores our choice.
		}
	}
	if n.spread {
		best = r.spreadOrder(n, main.amount)
	}
	if n.pinned && !r.PinsCPU {
		e.alignment = unaligned
	}
	e.key = fitKey(0, best)
	return e.cells != 0
}

// spanning judges a member that no one NUMA node holds.
func (r *summary) spanning(n *need, main *otherNeed) (alignment int, refusal key) {
	amount := r.localNeed(n)
	if fit.Confinement(r.state.Node, n.shape) == fleet.AlignSingleNUMANode || n.restricted && r.oneCellWhenEmpty(n, main) {
		refusal = noNode
		for cell := range r.cells {
			refusal = min(refusal, misaligned(n, amount, main, &r.cells[cell]))
		}
		return 0, refusal
	}
	refusal = noNode
	span := spanPenalty(r.fewestCells(amount, main))
	for _, cells := range r.layout.sockets {
		var socket space
		for cell := range cells.All() {
			c := &r.cells[cell]
			socket.milliCPU, socket.memory = socket.milliCPU+c.milliCPU, socket.memory+c.memory
			socket.whole, socket.deviceMilli = socket.whole+c.whole, socket.deviceMilli+c.deviceMilli
		}
		if _, ok := r.takeDevices(main, &socket, cells); ok && socket.milliCPU >= amount.milliCPU && socket.memory >= amount.memory {
			return oneSocket + span, 0
		}
		refusal = min(refusal, misaligned(n, amount, main, &socket))
	}
	if n.singleSocket {
		return 0, refusal
	}
	return severalSockets + span, 0
}

// fewestCells is a lower bound on the NUMA nodes that a member spans.
func (r *summary) fewestCells(amount local, main *otherNeed) int {
	most := space{milliCPU: 1, memory: 1, deviceMilli: 1}
	for cell := range r.cells {
		c := &r.cells[cell]
		most.milliCPU, most.memory, most.deviceMilli = max(most.milliCPU, c.milliCPU), max(most.memory, c.memory), max(most.deviceMilli, c.deviceMilli)
	}
	return min(len(r.cells), 1+int(max((amount.milliCPU-1)/most.milliCPU, (amount.memory-1)/most.memory, (main.amount-1)/most.deviceMilli)))
}

// oneCellWhenEmpty reports whether the member surely fits one NUMA node of the empty machine.
func (r *summary) oneCellWhenEmpty(n *need, main *otherNeed) bool {
	if !n.plain || len(n.others) > 1 || len(n.others) == 1 && main == &noDevices {
		return false
	}
	for i := range r.layout.empty {
		if c := &r.layout.empty[i]; c.milliCPU >= n.milliCPU && c.memory >= n.memory && c.deviceMilli >= main.amount {
			return true
		}
	}
	return false
}

// misaligned returns the refusal for the resource that a space is shortest of.
func misaligned(n *need, amount local, main *otherNeed, in *space) key {
	at, shortfall := main.at, 0
	if main.amount > 0 {
		shortfall = n.shortfall(main.at, max(0, main.amount-in.deviceMilli))
	}
	if missing := amount.milliCPU - in.milliCPU; missing > 0 && n.shortfall(n.cpuAt, missing) >= shortfall {
		at, shortfall = n.cpuAt, n.shortfall(n.cpuAt, missing)
	}
	if missing := amount.memory - in.memory; missing > 0 && n.shortfall(n.memoryAt, missing) >= shortfall {
		at, shortfall = n.memoryAt, n.shortfall(n.memoryAt, missing)
	}
	return refusalKey(stageLayout, codeAlignment, at, shortfall)
}
