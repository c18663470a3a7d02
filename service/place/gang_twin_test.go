package place_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func smallFleet(r *rand.Rand) []*fleet.NodeState {
	nodes := make([]*fleet.NodeState, 2+r.IntN(4))
	for i := range nodes {
		name := fmt.Sprint("n", i)
		labels := fmt.Sprintf("host=%s %s %s", name, fleettest.OneOf(r, "rack=a", "rack=a", "rack=b", "rack=b", "rack=c", ""), fleettest.OneOf(r, "zone=x", "zone=y"))
		nodes[i] = fleettest.Node(name, fleettest.OneOf(r, "cpu=8 memory=8Gi", "2x cpu=4 memory=4Gi gpu=1", "cpu=4 memory=8Gi gpu=2 | cpu=6 memory=4Gi"), labels)
		if r.IntN(3) == 0 {
			nodes[i] = fleettest.Fill(nodes[i], fleettest.OneOf(r, "cpu=1", "cpu=3", "cpu=1 memory=3Gi"))
		}
	}
	return nodes
}

func smallGang(r *rand.Rand) *fleet.Workload {
	groups := make([]string, 1+r.IntN(3))
	for i := range groups {
		groups[i] = strings.Join([]string{
			fleettest.OneOf(r, "1x", "2x", "2x", "3x", "3x min=1", "2x slices=2@rack", "4x slices=2@host"),
			fleettest.OneOf(r, "cpu=1", "cpu=2", "cpu=2", "cpu=3", "cpu=4", "cpu=5"),
			fleettest.OneOf(r, "", "", "memory=2Gi", "memory=3Gi", "gpu=1", "gpu=400m"),
			fleettest.OneOf(r, "", "single-numa-node"), fleettest.OneOf(r, "app=a", "app=b"),
			fleettest.OneOf(r, "", "", "", "within=rack", "within=zone?", "on=zone=x"),
		}, " ")
	}
	w := fleettest.Workload(strings.Join(groups, ";"), fleettest.OneOf(r, "", "", "zone", "rack?"))
	if g := &w.Groups[0]; r.IntN(4) == 0 {
		g.PodRules.AntiAffinity = ownTerm(fleettest.OneOf(r, "host", "rack"))
	}
	return w
}

// broken says which rule some members break, if any.
func broken(f *place.Fleet, w *fleet.Workload, members []*fleet.Member) string {
	for _, a := range members {
		for _, b := range members {
			if problem := brokenPair(f, w, a, b); problem != "" {
				return problem
			}
		}
		if !a.Spec().NodeRules.Selects(f.Node(a.Node).Node) {
			return "node selector"
		}
	}
	return ""
}

func brokenPair(f *place.Fleet, w *fleet.Workload, a, b *fleet.Member) string {
	together := func(key string) bool {
		value, ok := f.Node(a.Node).Labels[key]
		return ok && value == f.Node(b.Node).Labels[key]
	}
	within := slices.Clone(w.Within)
	if cut := a.Spec().Slices; a.Group == b.Group && cut.Size > 0 && a.Index/cut.Size == b.Index/cut.Size {
		within = append(within, fleet.Within{TopologyKey: cut.TopologyKey, Required: true})
	}
	if a.Group == b.Group {
		within = append(within, a.Spec().Within...)
	}
	for _, rule := range within {
		if rule.Required && !together(rule.TopologyKey) {
			return "not in one " + rule.TopologyKey
		}
	}
	for _, term := range a.Spec().PodRules.AntiAffinity {
		if a != b && term.Selector.Matches(b.Spec().Labels) && together(term.TopologyKey) {
			return "anti-affinity"
		}
	}
	return ""
}

// twinFits tries every node and NUMA node for each member of the smallest gang allowed.
func twinFits(f *place.Fleet, nodes []*fleet.NodeState, w *fleet.Workload, members []*fleet.Member, group, index int) bool {
	switch {
	case broken(f, w, members) != "":
		return false
	case group == len(w.Groups):
		return true
	case index == w.Groups[group].Least():
		return twinFits(f, nodes, w, members, group+1, 0)
	}
	for i, n := range nodes {
		var last fleet.Allocation
		for cell := range n.Machine.Cells {
			a, refusal := fit.Member(n, w.Groups[group].Shape, fit.Preference{Cell: fleet.OneCell(cell)})
			if refusal != nil || slices.Equal(a.NUMA, last.NUMA) {
				continue
			}
			last = a
			m := &fleet.Member{Workload: w, Group: group, Index: index, Node: n.Name, Allocation: a}
			nodes[i] = fit.Add(n, m)
			fits := twinFits(f, nodes, w, append(members, m), group, index+1)
			if nodes[i] = n; fits {
				return true
			}
		}
	}
	return false
}

func fleetOf(nodes []*fleet.NodeState) *place.Fleet {
	f := place.New([]string{"zone", "rack"})
	for _, n := range nodes {
		f.Put(n)
	}
	return f
}

func TestGangsAgainstTwin(t *testing.T) {
	fits, refused := 0, 0
	for seed := range 1000 {
		r := fleettest.Rand(seed)
		nodes, w := smallFleet(r), smallGang(r)
		if w.Size() > 7 {
			continue
		}
		f := fleetOf(nodes)
		answer := ask(f, w)
		if !slices.Equal(f.Snapshot().Nodes, nodes) {
			t.Fatalf("seed %d: the fleet has changed", seed)
		}
		r.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		if !reflect.DeepEqual(answer, ask(fleetOf(nodes), w)) || !reflect.DeepEqual(answer, ask(f, w)) {
			t.Fatalf("seed %d: the answer depends on the order of nodes or on caches", seed)
		}
		if answer.NoFit != nil {
			if refused++; answer.NoFit.GaveUp || twinFits(f, nodes, w, nil, 0, 0) {
				t.Fatalf("seed %d: %s: %v", seed, w.Encoded, answer.NoFit)
			}
			continue
		}
		fits++
		if problem := auditGang(f, w, answer.Members); problem != "" {
			t.Fatalf("seed %d: %s: %s", seed, w.Encoded, problem)
		}
		if problem := judgeGang(f, nodes, w, answer.Members); problem != "" {
			t.Errorf("seed %d: %s: %s", seed, w.Encoded, problem)
		}
	}
	if fits < 200 || refused < 200 {
		t.Errorf("%d fit and %d did not: the cases are too one-sided", fits, refused)
	}
}

// judgeGang says how the twin would do better than an answer, if it would: with
// more members in the first group that is short, or in one preferred domain.
func judgeGang(f *place.Fleet, emptied []*fleet.NodeState, w *fleet.Workload, members []*fleet.Member) string {
	got := *w
	got.Groups = slices.Clone(w.Groups)
	for group := range got.Groups {
		count := len(slices.DeleteFunc(slices.Clone(members), func(m *fleet.Member) bool { return m.Group != group }))
		got.Groups[group].Count, got.Groups[group].MinCount = count, 0
	}
	for group := range got.Groups {
		// Earlier groups grow first, so the later ones are held only to their minCount.
		larger := *w
		larger.Groups = slices.Concat(got.Groups[:group+1], w.Groups[group+1:])
		larger.Groups[group].Count++
		if larger.Groups[group].Count <= w.Groups[group].Count && twinFits(f, emptied, &larger, nil, 0, 0) {
			return fmt.Sprintf("group %d could have another member", group)
		}
	}
	if len(w.Within) == 1 && !w.Within[0].Required {
		got.Within = []fleet.Within{{TopologyKey: w.Within[0].TopologyKey, Required: true}}
		if broken(f, &got, members) != "" && twinFits(f, emptied, &got, nil, 0, 0) {
			return "it could lie in one " + w.Within[0].TopologyKey
		}
	}
	return ""
}

// auditGang grants members, and says what is wrong with them, if anything.
func auditGang(f *place.Fleet, w *fleet.Workload, members []*fleet.Member) string {
	counts := make([]int, len(w.Groups))
	for _, m := range members {
		if n := f.Node(m.Node); m.Index != counts[m.Group] || !m.CPUs.IsSubsetOf(n.FreeCPUs()) || fit.Room(n, m.Shape()) == 0 {
			return fmt.Sprintf("member %d/%d is out of order or has no room", m.Group, m.Index)
		}
		counts[m.Group]++
		f.Add(m)
	}
	for i := range w.Groups {
		if g := &w.Groups[i]; counts[i] < g.Least() || counts[i] > g.Count {
			return fmt.Sprintf("group %d has %d members", i, counts[i])
		}
	}
	return broken(f, w, members)
}

func TestRepairsKeepTheRules(t *testing.T) {
	repaired := 0
	for seed := range 600 {
		r := fleettest.Rand(seed)
		f, w := fleetOf(smallFleet(r)), smallGang(r)
		members := ask(f, w).Members
		if len(members) == 0 || auditGang(f, w, members) != "" {
			continue
		}
		dead := fleettest.OneOf(r, members...).Node
		lost := slices.DeleteFunc(slices.Clone(members), func(m *fleet.Member) bool { return m.Node != dead })
		got := f.Resize(context.Background(), place.Request{Workload: w}, place.Change{Members: members, Replace: lost, Avoid: []string{dead}})
		if got.NoFit != nil {
			continue
		}
		repaired++
		for i, m := range got.Members {
			if m.Node == dead || m.Group != lost[i].Group || m.Index != lost[i].Index {
				t.Fatalf("seed %d: %+v replaces %+v", seed, m, lost[i])
			}
			members[slices.Index(members, lost[i])] = m
		}
		if problem := broken(f, w, members); problem != "" || !slices.Equal(got.Removed, lost) || len(got.Members) != len(lost) {
			t.Fatalf("seed %d: %s: %s; removed %d and added %d for %d", seed, w.Encoded, problem, len(got.Removed), len(got.Members), len(lost))
		}
	}
	if repaired < 50 {
		t.Errorf("only %d gangs were repaired", repaired)
	}
}

func TestCachedCountsFollowTheFleet(t *testing.T) {
	for seed := range 60 {
		r := fleettest.Rand(seed)
		f, kinds := fleetOf(smallFleet(r)), []*fleet.Workload{smallGang(r), smallGang(r), fleettest.Workload("2x cpu=2", "rack")}
		var granted []*fleet.Member
		for step := range 12 {
			w := fleettest.OneOf(r, kinds...)
			answer := ask(f, w)
			if !reflect.DeepEqual(answer, ask(f.Snapshot().Fork(), w)) {
				t.Fatalf("seed %d, step %d: a fresh fleet answers otherwise", seed, step)
			}
			for _, m := range answer.Members {
				f.Add(m)
			}
			for granted = append(granted, answer.Members...); len(granted) > 0 && r.IntN(3) > 0; granted = granted[1:] {
				f.Remove(granted[0])
			}
		}
	}
}
