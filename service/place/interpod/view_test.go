package interpod

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// tenant returns a member that keeps off the nodes of members with other values of some labels.
func tenant(labels map[string]string, mismatch ...string) *fleet.Member {
	w := fleettest.Workload("burstable")
	term := fleet.PodTerm{TopologyKey: "host", Selector: fleettest.Selector("app=a")}
	for _, key := range mismatch {
		term.Selector.Requirements = append(term.Selector.Requirements, fleet.Requirement{Key: key, Operator: fleet.OpNotIn, Values: []string{labels[key]}})
	}
	w.Groups[0].Labels, w.Groups[0].PodRules.AntiAffinity = labels, []fleet.PodTerm{term}
	return &fleet.Member{Workload: w}
}

func randomTenant(r *rand.Rand) *fleet.Member {
	labels := map[string]string{"app": fleettest.OneOf(r, "a", "a", "b")}
	var mismatch []string
	for range r.IntN(6) {
		key := fleettest.OneOf(r, "job", "team", "user", "queue")
		labels[key] = fleettest.OneOf(r, "x", "y")
		if r.IntN(3) > 0 {
			mismatch = append(mismatch, key)
		}
	}
	return tenant(labels, mismatch...)
}

func TestAntiAffinityWithExclusionsEqualsComparingEveryPair(t *testing.T) {
	excludes := func(a, b *fleet.Member) bool {
		return a.Spec().PodRules.AntiAffinity[0].Selector.Matches(b.Spec().Labels)
	}
	refused := 0
	for seed := range 40 {
		r, x := fleettest.Rand(seed), New()
		nodes := make([]*fleet.NodeState, 6)
		for slot := range nodes {
			nodes[slot] = fleettest.TotalsNode("n", "cpu=8", fmt.Sprint("host=", slot))
			x.Put(slot, nodes[slot])
		}
		for step := range 50 {
			m, slot := randomTenant(r), r.IntN(len(nodes))
			want := slices.ContainsFunc(nodes[slot].Members, func(other *fleet.Member) bool { return excludes(m, other) || excludes(other, m) })
			if got := x.View(fleet.DefaultNamespace, m.Spec()).Cause(slot) != ""; got != want {
				t.Fatalf("seed %d step %d: refused is %t, want %t", seed, step, got, want)
			}
			if want {
				refused++
				nodes[slot] = fit.Remove(nodes[slot], fleettest.OneOf(r, nodes[slot].Members...))
			}
			nodes[slot] = fit.Add(nodes[slot], m)
			x.Put(slot, nodes[slot])
		}
	}
	if refused < 400 || refused > 1600 {
		t.Errorf("%d of 2000 were refused: the cases are too one-sided", refused)
	}
}

func TestAJobOfItsOwnIsComparedWithFewOthers(t *testing.T) {
	x, n := New(), fleettest.TotalsNode("n", "cpu=8", "host=n")
	var m *fleet.Member
	for job := range 200 {
		m = tenant(map[string]string{"app": "a", "job": fmt.Sprint(job)}, "job")
		x.View(fleet.DefaultNamespace, m.Spec())
		n = fit.Add(n, m)
		x.Put(0, n)
	}
	terms, counts := slices.Collect(x.terms.byLabel.mayMatch(m.Spec().Labels)), slices.Collect(x.members.countsByLabel.mayMatch(m.Spec().Labels))
	if len(terms) > 3 || len(counts) > 3 {
		t.Errorf("the last of 200 jobs is compared with %d terms and %d counts", len(terms), len(counts))
	}
}
