package agent

import (
	"testing"
	"time"
)

func TestBackOffGrowsAndScatters(t *testing.T) {
	for failures, ceiling := range map[int]time.Duration{1: 200 * time.Millisecond, 4: 1600 * time.Millisecond, 1000: 10 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 20 {
			wait := backOff(failures, 10*time.Second)
			if seen[wait] = true; wait < ceiling/2 || wait > ceiling {
				t.Errorf("after %d failures: %v is not in the upper half of %v", failures, wait, ceiling)
			}
		}
		if len(seen) == 1 {
			t.Errorf("after %d failures: every wait is the same", failures)
		}
	}
}
