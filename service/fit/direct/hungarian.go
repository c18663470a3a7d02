package direct

import (
	"math"
	"slices"
)

// forbidden is a cost that exceeds any sum of permitted ones.
const forbidden = 1 << 40

// cheapestAssignment gives each row a column of its own at the least total cost.
// There must be at least one row, and as many columns as rows.
//
// It is the Hungarian method. Rows join one at a time, each along the cheapest
// path that passes columns from row to row and ends at a free one. The prices
// keep all reduced costs from being negative, so Dijkstra's search finds that path.
func cheapestAssignment(costs [][]int64) (columnOf []int, total int64) {
	const none = -1
	width := len(costs[0])
	columnOf, rowOf := slices.Repeat([]int{none}, len(costs)), slices.Repeat([]int{none}, width)
	rowPrice, columnPrice := make([]int64, len(costs)), make([]int64, width)
	distance, cameFrom, done := make([]int64, width), make([]int, width), make([]bool, width)
	for newRow := range costs {
		for column := range width {
			distance[column], done[column] = math.MaxInt64, false
		}
		var last int
		var length int64
		for row := newRow; row != none; row = rowOf[last] {
			last = none
			for column := range width {
				if done[column] {
					continue
				}
				if through := length + costs[row][column] - rowPrice[row] - columnPrice[column]; through < distance[column] {
					distance[column], cameFrom[column] = through, row
				}
				// On a tie a free column wins, which leaves the earlier rows where they are.
				if last == none || distance[column] < distance[last] || distance[column] == distance[last] && rowOf[last] != none && rowOf[column] == none {
					last = column
				}
			}
			length, done[last] = distance[last], true
		}
		rowPrice[newRow] += length
		for column := range width {
			if done[column] && column != last {
				rowPrice[rowOf[column]] += length - distance[column]
				columnPrice[column] -= length - distance[column]
			}
		}
		for column := last; column != none; {
			row := cameFrom[column]
			rowOf[column] = row
			column, columnOf[row] = columnOf[row], column
		}
	}
	for row, column := range columnOf {
		total += costs[row][column]
	}
	return columnOf, total
}
