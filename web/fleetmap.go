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
	// sum sums up the matching nodes.
	sum string
	mapLayout
}

func (d *Dashboard) mapPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	use, here := d.config.Analyzer.FleetUse(snap.Snapshot), addressOf(r.URL)
	v := fleetMap{nodeFilter: newNodeFilter(use.Nodes, here, d.earmarks(snap)), resources: resourceOptions(use.Total)}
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
	v.sum, v.mapLayout = v.painter.note(v.nodes), layOutMap(v.nodes, snap.Levels, here)
	return page{title: "Fleet map", status: v.status(), body: mapView(v)}, nil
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
