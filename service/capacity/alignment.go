package capacity

import (
	"iter"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Alignments lists what a pinned member can reach, strongest first.
var Alignments = []fleet.Alignment{fleet.AlignSingleNUMANode, fleet.AlignSingleSocket, fleet.AlignRestricted, fleet.AlignNone}

// WeakestAlignment returns the weakest of Alignments among the members that are
// tied to NUMA nodes. It is empty where none is.
func WeakestAlignment(members ...*fleet.Member) fleet.Alignment {
	var weakest fleet.Alignment
	for _, m := range members {
		switch {
		case len(m.NUMA) == 0:
		case len(m.NUMA) == 1 && !m.Reached.Strict():
			// Only its devices lie on that NUMA node. Its CPUs and memory are not pinned.
		case !m.Reached.Strict():
			return fleet.AlignNone
		case slices.Index(Alignments, m.Reached) > slices.Index(Alignments, weakest):
			weakest = m.Reached
		}
	}
	return weakest
}

// AlignmentCount counts reservations by their WeakestAlignment.
type AlignmentCount struct {
	Reached          map[fleet.Alignment]int
	Pinned, Unpinned int
}

// Aligned returns how many pinned reservations reach a strict alignment.
func (c AlignmentCount) Aligned() int { return c.Pinned - c.Reached[fleet.AlignNone] }

// CountAlignment counts how well some reservations are aligned.
func CountAlignment(reservations iter.Seq[*fleet.Reservation]) AlignmentCount {
	count := AlignmentCount{Reached: map[fleet.Alignment]int{}}
	for r := range reservations {
		if reached := WeakestAlignment(r.Members...); reached == "" {
			count.Unpinned++
		} else {
			count.Pinned++
			count.Reached[reached]++
		}
	}
	return count
}
