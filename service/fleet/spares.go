package fleet

// A group's spares are members in which no work runs. Each run of the group, which
// is a slice or else the whole group, ends with its spares. Count, Slices.Size and
// Member.Index include them, so that placing and quotas need not know of them:
//
//	count 5, slices of 3, 1 spare:   Index   0 1 2 3 | 4 5 6
//	                                 Rank    0 1 2 s | 3 4 s

// runSize is the length of each run but the last.
func (g *Group) runSize() int {
	if g.Slices.Size > 0 {
		return g.Slices.Size
	}
	return max(1, g.Count)
}

// RunOf numbers the slice that an index lies in. A group without slices is one run.
func (g *Group) RunOf(index int) int { return index / g.runSize() }

// CountFor returns the Count that gives the group so many workers beside their spares.
func (g *Group) CountFor(workers int) int {
	if workers <= 0 {
		return workers
	}
	return g.IndexOf(workers-1) + 1 + g.Spares
}

// Workers returns Count less the spares.
func (g *Group) Workers() int {
	if g.Count == 0 {
		return 0
	}
	return g.Count - (g.RunOf(g.Count-1)+1)*g.Spares
}

// IndexOf returns the Index of the worker of a rank.
func (g *Group) IndexOf(rank int) int {
	if g.Slices.Size == 0 {
		return rank
	}
	return rank + rank/(g.Slices.Size-g.Spares)*g.Spares
}

// firstSpare returns the index of the first spare in the run that an index lies in.
func (g *Group) firstSpare(index int) int {
	return min((g.RunOf(index)+1)*g.runSize(), g.Count) - g.Spares
}

// IsSpare reports whether an index is a spare's.
func (g *Group) IsSpare(index int) bool { return g.Spares > 0 && index >= g.firstSpare(index) }

// Spare reports whether the member only keeps a place for a repair.
func (m *Member) Spare() bool { return m.Spec().IsSpare(m.Index) }

// Rank returns the number by which callers know the member. Workers and spares each count from zero.
func (m *Member) Rank() int {
	g := m.Spec()
	earlierSpares := g.RunOf(m.Index) * g.Spares
	if m.Spare() {
		return earlierSpares + m.Index - g.firstSpare(m.Index)
	}
	return m.Index - earlierSpares
}
