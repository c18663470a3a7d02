package ledger

import (
	"testing"
	"time"
)

func TestPacerDelaysOnlyManyConcurrentWriters(t *testing.T) {
	const us = time.Microsecond
	for _, tc := range []struct {
		name    string
		writers []int
		apart   time.Duration
		want    time.Duration
	}{
		{"a lone writer, however fast", []int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, 10 * us, 0},
		{"a few writers", []int{2, 3, 2}, 100 * us, 0},
		{"many writers wait for the interval's end", []int{4, 4}, 100 * us, 1800 * us},
		{"so do those behind one large commit", []int{30}, 500 * us, 1500 * us},
		{"a slow disk has waited already", []int{30, 30}, 5000 * us, 0},
		{"each interval counts anew", []int{4, 3, 4}, 1000 * us, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var p pacer
			now := time.Unix(1, 0)
			for _, writers := range tc.writers {
				p.committed(now, writers)
				now = now.Add(tc.apart)
			}
			if got := p.delay(now); got != tc.want {
				t.Errorf("commits of %v writers, %v apart: the next waits %v, want %v", tc.writers, tc.apart, got, tc.want)
			}
		})
	}
}
