package capacity

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

const (
	// mostNodesCleared bounds the nodes that are searched for one member's room.
	mostNodesCleared = 256
	// mostEvicted bounds the members that are taken off a node in search of it.
	mostEvicted = 64
)

// A moveSet is a set of members whose leaving would make room on their node.
type moveSet struct {
	node    string
	members []*fleet.Member
	// size is the sum of the members' shares of the node.
	size float64
}

type moveSetKey struct {
	node  *fleet.NodeState
	shape *fleet.Shape
}

// cheapestMoveSets lists ways to make room for a member, fewest and smallest moves first.
func (p *planner) cheapestMoveSets(g *fleet.Group, names []string) []moveSet {
	type candidate struct {
		node     *fleet.NodeState
		coverage float64
	}
	var candidates []candidate
	for _, name := range names {
		n := p.fork.Node(name)
		if place.Eligible(&g.NodeRules, n.Node) && !tooSmall(n.Node, g.Shape) && slices.ContainsFunc(n.Members, p.movable) {
			candidates = append(candidates, candidate{n, coverage(n, g.Shape)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.coverage, a.coverage) })
	var all []moveSet
	for searched := 0; len(candidates) > 0 && searched < mostNodesCleared && p.ctx.Err() == nil; candidates = candidates[1:] {
		key := moveSetKey{candidates[0].node, g.Shape}
		if _, known := p.moveSets[key]; !known {
			p.moveSets[key] = p.moveSetsOf(key.node, g.Shape)
		}
		if found := p.moveSets[key]; found != nil {
			all = append(all, found...)
			searched++
		}
	}
	slices.SortStableFunc(all, func(a, b moveSet) int {
		return cmp.Or(len(a.members)-len(b.members), cmp.Compare(a.size, b.size), strings.Compare(a.node, b.node))
	})
	return all
}

// coverage returns how many members a node's free totals would hold, fractions included.
func coverage(n *fleet.NodeState, s *fleet.Shape) float64 {
	least := float64(mostSlots)
	for _, want := range s.Peak {
		least = min(least, float64(n.Free(want.Resource))/float64(want.Value))
	}
	return least
}

// movable leaves alone holds and pods that are ending: both are about to change anyway.
func (p *planner) movable(m *fleet.Member) bool {
	return !m.Workload.Unmovable && !m.Held && !m.Terminating && !p.fixed[m]
}

// moveSetsOf finds up to two moveSets for each place on a node: one from the
// largest members, which is short, and one from the smallest, which are easier to house.
func (p *planner) moveSetsOf(n *fleet.NodeState, s *fleet.Shape) []moveSet {
	r, _ := newRequest(fit.Summarize(n), s)
	var found []moveSet
	for _, cells := range r.places() {
		inTheWay := slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool { return !p.movable(m) || !r.touches(m, cells) })
		relief := r.relief(cells)
		slices.SortFunc(inTheWay, func(a, b *fleet.Member) int {
			return cmp.Or(cmp.Compare(relief(b), relief(a)), cmp.Compare(shareOf(n, a), shareOf(n, b)),
				a.Owner.Compare(b.Owner), a.Group-b.Group, a.Index-b.Index)
		})
		for range 2 {
			c := evict(n, s, inTheWay)
			if c.members != nil && !slices.ContainsFunc(found, c.equal) {
				found = append(found, c)
			}
			helpful := slices.IndexFunc(inTheWay, func(m *fleet.Member) bool { return relief(m) == 0 })
			if helpful < 0 {
				helpful = len(inTheWay)
			}
			slices.Reverse(inTheWay[:helpful])
		}
	}
	return found
}

func (c moveSet) equal(other moveSet) bool {
	return len(c.members) == len(other.members) &&
		!slices.ContainsFunc(c.members, func(m *fleet.Member) bool { return !slices.Contains(other.members, m) })
}

// touches reports whether a member may use any of some cells.
func (r request) touches(m *fleet.Member, cells fleet.CellMask) bool {
	return r.Machine == nil || len(m.NUMA) == 0 || r.Machine.CellsOf(m.NUMA)&cells != 0
}

// relief returns a measure of how much of what some cells lack a member would give back.
func (r request) relief(cells fleet.CellMask) func(*fleet.Member) float64 {
	var lacking fleet.Resources
	for column, need := range r.need {
		if lack := need - r.Available(cells, r.shape, column).Free; lack > 0 {
			lacking = append(lacking, fleet.Amount{Resource: r.Supply.Totals[column].Resource, Value: lack})
		}
	}
	return func(m *fleet.Member) (relief float64) {
		for _, lack := range lacking {
			relief += math.Min(1, float64(m.Shape().Peak.Get(lack.Resource))/float64(lack.Value))
		}
		return relief
	}
}

// shareOf returns a member's largest share of any of its node's resources.
func shareOf(n *fleet.NodeState, m *fleet.Member) (share float64) {
	for _, total := range n.Supply.Totals {
		share = max(share, float64(m.Shape().Peak.Get(total.Resource))/float64(total.Value))
	}
	return share
}

// evict takes members off a node in order until the shape fits, and then puts
// back each one that was not needed. It finds no members where that fails.
func evict(n *fleet.NodeState, s *fleet.Shape, order []*fleet.Member) moveSet {
	c := moveSet{node: n.Name}
	for cleared := n; !fits(cleared, s); {
		if len(c.members) == min(len(order), mostEvicted) {
			return moveSet{}
		}
		c.members = append(c.members, order[len(c.members)])
		cleared = without(cleared, c.members[len(c.members)-1:])
	}
	for i := len(c.members) - 2; i >= 0; i-- {
		if fewer := slices.Concat(c.members[:i], c.members[i+1:]); fits(without(n, fewer), s) {
			c.members = fewer
		}
	}
	for _, m := range c.members {
		c.size += shareOf(n, m)
	}
	// The largest goes first, while there is the most room elsewhere.
	slices.SortStableFunc(c.members, func(a, b *fleet.Member) int { return cmp.Compare(shareOf(n, b), shareOf(n, a)) })
	return c
}
