package fleet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

func TestWorkersAndSparesEachCountFromZero(t *testing.T) {
	for _, tc := range []struct {
		workers, slice, spares int
		want                   string
	}{
		{3, 0, 0, "0 1 2"},
		{3, 2, 0, "0 1 2"},
		{2, 0, 2, "0 1 s0 s1"},
		{4, 2, 1, "0 1 s0 2 3 s1"},
		{3, 2, 2, "0 1 s0 s1 2 s2 s3"},
		{0, 2, 1, ""},
	} {
		g := fleet.Group{Spares: tc.spares}
		if tc.slice > 0 {
			g.Slices.Size = tc.slice + tc.spares
		}
		g.Count = g.CountFor(tc.workers)
		var names []string
		for index := range g.Count {
			m := &fleet.Member{Workload: &fleet.Workload{Groups: []fleet.Group{g}}, Index: index}
			if m.Spare() {
				names = append(names, fmt.Sprint("s", m.Rank()))
			} else if g.IndexOf(m.Rank()) == index {
				names = append(names, fmt.Sprint(m.Rank()))
			}
		}
		if got := strings.Join(names, " "); got != tc.want || g.Workers() != tc.workers {
			t.Errorf("%+v: got %q, with %d workers", tc, got, g.Workers())
		}
	}
}
