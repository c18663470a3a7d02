package web

import (
	"cmp"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// nodeTable is the fleet as a table, with a row for each node or for each domain of a level.
type nodeTable struct {
	nodeFilter
	snap *ledger.Snapshot
	// by is the level's label, or empty for nodes.
	by                   string
	groupings, resources []option
	// levels are those in use, widest first.
	levels []string
	// use sums the matching nodes, for the one resource that all rows show.
	use     capacity.Use
	sorting sorting
	rows    []nodeRow
	pager   pager
}

type nodeRow struct {
	mapGroup
	capacity.Use
	// within names the wider domains.
	within string
}

func (r nodeRow) members() (count int) {
	for _, n := range r.nodes {
		count += len(n.Node.Members)
	}
	return count
}

var nodeSortKeys = map[string]func(nodeRow) int64{
	"nodes":     func(r nodeRow) int64 { return int64(len(r.nodes)) },
	"members":   func(r nodeRow) int64 { return int64(r.members()) },
	"total":     func(r nodeRow) int64 { return r.Total() },
	"free":      func(r nodeRow) int64 { return r.Free },
	"stranded":  func(r nodeRow) int64 { return r.Stranded },
	"allocated": func(r nodeRow) int64 { return int64(1e6 * fraction(r.Allocated, r.Total())) },
}

func (d *Dashboard) nodesPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	use, here := d.config.Analyzer.FleetUse(snap.Snapshot), addressOf(r.URL)
	v := nodeTable{snap: snap, by: here.get("by"), resources: resourceOptions(use.Total), levels: levelsInUse(snap.Levels, use.Nodes), sorting: sortingOf(here, "-stranded")}
	v.groupings = []option{{"", "Node"}}
	for _, key := range slices.Backward(v.levels) {
		v.groupings = append(v.groupings, option{key, capitalized(path.Base(key))})
	}
	depth := slices.Index(v.levels, v.by) + 1
	if v.by != "" && depth == 0 {
		return page{}, fleet.Invalid("by", "no node has the topology label %q", v.by)
	}
	v.nodeFilter = newNodeFilter(use.Nodes, here, d.earmarks(snap))
	v.use = sumOf(v.nodes, here.get("resource"))

	var rows []nodeRow
	if v.by != "" {
		rows = domainRows(mapGroup{nodes: v.nodes, here: here.with("by", "").with("page", "")}, v.levels[:depth], "")
	} else {
		rows = convert.Map(v.nodes, func(n *capacity.NodeUse) nodeRow { return nodeRow{mapGroup: mapGroup{nodes: []*capacity.NodeUse{n}}} })
	}
	for i := range rows {
		rows[i].Use = sumOf(rows[i].nodes, v.use.Resource)
	}
	// Rows without the resource come last in every order but that of names.
	rows = sortRows(rows, v.sorting, nodeSortKeys)
	if !strings.HasSuffix(v.sorting.order, "name") {
		slices.SortStableFunc(rows, func(a, b nodeRow) int { return trueFirst(a.Total() > 0, b.Total() > 0) })
	}
	v.rows, v.pager = pageOf(rows, here, "page")
	return page{title: "Racks and nodes", status: v.status(), body: nodesView(v)}, nil
}

// domainRows splits by each level in turn, since racks of one name in two zones are two racks.
func domainRows(g mapGroup, levels []string, within string) (rows []nodeRow) {
	for _, part := range g.split(levels[0]) {
		if len(levels) == 1 {
			rows = append(rows, nodeRow{mapGroup: part, within: within})
		} else {
			rows = append(rows, domainRows(part, levels[1:], strings.TrimPrefix(within+" · "+part.level+" "+part.name, " · "))...)
		}
	}
	return rows
}

func (v nodeTable) rowNoun() string { return capitalized(path.Base(cmp.Or(v.by, "node"))) }
