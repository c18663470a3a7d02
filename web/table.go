package web

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

const rowsPerPage = 50

// pager is one page of a list.
type pager struct {
	here address
	// parameter has the page's number in the address, and that counts from one.
	parameter     string
	number, total int
}

// pageOf cuts out the page that an address asks for, or the nearest that exists.
func pageOf[T any](all []T, here address, parameter string) ([]T, pager) {
	asked, _ := strconv.Atoi(here.get(parameter)) // Anything unreadable is the first page.
	p := pager{here: here, parameter: parameter, total: len(all)}
	p.number = min(max(asked, 1), p.last())
	return all[p.start():p.end()], p
}

func (p pager) last() int { return max(1, (p.total+rowsPerPage-1)/rowsPerPage) }

func (p pager) start() int { return (p.number - 1) * rowsPerPage }

func (p pager) end() int { return min(p.total, p.start()+rowsPerPage) }

func (p pager) url(number int) string { return p.here.with(p.parameter, strconv.Itoa(number)).String() }

// sorting is the order of a table.
type sorting struct {
	here address
	// order is a column's name, after a minus sign for descending order.
	order string
}

func sortingOf(here address, byDefault string) sorting {
	return sorting{here, cmp.Or(here.get("sort"), byDefault)}
}

// url sorts by a column, or turns the order round if that column has it. Amounts start with the largest.
func (s sorting) url(column string) string {
	order, reverse := column, "-"+column
	if column != "name" && column != "age" {
		order, reverse = reverse, order
	}
	if s.order == order {
		order = reverse
	}
	return s.here.with("page", "").with("sort", order).String()
}

// sortRows takes rows in order of name, which also breaks ties. keys give the number that each other column sorts by.
func sortRows[T any](rows []T, s sorting, keys map[string]func(T) int64) []T {
	type keyed struct {
		key int64
		at  int
	}
	column, descending := strings.CutPrefix(s.order, "-")
	order, keyOf := make([]keyed, len(rows)), keys[column]
	for i, row := range rows {
		order[i] = keyed{int64(i), i}
		if keyOf != nil {
			order[i].key = keyOf(row)
		}
		if descending {
			order[i].key = -order[i].key
		}
	}
	slices.SortFunc(order, func(a, b keyed) int { return cmp.Or(cmp.Compare(a.key, b.key), a.at-b.at) })
	sorted := make([]T, len(rows))
	for i, each := range order {
		sorted[i] = rows[each.at]
	}
	return sorted
}
