package web

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

type overview struct {
	*summary
	snap      *ledger.Snapshot
	tiles     []tile
	attention []concern
	agreement ledger.Agreement
	// blocked is nil unless fragmentation keeps a recent workload out.
	blocked *blocked
}

type tile struct {
	capacity.Use
	chart chart
}

// blocked is a workload for which the fleet has enough in all, but not in one place.
type blocked struct {
	// name is empty for a common shape that has not been refused.
	name     string
	workload *fleet.Workload
	scatter  capacity.Scatter
}

func (d *Dashboard) overviewPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	o := d.outlooks.of(snap)
	v := overview{summary: o.summary(), snap: o.snap, agreement: d.config.Ledger.Agreement()}
	now := sampleOf(time.Now(), o.survey.Total)
	history := d.trend.endingWith(now)
	for _, use := range sortedUses(o.survey.Total) {
		v.tiles = append(v.tiles, tile{use, newChart(history, use.Resource)})
	}
	refusals := recentRefusals(d.config.Ledger.RecentRefusals(), snap)
	concerns := slices.Clone(v.concerns)
	for _, refusal := range refusals {
		concerns = append(concerns, refusalConcern(refusal))
	}
	for _, drift := range v.agreement.Recent {
		if time.Since(drift.Time) < recentFor {
			concerns = append(concerns, driftConcern(drift))
		}
	}
	v.attention = abridged(concerns)
	v.blocked = d.findBlocked(r.Context(), o, refusals)
	return page{title: "Overview", section: overviewSection, body: overviewView(v)}, nil
}

// findBlocked looks among the latest refusals, and then among the common shapes.
func (d *Dashboard) findBlocked(ctx context.Context, o *outlook, refusals []ledger.Refusal) *blocked {
	for _, refusal := range refusals[:min(len(refusals), concernsOfKind)] {
		member := memberOf(refusal.Workload, 0)
		if member == nil || ledger.ReasonOf(refusal.Err) != ledger.ReasonNoFit {
			continue
		}
		count, err := d.config.Analyzer.Slots(ctx, o.snap.Snapshot, member, fleet.Selector{})
		if err == nil && count.Now == 0 {
			if b := blockedBy(o, shortKey(refusal.Key), refusal.Workload); b != nil {
				return b
			}
		}
	}
	for _, s := range o.summary().slots {
		if s.Now == 0 && s.ByTotals > 0 {
			return blockedBy(o, "", s.workload)
		}
	}
	return nil
}

func blockedBy(o *outlook, name string, w *fleet.Workload) *blocked {
	g := &w.Groups[0]
	scatter := capacity.ScatterOf(o.snap.Snapshot, g, leadResource(g.Shape.Peak))
	if scatter.Need == 0 || scatter.Free < scatter.Need {
		return nil
	}
	return &blocked{name, w, scatter}
}

// placeNoun names the places of a scatter.
func placeNoun(s capacity.Scatter, g *fleet.Group) string {
	switch {
	case s.WholeNodes:
		return "node"
	case g.Shape.Alignment == fleet.AlignSingleSocket:
		return "socket"
	}
	return "NUMA node"
}

// scatterWords says in a sentence why so much that is free does not help.
func scatterWords(s capacity.Scatter, g *fleet.Group) string {
	free, noun := amount(s.Resource, s.Free), placeNoun(s, g)
	switch enough := s.Bins[len(s.Bins)-1].Places; {
	case s.Free < s.Need:
		return fmt.Sprintf("It needs %s, and the nodes that suit it have %s free in all.", amount(s.Resource, s.Need), free)
	case enough == 0:
		return fmt.Sprintf("The nodes that suit it have %s free, but no %s has more than %s.", free, noun, quantity(s.Resource, s.Most))
	default:
		return fmt.Sprintf("The nodes that suit it have %s free, and there is enough on %s, but something else stands in the way there.", free, counted(enough, noun))
	}
}

// slotsText marks a count that is not exact.
func slotsText(slots int, exact bool) string {
	if exact {
		return number(slots)
	}
	return "about " + number(slots)
}
