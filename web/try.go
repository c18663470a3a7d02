package web

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
)

const (
	// trialTime bounds the search for one page.
	trialTime = 20 * time.Second
	// mostLinked is the longest URL that is offered. Proxies commonly refuse more.
	mostLinked = 8000
	nodesDrawn = 2
)

// trialOwner names a tried placement in drawings. Without a namespace, it is no reservation's key.
var trialOwner = fleet.Key{Name: "yours"}

// trial is a placement that is only tried.
type trial struct {
	form             tryForm
	gpus, levels     []option
	examples         []*fleet.Workload
	fleetSize        int
	problem          string
	manifestWarnings []string

	// The rest is set once there is a workload.
	workload *fleet.Workload
	answer   place.Answer
	count    *capacity.Count
	members  memberList
	// pictures are the first nodes that it would land on, or else the nearest miss.
	pictures []picture
	scatter  capacity.Scatter
	plan     *capacity.Plan
}

func (d *Dashboard) tryPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	o := d.outlooks.of(snap)
	v := &trial{examples: o.shapes, fleetSize: len(snap.Nodes)}
	p := page{title: "Try a placement", section: trySection, body: tryView(v), still: r.Method == http.MethodPost}
	err := v.read(r)
	if err == nil && v.workload != nil && v.workload.Size() == 0 {
		err = errors.New("it has no members, so there is nothing to place")
	}
	if err != nil {
		v.problem, v.workload, p.status = err.Error(), nil, http.StatusBadRequest
	}
	v.gpus, v.levels = gpuOptions(o.survey.Total, v.form.gpuResource), withinOptions(snap.Levels, v.form.within)
	if v.workload == nil || v.fleetSize == 0 {
		return p, nil
	}
	here := addressOf(r.URL)
	if p.still && v.linkable() {
		here = trySection.address().withWorkload(v.workload)
		p.still, p.source = false, here.String()
	}
	return p, d.solve(r.Context(), v, snap, here)
}

func (v *trial) linkable() bool { return len(tryURL(v.workload)) <= mostLinked }

func (d *Dashboard) solve(ctx context.Context, v *trial, snap *ledger.Snapshot, here address) error {
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	select {
	case d.solving <- struct{}{}:
		defer func() { <-d.solving }()
	case <-ctx.Done():
		return &ledger.Error{Reason: ledger.ReasonOverloaded, Message: "too many placements are being tried at once"}
	}
	v.answer = snap.Fork().Place(ctx, place.Request{Workload: v.workload, Owner: fleet.Key{Namespace: v.workload.Namespace}})
	if v.answer.NoFit == nil {
		v.showMembers(snap, here)
	} else {
		v.showMiss(snap)
		// Out of time, the page goes without the plan or the count.
		v.plan, _ = d.config.Analyzer.Repack(ctx, snap.Snapshot, v.workload, capacity.Goal{})
	}
	v.count, _ = d.config.Analyzer.Slots(ctx, snap.Snapshot, v.workload, fleet.Selector{})
	return nil
}

func (v *trial) showMembers(snap *ledger.Snapshot, here address) {
	v.members = newMemberList(v.answer.Members, snap, here)
	v.members.nodeURL = nodeURL
	nodes := nodesOf(v.answer.Members)
	for _, name := range nodes[:min(len(nodes), nodesDrawn)] {
		n := snap.Snapshot.Node(name)
		if n.Machine == nil {
			continue
		}
		for _, m := range v.answer.Members {
			if m.Node == name {
				drawn := *m
				drawn.Owner = trialOwner
				n = fit.Add(n, &drawn)
			}
		}
		v.pictures = append(v.pictures, newPicture(n, snap.Mix, trialOwner.String(), address{}))
	}
}

// refused returns the group whose member found no place.
func (v *trial) refused() *fleet.Group {
	return &v.workload.Groups[max(0, slices.IndexFunc(v.workload.Groups, func(g fleet.Group) bool { return g.Name == v.answer.NoFit.Group }))]
}

func (v *trial) showMiss(snap *ledger.Snapshot) {
	if nearest := v.answer.NoFit.Nearest; nearest != nil && nearest.Refusal != nil {
		v.pictures = []picture{newPicture(snap.Snapshot.Node(nearest.Node), snap.Mix, "", address{})}
	}
	if g := v.refused(); v.answer.NoFit.Fitting == 0 && v.answer.NoFit.Domain == nil {
		v.scatter = capacity.ScatterOf(snap.Snapshot, g, leadResource(g.Shape.Peak))
	}
}

// scattered reports whether there is a spread of free amounts to show.
func (v *trial) scattered() bool {
	return slices.ContainsFunc(v.scatter.Bins, func(b capacity.Bin) bool { return b.Places > 0 })
}

// whyNot gives the reason in a sentence.
func (v *trial) whyNot() string {
	if v.scattered() && !v.answer.NoFit.GaveUp {
		return scatterWords(v.scatter, v.refused())
	}
	return sentence(v.answer.NoFit.Text(nil))
}

func (v *trial) destination() string {
	if nodes := nodesOf(v.answer.Members); len(nodes) != 1 {
		return counted(len(nodes), "node")
	}
	return v.answer.Members[0].Node
}

func countWords(c *capacity.Count) string {
	words := "Slots now: " + slotsText(c.Now, c.Exact) + "."
	if c.Fragmented() > 0 {
		words += " Free totals alone would promise " + number(c.ByTotals) + "."
	}
	return words
}

// binWords names the amounts in a bin.
func binWords(s capacity.Scatter, i int) string {
	from := quantity(s.Resource, s.Bins[i].From)
	switch {
	case i == len(s.Bins)-1:
		return from + " or more"
	case !fleet.InBytes(s.Resource) && s.Bins[i+1].From-s.Bins[i].From == fleet.Whole:
		return from
	case i == 0:
		return "under " + quantity(s.Resource, s.Bins[1].From)
	}
	return "from " + from
}

func mostPlaces(s capacity.Scatter) int {
	return slices.MaxFunc(s.Bins, func(a, b capacity.Bin) int { return a.Places - b.Places }).Places
}

// placeWords gives "NUMA 0 · gpu1, gpu2".
func placeWords(m *fleet.Member) string {
	words := deviceList(m.Devices)
	if len(m.NUMA) == 0 {
		return words
	}
	if words != "" {
		words = " · " + words
	}
	return "NUMA " + idList(m.NUMA) + words
}
