package web

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	// planTime bounds the count and the plan for one page.
	planTime = 20 * time.Second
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
	warnings []string
	// miss is nil where the workload fits.
	miss    *miss
	members memberList
	// pictures are the first nodes that it would land on, or else the nearest miss.
	pictures []picture
	// count and plan are nil where there was no time for them.
	count *capacity.Count
	plan  *capacity.Plan
}

func (d *Dashboard) tryPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	v := &trial{examples: commonMembers(snap.Mix), fleetSize: len(snap.Nodes)}
	p := page{title: "Try a placement", section: trySection, body: tryView(v), static: r.Method == http.MethodPost}
	err := v.read(r)
	if err == nil && v.workload != nil && v.workload.Size() == 0 {
		err = errors.New("it has no members, so there is nothing to place")
	}
	if err != nil {
		v.problem, v.workload, p.status = err.Error(), nil, http.StatusBadRequest
	}
	v.gpus, v.levels = gpuOptions(d.config.Analyzer.FleetUse(snap.Snapshot).Total, v.form.gpuResource), withinOptions(snap.Levels, v.form.within)
	if v.workload == nil || v.fleetSize == 0 {
		return p, nil
	}
	here := addressOf(r.URL)
	if p.static && v.linkable() {
		here = trySection.address().withWorkload(v.workload)
		p.static, p.source = false, here.String()
	}
	return p, d.answer(r.Context(), v, snap, here)
}

func (v *trial) linkable() bool { return len(tryURL(v.workload)) <= mostLinked }

func (d *Dashboard) answer(ctx context.Context, v *trial, snap *ledger.Snapshot, here address) error {
	placement, err := d.place(ctx, v.workload)
	if err != nil {
		return err
	}
	v.warnings, v.miss = placement.Warnings, newMiss(snap, v.workload, placement)
	if v.miss == nil {
		v.showMembers(snap, placement.Members, here)
	} else if nearest := v.miss.Nearest; nearest != nil && nearest.Refusal != nil && snap.Snapshot.Node(nearest.Node) != nil {
		v.pictures = []picture{newPicture(snap.Snapshot.Node(nearest.Node), snap.Mix, "", address{})}
	}
	d.countAndPlan(ctx, v, snap)
	return nil
}

// countAndPlan fails only by running out of time, and the page then goes without them.
func (d *Dashboard) countAndPlan(ctx context.Context, v *trial, snap *ledger.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, planTime)
	defer cancel()
	if d.planning.Acquire(ctx, 1) != nil {
		return
	}
	defer d.planning.Release(1)
	account := snap.Account(v.workload.Namespace)
	v.count, _ = d.config.Analyzer.Slots(ctx, snap.Snapshot, capacity.Query{Workload: v.workload, Quota: account})
	if v.miss != nil && !v.miss.overQuota {
		v.plan, _ = d.config.Analyzer.Repack(ctx, snap.Snapshot, v.workload, account, capacity.Goal{})
	}
}

func (v *trial) showMembers(snap *ledger.Snapshot, members []*fleet.Member, here address) {
	v.members = newMemberList(members, snap, here)
	v.members.nodeURL = nodeURL
	nodes := nodesOf(members)
	for _, name := range nodes[:min(len(nodes), nodesDrawn)] {
		n := snap.Snapshot.Node(name)
		if n == nil || n.Machine == nil {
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
	words := deviceList(m.Devices)
	if len(m.NUMA) == 0 {
		return words
	}
	if words != "" {
		words = " · " + words
	}
	return "NUMA " + idList(m.NUMA) + words
}
