package web

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

type reservationList struct {
	here address
	// problem says why the filters cannot be applied.
	problem       string
	live, waiting int
	namespaces    []option
	rows          []*fleet.Reservation
	pager         pager
	sorting       sorting
}

var reservationStates = []option{
	{"", "Live"}, {"active", "Active"}, {"held", "Held"}, {"waiting", "Waiting"}, {"evicted", "Asked to leave"},
	{"degraded", "Degraded"}, {"unaligned", "Spread out"}, {"ended", "Recently ended"},
}

func (d *Dashboard) reservationsPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	here := addressOf(r.URL)
	v := reservationList{here: here, sorting: sortingOf(here, "age")}
	p := page{title: "Reservations"}
	selector, err := convert.ParseSelector(here.get("labels"))
	if err != nil {
		v.problem, p.status, selector = err.Error(), http.StatusBadRequest, fleet.Selector{Nothing: true}
	}
	visible := visibleTo(r.Context())
	hidden := func(r *fleet.Reservation) bool { return !visible(r.Namespace) }
	all := slices.DeleteFunc(slices.Collect(snap.Waiters()), hidden)
	v.waiting = len(all)
	all = slices.DeleteFunc(slices.AppendSeq(all, snap.Reservations()), hidden)
	v.live = len(all)
	if here.get("state") == "ended" {
		all = slices.DeleteFunc(slices.Collect(snap.Ended()), hidden)
	}
	matching, namespaces := filterReservations(all, selector, here)
	slices.SortStableFunc(matching, func(a, b *fleet.Reservation) int { return a.Compare(b.Key) })
	v.namespaces = namespaces
	v.rows, v.pager = pageOf(sortRows(matching, v.sorting, sortKeys), here, "page")
	p.body = reservationsView(v)
	return p, nil
}

func namespaceOptions(seen map[string]bool) []option {
	options := []option{{"", "All"}}
	for _, namespace := range slices.Sorted(maps.Keys(seen)) {
		if namespace != "" {
			options = append(options, option{namespace, namespace})
		}
	}
	return options
}

func filterReservations(all []*fleet.Reservation, selector fleet.Selector, here address) (matching []*fleet.Reservation, namespaces []option) {
	search, namespace, state := strings.ToLower(strings.TrimSpace(here.get("q"))), here.get("namespace"), here.get("state")
	seen := map[string]bool{namespace: true}
	for _, r := range all {
		seen[r.Namespace] = true
		named := isNamed(r.Key, search) || slices.ContainsFunc(r.Members, func(m *fleet.Member) bool { return containsFolded(m.Node, search) })
		if named && r.Matches(selector) && (namespace == "" || r.Namespace == namespace) && hasState(r, state) {
			matching = append(matching, r)
		}
	}
	return matching, namespaceOptions(seen)
}

func hasState(r *fleet.Reservation, state string) bool {
	switch state {
	case "", "ended":
		return true
	case "degraded":
		return r.Degraded()
	case "evicted":
		return r.Eviction != nil
	case "unaligned":
		return capacity.WeakestAlignment(r.Members...) == fleet.AlignNone
	}
	return string(r.State) == state
}

// held sums what a reservation's members asked for of the resources that match.
func held(r *fleet.Reservation, matches func(resource string) bool) (sum int64) {
	for _, m := range r.Members {
		for _, a := range m.Shape().Peak {
			if matches(fleet.Ordinary(a.Resource)) {
				sum += a.Value
			}
		}
		for _, claim := range m.Claims {
			// A claim without a name stands for an amount in the peak.
			for _, d := range claim.Devices {
				if claim.Name != "" && !claim.Joined && matches(d.Resource) {
					sum += d.Milli
				}
			}
		}
	}
	return sum
}

func isCPU(resource string) bool { return resource == fleet.ResourceCPU }

// sortKeys give the number that each column sorts by. Names break ties.
var sortKeys = map[string]func(*fleet.Reservation) int64{
	"members": func(r *fleet.Reservation) int64 { return int64(len(r.Members)) },
	"gpu":     func(r *fleet.Reservation) int64 { return held(r, isGPU) },
	"cpu":     func(r *fleet.Reservation) int64 { return held(r, isCPU) },
	"memory":  func(r *fleet.Reservation) int64 { return held(r, fleet.IsMemory) },
	"age":     func(r *fleet.Reservation) int64 { return -r.CreateRevision },
}

func nodesOf(members []*fleet.Member) []string {
	names := convert.Map(members, func(m *fleet.Member) string { return m.Node })
	slices.Sort(names)
	return slices.Compact(names)
}

func reservationTone(r *fleet.Reservation) string {
	return map[fleet.State]string{fleet.Active: "good", fleet.Held: "warn", fleet.Waiting: "waits"}[r.State]
}
