package gang

import (
	"cmp"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// A constraint keeps some members, a gang's, a group's or a slice's, in one domain of a label.
type constraint struct {
	key      string
	required bool
	domains  *interpod.Domains
	// occupied lists the domains of the members that are placed already. A required constraint has at most one.
	occupied []int
	// members counts those that this search has placed under a required constraint, all in one domain.
	members, domain int
}

func newConstraints(x *index.Index, within []fleet.Within, kept []*fleet.Member) []*constraint {
	var constraints []*constraint
	for _, w := range within {
		constraints = append(constraints, newConstraint(x, w, kept))
	}
	return constraints
}

func newConstraint(x *index.Index, w fleet.Within, kept []*fleet.Member) *constraint {
	c := &constraint{key: w.TopologyKey, required: w.Required, domains: x.Pods.Domains(w.TopologyKey)}
	if len(kept) == 0 {
		return c
	}
	members := map[int]int{}
	for _, m := range kept {
		if slot, ok := x.Slot(m.Node); ok && c.domains.Of(slot) != interpod.NoDomain {
			members[c.domains.Of(slot)]++
		}
	}
	c.occupied = slices.SortedFunc(maps.Keys(members), func(x, y int) int {
		return cmp.Or(members[y]-members[x], cmp.Compare(c.domains.Value(x), c.domains.Value(y)))
	})
	if c.required {
		// Relabelled nodes can split a gang. Newcomers join the most of it.
		c.occupied = c.occupied[:min(1, len(c.occupied))]
	}
	return c
}

// allows reports whether a node keeps the constraint.
func (c *constraint) allows(slot int) bool {
	domain := c.domains.Of(slot)
	if c.members > 0 {
		return domain == c.domain
	}
	return domain != interpod.NoDomain && (len(c.occupied) == 0 || slices.Contains(c.occupied, domain))
}

func allAllow(constraints []*constraint, slot int) bool {
	return !slices.ContainsFunc(constraints, func(c *constraint) bool { return !c.allows(slot) })
}

// rulesOf returns the required constraints on one member, apart from those on the whole gang.
func (g *groupState) rulesOf(rank int) []*constraint {
	rules := append(requiredOf(g.constraints), g.shared...)
	if slice := g.sliceConstraint(rank); slice != nil {
		rules = append(rules, slice)
	}
	return rules
}

func requiredOf(constraints []*constraint) []*constraint {
	return slices.DeleteFunc(slices.Clone(constraints), func(c *constraint) bool { return !c.required })
}

// cutSlices makes a constraint for each slice that has a rank to fill.
func (g *groupState) cutSlices(kept []*fleet.Member) {
	size := g.Spec.Slices.Size
	if size == 0 {
		return
	}
	keptIn := map[int][]*fleet.Member{}
	for _, m := range kept {
		keptIn[m.Index/size] = append(keptIn[m.Index/size], m)
	}
	g.sliceConstraints = map[int]*constraint{}
	for _, ranks := range g.cut(g.ranks) {
		number := ranks[0] / size
		g.sliceConstraints[number] = newConstraint(g.x, fleet.Within{TopologyKey: g.Spec.Slices.TopologyKey, Required: true}, keptIn[number])
		g.partial = g.partial || len(keptIn[number]) > 0 || ranks[0]%size != 0 || len(ranks) < size && ranks[0]+len(ranks) <= g.ranks[len(g.ranks)-1]
	}
}

// cut groups ascending ranks by slice.
func (g *groupState) cut(ranks []int) (runs [][]int) {
	size := g.Spec.Slices.Size
	for start, i := 0, 1; i <= len(ranks); i++ {
		if i == len(ranks) || ranks[i]/size != ranks[start]/size {
			runs, start = append(runs, ranks[start:i]), i
		}
	}
	return runs
}

// sliceConstraint returns the constraint of a rank's slice, or nil.
func (g *groupState) sliceConstraint(rank int) *constraint {
	return g.sliceConstraints[rank/max(1, g.Spec.Slices.Size)]
}

// A part is the nodes of a scope that lie in one domain.
type part struct {
	// name is the domain's label value, or several joined.
	name   string
	domain int
	nodes  index.Scope
}

// partition splits a scope by domain, keeping its order. Nodes without the label are left out.
func (s *Solver) partition(in index.Scope, domains *interpod.Domains) []part {
	if len(s.partOf) < domains.Len() {
		s.partOf = make([]int32, domains.Len())
	}
	var parts []part
	var sizes []int
	for _, slot := range in {
		if domain := domains.Of(slot); domain != interpod.NoDomain {
			if s.partOf[domain] == 0 {
				parts, sizes = append(parts, part{name: domains.Value(domain), domain: domain}), append(sizes, 0)
				s.partOf[domain] = int32(len(parts))
			}
			sizes[s.partOf[domain]-1]++
		}
	}
	store := make(index.Scope, len(in))
	for i, size := range sizes {
		parts[i].nodes, store = store[:0:size], store[size:]
	}
	for _, slot := range in {
		if domain := domains.Of(slot); domain != interpod.NoDomain {
			p := &parts[s.partOf[domain]-1]
			p.nodes = append(p.nodes, slot)
		}
	}
	for _, p := range parts {
		s.partOf[p.domain] = 0
	}
	return parts
}

// split returns the largest parts of a scope that keep all the constraints.
func (s *Solver) split(in index.Scope, constraints []*constraint) []part {
	parts := []part{{nodes: in}}
	for _, c := range constraints {
		var finer []part
		for _, p := range parts {
			if len(c.occupied) > 0 || c.members > 0 {
				finer = append(finer, part{name: p.name, nodes: p.nodes.Where(c.allows)})
				continue
			}
			for _, sub := range s.partition(p.nodes, c.domains) {
				if p.name != "" {
					sub.name = p.name + "\x00" + sub.name
				}
				finer = append(finer, sub)
			}
		}
		parts = finer
	}
	return parts
}

// widestFirst sorts constraints by how few domains they cut a scope into.
func (s *Solver) widestFirst(constraints []*constraint, in index.Scope) []*constraint {
	if len(constraints) < 2 {
		return constraints
	}
	count := map[*constraint]int{}
	for _, c := range constraints {
		count[c] = len(s.partition(in, c.domains))
	}
	return slices.SortedStableFunc(slices.Values(constraints), func(a, b *constraint) int {
		return cmp.Or(count[a]-count[b], slices.Index(s.x.Levels, a.key)-slices.Index(s.x.Levels, b.key))
	})
}

// TopologyKeys lists the labels that a workload's rules go by.
func TopologyKeys(w *fleet.Workload) []string {
	var keys []string
	for _, within := range w.Within {
		keys = append(keys, within.TopologyKey)
	}
	for i := range w.Groups {
		g := &w.Groups[i]
		for _, within := range g.Within {
			keys = append(keys, within.TopologyKey)
		}
		if g.Slices.Size > 0 {
			keys = append(keys, g.Slices.TopologyKey)
		}
		r := &g.PodRules
		for _, term := range slices.Concat(r.Affinity, r.AntiAffinity, r.PreferredAffinity, r.PreferredAntiAffinity) {
			keys = append(keys, term.TopologyKey)
		}
		for _, spread := range r.Spread {
			keys = append(keys, spread.TopologyKey)
		}
	}
	return keys
}
