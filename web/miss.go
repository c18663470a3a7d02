package web

import (
	"context"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
)

// place is the one way in which any page learns whether and where a workload fits.
func (d *Dashboard) place(ctx context.Context, q question) (*scheduler.Placement, error) {
	reader := access.FromContext(ctx)
	return d.config.Backend.Place(ctx, scheduler.PlaceRequest{
		Request:   place.Request{Workload: q.workload, Owner: fleet.Key{Namespace: q.workload.Namespace, Name: q.name}},
		TimeLimit: q.timeLimit, Creator: reader.Name, ByUser: reader.Role == access.User,
	})
}

// A miss is a workload that does not fit, and why.
type miss struct {
	*place.NoFit
	workload  *fleet.Workload
	overQuota bool
	// free has bins where not even one member fits. Its places are each one unit.
	free capacity.Histogram
	unit string
}

// newMiss returns nil for a workload that fits.
func newMiss(snap *ledger.Snapshot, w *fleet.Workload, p *scheduler.Placement) *miss {
	if p.NoFit == nil {
		return nil
	}
	m := &miss{NoFit: p.NoFit, workload: w, overQuota: p.OverQuota != nil}
	if m.overQuota || m.GaveUp || m.Fitting > 0 || m.Domain != nil {
		return m
	}
	g := &w.Groups[max(0, slices.IndexFunc(w.Groups, func(g fleet.Group) bool { return g.Name == m.Group }))]
	m.free = capacity.FreeHistogram(snap.Snapshot, g)
	switch {
	case m.free.WholeNodes:
		m.unit = "node"
	case g.Shape.Alignment == fleet.AlignSingleSocket:
		m.unit = "socket"
	default:
		m.unit = "NUMA node"
	}
	return m
}

// earmarked reports whether some node would take a member but for room that is kept for a waiter.
func (m *miss) earmarked() bool {
	return slices.ContainsFunc(m.Causes, func(c place.CauseCount) bool { return c.Cause == fleet.CauseEarmarked })
}

// reason gives the cause in a sentence.
func (m *miss) reason() string {
	if h := m.free; h.Fragmented() {
		return fmt.Sprintf("The nodes that suit it have %s free, but no %s has more than %s.", amount(h.Resource, h.Free), m.unit, quantity(h.Resource, h.Most))
	}
	return sentence(m.Text(nil))
}

// binWords names the amounts in a bin.
func binWords(h capacity.Histogram, i int) string {
	from := quantity(h.Resource, h.Bins[i].From)
	switch {
	case i == len(h.Bins)-1:
		return from + " or more"
	case !fleet.InBytes(h.Resource) && h.Bins[i+1].From-h.Bins[i].From == fleet.Whole:
		return from
	case i == 0:
		return "under " + quantity(h.Resource, h.Bins[1].From)
	}
	return "from " + from
}

func mostPlaces(h capacity.Histogram) int {
	return slices.MaxFunc(h.Bins, func(a, b capacity.Bin) int { return a.Places - b.Places }).Places
}
