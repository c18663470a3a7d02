package queue

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// On a large fleet, a gang that must lie in one domain is searched for in a few
// scopes of about nodesPerScope nodes, and not everywhere.
const nodesPerScope, mostScopes = 128, 4

// A domain is the nodes that share a topology label, with what room for a gang would cost there by their totals.
type domain struct {
	nodes []string
	// room counts the members that fit now, and roomIfEmpty those that ever could.
	room, roomIfEmpty int
	// prospects are its nodes that have members, cheapest first.
	prospects []prospect
	cost
}

// A scope is some nodes to search. Without names it is all that the class may use.
type scope struct {
	nodes     []string
	prospects []prospect
}

// requiredLevel returns a topology label that all of a class's members must share, or nothing.
func (c *class) requiredLevel() (level string) {
	rules := c.workload.Within
	if len(c.workload.Groups) == 1 {
		rules = slices.Concat(rules, c.workload.Groups[0].Within)
	}
	for _, within := range rules {
		if within.Required {
			level = within.TopologyKey
		}
	}
	return level
}

// scopes returns where to search for an earmark, most promising first.
func (f *finder) scopes(c *class, nodes []*fleet.NodeState, prospects []prospect) (all []scope) {
	level := c.requiredLevel()
	if level == "" || len(nodes) <= nodesPerScope {
		return []scope{{c.nodes, prospects}}
	}
	for _, d := range f.domains(c, level, nodes, prospects) {
		if len(all) == 0 || len(all[len(all)-1].nodes)+len(d.nodes) > nodesPerScope {
			all = append(all, scope{})
		}
		last := &all[len(all)-1]
		last.nodes, last.prospects = append(last.nodes, d.nodes...), append(last.prospects, d.prospects...)
	}
	all = all[:min(len(all), mostScopes)]
	for _, s := range all {
		slices.SortStableFunc(s.prospects, func(a, b prospect) int { return a.compare(b.cost) })
	}
	return all
}

// domains returns those that could hold a class's largest group, cheapest first.
func (f *finder) domains(c *class, level string, nodes []*fleet.NodeState, prospects []prospect) (all []*domain) {
	g := new(slices.MaxFunc(c.smallest.Groups, func(a, b fleet.Group) int { return cmp.Compare(a.Count, b.Count) }))
	byLabel := map[string]*domain{}
	for _, n := range nodes {
		label := n.Labels[level]
		if byLabel[label] == nil {
			byLabel[label] = &domain{}
			all = append(all, byLabel[label])
		}
		d := byLabel[label]
		if _, listed := slices.BinarySearch(c.nodes, n.Name); listed || len(c.nodes) == 0 {
			d.nodes = append(d.nodes, n.Name)
		}
		// A node with another waiter's earmark is not counted on.
		if n.Unearmarked == nil {
			d.room, d.roomIfEmpty = d.room+c.room(g, n), d.roomIfEmpty+c.roomIfEmpty(g, n)
		}
	}
	for _, p := range prospects {
		d := byLabel[p.node.Labels[level]]
		d.prospects = append(d.prospects, p)
	}
	all = slices.DeleteFunc(all, func(d *domain) bool { return d.roomIfEmpty < g.Count || len(d.prospects) == 0 })
	for _, d := range all {
		d.start = f.now
		for i := range max(0, g.Count-d.room) {
			d.cost = d.plus(d.prospects[i%len(d.prospects)].cost)
		}
	}
	slices.SortStableFunc(all, func(a, b *domain) int { return a.compare(b.cost) })
	return all
}
