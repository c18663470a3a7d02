package packing

import "github.com/topoplace/topoplace/service/fleet"

// The tables stop here; a larger pool is valued as if it were this size.
const (
	mostDevices = 64
	mostCPUs    = 1024
	mostMemory  = 2048
	// memoryStep is the MiB in one column of a memory table.
	memoryStep = 4096
)

// largeTables value the room that a pool keeps for requests of several devices:
// the weighted devices in the copies of each that fit. Dividing for every
// request at every node would be too slow, so that sum is tabulated against
// CPUs and against memory, for each count of whole devices, and the lesser is taken.
type largeTables struct {
	requests        []Request
	byCPU, byMemory [mostDevices + 1][]int32
}

func newLargeTables(requests []Request) largeTables {
	var t largeTables
	for _, r := range requests {
		if r.DeviceMilli > fleet.Whole {
			t.requests = append(t.requests, r)
		}
	}
	return t
}

func (t *largeTables) worth(p Pool) int64 {
	whole := min(p.Whole, mostDevices)
	if t.byCPU[whole] == nil {
		t.byCPU[whole] = t.row(whole, fleet.Whole, mostCPUs, func(r Request) int64 { return r.MilliCPU })
		t.byMemory[whole] = t.row(whole, memoryStep, mostMemory, func(r Request) int64 { return r.MemoryMiB })
	}
	byCPU, byMemory := t.byCPU[whole], t.byMemory[whole]
	return int64(min(
		byCPU[min(p.MilliCPU/fleet.Whole, int64(len(byCPU)-1))],
		byMemory[min(p.MemoryMiB/memoryStep, int64(len(byMemory)-1))]))
}

// row tabulates the worth of whole devices against one other resource, up to
// the column where more of it stops helping.
func (t *largeTables) row(whole, step, columns int64, need func(Request) int64) []int32 {
	gains := []int64{0}
	for _, r := range t.requests {
		for copies := int64(1); copies*r.DeviceMilli <= whole*fleet.Whole; copies++ {
			column := min(columns, (copies*need(r)+step-1)/step)
			for int64(len(gains)) <= column {
				gains = append(gains, 0)
			}
			gains[column] += r.Weight * r.DeviceMilli
		}
	}
	row := make([]int32, len(gains))
	var sum int64
	for column, gain := range gains {
		sum += gain
		row[column] = int32(sum >> (weightBits - fractionBits))
	}
	return row
}
