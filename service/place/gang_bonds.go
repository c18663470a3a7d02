package place

import (
	"cmp"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// A bond keeps some members, a gang's, a group's or a slice's, in one domain of a label.
type bond struct {
	key      string
	required bool
	domains  *interpod.Domains
	// home lists the domains of the members that are placed already. A required bond has at most one.
	home []int
}

func (f *Fleet) newBonds(within []fleet.Within, kept []*fleet.Member) []*bond {
	var bonds []*bond
	for _, w := range within {
		bonds = append(bonds, f.newBond(w, kept))
	}
	return bonds
}

func (f *Fleet) newBond(w fleet.Within, kept []*fleet.Member) *bond {
	b := &bond{key: w.TopologyKey, required: w.Required, domains: f.pods.Domains(w.TopologyKey)}
	if len(kept) == 0 {
		return b
	}
	members := map[int]int{}
	for _, m := range kept {
		if slot, ok := f.slots[m.Node]; ok && b.domains.Of(slot) != interpod.NoDomain {
			members[b.domains.Of(slot)]++
		}
	}
	b.home = slices.SortedFunc(maps.Keys(members), func(x, y int) int {
		return cmp.Or(members[y]-members[x], cmp.Compare(b.domains.Value(x), b.domains.Value(y)))
	})
	if b.required {
		// Relabelled nodes can split a gang. Newcomers join the most of it.
		b.home = b.home[:min(1, len(b.home))]
	}
	return b
}

// allows reports whether a node keeps the bond.
func (b *bond) allows(slot int) bool {
	domain := b.domains.Of(slot)
	return domain != interpod.NoDomain && (len(b.home) == 0 || slices.Contains(b.home, domain))
}

func requiredOf(bonds []*bond) []*bond {
	return slices.DeleteFunc(slices.Clone(bonds), func(b *bond) bool { return !b.required })
}

// cutSlices makes a bond for each slice that has a rank to fill.
func (c *crew) cutSlices(kept []*fleet.Member) {
	size := c.spec.Slices.Size
	if size == 0 {
		return
	}
	keptIn := map[int][]*fleet.Member{}
	for _, m := range kept {
		keptIn[m.Index/size] = append(keptIn[m.Index/size], m)
	}
	c.sliceBonds = map[int]*bond{}
	for _, ranks := range c.cut(c.ranks) {
		number := ranks[0] / size
		c.sliceBonds[number] = c.f.newBond(fleet.Within{TopologyKey: c.spec.Slices.TopologyKey, Required: true}, keptIn[number])
		c.ragged = c.ragged || len(ranks) < size
	}
}

// cut groups ascending ranks by slice.
func (c *crew) cut(ranks []int) (runs [][]int) {
	size := c.spec.Slices.Size
	for start, i := 0, 1; i <= len(ranks); i++ {
		if i == len(ranks) || ranks[i]/size != ranks[start]/size {
			runs, start = append(runs, ranks[start:i]), i
		}
	}
	return runs
}

// sliceBond returns the bond of a rank's slice, or nil.
func (c *crew) sliceBond(rank int) *bond { return c.sliceBonds[rank/max(1, c.spec.Slices.Size)] }

// A part is the nodes of a scope that lie in one domain.
type part struct {
	// name is the domain's label value, or several joined.
	name   string
	domain int
	nodes  scope
}

// partition splits a scope by domain, keeping its order. Nodes without the label are left out.
func (g *gang) partition(in scope, domains *interpod.Domains) []part {
	g.partOf = grown(g.partOf, domains.Len())
	var parts []part
	var sizes []int
	for _, slot := range in {
		if domain := domains.Of(slot); domain != interpod.NoDomain {
			if g.partOf[domain] == 0 {
				parts, sizes = append(parts, part{name: domains.Value(domain), domain: domain}), append(sizes, 0)
				g.partOf[domain] = int32(len(parts))
			}
			sizes[g.partOf[domain]-1]++
		}
	}
	store := make(scope, len(in))
	for i, size := range sizes {
		parts[i].nodes, store = store[:0:size], store[size:]
	}
	for _, slot := range in {
		if domain := domains.Of(slot); domain != interpod.NoDomain {
			p := &parts[g.partOf[domain]-1]
			p.nodes = append(p.nodes, slot)
		}
	}
	for _, p := range parts {
		g.partOf[p.domain] = 0
	}
	return parts
}

// split returns the largest parts of a scope that keep all the bonds.
func (g *gang) split(in scope, bonds []*bond) []part {
	parts := []part{{nodes: in}}
	for _, b := range bonds {
		var finer []part
		for _, p := range parts {
			if len(b.home) > 0 {
				finer = append(finer, part{name: p.name, nodes: where(p.nodes, b.allows)})
				continue
			}
			for _, sub := range g.partition(p.nodes, b.domains) {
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

// where returns the nodes of a scope that pass a test. It is never nil, which would mean all nodes.
func where(in scope, keep func(slot int) bool) scope {
	kept := scope{}
	for _, slot := range in {
		if keep(slot) {
			kept = append(kept, slot)
		}
	}
	return kept
}

// widestFirst sorts bonds by how few domains they cut a scope into.
func (g *gang) widestFirst(bonds []*bond, in scope) []*bond {
	if len(bonds) < 2 {
		return bonds
	}
	count := map[*bond]int{}
	for _, b := range bonds {
		count[b] = len(g.partition(in, b.domains))
	}
	return slices.SortedStableFunc(slices.Values(bonds), func(a, b *bond) int {
		return cmp.Or(count[a]-count[b], slices.Index(g.f.levels, a.key)-slices.Index(g.f.levels, b.key))
	})
}
