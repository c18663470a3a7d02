package capacity

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// A moveSet is some members whose leaving would make room on their node.
type moveSet struct {
	node    string
	members []*fleet.Member
	// size is the sum of the members' shares of the node.
	size float64
}

// compare puts the fewest moves first, and then the smallest, which find a new place most easily.
func (s moveSet) compare(other moveSet) int {
	return cmp.Or(len(s.members)-len(other.members), cmp.Compare(s.size, other.size), strings.Compare(s.node, other.node))
}

// A candidate is a node on which moves might make room for a member of some group.
type candidate struct {
	node     *fleet.NodeState
	coverage float64
	// best is nil until the node has been searched.
	best *moveSet
}

type candidateKey struct {
	node  *fleet.NodeState
	group *fleet.Group
}

// mayMove leaves alone holds and pods that are ending: both are about to change anyway.
func mayMove(m *fleet.Member) bool { return !m.Workload.Unmovable && !m.Held && !m.Terminating }

// movable never has ordinary work move for reclaimable work.
func (p *planner) movable(m *fleet.Member) bool {
	return mayMove(m) && (m.Shape().Reclaimable || !p.Workload.Reclaimable()) && !p.fixed[m] && !slices.Contains(p.displaced, m)
}

// fix keeps a member where it is for the rest of the search.
func (p *planner) fix(m *fleet.Member) {
	p.fixed[m] = true
	maps.DeleteFunc(p.candidates, func(key candidateKey, _ *candidate) bool { return key.node.Name == m.Node })
}

// candidatesAmong returns the candidates among some nodes, the roomiest first.
func (p *planner) candidatesAmong(nodes []string, g *fleet.Group) []*candidate {
	if !p.spend(len(nodes)) {
		return nil
	}
	var candidates []*candidate
	for _, name := range nodes {
		n := p.fork.Node(name)
		c, known := p.candidates[candidateKey{n, g}]
		if !known {
			if place.Eligible(&g.NodeRules, n.Node) && !tooSmall(n.Node, g.Shape) && slices.ContainsFunc(n.Members, p.movable) {
				c = &candidate{node: n, coverage: coverage(n, g.Shape)}
			}
			p.candidates[candidateKey{n, g}] = c
		}
		if c != nil {
			candidates = append(candidates, c)
		}
	}
	slices.SortStableFunc(candidates, func(a, b *candidate) int { return cmp.Compare(b.coverage, a.coverage) })
	return candidates
}

// cheapestMoveSets returns the best way to make room for a member on each candidate that has one, cheapest first.
func (p *planner) cheapestMoveSets(candidates []*candidate, newcomer *fleet.Member) []moveSet {
	var sets []moveSet
	for _, c := range candidates {
		if c.best == nil && p.spend(len(c.node.Members)*nodesPerStep) {
			c.best = new(p.bestMoveSet(c.node, newcomer))
		}
		if c.best != nil && len(c.best.members) > 0 {
			sets = append(sets, *c.best)
		}
	}
	slices.SortFunc(sets, moveSet.compare)
	return sets
}

// bestMoveSet takes members off a node in several orders, for each place where
// the newcomer could lie. Its result has no members where nothing makes room.
func (p *planner) bestMoveSet(n *fleet.NodeState, newcomer *fleet.Member) (best moveSet) {
	shape := newcomer.Shape()
	var repelled, others []*fleet.Member
	for _, m := range n.Members {
		switch {
		case !p.movable(m), !isPlaceholder(newcomer) && isNoEasier(m, newcomer):
		case p.repels(m, newcomer) || p.repels(newcomer, m):
			repelled = append(repelled, m)
		default:
			others = append(others, m)
		}
	}
	// A node's members are in no order, and the plan must not depend on that.
	byName := func(a, b *fleet.Member) int {
		return cmp.Or(a.Owner.Compare(b.Owner), a.Group-b.Group, a.Index-b.Index)
	}
	slices.SortFunc(repelled, byName)
	slices.SortFunc(others, byName)
	start := fit.Evict(n, repelled...)
	if !fits(fit.Evict(start, others...), shape) {
		return moveSet{}
	}
	r, _ := newRequest(fit.Summarize(start), shape)
	for _, cells := range r.places() {
		for _, order := range r.removalOrders(cells, others) {
			set := moveSet{node: n.Name, members: slices.Concat(repelled, fewestInOrder(start, shape, order))}
			for _, m := range set.members {
				set.size += shareOf(n, m)
			}
			if best.node == "" || set.compare(best) < 0 {
				best = set
			}
		}
	}
	return best
}

// isNoEasier reports whether a member needs all that another needs, under the
// same node rules, so that displacing it for the other would gain nothing.
func isNoEasier(m, other *fleet.Member) bool {
	needsMore := func(a fleet.Amount) bool { return a.Value > m.Shape().Peak.Get(a.Resource) }
	return !slices.ContainsFunc(other.Shape().Peak, needsMore) && m.Spec().NodeRules.Key() == other.Spec().NodeRules.Key() &&
		len(bindingKeys(other.Workload, other.Spec())) == 0
}

// repels reports whether one member's required anti-affinity selects another.
func (p *planner) repels(m, other *fleet.Member) bool {
	namespace := other.Workload.Namespace
	return slices.ContainsFunc(m.Spec().PodRules.AntiAffinity, func(term fleet.PodTerm) bool {
		labels, _ := p.fork.Namespace(namespace)
		return term.Selector.Matches(other.Spec().Labels) && (slices.Contains(term.Namespaces, namespace) || term.NamespaceSelector.Matches(labels))
	})
}

// removalOrders returns orders in which to take members off the node, to make
// room in some cells. Each starts with the members that may use those cells.
func (r request) removalOrders(cells fleet.CellMask, members []*fleet.Member) [][]*fleet.Member {
	var inside, outside []*fleet.Member
	for _, m := range members {
		if r.Machine == nil || len(m.NUMA) == 0 || r.Machine.CellsOf(m.NUMA)&cells != 0 {
			inside = append(inside, m)
		} else {
			outside = append(outside, m)
		}
	}
	relief := r.relief(cells)
	sortedBy := func(key func(*fleet.Member) float64) []*fleet.Member {
		sorted := slices.SortedStableFunc(slices.Values(inside), func(a, b *fleet.Member) int {
			return cmp.Or(cmp.Compare(key(a), key(b)), cmp.Compare(shareOf(r.NodeState, a), shareOf(r.NodeState, b)))
		})
		return append(sorted, outside...)
	}
	// Taking the most helpful first gives few moves, and taking the smallest first gives easy ones.
	orders := [][]*fleet.Member{
		sortedBy(func(m *fleet.Member) float64 { return -relief(m) }),
		sortedBy(func(*fleet.Member) float64 { return 0 }),
	}
	// Amounts do not show a device that is in shares, so each such device also gets a turn at being emptied.
	var shared []fleet.DeviceRef
	for _, m := range inside {
		for _, grant := range m.Devices {
			if grant.Milli < fleet.Whole && r.shape.Peak.Get(grant.Resource) > 0 && !slices.Contains(shared, grant.DeviceRef) {
				shared = append(shared, grant.DeviceRef)
			}
		}
	}
	for _, device := range shared {
		orders = append(orders, sortedBy(func(m *fleet.Member) float64 {
			if slices.ContainsFunc(m.Devices, func(g fleet.DeviceGrant) bool { return g.DeviceRef == device }) {
				return -float64(len(r.need)) - relief(m)
			}
			return -relief(m)
		}))
	}
	return orders
}

// relief returns a measure of how much a member would give back of what some
// cells lack. Each resource adds at most one to it.
func (r request) relief(cells fleet.CellMask) func(*fleet.Member) float64 {
	var lacking fleet.Resources
	for column, need := range r.need {
		if lack := need - r.Available(cells, r.shape, column).Free; lack > 0 {
			lacking = append(lacking, fleet.Amount{Resource: r.Supply.Totals[column].Resource, Value: lack})
		}
	}
	return func(m *fleet.Member) (relief float64) {
		for _, lack := range lacking {
			relief += min(1, float64(m.Shape().Peak.Get(lack.Resource))/float64(lack.Value))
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

// fewestInOrder takes members off a node in order until the shape fits, puts
// back each one that was not needed, and returns the rest.
func fewestInOrder(n *fleet.NodeState, s *fleet.Shape, order []*fleet.Member) []*fleet.Member {
	taken := 0
	for cleared := n; taken < len(order) && !fits(cleared, s); taken++ {
		cleared = fit.Evict(cleared, order[taken])
	}
	members := order[:taken]
	for i := taken - 2; i >= 0; i-- {
		if fewer := slices.Concat(members[:i], members[i+1:]); fits(fit.Evict(n, fewer...), s) {
			members = fewer
		}
	}
	return members
}
