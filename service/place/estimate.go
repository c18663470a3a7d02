package place

import (
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/packing"
)

// An estimate is a room's verdict on a need. A refusal is certain. A fit is a
// hope: the solver may still refuse, or reach a worse alignment.
type estimate struct {
	key       key
	alignment int
	// cells and shareFree are the places that the key was scored for; zero leaves it open.
	cells     fleet.CellMask
	shareFree int64
}

func (e estimate) preference() fit.Preference {
	return fit.Preference{Packed: e.cells, ShareFree: e.shareFree}
}

// noLead is the need for the lead device of a shape that asks for none.
var noLead otherNeed

const everyCell = ^fleet.CellMask(0)

func (r *room) estimate(n *need, s standing) estimate {
	switch {
	case r.kind == roomAbsent:
		return estimate{key: noNode}
	case s&barred != 0:
		return estimate{key: refusalKey(stageRules, int(s&^barred), noResource, 0)}
	}
	lead, refusal := r.checkTotals(n)
	if refusal != 0 {
		return estimate{key: refusal}
	}
	taken, ok := r.takeDevices(lead, &r.space, everyCell)
	if !ok {
		return estimate{key: refusalKey(stageLayout, codeDeviceShare, lead.at, 0)}
	}
	e := estimate{shareFree: taken.shareFree}
	if n.aligns && len(r.cells) > 0 {
		if r.bestCell(n, lead, taken, &e) {
			e.key = e.key.plus(int(s) + weightAlignment*e.alignment)
			return e
		}
		if e.alignment, refusal = r.spanning(n, lead); refusal != 0 {
			return estimate{key: refusal}
		}
	} else if n.aligns && r.kind == roomTotals {
		e.alignment = severalSockets
	}
	var order uint64
	if n.spread {
		order = r.spreadOrder(n, lead.amount)
	} else {
		// The node stands in for the NUMA node too, so that all keys are on one scale.
		loss := r.loss(&r.space, local{n.milliCPU, n.memory}, taken)
		order = packingOrder(2*loss, 2*(r.deviceMilli-lead.amount), 2*(r.milliCPU-n.milliCPU), r.memory-n.memory)
	}
	e.key = fitKey(int(s)+weightAlignment*e.alignment, order)
	return e
}

// checkTotals returns the need for the room's lead device, or the refusal for
// the resource that is shortest.
func (r *room) checkTotals(n *need) (lead *otherNeed, refusal key) {
	short := func(at int, missing int64) {
		refusal = max(refusal, refusalKey(stageTotals, codeInsufficient, at, n.shortfall(at, missing)))
	}
	if n.milliCPU > r.milliCPU {
		short(n.cpuAt, n.milliCPU-r.milliCPU)
	}
	if n.memory > r.memory {
		short(n.memoryAt, n.memory-r.memory)
	}
	lead = &noLead
	for i := range n.others {
		o := &n.others[i]
		var free int64
		switch {
		case o.name == r.lead:
			lead, free = o, r.deviceMilli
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
	return lead, refusal
}

// devicesTaken is what a member removes from a space's lead devices.
type devicesTaken struct {
	usable, whole int64
	// shareFree is what the device that takes a share has free beforehand.
	shareFree int64
}

// takeDevices reports whether a space, made of some cells, has the lead devices.
func (r *room) takeDevices(lead *otherNeed, from *space, cells fleet.CellMask) (devicesTaken, bool) {
	if lead.share == 0 {
		if lead.whole == 0 {
			return devicesTaken{}, true
		}
		needed := lead.whole
		if r.kind == roomKubelet {
			needed = lead.wholeInOne
		}
		return devicesTaken{usable: lead.whole * r.model.Usable(fleet.Whole), whole: lead.whole}, from.whole >= needed
	}
	// A share fills a used device first: the one that loses least, then the fullest.
	var best devicesTaken
	for _, s := range r.shares {
		if s.free >= lead.share && s.cells&cells != 0 {
			lost := r.model.Usable(s.free) - r.model.Usable(s.free-lead.share)
			if best.shareFree == 0 || lost < best.usable || lost == best.usable && s.free < best.shareFree {
				best = devicesTaken{usable: lost, shareFree: s.free}
			}
		}
	}
	if best.shareFree > 0 {
		return best, true
	}
	lost := r.model.Usable(fleet.Whole) - r.model.Usable(fleet.Whole-lead.share)
	return devicesTaken{usable: lost, whole: 1, shareFree: fleet.Whole}, from.whole > 0
}

// loss returns how much less a space is worth with a member in it.
func (r *room) loss(from *space, amount local, taken devicesTaken) int64 {
	if from.worth == 0 {
		return 0
	}
	return from.worth - r.model.Worth(packing.Pool{
		MilliCPU: from.milliCPU - amount.milliCPU, MemoryMiB: (from.memory - amount.memory) >> 20,
		Usable: max(0, from.usable-taken.usable), Whole: from.whole - taken.whole,
	})
}

// localNeed returns the CPU and memory that this node would tie to NUMA nodes.
func (r *room) localNeed(n *need) local {
	if r.kind == roomDirect {
		return n.direct
	}
	var amount local
	if r.pinsCPU {
		amount.milliCPU = n.kubelet.milliCPU
	}
	if r.pinsMemory {
		amount.memory = n.kubelet.memory
	}
	return amount
}

// bestCell scores the member in the one NUMA node where it would go, and
// reports whether there is one.
func (r *room) bestCell(n *need, lead *otherNeed, onNode devicesTaken, e *estimate) bool {
	amount, whole := r.localNeed(n), local{n.milliCPU, n.memory}
	nodeLoss := int64(-1)
	var best uint64
	for cell := range r.cells {
		c := &r.cells[cell]
		if c.milliCPU < amount.milliCPU || c.memory < amount.memory {
			continue
		}
		taken, ok := r.takeDevices(lead, c, fleet.OneCell(cell))
		if !ok {
			continue
		}
		if nodeLoss < 0 || taken != onNode {
			nodeLoss, onNode = r.loss(&r.space, whole, taken), taken
		}
		order := packingOrder(nodeLoss+r.loss(c, amount, taken),
			r.deviceMilli+c.deviceMilli-2*lead.amount, r.milliCPU-n.milliCPU+c.milliCPU-amount.milliCPU, r.memory-n.memory)
		if e.cells == 0 || order < best {
			best, e.cells, e.shareFree = order, fleet.OneCell(cell), taken.shareFree
		} else if order == best && taken.shareFree == e.shareFree {
			e.cells |= fleet.OneCell(cell)
		}
		if r.kind == roomKubelet {
			break // It takes the first that fits, and ignores our choice.
		}
	}
	if n.spread {
		best = r.spreadOrder(n, lead.amount)
	}
	if n.pinned && !r.pinsCPU {
		e.alignment = severalSockets
	}
	e.key = fitKey(0, best)
	return e.cells != 0
}

// spanning judges a member that no one NUMA node holds.
func (r *room) spanning(n *need, lead *otherNeed) (alignment int, refusal key) {
	amount := r.localNeed(n)
	if n.singleNUMA || r.podsInOne || r.loneInOne && len(n.shape.Containers) == 1 || n.restricted && r.oneCellWhenEmpty(n, lead) {
		refusal = noNode
		for cell := range r.cells {
			refusal = min(refusal, misaligned(n, amount, lead, &r.cells[cell]))
		}
		return 0, refusal
	}
	refusal = noNode
	for _, cells := range r.layout.sockets {
		var socket space
		for cell := range cells.All() {
			c := &r.cells[cell]
			socket.milliCPU, socket.memory = socket.milliCPU+c.milliCPU, socket.memory+c.memory
			socket.whole, socket.deviceMilli = socket.whole+c.whole, socket.deviceMilli+c.deviceMilli
		}
		if _, ok := r.takeDevices(lead, &socket, cells); ok && socket.milliCPU >= amount.milliCPU && socket.memory >= amount.memory {
			return oneSocket, 0
		}
		refusal = min(refusal, misaligned(n, amount, lead, &socket))
	}
	if n.singleSocket {
		return 0, refusal
	}
	return severalSockets, 0
}

// oneCellWhenEmpty reports whether the member surely fits one NUMA node of the empty machine.
func (r *room) oneCellWhenEmpty(n *need, lead *otherNeed) bool {
	if !n.plain || len(n.others) > 1 || len(n.others) == 1 && lead == &noLead {
		return false
	}
	for i := range r.layout.empty {
		if c := &r.layout.empty[i]; c.milliCPU >= n.milliCPU && c.memory >= n.memory && c.deviceMilli >= lead.amount {
			return true
		}
	}
	return false
}

// misaligned returns the refusal for the resource that a space is shortest of.
func misaligned(n *need, amount local, lead *otherNeed, in *space) key {
	at, shortfall := lead.at, 0
	if lead.amount > 0 {
		shortfall = n.shortfall(lead.at, max(0, lead.amount-in.deviceMilli))
	}
	if missing := amount.milliCPU - in.milliCPU; missing > 0 && n.shortfall(n.cpuAt, missing) >= shortfall {
		at, shortfall = n.cpuAt, n.shortfall(n.cpuAt, missing)
	}
	if missing := amount.memory - in.memory; missing > 0 && n.shortfall(n.memoryAt, missing) >= shortfall {
		at, shortfall = n.memoryAt, n.shortfall(n.memoryAt, missing)
	}
	return refusalKey(stageLayout, codeAlignment, at, shortfall)
}
