package web

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// fleetMap is the fleet map with its filters.
type fleetMap struct {
	here    address
	painter painter
	// problem says why the filters cannot be applied.
	problem            string
	resources, shapes  []option
	shape              *fleet.Workload
	matched, fleetSize int
	// sum sums up the matching nodes.
	sum string
	mapLayout
}

func (d *Dashboard) mapPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	use, here := d.config.Analyzer.FleetUse(snap.Snapshot), addressOf(r.URL)
	v := fleetMap{here: here, fleetSize: len(snap.Nodes), resources: resourceOptions(use.Total)}
	v.painter = painter{colouring: colouring(here.get("colour")), resource: here.get("resource")}
	if v.painter.colouring != byStranded && v.painter.colouring != bySlots {
		v.painter.colouring = byAllocated
	}
	if v.painter.colouring == bySlots {
		if err := d.countSlots(r.Context(), &v, snap); err != nil {
			return page{}, err
		}
		// The commonest shape changes, so the address names the one that is drawn.
		if v.shape != nil && here.get("workload") == "" {
			return page{redirect: here.withWorkload(v.shape).String()}, nil
		}
	}
	p := page{title: "Fleet map", section: mapSection}
	nodes, err := filterNodes(use.Nodes, here)
	if err != nil {
		v.problem, p.status = err.Error(), http.StatusBadRequest
	}
	v.matched, v.sum = len(nodes), v.painter.note(nodes)
	v.mapLayout = layOutMap(nodes, snap.Levels, here)
	p.body = mapView(v)
	return p, nil
}

func resourceOptions(uses capacity.Uses) []option {
	options := []option{{"", "GPU, else CPU"}}
	for _, use := range uses.Sorted() {
		text := title(use.Resource)
		if fleet.IsExtended(use.Resource) {
			text = use.Resource
		}
		options = append(options, option{use.Resource, text})
	}
	return options
}

// countSlots counts the chosen shape, or else the commonest. A gang is counted by its first member.
func (d *Dashboard) countSlots(ctx context.Context, v *fleetMap, snap *ledger.Snapshot) error {
	chosen, err := v.here.workload()
	if err != nil {
		return err
	}
	shapes := commonMembers(snap.Mix)
	if chosen != nil {
		v.shape = memberOf(chosen, 0)
	}
	if v.shape != nil && !slices.ContainsFunc(shapes, func(w *fleet.Workload) bool { return w.Encoded == v.shape.Encoded }) {
		shapes = append([]*fleet.Workload{v.shape}, shapes...)
	}
	if len(shapes) == 0 {
		return nil
	}
	v.shape = cmp.Or(v.shape, shapes[0])
	for _, w := range shapes {
		v.shapes = append(v.shapes, option{workloadToken(w), describeWorkload(w)})
	}
	count, err := d.config.Analyzer.Slots(ctx, snap.Snapshot, capacity.Query{Workload: v.shape})
	if err != nil {
		return err
	}
	v.painter.setSlots(count)
	return nil
}

// filterNodes applies the search, the label selector, the state and a range of names.
func filterNodes(all []*capacity.NodeUse, here address) ([]*capacity.NodeUse, error) {
	selector, err := convert.ParseSelector(here.get("labels"))
	if err != nil {
		return nil, err
	}
	search, state := strings.ToLower(strings.TrimSpace(here.get("q"))), here.get("state")
	from, to := here.get("from"), here.get("to")
	var nodes []*capacity.NodeUse
	for _, use := range all {
		n := use.Node
		if n.Name >= from && (to == "" || n.Name <= to) && selector.Matches(n.Labels) && inState(n, state) && mentions(n, search) {
			nodes = append(nodes, use)
		}
	}
	return nodes, nil
}

var nodeStates = []option{{"", "All"}, {"attention", "Needing attention"}, {"cordoned", "Cordoned"}, {"kubelet", "Kubelet"}, {"direct", "Direct"}}

func inState(n *fleet.NodeState, state string) bool {
	switch state {
	case "":
		return true
	case "attention":
		return len(capacity.Problems(n.Node)) > 0
	case "cordoned":
		return n.Cordoned
	case "kubelet":
		return n.Kubelet != nil
	case "direct":
		return n.Steerable
	}
	return false
}

// mentions looks for lower-case text in a node's name, label values and reservations.
func mentions(n *fleet.NodeState, search string) bool {
	if containsFolded(n.Name, search) {
		return true
	}
	for _, value := range n.Labels {
		if containsFolded(value, search) {
			return true
		}
	}
	return slices.ContainsFunc(n.Members, func(m *fleet.Member) bool { return isNamed(m.Owner, search) })
}

// isNamed looks for lower-case text in a reservation's name, or with a slash in NAMESPACE/NAME.
func isNamed(key fleet.Key, search string) bool {
	if strings.Contains(search, "/") {
		return containsFolded(key.String(), search)
	}
	return containsFolded(key.Name, search)
}

func containsFolded(text, lower string) bool { return strings.Contains(strings.ToLower(text), lower) }

// filtered reports whether the map shows a selection.
func (v fleetMap) filtered() bool {
	return slices.ContainsFunc(mapFilters, func(key string) bool { return v.here.get(key) != "" })
}

var mapFilters = []string{"q", "labels", "state", "from", "to"}

func (v fleetMap) unfilteredURL() string {
	all := v.here
	for _, key := range mapFilters {
		all = all.with(key, "")
	}
	return all.String()
}
