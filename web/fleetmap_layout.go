package web

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
)

// The map shows less of each node as there are more of them, to stay small and quick.
const (
	// Up to mostNamed nodes are drawn with their names and figures.
	mostNamed = 160
	// A name of more than longName bytes needs a wider cell.
	longName = 18
	// Nodes are drawn one by one while their markup stays under about mostNodeBytes.
	mostNodeBytes = 300_000
	// Beyond that, groups are folded, and there are at most mostGroups of them.
	mostGroups = 400
	// Where labels do not divide the nodes, runs of names do.
	leastRun = 100
)

// mapLayout is nodes in racks, and racks in zones.
type mapLayout struct {
	zones                    []mapZone
	named, longNames, folded bool
	// abbreviated gives what is shown of a node's name.
	abbreviated func(string) string
	// unusedLevel is the narrowest topology label, where no node has any of them.
	unusedLevel string
}

// mapGroup is some nodes, with the URL of the map that shows only them.
type mapGroup struct {
	// level is the kind of domain, such as "rack". Without one the group needs no heading.
	level, name, url string
	nodes            []*capacity.NodeUse

	here address
}

type mapZone struct {
	mapGroup
	racks []mapGroup
}

func layOutMap(nodes []*capacity.NodeUse, siteLevels []string, here address) mapLayout {
	layout := mapLayout{named: len(nodes) <= mostNamed, folded: markupBytes(nodes) > mostNodeBytes && len(nodes) > leastRun}
	if len(nodes) == 0 {
		return layout
	}
	if layout.named {
		names := convert.Map(nodes, func(n *capacity.NodeUse) string { return n.Node.Name })
		layout.abbreviated = abbreviator(names)
		layout.longNames = slices.ContainsFunc(names, func(name string) bool { return len(layout.abbreviated(name)) > longName })
	}
	// The two narrowest levels in use are drawn, whatever a site calls them.
	levels := levelsInUse(siteLevels, nodes)
	if len(levels) == 0 && len(siteLevels) > 0 {
		layout.unusedLevel = siteLevels[len(siteLevels)-1]
	}
	all := mapGroup{nodes: nodes, here: here}
	for ; len(levels) > 0; levels = levels[:len(levels)-1] {
		zones := []mapGroup{all}
		if len(levels) > 1 {
			zones = all.split(levels[len(levels)-2])
		}
		layout.zones = nil
		var groups int
		for _, zone := range zones {
			racks := zone.split(levels[len(levels)-1])
			layout.zones, groups = append(layout.zones, mapZone{zone, racks}), groups+len(racks)
		}
		// A lone folded group would only lead back to this page.
		if groups <= mostGroups && (groups > 1 || !layout.folded) {
			return layout
		}
	}
	layout.zones = []mapZone{{all, []mapGroup{all}}}
	if layout.folded {
		layout.zones[0].racks = all.runs()
	}
	return layout
}

func levelsInUse(siteLevels []string, nodes []*capacity.NodeUse) []string {
	return slices.DeleteFunc(slices.Clone(siteLevels), func(key string) bool {
		return !slices.ContainsFunc(nodes, func(n *capacity.NodeUse) bool { return n.Node.Labels[key] != "" })
	})
}

func markupBytes(nodes []*capacity.NodeUse) (bytes int) {
	for _, n := range nodes {
		bytes += 80 + 3*len(n.Node.Name) + 60*max(1, len(n.Sockets))
	}
	return bytes
}

// split divides a group by a label. Nodes that lack it come last.
func (g mapGroup) split(key string) []mapGroup {
	byValue := map[string][]*capacity.NodeUse{}
	var unlabelled []*capacity.NodeUse
	for _, n := range g.nodes {
		if value, ok := n.Node.Labels[key]; ok {
			byValue[value] = append(byValue[value], n)
		} else {
			unlabelled = append(unlabelled, n)
		}
	}
	level := path.Base(key)
	var groups []mapGroup
	for _, value := range slices.SortedFunc(maps.Keys(byValue), compareNaturally) {
		groups = append(groups, g.part(capitalized(level), value, key+"="+value, byValue[value]))
	}
	if unlabelled != nil {
		groups = append(groups, g.part("No "+level, "", "!"+key, unlabelled))
	}
	return groups
}

func (g mapGroup) part(level, name, condition string, nodes []*capacity.NodeUse) mapGroup {
	selector := g.here.get("labels")
	if !slices.Contains(strings.Split(selector, ","), condition) {
		selector = strings.TrimPrefix(strings.TrimSpace(selector)+","+condition, ",")
	}
	here := g.here.with("labels", selector)
	return mapGroup{level: level, name: name, url: here.String(), nodes: nodes, here: here}
}

// troubled counts the nodes that need attention.
func (g mapGroup) troubled() (count int) {
	for _, n := range g.nodes {
		count += min(1, len(capacity.Problems(n.Node.Node)))
	}
	return count
}

func (g mapGroup) earmarked(kept earmarks) (count int) {
	for _, n := range g.nodes {
		count += min(1, len(kept[n.Node.Name]))
	}
	return count
}

func (g mapGroup) runs() []mapGroup {
	var groups []mapGroup
	for run := range slices.Chunk(g.nodes, max(leastRun, len(g.nodes)/mostGroups+1)) {
		first, last := run[0].Node.Name, run[len(run)-1].Node.Name
		groups = append(groups, mapGroup{level: "From", name: shortened(first, 24), url: g.here.with("from", first).with("to", last).String(), nodes: run})
	}
	return groups
}

// compareNaturally puts r2 before r10.
func compareNaturally(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(strings.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), len(a)-len(b), strings.Compare(a, b))
}
