package web

import (
	"cmp"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

const rowsPerPage = 50

// pager is one page of a list.
type pager struct {
	here address
	// number counts from one.
	number, total int
}

// pageOf cuts out the page that an address asks for, or the nearest that exists.
func pageOf[T any](all []T, here address) ([]T, pager) {
	asked, _ := strconv.Atoi(here.get("page")) // Anything unreadable is the first page.
	p := pager{here: here, total: len(all)}
	p.number = min(max(asked, 1), p.last())
	return all[p.start():p.end()], p
}

func (p pager) last() int { return max(1, (p.total+rowsPerPage-1)/rowsPerPage) }

func (p pager) start() int { return (p.number - 1) * rowsPerPage }

func (p pager) end() int { return min(p.total, p.start()+rowsPerPage) }

func (p pager) url(number int) string { return p.here.with("page", strconv.Itoa(number)).String() }

type reservationList struct {
	here address
	// problem says why the filters cannot be applied.
	problem    string
	live       int
	namespaces []option
	rows       []*fleet.Reservation
	pager      pager
	order      string
}

var reservationStates = []option{
	{"", "Live"}, {"active", "Active"}, {"held", "Held"}, {"degraded", "Degraded"}, {"unaligned", "Spread out"}, {"ended", "Recently ended"},
}

func (d *Dashboard) reservationsPage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	here := addressOf(r.URL)
	v := reservationList{here: here, live: snap.ReservationCount(), order: cmp.Or(here.get("sort"), "age")}
	p := page{title: "Reservations", section: reservationsSection}
	selector, err := convert.ParseSelector(here.get("labels"))
	if err != nil {
		v.problem, p.status, selector = err.Error(), http.StatusBadRequest, fleet.Selector{Nothing: true}
	}
	all := snap.Reservations()
	if here.get("state") == "ended" {
		all = snap.Ended()
	}
	matching, namespaces := filterReservations(all, selector, here)
	v.namespaces = []option{{"", "All"}}
	for _, namespace := range namespaces {
		v.namespaces = append(v.namespaces, option{namespace, namespace})
	}
	v.rows, v.pager = pageOf(sortReservations(matching, v.order), here)
	p.body = reservationsView(v)
	return p, nil
}

func filterReservations(all iter.Seq[*fleet.Reservation], selector fleet.Selector, here address) (matching []*fleet.Reservation, namespaces []string) {
	search, namespace, state := strings.ToLower(strings.TrimSpace(here.get("q"))), here.get("namespace"), here.get("state")
	seen := map[string]bool{namespace: true}
	for r := range all {
		seen[r.Namespace] = true
		named := isNamed(r.Key, search) || slices.ContainsFunc(r.Members, func(m *fleet.Member) bool { return containsFolded(m.Node, search) })
		if named && r.Matches(selector) && (namespace == "" || r.Namespace == namespace) && hasState(r, state) {
			matching = append(matching, r)
		}
	}
	delete(seen, "")
	return matching, slices.Sorted(maps.Keys(seen))
}

func hasState(r *fleet.Reservation, state string) bool {
	switch state {
	case "", "ended":
		return true
	case "degraded":
		return r.Degraded()
	case "unaligned":
		return capacity.WeakestAlignment(r.Members...) == fleet.AlignNone
	}
	return string(r.State) == state
}

// held sums what a reservation's members asked for of the resources that match.
func held(r *fleet.Reservation, matches func(resource string) bool) (sum int64) {
	for _, m := range r.Members {
		for _, a := range m.Shape().Peak {
			if matches(a.Resource) {
				sum += a.Value
			}
		}
	}
	return sum
}

func isCPU(resource string) bool { return resource == fleet.ResourceCPU }

// sortKeys give the number that each column sorts by. Names break ties.
var sortKeys = map[string]func(*fleet.Reservation) int64{
	"members": func(r *fleet.Reservation) int64 { return int64(len(r.Members)) },
	"gpu":     func(r *fleet.Reservation) int64 { return held(r, capacity.IsGPU) },
	"cpu":     func(r *fleet.Reservation) int64 { return held(r, isCPU) },
	"memory":  func(r *fleet.Reservation) int64 { return held(r, fleet.IsMemory) },
	"age":     func(r *fleet.Reservation) int64 { return -r.CreateRevision },
}

// sortReservations takes a column's name, after a minus sign for descending order.
func sortReservations(list []*fleet.Reservation, order string) []*fleet.Reservation {
	type keyed struct {
		key int64
		*fleet.Reservation
	}
	column, descending := strings.CutPrefix(order, "-")
	rows, keyOf := make([]keyed, len(list)), sortKeys[column]
	for i, r := range list {
		if rows[i].Reservation = r; keyOf != nil {
			rows[i].key = keyOf(r)
		}
	}
	slices.SortFunc(rows, func(a, b keyed) int {
		if a.key != b.key {
			return cmp.Compare(a.key, b.key)
		}
		return a.Compare(b.Key)
	})
	for i, row := range rows {
		list[i] = row.Reservation
	}
	if descending {
		slices.Reverse(list)
	}
	return list
}

// sortURL sorts by a column, or turns the order round if that column has it. Amounts start with the largest.
func (v reservationList) sortURL(column string) string {
	order, reverse := column, "-"+column
	if column != "name" && column != "age" {
		order, reverse = reverse, order
	}
	if v.order == order {
		order = reverse
	}
	return v.here.with("page", "").with("sort", order).String()
}

func heldWords(r *fleet.Reservation, resource string, matches func(string) bool) string {
	if sum := held(r, matches); sum > 0 {
		return quantity(resource, sum)
	}
	return "–"
}

func nodesOf(members []*fleet.Member) []string {
	names := convert.Map(members, func(m *fleet.Member) string { return m.Node })
	slices.Sort(names)
	return slices.Compact(names)
}

func reservationTone(r *fleet.Reservation) string {
	return map[fleet.State]string{fleet.Active: "good", fleet.Held: "warn"}[r.State]
}
