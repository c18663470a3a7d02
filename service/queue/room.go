package queue

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// A roomCount says how many members of one group there is room for in each domain
// of a level. It never counts too few, so it can only rule a class out.
type roomCount struct {
	group *fleet.Group
	// level is empty for the whole fleet, since no label has that name.
	level    string
	byDomain map[string]int
}

// roomCounts has a count for each required level of each group of a class.
type roomCounts []roomCount

// countRoom sums the room of all nodes.
func (c *class) countRoom(nodes []*fleet.NodeState, room func(*fleet.Group, *fleet.NodeState) int) (counts roomCounts) {
	for i := range c.workload.Groups {
		g, first := &c.workload.Groups[i], len(counts)
		for _, within := range slices.Concat(c.workload.Within, g.Within) {
			if within.Required {
				counts = append(counts, roomCount{g, within.TopologyKey, map[string]int{}})
			}
		}
		if len(counts) == first {
			counts = append(counts, roomCount{g, "", map[string]int{}})
		}
	}
	for _, n := range nodes {
		for _, count := range counts {
			count.add(n, room(count.group, n))
		}
	}
	return counts
}

// verdicts remembers whether the solver admits a shape to a node. Many classes have the same shape.
type verdicts map[verdictKey]bool

type verdictKey struct {
	shape string
	node  *fleet.NodeState
}

// counted is the room that the class's counts give a node. known may be nil.
func (c *class) counted(g *fleet.Group, n *fleet.NodeState, known verdicts) int {
	if n.DrainPhase() == fleet.DrainNear {
		n = n.BeforeDrain() // Some of the class's waiters may end in time.
	}
	room := c.room(g, n)
	if room == 0 || !c.exact {
		return room
	}
	admits, asked := known[verdictKey{g.Shape.Key, n}]
	if !asked {
		_, refusal := fit.Member(n, g.Shape, fit.Preference{})
		admits = refusal == nil
	}
	if known != nil {
		known[verdictKey{g.Shape.Key, n}] = admits
	}
	if !admits {
		return 0
	}
	return room
}

func (r roomCount) add(n *fleet.NodeState, room int) {
	if room != 0 {
		r.byDomain[n.Labels[r.level]] += room
	}
}

// enoughAround reports whether a node's domain has room for the whole group.
func (r roomCount) enoughAround(n *fleet.NodeState) bool {
	return r.byDomain[n.Labels[r.level]] >= r.group.Least()
}

// enough reports whether some domain has room for the whole group, less what is kept from it there.
func (r roomCount) enough(kept map[string]int) bool {
	for domain, room := range r.byDomain {
		if room-kept[domain] >= r.group.Least() {
			return true
		}
	}
	return r.group.Least() == 0
}

func (counts roomCounts) enough() bool {
	return !slices.ContainsFunc(counts, func(r roomCount) bool { return !r.enough(nil) })
}

// enoughBeside reports whether the counts leave a class enough room outside some earmarks.
func (c *class) enoughBeside(m *Mirror, earmarks []*Earmark) bool {
	if !c.counts.enough() {
		return false
	}
	for _, count := range c.counts {
		kept, seen := map[string]int{}, map[string]bool{}
		for _, e := range earmarks {
			for name := range e.nodes {
				n := unearmarked(m.Node(name))
				if n == nil || !count.enoughAround(n) || seen[name] {
					continue
				}
				seen[name] = true
				if room := c.counted(count.group, n, nil); room > 0 {
					kept[n.Labels[count.level]] += room - c.counted(count.group, earmarked(n, earmarks), nil)
				}
			}
		}
		if !count.enough(kept) {
			return false
		}
	}
	return true
}

// follow counts a change to a node, either of whose states may be nil, and notes whether it could help the class.
func (c *class) follow(old, next *fleet.NodeState, freed bool, known verdicts) {
	for _, count := range c.counts {
		var before, after int
		if old != nil {
			before = c.counted(count.group, old, known)
			count.add(old, -before)
		}
		if next != nil {
			after = c.counted(count.group, next, known)
			count.add(next, after)
		}
		if c.retry || !freed || after == 0 || !count.enoughAround(next) {
			continue
		}
		// A node that took one member of the only group, and has room for no second, has gained nothing.
		if before != 1 || after != 1 || len(c.workload.Groups) > 1 || c.isKept(next) {
			c.gained = true
		}
	}
	// There was room by the counts, so the solver refused for something finer.
	if !c.retry && !c.short {
		c.retry = c.hasPodRules() || freed && (old == nil || next == nil || old.Node != next.Node || slices.ContainsFunc(old.Members, repelsOthers))
	}
}

func (c *class) isKept(n *fleet.NodeState) bool {
	return slices.ContainsFunc(c.blockedBy, func(e *Earmark) bool { return e.nodes[n.Name] != nil })
}

func repelsOthers(m *fleet.Member) bool { return len(m.Spec().PodRules.AntiAffinity) > 0 }

func (c *class) roomIfEmpty(g *fleet.Group, n *fleet.NodeState) int { return c.room(g, emptied(n)) }

func emptied(n *fleet.NodeState) *fleet.NodeState { return fleet.NewNodeState(n.Node, nil, nil) }
