package index

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// plainScan solves every node of a fleet that has no caches yet, and returns the best member.
func plainScan(t *testing.T, x *Index, template fleet.Member, nodes []string) *fleet.Member {
	t.Helper()
	p := x.Picker(template)
	p.Refresh(Scope{})
	var best *fleet.Member
	bestKey := refusedBit
	for _, slot := range x.order {
		state := x.states[slot]
		if len(nodes) > 0 && !slices.Contains(nodes, state.Name) {
			continue
		}
		_, refusal := fit.Member(state, p.Spec.Shape, fit.Preference{})
		if refusal != nil || !Eligible(&p.Spec.NodeRules, state.Node) || lacksResource(state, p.Spec.Shape) {
			continue
		}
		if k := p.estimate(slot).key; k.refused() {
			t.Fatalf("the estimate refuses %s on %s for %s, but the solver accepts it", template.Workload.Encoded, state.Name, k.cause())
		}
		k, allocation := p.solve(slot)
		if k.refused() {
			t.Fatalf("a preference changed the verdict on %s for %s", state.Name, template.Workload.Encoded)
		}
		if k = p.withPodRules(slot, k); k < bestKey {
			bestKey, best = k, p.Member(slot, 0, allocation)
		}
	}
	return best
}

// lacksResource is the one case in which a kubelet admits what no scheduler would send it.
func lacksResource(n *fleet.NodeState, s *fleet.Shape) bool {
	return slices.ContainsFunc(s.Peak, func(a fleet.Amount) bool { return n.Supply.Totals.Get(a.Resource) == 0 })
}

func randomNode(r *rand.Rand, name string) *fleet.NodeState {
	labels := fmt.Sprintf("host=%s %s", name, fleettest.OneOf(r, "zone=a", "zone=b", "zone=c", ""))
	if r.IntN(8) == 0 {
		return fleettest.TotalsNode(name, "cpu=8 memory=24Gi gpu=2 pods=4", labels)
	}
	state := fleettest.Node(name, fleettest.RandomMachine(r), labels)
	layers, report := state.Layers, *state.Report
	layers.Report = &report
	if r.IntN(8) == 0 {
		report.Taints = []fleet.Taint{{Key: "busy", Effect: fleettest.OneOf(r, fleet.NoSchedule, fleet.PreferNoSchedule)}}
	}
	if r.IntN(2) == 0 {
		kept := fleettest.Resources("memory=1Gi")
		report.Kubelet = &fleet.KubeletConfig{
			TopologyManagerPolicy: fleettest.OneOf(r, "none", "best-effort", "restricted", "single-numa-node"),
			TopologyManagerScope:  fleettest.OneOf(r, "pod", "container"),
			CPUManagerPolicy:      fleettest.OneOf(r, "static", "static", "none"), MemoryManagerPolicy: fleettest.OneOf(r, "Static", "None"),
			ReservedSystemCPUs: fleet.NewCPUSet(0), SystemReserved: kept, ReservedMemory: map[int]fleet.Resources{0: kept},
			EvictionHard: map[string]fleet.Threshold{"memory.available": {}},
		}
	}
	n, err := fit.NewNode(layers)
	if err != nil {
		return state // The kubelet would not start on this machine.
	}
	return fleet.NewNodeState(n, nil, nil)
}

func randomWorkload(r *rand.Rand, shapes []string) *fleet.Workload {
	apps := []string{"web", "db", "cache"}
	w := fleettest.Workload(fleettest.OneOf(r, shapes...))
	w.Strategy = fleettest.OneOf(r, fleet.StrategyPack, fleet.StrategyPack, fleet.StrategySpread)
	g := &w.Groups[0]
	g.Labels = map[string]string{"app": fleettest.OneOf(r, apps...)}
	key, selector := fleettest.OneOf(r, "host", "zone"), fleettest.Selector("app="+fleettest.OneOf(r, apps...))
	terms := []fleet.PodTerm{{
		TopologyKey: key, Selector: selector, Weight: 1 + r.IntN(100),
		Namespaces: []string{w.Namespace}, NamespaceSelector: fleet.Selector{Nothing: true},
	}}
	switch r.IntN(16) {
	case 0:
		g.PodRules.Affinity = terms
	case 1:
		terms[0].TopologyKey = "host"
		g.PodRules.AntiAffinity = terms
	case 2:
		g.PodRules.PreferredAffinity = terms
	case 3:
		g.PodRules.PreferredAntiAffinity = terms
	case 4, 5:
		g.PodRules.Spread = []fleet.Spread{{
			TopologyKey: key, Selector: selector, MaxSkew: 1, Required: r.IntN(2) == 0, HonorNodeTaints: r.IntN(2) == 0,
		}}
	case 6:
		g.NodeRules.Selector = fleettest.Selector("zone=a,b")
	case 7:
		g.NodeRules.Preferred = []fleet.WeightedNodeTerm{{NodeTerm: fleet.NodeTerm{Labels: fleettest.Selector("zone=c")}, Weight: 1}}
	}
	return w
}

// A long-lived fleet, with warm caches and nodes in arrival order, must answer
// as a fresh one does that has its nodes in name order and solves them all.
func TestFastPathGivesThePlainScansAnswer(t *testing.T) {
	granted, refused := 0, 0
	for seed := range 12 {
		r := fleettest.Rand(seed)
		x, mix := New(nil), fleet.Mix(nil)
		size := fleettest.OneOf(r, 6, 20, 90)
		name := func() string { return fmt.Sprint("n", r.IntN(size)) }
		for range size {
			x.Put(randomNode(r, name()))
		}
		shapes := make([]string, 12)
		for i := range shapes {
			shapes[i] = fleettest.RandomShape(r)
		}
		for step := range 200 {
			disturb(r, x, name())
			w := randomWorkload(r, shapes)
			template := fleet.Member{Workload: w, Owner: fleet.Key{Name: fmt.Sprint(step)}, Held: r.IntN(20) == 0}
			var nodes []string
			for range fleettest.OneOf(r, 0, 0, 0, 0, size/3, 2*size) {
				nodes = append(nodes, name())
			}
			cold, p := coldCopy(x, mix), x.Picker(template)
			got, want := p.Pick(t.Context(), x.ScopeOf(nodes), 0), plainScan(t, cold, template, nodes)
			if (got == nil) != (want == nil) {
				t.Fatalf("seed %d step %d: %s got %+v, want %+v", seed, step, w.Encoded, got, want)
			}
			if want == nil {
				refused++
				warmCauses, _ := p.Refusals(x.ScopeOf(nodes))
				if coldCauses, _ := cold.Picker(template).Refusals(cold.ScopeOf(nodes)); !slices.Equal(warmCauses, coldCauses) {
					t.Fatalf("seed %d step %d: %s is refused for %v, want %v", seed, step, w.Encoded, warmCauses, coldCauses)
				}
				continue
			}
			granted++
			if got.Node != want.Node || !cmp.Equal(got.Allocation, want.Allocation) {
				t.Fatalf("seed %d step %d: %s went to %s, want %s:\n%s", seed, step, w.Encoded, got.Node, want.Node, cmp.Diff(want.Allocation, got.Allocation))
			}
			if best := p.Candidates(t.Context(), x.ScopeOf(nodes), 2); best[0].Member.Node != want.Node {
				t.Fatalf("seed %d step %d: the first candidate is %s, want %s", seed, step, best[0].Member.Node, want.Node)
			}
			x.Add(got)
			if step%25 == 0 {
				mix = append(slices.Clone(mix), fleet.Demand{Workload: w, Count: 1})
				x.Weigh(mix)
				x.SetMix(mix)
			}
		}
	}
	if granted < 500 || refused < 200 {
		t.Errorf("%d grants and %d refusals are too few to show much", granted, refused)
	}
}

// coldCopy returns an index without caches that has the same nodes, in name order.
func coldCopy(x *Index, mix fleet.Mix) *Index {
	cold := New(nil)
	cold.SetMix(mix)
	for _, slot := range x.Listed(nil) {
		cold.Put(x.At(slot))
	}
	return cold
}

// disturb now and then removes a member, or replaces, relabels or deletes a node.
func disturb(r *rand.Rand, x *Index, name string) {
	state := x.Node(name)
	switch event := r.IntN(20); {
	case event == 0:
		x.Put(randomNode(r, name))
	case state == nil:
	case event == 1:
		x.Delete(name)
	case event == 2:
		layers := state.Layers
		layers.Operator.Labels = map[string]string{"zone": fleettest.OneOf(r, "a", "d")}
		x.Put(fleet.NewNodeState(fleettest.State(layers).Node, state.Members, state.MemoryGroups))
	case len(state.Members) > 0:
		x.Remove(fleettest.OneOf(r, state.Members...))
	}
}

func TestCachesStayBounded(t *testing.T) {
	x := New(nil)
	x.Put(fleettest.Node("n", "cpu=64 memory=1Ti", "zone=a"))
	for i := range 3 * mostRankings {
		w := fleettest.Workload(fmt.Sprintf("cpu=1 memory=%dMi on=zone=a,z%d", i+1, i))
		m := x.Picker(fleet.Member{Workload: w}).Pick(t.Context(), nil, 0)
		x.Add(m)
		x.Remove(m)
	}
	if rankings, rules, log := x.rankings.Len(), x.ruleScores.Len(), len(x.changes.slots); rankings > mostRankings ||
		rules > mostRuleScores || log > 2048 {
		t.Errorf("kept %d rankings, %d sets of rule scores and %d changes", rankings, rules, log)
	}
}

func TestChangeLogYieldsEachChangedSlotOnceHoweverFarBehind(t *testing.T) {
	r := fleettest.Rand(1)
	var log changeLog
	var history []int
	for range 5000 {
		history = append(history, r.IntN(1+r.IntN(300)))
		log.add(history[len(history)-1], false)
	}
	for _, position := range []int{0, 1, 2000, log.start, log.start + 1, 4990, 5000} {
		want := map[int]bool{}
		for _, slot := range history[position:] {
			want[slot] = true
		}
		if got := slices.Sorted(log.since(position)); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
			t.Errorf("since %d: got %d slots, want %d", position, len(got), len(want))
		}
	}
}
