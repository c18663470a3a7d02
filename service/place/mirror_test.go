package place_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

// mirrored is a fleet that never solves, and a mirror that does.
type mirrored struct {
	source, mirror *place.Fleet
	position       int
}

func newMirrored(source *place.Fleet) *mirrored {
	m := &mirrored{source: source, mirror: place.New(source.Levels())}
	m.catchUp()
	return m
}

func (m *mirrored) catchUp() {
	changes, next := m.source.ChangesSince(m.position)
	m.mirror.Apply(changes)
	m.position = next
}

// interfere makes one random write: to a node's members, its labels or its existence.
func interfere(r *rand.Rand, f *place.Fleet) {
	fresh := fleettest.OneOf(r, smallFleet(r)...)
	n := f.Node(fresh.Name)
	switch event := r.IntN(10); {
	case n == nil:
		f.Put(fresh)
	case event == 0:
		f.Delete(n.Name)
	case event == 1:
		layers := n.Layers
		layers.Operator.Labels = map[string]string{"rack": fleettest.OneOf(r, "a", "b")}
		layers.Operator.Cordoned = new(r.IntN(3) == 0)
		f.Put(fleet.NewNodeState(fleettest.State(layers).Node, n.Members, nil))
	case event < 5 && len(n.Members) > 0:
		f.Remove(fleettest.OneOf(r, n.Members...))
	default:
		w := fleettest.Workload(fleettest.OneOf(r, "cpu=1 app=a", "cpu=2 app=b", "cpu=1 gpu=1"))
		if r.IntN(4) == 0 {
			w.Groups[0].PodRules.AntiAffinity = ownTerm("host")
		}
		if m, refusal := fleettest.Member(n, fmt.Sprint(r.Int()), w); refusal == nil {
			f.Add(m)
			f.Learn(w)
		}
	}
}

// auditAgainstOthers is auditGang with the rules that depend on the rest of the fleet.
func auditAgainstOthers(f *place.Fleet, w *fleet.Workload, members []*fleet.Member) string {
	shuns := func(a, b *fleet.Member) bool {
		return slices.ContainsFunc(a.Spec().PodRules.AntiAffinity, func(term fleet.PodTerm) bool {
			value, ok := f.Node(a.Node).Labels[term.TopologyKey]
			return ok && value == f.Node(b.Node).Labels[term.TopologyKey] && term.Selector.Matches(b.Spec().Labels)
		})
	}
	for _, m := range members {
		if f.Node(m.Node) == nil || f.Node(m.Node).Cordoned {
			return "its node is gone or cordoned"
		}
		for _, n := range f.Snapshot().Nodes {
			if slices.ContainsFunc(n.Members, func(other *fleet.Member) bool { return shuns(m, other) || shuns(other, m) }) {
				return "anti-affinity with another workload"
			}
		}
	}
	return auditGang(f, w, members)
}

func TestMirrorsAnswerAsForksAndRecheckAcceptsOnlyWhatHolds(t *testing.T) {
	accepted, replanned := 0, 0
	for seed := range 150 {
		r := fleettest.Rand(seed)
		m := newMirrored(fleetOf(smallFleet(r)))
		for step := range 10 {
			w := smallGang(r)
			warm, cold := place.NewBudget(), place.NewBudget()
			answer := m.mirror.Place(t.Context(), place.Request{Workload: w, Budget: warm})
			if !reflect.DeepEqual(answer, m.source.Snapshot().Fork().Place(t.Context(), place.Request{Workload: w, Budget: cold})) || *warm != *cold {
				t.Fatalf("seed %d step %d: the mirror answers or spends otherwise than a fork", seed, step)
			}
			for range r.IntN(5) {
				interfere(r, m.source)
			}
			m.catchUp()
			if answer.NoFit != nil {
				continue
			}
			members, ok := m.mirror.Recheck(answer)
			if !ok {
				answer = m.mirror.Replan(t.Context(), answer)
				if fits := ask(m.source.Snapshot().Fork(), w).NoFit == nil; fits != (answer.NoFit == nil) {
					t.Fatalf("seed %d step %d: fits is %t, but Replan says %v", seed, step, fits, answer.NoFit)
				}
				if answer.NoFit != nil {
					continue
				}
				replanned++
				members, ok = m.mirror.Recheck(answer)
			}
			if !ok || !slices.Equal(m.mirror.Snapshot().Nodes, m.source.Snapshot().Nodes) {
				t.Fatalf("seed %d step %d: a new plan was refused, or the mirror has changed", seed, step)
			}
			accepted++
			if problem := auditAgainstOthers(m.source.Snapshot().Fork(), w, members); problem != "" {
				t.Fatalf("seed %d step %d: %s: %s", seed, step, w.Encoded, problem)
			}
		}
	}
	if accepted < 200 || replanned < 30 {
		t.Errorf("%d accepted and %d replanned are too few to show much", accepted, replanned)
	}
}

func TestReplanMovesOnlyTheDisplaced(t *testing.T) {
	for _, tc := range []struct{ name, racks, workload, want string }{
		{"one member moves", "a1=3 a2=1", "3x cpu=8", "a1*2 a2"},
		{"a slice moves whole", "a1=2 a2=2 a3=2", "4x cpu=8 slices=2@rack", "a2*2 a3*2"},
		{"an elastic gang shrinks", "a1=3", "3x min=1 cpu=8", "a1*2"},
		{"a rigid one is refused", "a1=3", "3x cpu=8", "2 of 3 members fit; for the next, 0 of 2 nodes fit: 2 short of cpu"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := racks(tc.racks)
			answer := ask(f, fleettest.Workload(tc.workload))
			f.Delete("a1-0")
			answer = f.Replan(t.Context(), answer)
			if got := byRack(answer.Members, answer.NoFit); got[:min(len(got), len(tc.want))] != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestRetriesEnd(t *testing.T) {
	f := racks("a1=2")
	answer := ask(f, fleettest.Workload("2x cpu=8"))
	for range 100 {
		answer = f.Replan(t.Context(), answer)
	}
	if answer.NoFit == nil || !answer.NoFit.GaveUp {
		t.Errorf("after 100 retries: got %v", answer.NoFit)
	}
}

func TestAssignments(t *testing.T) {
	for _, tc := range []struct {
		name, workload, within, second string
		running                        bool
		want                           string
	}{
		{"exactly as named", "2x cpu=8", "", "b1-0", false, "a1 b1"},
		{"room counts", "2x cpu=8", "", "a1-0", true, "INSUFFICIENT"},
		{"node rules apply", "2x cpu=8 on=zone=a", "", "b1-0", false, "NODE_AFFINITY"},
		{"domains apply", "2x cpu=8", "rack", "b1-0", false, "DOMAIN"},
		{"but not to what runs", "2x cpu=8 on=zone=a", "rack", "b1-0", true, "a1 b1"},
	} {
		a := racks("a1=2 b1=1").Place(t.Context(), place.Request{
			Workload: fleettest.Workload(tc.workload, tc.within), Running: tc.running,
			Assignments: []fleet.Assignment{{Node: "a1-0"}, {Index: 1, Node: tc.second}},
		})
		got := byRack(a.Members, nil)
		if a.NoFit != nil {
			got = string(a.NoFit.Causes[0].Cause)
		}
		if got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestWithoutFreesRoomForSolvingAndRechecking(t *testing.T) {
	f, w := racks("a1=1"), fleettest.Workload("cpu=6")
	answer := f.Place(t.Context(), place.Request{Workload: w, Without: grant(t, f, "old", w)})
	grant(t, f, "small", fleettest.Workload("cpu=1"))
	if members, ok := f.Recheck(answer); !ok || len(members) != 1 || len(f.Node("a1-0").Members) != 2 {
		t.Errorf("got %v, %t", members, ok)
	}
}

func TestLimitCountsTheThreadsThatWholeCoresKeepIdle(t *testing.T) {
	f := fleetOf([]*fleet.NodeState{fleettest.Node("a1-0", "cpu=32 threads=2 memory=8Gi", "rack=a1")})
	const over = "needs 16 CPUs, which is more than its quota leaves"
	for spec, want := range map[string]string{"8x min=1": "a1*4", "8x min=1 within=rack": "a1*4", "8x": over} {
		a := f.Place(t.Context(), place.Request{Workload: fleettest.Workload(spec + " cpu=1 whole-cores"), Limit: map[string]int64{fleet.ResourceCPU: 8000}})
		if got := byRack(a.Members, a.NoFit); got != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}

func TestLimitThatOneGroupCannotUseGoesToTheNext(t *testing.T) {
	w := fleettest.Workload("9x min=1 cpu=8 on=zone=a; 9x min=1 cpu=8 on=zone=b")
	for limit, want := range map[int64]string{48_000: "a1*2 b1*4", 8_000: "needs 16 CPUs, which is more than its quota leaves"} {
		a := racks("a1=2 b1=9").Place(t.Context(), place.Request{Workload: w, Limit: map[string]int64{fleet.ResourceCPU: limit}})
		if got := byRack(a.Members, a.NoFit); got != want {
			t.Errorf("limit %d: got %s, want %s", limit, got, want)
		}
	}
}
