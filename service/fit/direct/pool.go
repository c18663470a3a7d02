package direct

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// pool is a request for one kind of device, with the devices that could serve it.
type pool struct {
	resource string
	// slots is what the member holds for its whole life: one device, or a share
	// of one, each. The first wholes of them are whole.
	slots  []int64
	wholes int
	need   int64
	// uses says which container uses how much of which slot.
	uses []slotUse

	// candidates are the devices that suit and have room for a slot, those of known locality first.
	candidates []candidate
	// unlocated allows candidates of unknown locality.
	unlocated bool
	// linked requires the devices to be joined by NVLink or XGMI, and partlyLinked is as in fleet.DevicePool.
	linked, partlyLinked bool
	// weights rates the link between each two candidates. It is empty until needed.
	weights []int64

	// chosen has the position in candidates of each slot's device, for the slots filled so far.
	chosen, best []int
}

type slotUse struct {
	container, slot int
	milli           int64
}

type candidate struct {
	device int
	cells  fleet.CellMask
	free   int64
	// taken is what the slots filled so far use of it.
	taken int64
	// least is the smallest share of it that has the device memory asked for.
	least int64
	// peers counts the idle devices that lose a link if this one is taken. It is
	// zero unless the pool is partly linked, since no choice then loses more than another.
	peers int64
	// component is equal for candidates that links could join. It is set only in a linked pool.
	component int
}

// size returns how much of the device a slot takes.
func (c *candidate) size(milli int64) int64 { return max(milli, c.least) }

func (p *pool) fill(from *problem, devices fleet.DevicePool) {
	p.resource, p.unlocated, p.partlyLinked = devices.Resource, false, devices.PartlyLinked
	p.candidates, p.weights, p.chosen, p.best = p.candidates[:0], p.weights[:0], p.chosen[:0], p.best[:0]
	p.planSlots(from.shape)
	p.linked = len(p.slots) > 1 && slices.Contains(from.shape.LinkedDevices, p.resource)
	if len(p.slots) == 0 {
		return
	}
	smallest := p.slots[len(p.slots)-1]
	for _, located := range [...]bool{true, false} {
		for _, device := range devices.Devices {
			cells := from.machine.DeviceCells[device]
			if (cells != 0) != located {
				continue
			}
			free := int64(fleet.Whole)
			if !from.idle {
				free = from.node.FreeDeviceMilli(device)
			}
			d := &from.machine.Devices[device]
			if free < smallest || !from.shape.Selects(d) || !from.named.allows(d.DeviceRef) {
				continue
			}
			c := candidate{device: device, cells: cells, free: free, least: from.shape.LeastShare(d)}
			if p.partlyLinked && free == fleet.Whole {
				c.peers = int64(from.node.IdlePeers(device))
			}
			if free >= c.least {
				p.candidates = append(p.candidates, c)
			}
		}
	}
	if p.linked {
		p.findComponents(from.machine)
	}
}

// planSlots gives the containers that run together slots of their own, and
// lets each init container borrow those that are not yet in use when it runs.
func (p *pool) planSlots(shape *fleet.Shape) {
	p.slots, p.uses = p.slots[:0], p.uses[:0]
	for _, initial := range [...]bool{false, true} {
		for i := range shape.Containers {
			c := &shape.Containers[i]
			if (c.Role == fleet.RoleInit) != initial {
				continue
			}
			var busy []bool
			if initial {
				busy = p.heldBefore(shape, i)
			}
			// An observed member can ask for any number. One more than any machine has is enough to make it not fit.
			for left := min(c.Requests.Get(p.resource), (fleet.MaxDevices+1)*fleet.Whole); left > 0; left -= fleet.Whole {
				p.use(i, min(left, fleet.Whole), busy)
			}
		}
	}
	p.sortSlots()
	p.wholes, p.need = 0, 0
	for _, milli := range p.slots {
		p.need += milli
		if milli == fleet.Whole {
			p.wholes++
		}
	}
}

// heldBefore marks the slots of the sidecars that start before a container.
func (p *pool) heldBefore(shape *fleet.Shape, container int) []bool {
	busy := make([]bool, len(p.slots))
	for _, use := range p.uses {
		if use.container < container && shape.Containers[use.container].Role == fleet.RoleSidecar {
			busy[use.slot] = true
		}
	}
	return busy
}

// use borrows the largest slot that busy leaves open, or adds one.
func (p *pool) use(container int, milli int64, busy []bool) {
	slot := -1
	for i := range busy {
		if !busy[i] && (slot < 0 || p.slots[i] > p.slots[slot]) {
			slot = i
		}
	}
	if slot < 0 {
		slot, p.slots = len(p.slots), append(p.slots, 0)
	} else {
		busy[slot] = true
	}
	p.slots[slot] = max(p.slots[slot], milli)
	p.uses = append(p.uses, slotUse{container, slot, milli})
}

// sortSlots puts the largest first.
func (p *pool) sortSlots() {
	for i := 1; i < len(p.slots); i++ {
		for j := i; j > 0 && p.slots[j] > p.slots[j-1]; j-- {
			p.slots[j], p.slots[j-1] = p.slots[j-1], p.slots[j]
			for u := range p.uses {
				if slot := &p.uses[u].slot; *slot == j || *slot == j-1 {
					*slot = 2*j - 1 - *slot
				}
			}
		}
	}
}

// within reports whether a candidate may be used by a member that is tied to cells.
func (p *pool) within(candidate int, cells fleet.CellMask) bool {
	at := p.candidates[candidate].cells
	return at&cells != 0 || at == 0 && p.unlocated
}

func (p *pool) take(candidate int) {
	p.candidates[candidate].taken += p.candidates[candidate].size(p.slots[len(p.chosen)])
	p.chosen = append(p.chosen, candidate)
}

func (p *pool) untake() {
	last := len(p.chosen) - 1
	p.candidates[p.chosen[last]].taken -= p.candidates[p.chosen[last]].size(p.slots[last])
	p.chosen = p.chosen[:last]
}

// distinct lists the candidates of the filled slots, each once.
func (p *pool) distinct() []int {
	if len(p.slots)-p.wholes < 2 {
		return p.chosen
	}
	return slices.Compact(slices.Sorted(slices.Values(p.chosen)))
}
