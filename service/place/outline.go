package place

import "math"

// An outline is the little of a room, or of a need, that a rough key takes.
// Reading a whole fleet's outlines costs a fraction of estimating it.
type outline struct {
	milliCPU, memoryMiB int32
	// base is a room's key for a member that loses nothing and leaves no CPU.
	base key
}

// newOutline rounds down and saturates. Both keep a need that fits a room within its outline.
func newOutline(milliCPU, memory int64) outline {
	return outline{milliCPU: int32(min(milliCPU, math.MaxInt32)), memoryMiB: int32(min(memory>>20, math.MaxInt32))}
}

func (r *room) outline() outline {
	if r.kind == roomAbsent {
		return outline{milliCPU: -1}
	}
	o := newOutline(r.milliCPU, r.memory)
	o.base = fitKey(0, packingOrder(0, r.deviceMilli, 0, 0)) &^ estimatedBit
	return o
}

// roughKey bounds the estimate for packing a shape of only CPU and memory: as
// if nothing were lost, and the member filled its NUMA node exactly.
func (o *outline) roughKey(need *outline, s standing) key {
	cpuLeft := o.milliCPU - need.milliCPU
	if cpuLeft|(o.memoryMiB-need.memoryMiB)|int32(int16(s)) < 0 { // barred is a standing's sign bit.
		return roughRefusal
	}
	return o.base | key(s)<<penaltyShift | key(min(cpuLeft>>cpuLeftShift, 1<<cpuLeftBits-1))<<(memoryLeftBits+1)
}
