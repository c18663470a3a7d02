package fabric

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Layout is a fabric's hosts in their groups.
type Layout struct {
	// Groups is sorted by spine and name.
	Groups []*Group
	// Nameless counts the adapters that tell no host's name, by what they say instead.
	Nameless map[string]int
	// Straddling are the hosts that are cabled into several groups. Each is in the one that has most of its leaves.
	Straddling []string
}

// Group is the hosts that share leaf switches. With rails, a host hangs on several leaves, one for each.
type Group struct {
	// Name is that of the first of its leaves, and Spine that of the first of all the switches above the groups
	// that it shares any with. Spine is empty where its leaves have no switch above them.
	Name, Spine   string
	Leaves, Hosts []string
}

// Layout groups the hosts.
func (f *Fabric) Layout() Layout {
	names := f.switchNames()
	leavesOf, nameless := f.hosts(names)
	l := Layout{Nameless: nameless}
	l.groupByLeaves(leavesOf)
	neighbours := map[string][]string{}
	for id, name := range names {
		for _, peer := range f.devices[id].peers {
			if isSwitch(peer) {
				neighbours[name] = append(neighbours[name], names[peer])
			}
		}
	}
	l.nameSpines(neighbours)
	slices.SortFunc(l.Groups, func(a, b *Group) int { return cmp.Or(cmp.Compare(a.Spine, b.Spine), cmp.Compare(a.Name, b.Name)) })
	return l
}

// hosts returns each host's leaves, sorted. A name with the same adapter twice belongs to
// several machines, as an image's default name does, and so names none.
func (f *Fabric) hosts(switchNames map[string]string) (leavesOf map[string][]string, nameless map[string]int) {
	leavesOf, nameless = map[string][]string{}, map[string]int{}
	adapters, shared := map[string]int{}, map[string]bool{}
	for id, d := range f.devices {
		host, _ := hostOf(d.description)
		adapters[d.description]++
		shared[host] = shared[host] || id[0] == 'h' && d.description != host && adapters[d.description] > 1
	}
	for id, d := range f.devices {
		host, named := hostOf(d.description)
		switch {
		case id[0] != 'h' || strings.HasSuffix(d.description, "Aggregation Node"):
			// A switch that computes reductions shows that part of itself as an adapter.
		case !named || shared[host]:
			nameless[host]++
		default:
			for _, peer := range d.peers {
				if isSwitch(peer) {
					leavesOf[host] = append(leavesOf[host], switchNames[peer])
				}
			}
		}
	}
	for host, leaves := range leavesOf {
		leavesOf[host] = slices.Compact(slices.Sorted(slices.Values(leaves)))
	}
	return leavesOf, nameless
}

// groupByLeaves lets the commonest cabling found the groups. So a host that has lost a
// rail stays with its neighbours, and one that is cabled into two groups does not merge them.
func (l *Layout) groupByLeaves(leavesOf map[string][]string) {
	cabledAlike := map[string][]string{}
	for _, host := range slices.Sorted(maps.Keys(leavesOf)) {
		key := strings.Join(leavesOf[host], " ")
		cabledAlike[key] = append(cabledAlike[key], host)
	}
	groupOf := map[string]*Group{}
	for _, hosts := range slices.SortedFunc(maps.Values(cabledAlike), func(a, b []string) int {
		return cmp.Or(len(b)-len(a), len(leavesOf[b[0]])-len(leavesOf[a[0]]), cmp.Compare(a[0], b[0]))
	}) {
		var group *Group
		shared := map[*Group]int{}
		for _, leaf := range leavesOf[hosts[0]] {
			if other := groupOf[leaf]; other != nil {
				shared[other]++
				if shared[other] > shared[group] {
					group = other
				}
			}
		}
		if group == nil {
			group = &Group{}
			l.Groups = append(l.Groups, group)
		}
		if len(shared) > 1 {
			l.Straddling = append(l.Straddling, hosts...)
		}
		group.Hosts = append(group.Hosts, hosts...)
		for _, leaf := range leavesOf[hosts[0]] {
			if groupOf[leaf] == nil {
				groupOf[leaf], group.Leaves = group, append(group.Leaves, leaf)
			}
		}
	}
	for _, g := range l.Groups {
		slices.Sort(g.Hosts)
		slices.Sort(g.Leaves)
		g.Name = g.Leaves[0]
	}
}

// nameSpines joins the groups that share a switch above their leaves. Larger groups go first, so that a spine with
// a management host on it is known as a spine, and the switches above that do not join all groups into one.
func (l *Layout) nameSpines(neighbours map[string][]string) {
	slices.SortStableFunc(l.Groups, func(a, b *Group) int { return len(b.Hosts) - len(a.Hosts) })
	// above leads from each spine towards the first of those that it is joined with.
	above := map[string]string{}
	first := func(spine string) string {
		for above[spine] != spine {
			spine = above[spine]
		}
		return spine
	}
	for _, g := range l.Groups {
		spines := slices.DeleteFunc(slices.Clone(g.Leaves), func(leaf string) bool { return above[leaf] == "" })
		if len(spines) == 0 {
			for _, leaf := range g.Leaves {
				spines = append(spines, neighbours[leaf]...)
			}
			spines = slices.DeleteFunc(spines, func(name string) bool { return slices.Contains(g.Leaves, name) })
		}
		for _, spine := range spines {
			above[spine] = cmp.Or(above[spine], spine)
			a, b := first(spine), first(cmp.Or(g.Spine, spine))
			above[max(a, b)], g.Spine = min(a, b), min(a, b)
		}
	}
	for _, g := range l.Groups {
		g.Spine = first(g.Spine)
	}
}

// Match finds each host's node: the one of its name, in any case, or else the only one that
// has the same name up to the first dot, if no other host has that too. It leaves out the hosts that have none.
func (l Layout) Match(nodes []string) map[string]string {
	whole, short, hostsByShort := map[string]string{}, map[string][]string{}, map[string]int{}
	for _, node := range nodes {
		whole[strings.ToLower(node)], short[shortName(node)] = node, append(short[shortName(node)], node)
	}
	var hosts []string
	for _, g := range l.Groups {
		hosts = append(hosts, g.Hosts...)
	}
	for _, host := range hosts {
		hostsByShort[shortName(host)]++
	}
	nodeOf := map[string]string{}
	for _, host := range hosts {
		if node, found := whole[strings.ToLower(host)]; found {
			nodeOf[host] = node
		} else if alike := short[shortName(host)]; len(alike) == 1 && hostsByShort[shortName(host)] == 1 {
			nodeOf[host] = alike[0]
		}
	}
	return nodeOf
}
