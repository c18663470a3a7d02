package direct

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func cheapestByTrial(costs [][]int64, used int) int64 {
	if len(costs) == 0 {
		return 0
	}
	least := int64(math.MaxInt64)
	for column, cost := range costs[0] {
		if used>>column&1 == 0 {
			least = min(least, cost+cheapestByTrial(costs[1:], used|1<<column))
		}
	}
	return least
}

func TestCheapestAssignment(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		costs := make([][]int64, 1+r.IntN(5))
		width := len(costs) + r.IntN(3)
		for row := range costs {
			for range width {
				costs[row] = append(costs[row], []int64{0, 1, 2, 7, 1 << 16, forbidden}[r.IntN(6)])
			}
		}
		columns, total := cheapestAssignment(costs)
		if want := cheapestByTrial(costs, 0); total != want || len(slices.Compact(slices.Sorted(slices.Values(columns)))) != len(costs) {
			t.Fatalf("%v: got columns %v for %d, want %d", costs, columns, total, want)
		}
	}
}
