package direct

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// checkTotals compares the request with what the whole node has left.
func (p *problem) checkTotals() *fleet.Refusal {
	refusal := p.node.CheckTotals(p.shape)
	if refusal == nil || refusal.Resource != fleet.ResourceCPU || p.shape.ExclusiveCPUs == 0 {
		return refusal
	}
	if shared := p.node.Used.SharedMilliCPU; refusal.Need <= refusal.Free+shared {
		refusal.Message += " once " + fleet.Describe(fleet.ResourceCPU, shared) + " stay with the workloads that share CPUs"
	}
	return refusal
}

// checkSupply finds the shortages that totals hide and that no choice of cells can cure.
func (s *solver) checkSupply() *fleet.Refusal {
	all := s.machine.AllCells()
	for i := range s.pools {
		if refusal := s.checkPool(&s.pools[i]); refusal != nil {
			return refusal
		}
	}
	for i := range s.dims {
		d := &s.dims[i]
		free := d.sum(all)
		switch {
		case free >= d.need || d.kind == deviceMilli || !s.socket.IsEmpty():
		case d.kind == exclusiveCPU && s.lacksWays():
			return shortage(fleet.CauseCacheWays, d.resource, d.need, free, fmt.Sprint("with cacheWays ", s.shape.CacheWays), "the L3 caches with so many ways in a row free have")
		case d.kind == exclusiveCPU && s.shape.CPUKind != "":
			return s.shortOfKind(d.need, free)
		case d.kind == exclusiveCPU && s.shape.WholeL3:
			return shortage(fleet.CauseWholeCores, d.resource, d.need, free, "in L3 groups of its own", "idle groups have")
		case d.kind == memoryBytes && s.shape.MemoryKind != "":
			return shortage(fleet.CauseInsufficient, d.resource, d.need, free, "of the kind "+string(s.shape.MemoryKind), "what is free of it comes to")
		case d.kind == exclusiveCPU && s.shape.WholeCores:
			return shortage(fleet.CauseWholeCores, d.resource, d.need, free, "as whole cores", "idle cores have")
		case d.kind == exclusiveCPU:
			return shortage(fleet.CauseInsufficient, d.resource, d.need, free, "to itself", "beside the shared CPU booked on each NUMA node there is room for")
		case d.kind == memoryBytes && s.named.memory != 0:
			return shortage(fleet.CauseInsufficient, d.resource, d.need, free, "on the NUMA nodes named", "they have")
		default:
			return fleet.Insufficient(d.resource, d.need, free, s.node.Supply.Totals.Get(d.resource))
		}
	}
	return nil
}

func (s *solver) shortOfKind(need, free int64) *fleet.Refusal {
	kind := s.shape.CPUKind
	refusal := shortage(fleet.CauseInsufficient, fleet.ResourceCPU, need, free, "of the kind "+string(kind), "those that it could have come to")
	switch cpus := s.machine.CPUsOfKind(kind); {
	case cpus.IsEmpty():
		refusal.Message += ", since the node reports none"
	case kind == fleet.CPUIsolated && !s.node.Report.System.GrantIsolated:
		refusal.Message += ", since the node's systemReserve does not set grantIsolatedCpus"
	}
	return refusal
}

// shortage words a refusal as "needs 4 CPUs <how>; <where> 2".
func shortage(cause fleet.Cause, resource string, need, free int64, how, where string) *fleet.Refusal {
	return &fleet.Refusal{Cause: cause, Resource: resource, Need: need, Free: free,
		Message: "needs " + fleet.Describe(resource, need) + " " + how + "; " + where + " " + fleet.RoundQuantity(resource, free)}
}

func (s *solver) checkPool(p *pool) *fleet.Refusal {
	var free, located, idle int64
	for _, o := range p.candidates {
		free += o.free
		idle += o.free / fleet.Whole * fleet.Whole
		if o.cells != 0 {
			located += o.free
		}
	}
	wholes := int64(p.wholes) * fleet.Whole
	switch {
	case free >= p.need && idle >= wholes && (located >= p.need || !s.strict):
		return nil
	case free >= p.need && idle >= wholes:
		return shortage(fleet.CauseAlignment, p.resource, p.need, located, "of known NUMA locality for "+string(s.shape.Alignment),
			"the node does not say where the others are, and has")
	}
	var matching, roomiest int64
	rejected := false
	for _, device := range s.machine.Pool(p.resource) {
		if room := s.node.FreeDeviceMilli(device); s.shape.Selects(&s.machine.Devices[device]) {
			matching, roomiest = matching+room, max(roomiest, room)
		} else {
			rejected = rejected || room > 0
		}
	}
	switch {
	case rejected && matching < p.need && (p.wholes > 0 || s.shape.DeviceMemory.Get(p.resource) == 0):
		return shortage(fleet.CauseDeviceSelector, p.resource, p.need, matching, "with "+s.shape.SelectorOf(p.resource), "the free ones that match come to")
	case s.shape.DeviceMemory.Get(p.resource) > 0 && p.wholes == 0:
		return s.shortOfDeviceMemory(p)
	case idle < wholes:
		return shortage(fleet.CauseInsufficient, p.resource, wholes, idle, "whole", "others hold shares of some, which leaves")
	}
	return shortage(fleet.CauseDeviceShare, p.resource, p.slots[p.wholes], roomiest, "on one device", "the most that any has free is")
}

func (s *solver) shortOfDeviceMemory(p *pool) *fleet.Refusal {
	var most int64
	for _, device := range s.machine.Pool(p.resource) {
		most = max(most, s.node.FreeDeviceMilli(device)*s.machine.Devices[device].Memory()/fleet.Whole)
	}
	return &fleet.Refusal{Cause: fleet.CauseDeviceShare, Message: fmt.Sprintf("needs %s of the memory of one %s; the most that any has free is %s",
		fleet.FormatBytes(s.shape.DeviceMemory.Get(p.resource)), p.resource, fleet.RoundQuantity(fleet.ResourceMemory, most))}
}

// explain says why no set of cells was found.
func (s *solver) explain() *fleet.Refusal {
	c := &s.cells
	switch {
	case c.gaveUp:
		return &fleet.Refusal{Cause: fleet.CauseSearchLimit, Message: fmt.Sprintf(
			"gave up searching %s for a place that meets the alignment and pairings; it may yet fit", countCells(len(s.machine.Cells)))}
	case c.unlinked != "":
		return unlinked(s.shape, c.unlinked)
	case c.unpaired && slices.ContainsFunc(s.shape.Pairings, func(p fleet.Pairing) bool { return p.Required }):
		return Unpaired(s.shape)
	case s.strict:
		if refusal := s.nearestMiss(); refusal != nil {
			return refusal
		}
	}
	for i := range s.pools {
		if p := &s.pools[i]; p.wholes < len(p.slots) {
			return &fleet.Refusal{Cause: fleet.CauseDeviceShare, Resource: p.resource, Need: p.need, Message: fmt.Sprintf(
				"needs %s in shares that each lie on one device; the free room is split too finely", fleet.Describe(p.resource, p.need))}
		}
	}
	if (s.shape.WholeCores || s.shape.WholeL3) && s.heldCPUs > 0 {
		return &fleet.Refusal{Cause: fleet.CauseWholeCores, Resource: fleet.ResourceCPU, Need: int64(s.heldCPUs) * fleet.Whole,
			Message: "the CPUs that it would hold idle would leave too little for shared CPU"}
	}
	return &fleet.Refusal{Cause: fleet.CauseAlignment, Message: "no NUMA nodes that " + string(s.shape.Alignment) + " permits have all its devices"}
}

func unlinked(shape *fleet.Shape, resource string) *fleet.Refusal {
	return &fleet.Refusal{Cause: fleet.CausePairing, Resource: resource,
		Message: "needs " + fleet.Describe(resource, shape.Peak.Get(resource)) + " joined by NVLink or XGMI; the devices it could get are not"}
}

// Unpaired is the refusal for a shape whose required pairings cannot be met.
func Unpaired(shape *fleet.Shape) *fleet.Refusal {
	refusal := &fleet.Refusal{Cause: fleet.CausePairing}
	joint := "needs"
	for _, p := range shape.Pairings {
		if p.Required {
			refusal.Resource = cmp.Or(refusal.Resource, p.Resource)
			refusal.Message += fmt.Sprintf("%s one %s for each %s on the same %s", joint, p.With, p.Resource, p.Within)
			joint = ", and"
		}
	}
	refusal.Message += "; the devices it could get are farther apart"
	return refusal
}

// nearestMiss describes the permitted set of cells that comes closest, by its worst shortage.
func (s *solver) nearestMiss() *fleet.Refusal {
	var best *dimension
	var bestSet fleet.CellMask
	bestPart := -1.0
	for _, set := range s.likelySets() {
		var worst *dimension
		part := 1.0
		for i := range s.dims {
			if d := &s.dims[i]; d.sum(set) < d.need && (worst == nil || float64(d.sum(set))/float64(d.need) < part) {
				worst, part = d, float64(d.sum(set))/float64(d.need)
			}
		}
		if part > bestPart {
			best, bestSet, bestPart = worst, set, part
		}
	}
	if best == nil {
		return nil
	}
	how, where := "on one NUMA node", "the best, NUMA node "+s.listCells(bestSet)+", has"
	switch width := s.cells.limit; {
	case s.shape.Alignment == fleet.AlignSingleSocket:
		how, where = "on one socket", "the best has"
	case width > 1:
		how, where = "on "+countCells(width)+", as on the empty machine", "the best, NUMA nodes "+s.listCells(bestSet)+", has"
	}
	switch {
	case best.kind == exclusiveCPU && s.shape.CPUKind != "":
		how = "of the kind " + string(s.shape.CPUKind) + " " + how
	case best.kind == exclusiveCPU && s.shape.WholeL3:
		how = "in L3 groups of its own " + how
	case best.kind == exclusiveCPU && s.shape.WholeCores:
		how = "as whole cores " + how
	case best.kind == memoryBytes && s.shape.MemoryKind != "":
		how = "of the kind " + string(s.shape.MemoryKind) + " " + how
	}
	refusal := shortage(fleet.CauseAlignment, best.resource, best.need, best.sum(bestSet), how, where)
	refusal.Message += " free"
	return refusal
}

// likelySets lists the widest sets that the alignment permits, or the likeliest one where they are many.
func (s *solver) likelySets() []fleet.CellMask {
	sets := make([]fleet.CellMask, 0, 8)
	switch c := &s.cells; {
	case s.shape.Alignment == fleet.AlignSingleSocket:
		for i := range s.machine.Sockets {
			if s.permits(&s.machine.Sockets[i]) {
				sets = append(sets, s.machine.Sockets[i].Cells)
			}
		}
	case c.limit == 1:
		for _, cell := range c.order {
			sets = append(sets, fleet.OneCell(cell))
		}
	default:
		var set fleet.CellMask
		for _, cell := range c.order[:min(c.limit, len(c.order))] {
			set |= fleet.OneCell(cell)
		}
		sets = append(sets, set)
	}
	return sets
}

func (s *solver) listCells(set fleet.CellMask) string {
	return fleet.NewCPUSet(s.machine.NUMAIDs(set)...).String()
}

func countCells(n int) string {
	if n == 1 {
		return "one NUMA node"
	}
	return fmt.Sprintf("%d NUMA nodes", n)
}
