package web

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/quota"
)

// teamList is every team's share of one resource or, given a namespace, that team's share of every resource.
type teamList struct {
	here                address
	namespace, resource string
	resources           []option
	// account is that of the namespace, if one is given.
	account quota.Account
	sorting sorting
	rows    []teamRow
	pager   pager
	// widest is the amount that fills a bar, where the rows are of one resource.
	widest int64
	usage  usageChart
}

// teamRow is what one team has of one resource.
type teamRow struct {
	quota.Account
	resource string
}

func (r teamRow) held() int64       { return r.Held.Get(r.resource) }
func (r teamRow) waiting() int64    { return r.Waiting.Get(r.resource) }
func (r teamRow) guaranteed() int64 { return r.Guaranteed()[r.resource] }
func (r teamRow) borrowed() int64   { return r.Borrowed()[r.resource] }
func (r teamRow) extent() int64     { return max(r.guaranteed(), r.held()+r.waiting()) }

// capWords tells a cap of zero from none.
func (r teamRow) capWords() string {
	if r.Quota != nil {
		if hard, capped := r.Quota.Hard[r.resource]; capped {
			return quantity(r.resource, hard)
		}
	}
	return "–"
}

func (d *Dashboard) teamsPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	ctx, here := r.Context(), addressOf(r.URL)
	v := teamList{here: here, namespace: here.get("namespace"), sorting: sortingOf(here, "-held")}
	supply := supplyOf(snap)
	v.resource = cmp.Or(here.get("resource"), append(commonestGPUs(supply), fleet.ResourceCPU)[0])
	// What is only lent is in no node's supply.
	for account := range snap.Accounts() {
		for _, held := range account.Held {
			if fleet.IsReclaimable(held.Resource) && visibleTo(ctx)(account.Namespace) {
				supply[held.Resource] = 0
			}
		}
	}
	// The address names what is drawn, since the default follows the fleet.
	v.here = here.with("resource", v.resource)
	supply[v.resource] = 0 // Only the names matter from here on.
	v.resources = convert.Map(slices.SortedFunc(maps.Keys(supply), capacity.CompareResources), resourceOption)

	// GetUsage also refuses a namespace that the reader may not see.
	chart, err := d.usageChart(ctx, v.here, v.resource)
	if err != nil {
		return page{}, err
	}
	v.usage = chart
	if v.namespace != "" {
		v.account = snap.Account(v.namespace)
		v.rows = resourceRows(v.account)
		return page{title: "Team " + v.namespace, body: teamsView(v)}, nil
	}
	rows := teamRows(snap, access.FromContext(ctx), v.resource, chart.totals)
	for _, row := range rows {
		v.widest = max(v.widest, row.extent())
	}
	v.rows, v.pager = pageOf(sortRows(rows, v.sorting, map[string]func(teamRow) int64{
		"guaranteed": teamRow.guaranteed, "held": teamRow.held, "borrowed": teamRow.borrowed, "waiting": teamRow.waiting,
		"used": func(r teamRow) int64 { return int64(1000 * chart.totals[r.Namespace]) },
	}), here, "page")
	return page{title: "Teams", body: teamsView(v)}, nil
}

func supplyOf(snap *ledger.Snapshot) map[string]int64 {
	supply := map[string]int64{}
	for _, n := range snap.Nodes {
		for _, total := range n.Supply.Totals {
			supply[total.Resource] += total.Value
		}
	}
	return supply
}

func commonestGPUs(supply map[string]int64) []string {
	gpus := slices.DeleteFunc(slices.Sorted(maps.Keys(supply)), func(resource string) bool { return !isGPU(resource) })
	slices.SortStableFunc(gpus, func(a, b string) int { return cmp.Compare(supply[b], supply[a]) })
	return gpus
}

// teamRows has the namespaces that have a quota, hold, wait or have used something, and all of a limited reader's own.
func teamRows(snap *ledger.Snapshot, reader *access.Principal, resource string, used map[string]float64) []teamRow {
	names := slices.AppendSeq(slices.Clone(reader.Namespaces), maps.Keys(used))
	for account := range snap.Accounts() {
		if reader.InNamespace(account.Namespace) {
			names = append(names, account.Namespace)
		}
	}
	slices.Sort(names)
	return convert.Map(slices.Compact(names), func(name string) teamRow { return teamRow{snap.Account(name), resource} })
}

func resourceRows(a quota.Account) []teamRow {
	names := convert.Map(a.Held.Max(a.Waiting), func(amount fleet.Amount) string { return amount.Resource })
	if a.Quota != nil {
		names = append(names, quota.Named(a.Quota)...)
	}
	slices.SortFunc(names, capacity.CompareResources)
	return convert.Map(slices.Compact(names), func(resource string) teamRow { return teamRow{a, resource} })
}

func (v teamList) teamURL(namespace string) string {
	return v.here.with("sort", "").with("page", "").with("namespace", namespace).String()
}
