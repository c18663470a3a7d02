package queue

import (
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Nodes returns the names of the earmark's nodes, in order.
func (e *Earmark) Nodes() []string { return slices.Sorted(maps.Keys(e.nodes)) }

// Holders returns the members of a node that have the very CPUs, devices or host ports which are planned there.
func (e *Earmark) Holders(n *fleet.NodeState) []*fleet.Member { return overlapping(n, e.nodes[n.Name]) }
