package gang

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
)

// Renumber ranks each group of a new gang so that the members in one domain, and on one node, are adjacent.
func Renumber(x *index.Index, placed []*fleet.Member) {
	members := slices.SortedFunc(slices.Values(placed), ByRank)
	for start, i := 0, 1; i <= len(members); i++ {
		if i == len(members) || members[i].Group != members[start].Group {
			renumberGroup(x, members[start:i])
			start = i
		}
	}
}

// addressed is a member with its node's domains, widest first, and then the node's name.
type addressed struct {
	member  *fleet.Member
	address []string
}

func renumberGroup(x *index.Index, members []*fleet.Member) {
	if len(members) == 1 {
		members[0].Index = 0
		return
	}
	keys := addressKeys(x, members)
	all, store := make([]addressed, len(members)), make([]string, 0, len(members)*(len(keys)+1))
	for i, m := range members {
		start, labels := len(store), x.Node(m.Node).Labels
		for _, key := range keys {
			store = append(store, labels[key])
		}
		store = append(store, m.Node)
		all[i] = addressed{m, store[start:]}
	}
	byAddress := func(a, b addressed) int { return slices.Compare(a.address, b.address) }
	sorted := slices.SortedStableFunc(slices.Values(all), byAddress)
	if cut := members[0].Spec().Slices; cut.Size > 0 && !keepsSlices(sorted, cut.Size, slices.Index(keys, cut.TopologyKey)) {
		// A slice's domain cuts across wider ones, so the slices stay as they were placed.
		runs := slices.Collect(slices.Chunk(all, cut.Size))
		for _, run := range runs {
			slices.SortStableFunc(run, byAddress)
		}
		// A short slice stays last.
		slices.SortStableFunc(runs, func(a, b []addressed) int { return cmp.Or(len(b)-len(a), byAddress(a[0], b[0])) })
		sorted = slices.Concat(runs...)
	}
	for rank, a := range sorted {
		members[rank], a.member.Index = a.member, rank
	}
}

// keepsSlices reports whether each run of members agrees in one part of the address.
func keepsSlices(members []addressed, size, at int) bool {
	for i, m := range members {
		if m.address[at] != members[i-i%size].address[at] {
			return false
		}
	}
	return true
}

// addressKeys returns the levels, with the workload's other topology keys put in by how many domains the members span.
func addressKeys(x *index.Index, members []*fleet.Member) []string {
	spec, keys := members[0].Spec(), slices.Clone(x.Levels)
	span := func(key string) int {
		values := map[string]bool{}
		for _, m := range members {
			values[x.Node(m.Node).Labels[key]] = true
		}
		return len(values)
	}
	for _, within := range slices.Concat(members[0].Workload.Within, spec.Within, []fleet.Within{{TopologyKey: spec.Slices.TopologyKey}}) {
		if key := within.TopologyKey; key != "" && !slices.Contains(keys, key) {
			at, own := 0, span(key)
			for at < len(keys) && span(keys[at]) <= own {
				at++
			}
			keys = slices.Insert(keys, at, key)
		}
	}
	return keys
}
