package servercmd

import "testing"

func TestCollectorTargetFollowsTheLiveHeap(t *testing.T) {
	for _, tc := range []struct {
		name    string
		live    uint64
		percent int
	}{
		{"before the first collection", 0, mostGCPercent},
		{"a small heap stays well short of the goal", 10 << 20, mostGCPercent},
		{"half the goal may double", heapGoal / 2, 100},
		{"a heap near the goal still has room", heapGoal * 4 / 5, leastGCPercent},
		{"a large heap nearly doubles", 10 * undoubled, 90},
	} {
		if got := gcPercent(tc.live); got != tc.percent {
			t.Errorf("%s: got %d%%, want %d%%", tc.name, got, tc.percent)
		}
	}
}
