package index

import "math"

// freeTotals is the part of a summary, or of a need, that a rough key is made from.
// Reading a whole fleet's totals costs a fraction of estimating it.
type freeTotals struct {
	milliCPU, memoryMiB int32
	// base is a summary's key for a member that loses nothing and leaves no CPU.
	base key
}

// newFreeTotals rounds down and saturates. Both keep a need that fits a summary within its totals.
func newFreeTotals(milliCPU, memory int64) freeTotals {
	return freeTotals{milliCPU: int32(min(milliCPU, math.MaxInt32)), memoryMiB: int32(min(memory>>20, math.MaxInt32))}
}

func (r *summary) totals() freeTotals {
	if r.state == nil {
		return freeTotals{milliCPU: -1}
	}
	o := newFreeTotals(r.milliCPU, r.memory)
	o.base = fitKey(0, packingOrder(0, r.deviceMilli, 0, 0)) &^ estimatedBit
	return o
}

// roughKey bounds the estimate for packing a shape of only CPU and memory: as
// if nothing were lost, and the member filled its NUMA node exactly.
func (o *freeTotals) roughKey(need *freeTotals, s ruleScore) key {
	cpuLeft := o.milliCPU - need.milliCPU
	if cpuLeft|(o.memoryMiB-need.memoryMiB)|int32(int16(s)) < 0 { // ruledOut is a ruleScore's sign bit.
		return roughRefusal
	}
	return o.base | key(s)<<penaltyShift | key(min(cpuLeft>>cpuLeftShift, 1<<cpuLeftBits-1))<<(memoryLeftBits+1)
}
