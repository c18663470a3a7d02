package web

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// fleetMap is the fleet map with its filters.
type fleetMap struct {
	nodeFilter
	painter           painter
	resources, shapes []option
	shape             *fleet.Workload
	freshness         freshness
	// sum sums up the matching nodes.
	sum string
	mapLayout
}

func (d *Dashboard) mapPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	patience, cancel := patienceFor(r.Context(), snap)
	defer cancel()
	here := addressOf(r.URL)
	v := fleetMap{painter: painter{snap: snap, colouring: colouring(here.get("colour")), resource: here.get("resource")}}
	if v.painter.colouring != byStranded && v.painter.colouring != bySlots {
		v.painter.colouring = byAllocated
	}
	awaitSlots := func() (none timed[slotsByNode]) { return none }
	if v.painter.colouring == bySlots {
		if err := v.chooseShape(here, snap.Mix); err != nil {
			return page{}, err
		}
	}
	if shape := v.shape; shape != nil {
		// The commonest shape changes, so the address names the one that is drawn.
		if here.get("workload") == "" {
			return page{redirect: here.withWorkload(shape).String()}, nil
		}
		awaitSlots = d.mapSlots.start(patience, shape.Encoded, snap, func(ctx context.Context) slotsByNode { return d.countByNode(ctx, snap, shape) })
	}
	use := d.config.Analyzer.FleetUse(snap.Snapshot)
	v.nodeFilter, v.resources = newNodeFilter(use.Nodes, here, d.earmarks(snap)), resourceOptions(use.Total)
	slots := awaitSlots()
	v.painter.setSlots(slots.value)
	v.freshness = slots.freshness
	v.sum, v.mapLayout = v.painter.note(v.nodes), layOutMap(v.nodes, snap.Levels, here)
	return page{title: "Fleet map", status: v.status(), body: mapView(v), freshness: v.freshness}, nil
}

func resourceOptions(uses capacity.Uses) []option {
	options := []option{{"", "GPU, else CPU"}}
	for _, use := range uses.Sorted() {
		options = append(options, resourceOption(use.Resource))
	}
	return options
}

func resourceOption(resource string) option {
	if fleet.IsExtended(resource) {
		return option{resource, resource}
	}
	return option{resource, title(resource)}
}

// chooseShape takes the address's shape, or else the commonest. A gang is counted by its first member.
func (v *fleetMap) chooseShape(here address, mix fleet.Mix) error {
	chosen, err := here.workload()
	if err != nil {
		return err
	}
	shapes := commonMembers(mix)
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
	return nil
}

// slotsByNode is by name, and keeps no node's state. It is nil where there was no time to count.
type slotsByNode map[string]capacity.NodeSlots

func (d *Dashboard) countByNode(ctx context.Context, snap *ledger.Snapshot, shape *fleet.Workload) slotsByNode {
	count, err := d.config.Analyzer.Slots(ctx, snap.Snapshot, capacity.Query{Workload: shape})
	if err != nil {
		return nil
	}
	slots := make(slotsByNode, len(count.Nodes))
	for _, n := range count.Nodes {
		name := n.Node.Name
		n.Node = nil
		slots[name] = n
	}
	return slots
}
