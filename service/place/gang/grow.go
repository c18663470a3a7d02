package gang

import (
	"sort"
)

// grow starts from counts that are placed, and gives each group in turn as many
// members as fit, up to its limit. If the steps run out, it keeps the best so far.
func (s *Solver) grow(limits []int) {
	best := s.setAside()
	s.survey()
	for i, g := range s.groups {
		if sizes := s.largerSizes(g, limits[i]); len(sizes) > 0 {
			best = s.growGroup(g, sizes, best, s.Budget.Available()/(len(s.groups)-i))
		}
	}
	s.restore(best)
}

// largerSizes lists the counts that a group might grow to, ascending: whole
// slices, or its limit. It leaves out those that arithmetic or the quota rules out.
func (s *Solver) largerSizes(g *groupState, limit int) (sizes []int) {
	want, step, most := g.want, g.step(), s.mostFor(g)
	for size := want/step*step + step; size < limit+step && min(size, limit) <= most && want < limit; size += step {
		sizes = append(sizes, min(size, limit))
	}
	possible := sort.Search(len(sizes), func(i int) bool {
		g.want = sizes[i]
		return s.OverLimit(s.wanted()) != nil || !s.mayFit(s.open)
	})
	g.want = want
	return sizes[:possible]
}

// growGroup returns the members of the gang with one group at the largest size that it finds in so many steps.
func (s *Solver) growGroup(g *groupState, sizes []int, best []placement, steps int) []placement {
	// The first low sizes are known to fit, and those beyond high are known not to.
	low, high := 0, len(sizes)
	// The count of room is usually exact, so the largest size is the likeliest.
	size, next := g.want, high
	if !s.hasDomains() {
		// Adding to what is placed is cheap, and rearranging seldom makes room for more.
		s.restore(best)
		low = s.fillSome(g, s.Scope, g.ranks[size:sizes[high-1]])
		members := s.members()
		low = sort.Search(low, func(i int) bool { return s.HoldsOverLimit(members[:len(best)+i+1]) != nil })
		s.undoTo(len(best) + low)
		size += low
		best = s.setAside()
		next, steps = low+1, min(steps, rearrangeSteps)
	}
	defer s.Budget.Cap(steps)()
	for ; low < high && !s.stopped(); next = (low + high + 1) / 2 {
		g.want = sizes[next-1]
		if s.try(min(s.firstEffort(), s.maxEffort)) {
			low, size = next, g.want
			best = s.setAside()
		} else {
			high = next - 1
		}
	}
	g.want = size
	return best
}
