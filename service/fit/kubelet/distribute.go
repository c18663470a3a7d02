package kubelet

import (
	"math"
	"slices"
)

// spread is one way to split a request: an equal share on each of some NUMA
// nodes, and what is over dealt round among the receivers. Both list positions in
// the ranking of NUMA nodes.
type spread struct {
	nodes, receivers []int
	// imbalance is the standard deviation of the CPUs left free on each NUMA node.
	imbalance float64
}

// spreader searches for the most even spread of a request.
type spreader struct {
	free []int
	// unit is how many CPUs stay together: a core with full-pcpus-only, otherwise one.
	need, unit int
	budget     *budget
	// endless is set where the kubelet would deal CPUs round for ever.
	endless bool
}

// distribute splits the request evenly over as few NUMA nodes as allow it, and
// packs if none do. It leaves CPUs needed where the kubelet fails or hangs.
func (k *picker) distribute(b *budget) {
	s := spreader{need: k.need, unit: 1, budget: b}
	if k.p.CPUOptions.FullCores {
		s.unit = threadsPerCore(k.m)
	}
	nodes := k.numaNodes(nil)
	for _, node := range nodes {
		s.free = append(s.free, node.free)
	}
	units := s.need / s.unit
	unitsPerNode := ceilDiv(ceilDiv(len(k.m.CPUs), s.unit), len(k.p.View.NUMA))
	for width := ceilDiv(units, unitsPerNode); s.need%s.unit == 0 && width <= min(units, len(nodes)); width++ {
		best := s.bestOver(width)
		if s.endless || b.spent() {
			return
		}
		if best.nodes != nil {
			k.takeSpread(&s, best, nodes)
			return
		}
	}
	k.pack()
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (s *spreader) share(width int) int { return s.need / width / s.unit * s.unit }

func (k *picker) takeSpread(s *spreader, best spread, nodes []domain) {
	takeOn := func(node, count int) bool {
		part := picker{m: k.m, p: k.p, free: k.free.Intersection(nodes[node].CPUs), need: count}
		if part.free.Len() < count {
			return false
		}
		part.pack()
		k.take(part.got)
		return true
	}
	share := s.share(len(best.nodes))
	for _, node := range best.nodes {
		takeOn(node, share)
	}
	s.deal(s.need-share*len(best.nodes), best.receivers, func(node int) bool { return takeOn(node, s.unit) })
}

// deal hands out CPUs a unit at a time to each receiver in turn. It reports
// whether they took all.
func (s *spreader) deal(over int, receivers []int, give func(node int) bool) bool {
	for over > 0 {
		before := over
		for _, node := range receivers {
			if over > 0 && give(node) {
				over -= s.unit
			}
		}
		if over == before {
			return false
		}
	}
	return true
}

func (s *spreader) bestOver(width int) spread {
	best, share := spread{imbalance: math.Inf(1)}, s.share(width)
	all, left := make([]int, len(s.free)), make([]int, len(s.free))
	for i := range all {
		all[i] = i
	}
	combinations(all, width, nil, func(nodes []int) bool {
		if best.imbalance == 0 || s.endless || !s.budget.spend(len(s.free)) {
			return false
		}
		copy(left, s.free)
		units := 0
		for _, node := range nodes {
			units += left[node] / s.unit
			left[node] -= share
			if left[node] < 0 {
				return true
			}
		}
		if units*s.unit >= s.need {
			if next := s.bestReceivers(nodes, left, s.need-share*width); next.imbalance < best.imbalance {
				best = next
			}
		}
		return true
	})
	return best
}

// bestReceivers finds who should take the CPUs that are over after equal shares.
func (s *spreader) bestReceivers(nodes, left []int, over int) spread {
	if over == 0 {
		return spread{nodes: nodes, imbalance: deviation(left)}
	}
	best, after := spread{nodes: nodes, imbalance: math.Inf(1)}, make([]int, len(left))
	able := slices.DeleteFunc(slices.Clone(nodes), func(node int) bool { return left[node] < s.unit })
	give := func(node int) bool {
		if after[node] < s.unit {
			return false
		}
		after[node] -= s.unit
		return true
	}
	for count := len(able); count > 0; count-- {
		combinations(able, count, nil, func(receivers []int) bool {
			room := 0
			for _, node := range receivers {
				room += left[node]
			}
			if room >= over {
				copy(after, left)
				s.endless = s.endless || !s.deal(over, receivers, give)
				if imbalance := deviation(after); imbalance < best.imbalance {
					best.receivers, best.imbalance = receivers, imbalance
				}
			}
			return s.budget.spend(len(left))
		})
	}
	return best
}

// deviation rounds to thousandths where the kubelet does, which decides ties.
func deviation(counts []int) float64 {
	round := func(x float64) float64 { return math.Round(x*1000) / 1000 }
	total := 0
	for _, count := range counts {
		total += count
	}
	mean, squares := round(float64(total)/float64(len(counts))), 0.0
	for _, count := range counts {
		squares += (float64(count) - mean) * (float64(count) - mean)
	}
	return round(math.Sqrt(squares / float64(len(counts))))
}

// combinations visits each way to extend chosen to size items, in order, until
// visit returns false.
//
// The lists share storage exactly as the kubelet's do: room doubles when it
// runs out, and otherwise the next list overwrites the tail of the last. The
// kubelet keeps its best list without copying it, so from four NUMA nodes up it
// can allocate on a later combination than the one that it chose.
func combinations(items []int, size int, chosen []int, visit func([]int) bool) bool {
	if len(chosen) == size {
		return visit(chosen)
	}
	for i := range len(items) - (size - len(chosen)) + 1 {
		next := chosen
		if len(next) == cap(next) {
			next = append(make([]int, 0, max(1, 2*len(chosen))), chosen...)
		}
		if !combinations(items[i+1:], size, append(next, items[i]), visit) {
			return false
		}
	}
	return true
}
