package capacity

import (
	"maps"
	"slices"
	"strconv"

	"github.com/topoplace/topoplace/service/fleet"
)

// The breakdowns that are not a node label.
const (
	ByNode   = "node"
	BySocket = "socket"
)

// The names of the rows that are no one domain. No label value can be spelt so.
const (
	NoDomain       = "(none)"
	SeveralDomains = "(several)"
)

// DomainOf returns the value of a node's label, or NoDomain.
func DomainOf(labels map[string]string, key string) string {
	if value, ok := labels[key]; ok {
		return value
	}
	return NoDomain
}

// Domain is the count in one node, socket or domain of a label.
type Domain struct {
	Name string
	Slots
}

// By breaks the count down by node, by socket or by a node label. The rows' Now
// add up to InFleet, except that the quota caps each. A socket is named "node/0", and "node/any" has what
// belongs to no single socket.
func (c *Count) By(key string) []Domain {
	domainOf := func(n *fleet.NodeState) string {
		if key == ByNode || key == BySocket {
			return n.Name
		}
		return DomainOf(n.Labels, key)
	}
	var rows []Domain
	inside := map[string]int{}
	for _, nodes := range c.spanning {
		name := domainOf(nodes[0])
		if slices.ContainsFunc(nodes, func(n *fleet.NodeState) bool { return domainOf(n) != name }) {
			name = SeveralDomains
		}
		inside[name]++
	}
	if key == BySocket {
		rows = c.socketRows()
	} else {
		rows = c.domainRows(domainOf, inside)
	}
	if several := inside[SeveralDomains]; several > 0 {
		rows = append(rows, Domain{SeveralDomains, Slots{Now: several}})
	}
	for i := range rows {
		rows[i].Slots = rows[i].atMost(c.allowed)
	}
	return rows
}

func (c *Count) socketRows() []Domain {
	var rows []Domain
	for _, n := range c.Nodes {
		for i, slots := range n.Sockets {
			rows = append(rows, Domain{n.Node.Name + "/" + strconv.Itoa(n.Node.Machine.Sockets[i].ID), slots})
		}
		if rest := n.AcrossSockets(); rest.Now > 0 || rest.ByTotals > 0 || len(n.Sockets) == 0 {
			rows = append(rows, Domain{n.Node.Name + "/any", rest})
		}
	}
	return rows
}

func (c *Count) domainRows(domainOf func(*fleet.NodeState) string, spanning map[string]int) []Domain {
	nodes, sums := map[string][]*fleet.NodeState{}, map[string]Slots{}
	for _, n := range c.Nodes {
		name := domainOf(n.Node)
		sum := sums[name]
		sum.add(n.Slots)
		nodes[name], sums[name] = append(nodes[name], n.Node), sum
	}
	var rows []Domain
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		row := Domain{name, sums[name]}
		row.add(Slots{Now: spanning[name], ByTotals: spanning[name]})
		if c.workload.Size() > 1 && c.Caveat != SimulationStopped {
			// A gang can draw on the totals of several nodes.
			row.ByTotals = copiesByTotals(c.workload, nodes[name])
		}
		rows = append(rows, row)
	}
	return rows
}
