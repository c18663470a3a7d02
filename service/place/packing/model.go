// Package packing values free capacity by what the fleet's recent demand could
// still do with it. The best place for a member is the one that loses least.
//
// A Model serves the nodes that the same demands can use. It values a Pool,
// which is a whole node or one NUMA node, in a few multiplications and table
// look-ups, all in integers so that every replica agrees.
package packing

import "github.com/topoplace/topoplace/service/fleet"

const (
	// A device's remainder gets between this few and this many future requests
	// to be used by. With too many, any scrap looks as good as a whole device;
	// the mean over a range is far less sensitive than any one number.
	fewestChances, mostChances = 17, 64
	// usableWeight is what a thousandth of a usable device is worth, against a
	// thousandth that stays available to a request for several devices.
	usableWeight = 64
	// leanness allows for a pool that is short of CPU or memory being given the
	// requests that need less of it than the average does.
	leanness = 1.2
	// Devices that are wanted twice as much as the average are worth one part
	// in this many more. That steers work which could go anywhere away from
	// them, without outweighing a good fit.
	scarcityDivisor = 16
	mostScarcity    = 16
	// Devices that are wanted twice as much as the average, or more, also have a
	// price of one part in this many. Without it, a lean request would lose nothing
	// by taking scarce devices on a node that is short of CPUs.
	priceDivisor = 4

	// Fixed-point precision: of a worth, of weights (which are scaled to sum to
	// one), of the ratios between resources, and of a premium.
	fractionBits = 3
	weightBits   = 20
	ratioBits    = 20
	premiumBits  = 10
)

// LossStep is the least difference in worth that means anything: four
// thousandths of a usable device. Closer losses are better left to best fit.
const LossStep = 4 * usableWeight << fractionBits

// DeviceWorth is the worth of one whole usable device.
const DeviceWorth = fleet.Whole * usableWeight << fractionBits

// Request is one kind of demand for a node's devices.
type Request struct {
	Weight int64
	// MilliCPU, MemoryMiB and DeviceMilli are what one member needs.
	MilliCPU, MemoryMiB, DeviceMilli int64
}

// Pool is free capacity that lies together.
type Pool struct {
	MilliCPU, MemoryMiB int64
	// Usable is the sum of Model.Usable over the devices.
	Usable int64
	// Whole counts the devices that are entirely free.
	Whole int64
}

// Model values pools for one mix of requests. It is not safe for concurrent use.
type Model struct {
	usable [fleet.Whole + 1]int32
	// devicesPerCPU and devicesPerMiB say how much device the average request
	// puts to work with each unit of CPU or memory. Zero is no limit.
	devicesPerCPU, devicesPerMiB int64
	// premium multiplies a worth by how scarce the devices are.
	premium int64
	// price is what a usable device is worth on top, whether or not the pool has the CPUs and memory for it.
	price int64
	large largeTables
}

// NewModel prepares a model from the requests that suit some nodes. average is
// the sum of weights that the fleet's average device is wanted with. With no
// requests, all free capacity is worth its size.
func NewModel(requests []Request, average int64) *Model {
	var total int64
	for _, r := range requests {
		total += r.Weight
	}
	requests = normalized(requests, total)
	m := &Model{large: newLargeTables(requests), premium: 1 << premiumBits}
	if average > 0 {
		scarcity := min(mostScarcity, float64(total)/float64(average))
		m.price = int64(min(1, max(0, scarcity-1)) * (1 << premiumBits / priceDivisor))
		m.premium += int64((scarcity - 1) * (1 << premiumBits / scarcityDivisor))
	}
	m.fillUsable(requests)
	var cpu, memory, devices int64
	for _, r := range requests {
		cpu += r.Weight * r.MilliCPU
		memory += r.Weight * r.MemoryMiB
		devices += r.Weight * r.DeviceMilli
	}
	m.devicesPerCPU, m.devicesPerMiB = ratio(devices, cpu), ratio(devices, memory)
	return m
}

func normalized(requests []Request, total int64) []Request {
	var out []Request
	for _, r := range requests {
		r.Weight = int64(float64(r.Weight) / float64(total) * (1 << weightBits))
		if r.Weight > 0 {
			out = append(out, r)
		}
	}
	return out
}

func ratio(devices, other int64) int64 {
	if other == 0 {
		return 0
	}
	// Past this, the other resource cannot be what runs out.
	const ceiling = 1 << 30
	return max(1, int64(min(ceiling, float64(devices)/float64(other)*(leanness*(1<<ratioBits)))))
}

// fillUsable finds how much of a device with each remainder can be expected to
// be used, if a number of requests arrive and each is taken only where that helps.
func (m *Model) fillUsable(requests []Request) {
	var weightOf [fleet.Whole + 1]int64
	var sizes []int64
	var total int64
	for _, r := range requests {
		size := min(r.DeviceMilli, fleet.Whole)
		if weightOf[size] == 0 {
			sizes = append(sizes, size)
		}
		weightOf[size] += r.Weight
		total += r.Weight
	}
	if total == 0 {
		for free := range m.usable {
			m.usable[free] = int32(free)
		}
		return
	}
	const precision = 1 << 10
	var expected, sum [fleet.Whole + 1]int64
	for chances := 1; chances <= mostChances; chances++ {
		// Going downward reads only the previous round's values.
		for free := int64(fleet.Whole); free > 0; free-- {
			var gain int64
			for _, size := range sizes {
				if size <= free {
					gain += weightOf[size] * max(0, size*precision+expected[free-size]-expected[free])
				}
			}
			expected[free] += gain / total
			if chances >= fewestChances {
				sum[free] += expected[free]
			}
		}
	}
	for free, value := range sum {
		m.usable[free] = int32(value / (precision * (mostChances - fewestChances + 1)))
	}
}

// Usable returns how much of a device with this much free is likely to be used.
func (m *Model) Usable(freeMilli int64) int64 { return int64(m.usable[freeMilli]) }

// Worth values a pool: the devices that its CPUs and memory can still put to
// work, plus the room that it keeps for requests of several devices.
func (m *Model) Worth(p Pool) int64 {
	usable := p.Usable
	if m.devicesPerCPU > 0 {
		usable = min(usable, p.MilliCPU*m.devicesPerCPU>>ratioBits)
	}
	if m.devicesPerMiB > 0 {
		usable = min(usable, p.MemoryMiB*m.devicesPerMiB>>ratioBits)
	}
	worth := usable * usableWeight << fractionBits
	if p.Whole > 1 {
		worth += m.large.worth(p)
	}
	return (worth*m.premium + (p.Usable*usableWeight<<fractionBits)*m.price) >> premiumBits
}
