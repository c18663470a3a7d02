package direct

import (
	"math/bits"

	"github.com/topoplace/topoplace/service/fleet"
)

// Supply returns the CPUs and memory that are left once the system has its reserve.
func Supply(r *fleet.Report) (fleet.Supply, error) {
	m := r.Machine
	if unknown := r.System.CPUs.Difference(m.Online).Difference(m.Offline); !unknown.IsEmpty() {
		return fleet.Supply{}, fleet.Invalid("systemReserve.cpus", "the machine has no CPUs %s", unknown)
	}
	supply := fleet.Supply{MaxPods: fleet.NoPodLimit, CPUs: m.Online.Difference(r.System.CPUs)}
	if r.MaxPods > 0 {
		supply.MaxPods = r.MaxPods
	}
	if !r.System.GrantIsolated {
		supply.CPUs = supply.CPUs.Difference(m.Isolated)
	}
	var memory int64
	for _, cell := range m.Cells {
		memory += cell.Memory.Get(fleet.ResourceMemory)
	}
	if r.System.Memory < 0 || r.System.Memory > memory {
		return fleet.Supply{}, fleet.Invalid("systemReserve.memory", "%s is outside 0 to the machine's %s",
			fleet.FormatBytes(r.System.Memory), fleet.RoundQuantity(fleet.ResourceMemory, memory))
	}
	supply.Totals = supply.Totals.With(fleet.ResourceCPU, int64(supply.CPUs.Len())*fleet.Whole)
	kept := r.System.Memory
	for _, cell := range m.Cells {
		own := cell.Memory.Get(fleet.ResourceMemory)
		part := proportion(kept, own, memory)
		kept, memory = kept-part, memory-own
		left := cell.Memory.With(fleet.ResourceMemory, own-part)
		supply.Memory, supply.Totals = append(supply.Memory, left), supply.Totals.Plus(left)
	}
	return supply, nil
}

// proportion returns amount × part ÷ whole, for a part of at most the whole.
func proportion(amount, part, whole int64) int64 {
	if whole == 0 {
		return 0
	}
	high, low := bits.Mul64(uint64(amount), uint64(part))
	quotient, _ := bits.Div64(high, low, uint64(whole))
	return int64(quotient)
}
