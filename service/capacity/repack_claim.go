package capacity

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

const (
	// domainsCompared is how many of the roomiest domains are tried for a cheaper claim than the first.
	domainsCompared = 16
	// nodesCompared is how many of the roomiest nodes are searched at a time for one member's claim.
	nodesCompared = 256
)

// placeholderOwner has no namespace, so it is no reservation's key.
var placeholderOwner = fleet.Key{Name: "placeholder"}

func isPlaceholder(m *fleet.Member) bool { return m.Owner == placeholderOwner }

// claimCopy adds placeholders for one more copy of the workload, and reports whether it could.
func (p *planner) claimCopy() bool {
	w := p.Workload
	if members := p.solve(w, placeholderOwner, p.allNodes); len(members) > 0 {
		for _, m := range members {
			p.fixed[m] = true
			p.add(m)
		}
		return true
	}
	groups := claimOrder(w)
	return p.claimInBestDomain(p.allNodes, sharedKeys(w.Within, w.Groups), &w.Groups[groups[0]], func(nodes []string) bool {
		return !slices.ContainsFunc(groups, func(group int) bool { return !p.claimGroup(group, nodes) })
	})
}

// claimOrder puts the groups that follow others by affinity last, and otherwise the largest members first.
func claimOrder(w *fleet.Workload) []int {
	var groups []int
	for group := range w.Groups {
		groups = append(groups, group)
	}
	slices.SortStableFunc(groups, func(i, j int) int {
		a, b := &w.Groups[i], &w.Groups[j]
		order := len(a.PodRules.Affinity) - len(b.PodRules.Affinity)
		for _, amount := range SortedAmounts(a.Shape.Peak.Max(b.Shape.Peak)) {
			order = cmp.Or(order, cmp.Compare(b.Shape.Peak.Get(amount.Resource), a.Shape.Peak.Get(amount.Resource)))
		}
		return order
	})
	return groups
}

// sharedKeys returns the labels whose value all members of some groups must
// share: by a required within, or by a required affinity that selects them all.
func sharedKeys(within []fleet.Within, groups []fleet.Group) []string {
	keys := requiredKeys(within)
	for _, term := range groups[0].PodRules.Affinity {
		if !slices.ContainsFunc(groups, func(g fleet.Group) bool { return !term.Selector.Matches(g.Labels) }) {
			keys = append(keys, term.TopologyKey)
		}
	}
	return keys
}

func (p *planner) claimGroup(group int, nodes []string) bool {
	g := &p.Workload.Groups[group]
	placeholder := &fleet.Member{Owner: placeholderOwner, Workload: p.Workload, Group: group}
	size, sliceKeys := g.Least(), []string(nil)
	if size == 0 {
		return true
	}
	if g.Slices.Size > 0 {
		size, sliceKeys = g.Slices.Size, []string{g.Slices.TopologyKey}
	}
	return p.claimInBestDomain(nodes, sharedKeys(g.Within, p.Workload.Groups[group:group+1]), g, func(nodes []string) bool {
		for left := g.Least(); left > 0; left -= size {
			claimSlice := func(nodes []string) bool {
				for range min(size, left) {
					if p.claimMember(placeholder, nodes) == nil {
						return false
					}
				}
				return true
			}
			if !p.claimInBestDomain(nodes, sliceKeys, g, claimSlice) {
				return false
			}
		}
		return true
	})
}

// claimInBestDomain divides some nodes by their values of some labels, and makes
// a claim in the domain where that displaces the fewest members.
func (p *planner) claimInBestDomain(nodes, keys []string, g *fleet.Group, claim func(nodes []string) bool) bool {
	if len(keys) == 0 {
		return claim(nodes)
	}
	start, bound := p.checkpoint(), p.bound
	var best []string
	for i, domain := range p.domains(nodes, keys, g) {
		if best != nil && (i >= domainsCompared || p.bound < start.displaced) {
			break
		}
		if claim(domain) {
			best, p.bound = domain, len(p.displaced)-1
		}
		p.rollBack(start)
	}
	p.bound = bound
	return best != nil && claim(best)
}

// domains divides some nodes by their values of some labels. Those with the most room for a group come first.
func (p *planner) domains(nodes, keys []string, g *fleet.Group) [][]string {
	if !p.spend(len(nodes)) {
		return nil
	}
	members, room := map[string][]string{}, map[string]float64{}
	for _, name := range nodes {
		n := p.fork.Node(name)
		domain, labelled := domainOf(n, keys)
		if !labelled {
			continue
		}
		members[domain] = append(members[domain], name)
		if place.Eligible(&g.NodeRules, n.Node) {
			room[domain] += coverage(n, g.Shape)
		}
	}
	var domains [][]string
	for _, domain := range slices.SortedFunc(maps.Keys(room), func(a, b string) int { return cmp.Or(cmp.Compare(room[b], room[a]), strings.Compare(a, b)) }) {
		domains = append(domains, members[domain])
	}
	return domains
}

// domainOf joins a node's values of some labels, if it has them all.
func domainOf(n *fleet.NodeState, keys []string) (domain string, labelled bool) {
	var values fleet.Identity
	for _, key := range keys {
		value, ok := n.Labels[key]
		if !ok {
			return "", false
		}
		values.Text(value)
	}
	return string(values), true
}

// claimMember puts a member on one of some nodes, displacing as few others as it
// can, and returns it as it is there. It returns nil, with nothing changed, if it cannot.
func (p *planner) claimMember(m *fleet.Member, nodes []string) *fleet.Member {
	if placed := p.placeOne(m, nodes); placed != nil {
		return placed
	}
	start := p.checkpoint()
	for batch := range slices.Chunk(p.candidatesAmong(nodes, m.Spec()), nodesCompared) {
		for _, set := range p.cheapestMoveSets(batch, m) {
			if len(p.displaced)+len(set.members) > p.bound {
				p.overLimit = p.overLimit || p.bound == p.maxMoves
				break
			}
			for _, leaving := range set.members {
				p.remove(leaving)
			}
			p.displaced = append(p.displaced, set.members...)
			if placed := p.placeOne(m, []string{set.node}); placed != nil {
				return placed
			}
			p.rollBack(start)
		}
	}
	return nil
}

// coverage returns how many members a node's free totals would hold, fractions included.
func coverage(n *fleet.NodeState, s *fleet.Shape) float64 {
	least := float64(mostSlots)
	for _, need := range s.Peak {
		if n.Counts(need.Resource) {
			least = min(least, float64(n.Free(need.Resource))/float64(need.Value))
		}
	}
	return least
}
