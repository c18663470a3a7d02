package gang

import (
	"context"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// Least returns each group's minCount.
func (p *Problem) Least() []int {
	groups := p.Template.Workload.Groups
	counts := make([]int, len(groups))
	for i := range groups {
		counts[i] = groups[i].Least()
	}
	return counts
}

// Probe places each group's minCount with little effort, for a caller that asks
// about many states of the fleet. It leaves the index as it was.
func Probe(ctx context.Context, x *index.Index, p Problem) (placed []*fleet.Member, fits, gaveUp bool) {
	s := New(ctx, x, p)
	members := 0
	for _, g := range s.groups {
		g.want = g.least
		members += g.want
	}
	if members > 1 && s.spend(1+len(x.Listed(p.Scope))/nodesPerStep) {
		// Counting is cheaper than placing members until one fails.
		s.survey()
		if slices.ContainsFunc(s.order, func(g *groupState) bool { return s.mostFor(g) < g.want }) {
			return nil, false, false
		}
	}
	fits = s.try(s.firstEffort())
	return s.Take(), fits, !fits && s.gaveUp
}

// GroupOutline is a group's position in its workload, with the labels of the domains that all its members must share.
type GroupOutline struct {
	Group int
	Keys  []string
}

// Outline returns the labels of the domains that a whole gang must share, by its
// own rules or its affinities, and its groups in the order in which to place them.
func Outline(x *index.Index, p Problem) (keys []string, groups []GroupOutline) {
	keysOf := func(constraints []*constraint) (keys []string) {
		for _, c := range requiredOf(constraints) {
			keys = append(keys, c.key)
		}
		return keys
	}
	s := New(context.Background(), x, p)
	for _, g := range s.order {
		groups = append(groups, GroupOutline{g.group, keysOf(g.constraints)})
	}
	return keysOf(s.constraints), groups
}
