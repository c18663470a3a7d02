package place_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func TestResize(t *testing.T) {
	const keep = -1
	for _, tc := range []struct {
		name, racks, workload, within string
		replace, drop                 []int
		count                         int
		want                          string
	}{
		{"a replacement stays in the rack", "a1=3 a2=4", "2x cpu=8", "rack", []int{0}, nil, keep, "-0 +0@a1"},
		{"or is refused", "a1=2 a2=4", "2x cpu=8", "rack", []int{0}, nil, keep, "needs 1 member in rack a1, beside the members that stay; it has room for 0"},
		{"a whole gang may move", "a1=2 a2=4", "2x cpu=8", "rack", []int{0, 1}, nil, keep, "-0 -1 +0@a2 +1@a2"},
		{"a preferred rack gives way", "a1=2 a2=4", "2x cpu=8", "rack?", []int{1}, nil, keep, "-1 +1@a2"},
		{"but comes first", "a1=1 a2=4", "2x cpu=8", "rack?", []int{1}, nil, keep, "-1 +1@a2"},
		{"a slice keeps its rack", "a1=3 a2=3", "4x cpu=8 slices=2@rack", "", []int{3}, nil, keep, "-3 +3@a2"},
		{"a slice cannot borrow", "a1=2 a2=3", "4x cpu=8 slices=2@rack", "", []int{0}, nil, keep, "needs 1 member in rack a1, beside the members that stay; it has room for 0"},
		{"growing by a slice", "a1=3 a2=4", "2x cpu=8 slices=2@rack", "", nil, nil, 4, "+2@a2 +3@a2"},
		{"growing fills gaps first", "a1=5", "3x cpu=8", "rack", nil, []int{1}, 4, "-1 +1@a1 +3@a1"},
		{"growing is all or nothing", "a1=3", "2x cpu=8", "", nil, nil, 4, "1 of 2 members fit"},
		{"shrinking drops the highest ranks", "a1=4", "4x cpu=8", "", nil, nil, 2, "-2 -3"},
		{"dropping keeps the other ranks", "a1=4", "4x cpu=8", "", nil, []int{1}, keep, "-1"},
		{"the same count changes nothing", "a1=4", "4x cpu=8", "", nil, nil, 4, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f, w := racks(tc.racks), fleettest.Workload(tc.workload, tc.within)
			change := place.Change{Members: grant(t, f, "job", w)}
			for _, rank := range tc.replace {
				change.Replace, change.Avoid = append(change.Replace, change.Members[rank]), append(change.Avoid, change.Members[rank].Node)
			}
			for _, rank := range tc.drop {
				change.Drop = append(change.Drop, change.Members[rank])
			}
			if tc.count != keep {
				change.Counts = map[int]int{0: tc.count}
			}
			before := f.Snapshot().Nodes
			if got := describeResized(f.Resize(context.Background(), place.Request{Workload: w}, change)); got != tc.want && !strings.HasPrefix(got, tc.want+";") {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
			if !slices.Equal(before, f.Snapshot().Nodes) {
				t.Error("the fleet has changed")
			}
		})
	}
}

func describeResized(r place.Answer) string {
	if r.NoFit != nil {
		return byRack(nil, r.NoFit)
	}
	var words []string
	for _, m := range r.Removed {
		words = append(words, fmt.Sprint("-", m.Index))
	}
	for _, m := range r.Members {
		words = append(words, fmt.Sprint("+", m.Index, "@", m.Node[:2]))
	}
	return strings.Join(words, " ")
}

func TestRepairAfterTheNodeIsDeleted(t *testing.T) {
	f, w := racks("a1=3 a2=9"), fleettest.Workload("2x cpu=8", "rack")
	members := grant(t, f, "job", w)
	f.Delete(members[0].Node)
	got := f.Resize(context.Background(), place.Request{Workload: w}, place.Change{Members: members, Replace: []*fleet.Member{members[0]}})
	if describeResized(got) != "-0 +0@a1" {
		t.Errorf("got %s", describeResized(got))
	}
}
