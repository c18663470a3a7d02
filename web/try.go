package web

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// mostLinked is the longest URL that is offered. Proxies commonly refuse more.
	mostLinked = 8000
	nodesDrawn = 2
)

// trialOwner names a tried placement in drawings. Without a namespace, it is no reservation's key.
var trialOwner = fleet.Key{Name: "yours"}

// trial is a placement that is only tried.
type trial struct {
	question
	form         tryForm
	gpus, levels []option
	examples     []*fleet.Workload
	fleetSize    int
	problem      string
	// page is that of the members' table.
	page string

	// The rest is set once there is a workload.
	warnings []string
	paused   bool
	// namesake is the live reservation that has the question's name.
	namesake *fleet.Reservation
	// miss is nil where the workload fits.
	miss    *miss
	members memberList
	// pictures are the first nodes that it would land on, or else the nearest miss.
	pictures []picture
	countAndPlan
	freshness freshness
}

// countAndPlan has nil for what there was no time for.
type countAndPlan struct {
	// count has only its totals.
	count *capacity.Count
	plan  *capacity.Plan
}

// A question is all that the page is asked. Its address holds all of it.
type question struct {
	workload *fleet.Workload
	// name and manifestWarnings come from a pasted manifest.
	name, manifestWarnings string
	// timeLimit decides whether it may use earmarked room. Zero is none.
	timeLimit time.Duration
}

func (q question) address() address {
	return trySection.address().withWorkload(q.workload).with("name", q.name).with("warnings", q.manifestWarnings).with("limit", limitText(q.timeLimit))
}

func (q question) linkable() bool { return len(q.address().String()) <= mostLinked }

func (d *Dashboard) tryPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	v := &trial{examples: commonMembers(snap.Mix), fleetSize: len(snap.Nodes), page: r.URL.Query().Get("page")}
	p := page{title: "Try a placement", body: tryView(v), static: r.Method == http.MethodPost}
	patience, cancel := patienceFor(r.Context(), snap)
	defer cancel()
	if p.static {
		patience = r.Context() // No refresh would bring the count later.
	}
	err := v.read(r)
	if err == nil && v.workload != nil && v.workload.Size() == 0 {
		err = errors.New("it has no members, so there is nothing to place")
	}
	v.gpus, v.levels = gpuOptions(supplyOf(snap), v.form.gpuResource), withinOptions(snap.Levels, v.form.within)
	switch {
	case err != nil:
		v.problem, p.status = err.Error(), http.StatusBadRequest
	case v.workload == nil:
	case r.Method == http.MethodPost && v.linkable():
		p.redirect = v.address().String()
	case v.fleetSize > 0:
		err := d.answer(r.Context(), patience, v, snap)
		p.freshness = v.freshness
		return p, err
	}
	return p, nil
}

func (d *Dashboard) answer(ctx, patience context.Context, v *trial, snap *ledger.Snapshot) error {
	placement, err := d.place(ctx, v.question)
	if err != nil {
		return err
	}
	v.warnings, v.paused, v.miss = placement.Warnings, placement.Paused, newMiss(snap, v.workload, placement)
	v.namesake = snap.Reservation(fleet.Key{Namespace: v.workload.Namespace, Name: v.name})
	if v.miss == nil {
		v.showMembers(snap, placement.Members)
	} else if nearest := v.miss.Nearest; nearest != nil && nearest.Refusal != nil && snap.Snapshot.Node(nearest.Node) != nil {
		v.pictures = []picture{newPicture(snap.Snapshot.Node(nearest.Node), snap.Mix, "", address{})}
	}
	kept := d.earmarks(snap)
	for i, p := range v.pictures {
		v.pictures[i].kept = kept[p.use.Node.Name]
	}
	w, wantsPlan := v.workload, v.miss != nil && !v.miss.overQuota
	counted := d.trySlots.start(patience, fmt.Sprint(wantsPlan, w.Namespace, "/", w.Encoded), snap, func(ctx context.Context) countAndPlan {
		return d.countAndPlan(ctx, snap, w, wantsPlan)
	})()
	v.countAndPlan, v.freshness = counted.value, counted.freshness
	return nil
}

// countAndPlan fails only by running out of time, and the page then goes without them.
func (d *Dashboard) countAndPlan(ctx context.Context, snap *ledger.Snapshot, w *fleet.Workload, wantsPlan bool) (found countAndPlan) {
	if d.planning.Acquire(ctx, 1) != nil {
		return found
	}
	defer d.planning.Release(1)
	account := snap.Account(w.Namespace)
	count, err := d.config.Analyzer.Slots(ctx, snap.Snapshot, capacity.Query{Workload: w, Quota: account})
	if err != nil {
		return found
	}
	found.count = &capacity.Count{Slots: count.Slots, Exact: count.Exact}
	// With a slot free only earmarks are in the way, and a plan does not count those.
	if wantsPlan && count.Now == 0 {
		found.plan, _ = d.config.Analyzer.Repack(ctx, snap.Snapshot, w, account, capacity.Goal{})
	}
	return found
}

func (v *trial) showMembers(snap *ledger.Snapshot, members []*fleet.Member) {
	v.members = newMemberList(members, snap, v.address().with("page", v.page), nodeURL)
	nodes := nodesOf(members)
	for _, name := range nodes[:min(len(nodes), nodesDrawn)] {
		n := snap.Snapshot.Node(name)
		if n == nil || n.Machine == nil && n.DRA == nil {
			continue
		}
		for _, m := range members {
			if m.Node == name {
				drawn := *m
				drawn.Owner = trialOwner
				n = fit.Add(n, &drawn)
			}
		}
		v.pictures = append(v.pictures, newPicture(n, snap.Mix, trialOwner.String(), address{}))
	}
}

// verdict says what Reserve would do, in the order of its checks.
func (v *trial) verdict() (tone, verdict, reason string) {
	switch {
	case v.namesake != nil && v.namesake.Repeats(v.workload):
		return "", "It is reserved already", "Reserving it again would return " + shortKey(v.namesake.Key) + " as it stands. The rest of this page is about another copy."
	case v.namesake != nil:
		return "warn", "Its name is in use", "Reservation " + shortKey(v.namesake.Key) + " has another workload. The rest of this page is about one with a free name."
	case v.paused:
		return "warn", "The server is paused", "It grants nothing until it is resumed. The rest of this page is about what would happen then."
	case v.miss == nil:
		return "good", "It fits, on " + v.destination(), ""
	case v.miss.overQuota:
		return "warn", "It is over its quota", v.miss.reason()
	case v.miss.GaveUp:
		return "warn", "The search gave up, so it may yet fit", v.miss.reason()
	}
	return "warn", "It does not fit", v.miss.reason()
}

func (v *trial) destination() string {
	if nodes := nodesOf(v.members.all); len(nodes) != 1 {
		return counted(len(nodes), "node")
	}
	return v.members.all[0].Node
}

func countWords(c *capacity.Count) string {
	words := "Slots now: " + slotsText(c.Now, c.Exact) + "."
	if c.Fragmented() > 0 {
		words += " Free totals alone would promise " + number(c.ByTotals) + "."
	}
	return words
}

// placeWords gives "NUMA 0 · gpu1, gpu2".
func placeWords(m *fleet.Member) string {
	words := deviceList(devicesOf(m))
	if len(m.NUMA) == 0 {
		return words
	}
	if words != "" {
		words = " · " + words
	}
	return "NUMA " + idList(m.NUMA) + words
}
