package interpod

import "github.com/topoplace/topoplace/service/fleet"

// spreadNodes are the nodes that a spread constraint counts.
type spreadNodes struct {
	// keys are those of all the pod's constraints of the same strictness: a node needs every one.
	keys             []string
	rules            *fleet.NodeRules
	affinity, taints bool
	identity         string
}

func newSpreadNodes(g *fleet.Group, c *fleet.Spread) *spreadNodes {
	s := &spreadNodes{rules: &g.NodeRules, affinity: c.HonorNodeAffinity, taints: c.HonorNodeTaints}
	for _, other := range g.PodRules.Spread {
		if other.Required == c.Required {
			s.keys = append(s.keys, other.TopologyKey)
		}
	}
	k := make(fleet.Identity, 0, 128)
	k.Text(c.TopologyKey, g.NodeRules.Key())
	k.Text(s.keys...)
	k.Bool(s.affinity)
	k.Bool(s.taints)
	s.identity = string(k)
	return s
}

func (s *spreadNodes) includes(n *fleet.Node) bool {
	for _, key := range s.keys {
		if _, ok := n.Labels[key]; !ok {
			return false
		}
	}
	if s.taints {
		if _, untolerated := s.rules.Untolerated(n); untolerated {
			return false
		}
	}
	return !s.affinity || s.rules.Selects(n)
}

// spreadCount is one constraint's counts at one moment.
type spreadCount struct {
	*domainCounts
	constraint *fleet.Spread
	// floor is the count that skew is measured from.
	floor int
	// self is 1 where the newcomer counts toward its own constraint.
	self int
}

func (x *Index) spreadCount(namespace string, g *fleet.Group, c *fleet.Spread) spreadCount {
	term := fleet.PodTerm{Selector: c.Selector, Namespaces: []string{namespace}, NamespaceSelector: fleet.Selector{Nothing: true}}
	// kube-scheduler counts no existing pod for an empty selector, though it matches them all.
	term.Selector.Nothing = c.Selector.Nothing || c.Selector.IsEverything()
	nodes := newSpreadNodes(g, c)
	s := spreadCount{domainCounts: x.countMatching([]fleet.PodTerm{term}, c.TopologyKey, nodes), constraint: c}
	if domains := x.domainCount(s.domains, nodes); domains >= c.MinDomains {
		s.floor = s.least(domains)
	}
	if c.Selector.Matches(g.Labels) {
		s.self = 1
	}
	return s
}

func (x *Index) domainCount(d *Domains, nodes *spreadNodes) int {
	count, known := x.members.spreadDomains[nodes.identity]
	if known {
		return count
	}
	seen := make([]bool, d.Len())
	for slot, n := range x.nodes {
		if domain := d.Of(slot); domain != NoDomain && !seen[domain] && nodes.includes(n.Node) {
			seen[domain] = true
			count++
		}
	}
	x.members.spreadDomains[nodes.identity] = count
	return count
}

func (s *spreadCount) allows(slot int) bool {
	count, inDomain := s.at(slot)
	return inDomain && count+s.self-s.floor <= s.constraint.MaxSkew
}
