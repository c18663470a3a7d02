package index

import (
	"unique"

	"github.com/topoplace/topoplace/service/fleet"
)

// A need is a shape in the form that estimates read fastest.
type need struct {
	shape  *fleet.Shape
	spread bool
	// aligns is set where it matters how far the member is spread over the machine.
	aligns, pinned bool
	// plain shapes have nothing but amounts that could keep them out of a NUMA node.
	plain bool
	// The alignment, decoded.
	singleSocket, restricted bool

	milliCPU, memory int64
	cpuAt, memoryAt  int // Positions in the shape's peak.
	others           []otherNeed
	// perUnit turns a shortfall of each resource of the peak into a share of the need.
	perUnit []float64

	// totals is nil where rough keys do not apply.
	totals *freeTotals

	// direct and kubelet are the least that must lie in the member's NUMA
	// nodes, where a node of that kind pins the resource at all.
	direct, kubelet local
}

// otherNeed is a resource other than CPU and ordinary memory.
type otherNeed struct {
	name     unique.Handle[string]
	bit      uint64
	at       int
	extended bool
	lent     bool
	amount   int64
	// whole devices, or a share of one. Both are zero where containers mix the two.
	whole, share int64
	// wholeInOne is the most whole devices that one container needs.
	wholeInOne int64
}

// local is an amount of CPU and memory that lies together.
type local struct {
	milliCPU, memory int64
}

// resourceBit spreads resource names over a word, so that a summary can tell at
// once that it lacks one. Names that collide only cost a look-up.
func resourceBit(name string) uint64 {
	var hash uint
	for i := range len(name) {
		hash = hash*31 + uint(name[i])
	}
	return 1 << (hash % 64)
}

func newNeed(s *fleet.Shape, strategy fleet.Strategy) *need {
	n := &need{
		shape: s, spread: strategy == fleet.StrategySpread, pinned: s.Pinned(),
		singleSocket: s.Alignment == fleet.AlignSingleSocket,
		restricted:   s.Alignment == fleet.AlignRestricted,
		perUnit:      make([]float64, len(s.Peak)),
	}
	wantsDevices := len(s.Claims) > 0
	for at, amount := range s.Peak {
		n.perUnit[at] = worstShortfall / float64(amount.Value)
		switch amount.Resource {
		case fleet.ResourceCPU:
			n.milliCPU, n.cpuAt = amount.Value, at
		case fleet.ResourceMemory:
			n.memory, n.memoryAt = amount.Value, at
		default:
			other := newOtherNeed(s, amount, at)
			n.others = append(n.others, other)
			wantsDevices = wantsDevices || other.extended
		}
	}
	n.aligns = s.Alignment != fleet.AlignNone && (n.pinned || wantsDevices)
	n.plain = !s.NamesHardware() && len(s.Containers) == 1
	if len(n.others) == 0 && !n.spread && !s.Reclaimable {
		n.totals = new(newFreeTotals(n.milliCPU, n.memory))
	}
	n.findLocals()
	return n
}

func newOtherNeed(s *fleet.Shape, amount fleet.Amount, at int) otherNeed {
	o := otherNeed{
		name: unique.Make(amount.Resource), bit: resourceBit(amount.Resource), at: at,
		extended: fleet.IsExtended(amount.Resource), lent: fleet.IsReclaimable(amount.Resource), amount: amount.Value,
	}
	askers, sharers := 0, 0
	for i := range s.Containers {
		if milli := s.Containers[i].Requests.Get(amount.Resource); milli > 0 {
			askers++
			o.wholeInOne = max(o.wholeInOne, milli/fleet.Whole)
			if milli%fleet.Whole != 0 {
				sharers++
			}
		}
	}
	switch {
	case sharers == 0:
		o.whole = amount.Value / fleet.Whole
	case askers == 1 && amount.Value < fleet.Whole:
		o.share = amount.Value
	}
	return o
}

func (n *need) findLocals() {
	s := n.shape
	if n.pinned {
		n.direct = local{
			milliCPU: s.PeakOf(func(c *fleet.Container) int64 { return c.Requests.Get(fleet.ResourceCPU) }),
			memory:   s.PeakOf(func(c *fleet.Container) int64 { return c.Requests.Get(fleet.ResourceMemory) }),
		}
	}
	if s.QoS != fleet.Guaranteed {
		return
	}
	// What a kubelet reuses between containers has quirks, so count only on the largest.
	for i := range s.Containers {
		c := &s.Containers[i]
		n.kubelet.milliCPU = max(n.kubelet.milliCPU, int64(s.ExclusiveCPUsOf(c))*fleet.Whole)
		n.kubelet.memory = max(n.kubelet.memory, c.Requests.Get(fleet.ResourceMemory))
	}
}

// shortfall returns what is missing of a resource, as a share of the need.
func (n *need) shortfall(at int, missing int64) int {
	return min(worstShortfall, int(float64(missing)*n.perUnit[at]))
}
