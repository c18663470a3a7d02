package web

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/pods"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/scheduler"
)

type overview struct {
	snap *ledger.Snapshot
	// first is the first in line, if anyone waits.
	first     *waiter
	banner    *banner
	tiles     []tile
	shapes    []shapeRow
	freshness freshness
	alerts    []alert
	alignment capacity.AlignmentCount
	agreement pods.Agreement
}

type tile struct {
	capacity.Use
	chart chart
}

type shapeRow struct {
	capacity.ShapeSlots
	member *fleet.Workload
}

// banner is a workload that does not fit now.
type banner struct {
	// name is empty for a common shape that has not been refused.
	name string
	*miss
}

// bannerTime bounds the searches for the banner, which the page can do without.
const bannerTime = 2 * time.Second

func (d *Dashboard) overviewPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	if isLimited(r.Context()) {
		return page{redirect: teamsSection.path}, nil
	}
	patience, cancel := patienceFor(r.Context(), snap)
	defer cancel()
	awaitSlots := d.commonSlots.start(patience, "", snap, func(context.Context) []capacity.ShapeSlots { return d.config.Analyzer.CommonSlots(snap.Snapshot) })
	v := overview{snap: snap, alignment: capacity.CountAlignment(snap.Reservations()), agreement: d.config.Backend.Agreement()}
	uses := d.config.Analyzer.FleetUse(snap.Snapshot).Total
	samples := d.trend.endingWith(sampleOf(time.Now(), uses))
	for _, use := range uses.Sorted() {
		v.tiles = append(v.tiles, tile{use, newChart(samples, use.Resource)})
	}
	refusals := slices.DeleteFunc(d.config.Backend.RecentRefusals(), func(refusal scheduler.Refusal) bool {
		granted := snap.Reservation(refusal.Key)
		return time.Since(refusal.Time) > recentFor || granted != nil && granted.Created.After(refusal.Time)
	})
	v.alerts = fleetAlerts(snap, refusals, v.agreement.Recent)
	common := awaitSlots()
	v.freshness = common.freshness
	for _, slots := range common.value {
		if member := memberOf(slots.Workload, slots.Group); member != nil {
			v.shapes = append(v.shapes, shapeRow{slots, member})
		}
	}
	// A shape that nobody has asked for makes a banner only while nobody waits.
	shapes := v.shapes
	if waiters := waitersInOrder(snap, d.config.Backend.Line(), func(*fleet.Reservation) bool { return true }); len(waiters) > 0 {
		v.first, shapes = &waiters[0], nil
	}
	v.banner = d.findBanner(r.Context(), snap, refusals, shapes)
	return page{title: "Overview", body: overviewView(v), freshness: v.freshness}, nil
}

// findBanner asks Place about the latest refusals, and then about the common
// shapes that fragmentation keeps out. It returns nil if all of them fit.
func (d *Dashboard) findBanner(ctx context.Context, snap *ledger.Snapshot, refusals []scheduler.Refusal, shapes []shapeRow) *banner {
	ctx, cancel := context.WithTimeout(ctx, bannerTime)
	defer cancel()
	missOf := func(w *fleet.Workload) *miss {
		placement, err := d.place(ctx, question{workload: w})
		if err != nil {
			return nil //nolint:nilerr // The page does without a banner.
		}
		return newMiss(snap, w, placement)
	}
	for _, refusal := range refusals[:min(len(refusals), alertsPerKind)] {
		// A running job was refused a resize, and a search that gave up would only take as long again.
		if snap.Reservation(refusal.Key) != nil || ledger.ReasonOf(refusal.Err) == ledger.ReasonSearchLimit {
			continue
		}
		if m := missOf(refusal.Workload); m != nil {
			return &banner{shortKey(refusal.Key), m}
		}
	}
	for _, shape := range shapes {
		if shape.Now > 0 || shape.ByTotals == 0 {
			continue
		}
		if m := missOf(shape.member); m != nil {
			return &banner{miss: m}
		}
	}
	return nil
}
