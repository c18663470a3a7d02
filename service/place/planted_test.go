package place_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

var (
	plantedGangs = flag.Int("planted", 150, "how many gangs that are built to fit to place")
	plantedScale = flag.Int("planted-scale", 1, "what to multiply their groups and fleets by")
	plantedFrom  = flag.Int("planted-from", 0, "the seed of the first")
)

var plantedMachines = []*fleet.Machine{
	fleettest.Machine("2x cpu=32 memory=256Gi gpu=4"), fleettest.Machine("2x cpu=32 memory=256Gi gpu=4"),
	fleettest.Machine("cpu=32 memory=128Gi gpu=4"), fleettest.Machine("2x cpu=24 memory=96Gi"),
}

// usedFleet has 8 to 96 nodes in up to three zones, with up to 90% of their CPUs taken at random.
func usedFleet(r *rand.Rand) *place.Fleet {
	nodes := make([]*fleet.NodeState, *plantedScale*fleettest.OneOf(r, 8, 16, 32, 48, 96))
	perRack, zones, machines := fleettest.OneOf(r, 4, 8, 16), 1+r.IntN(3), plantedMachines[:1+r.IntN(4)]
	var cpus int64
	for i := range nodes {
		labels := fmt.Sprintf("host=n%d rack=r%d zone=z%d pool=%s", i, i/perRack, i/perRack%zones, fleettest.OneOf(r, "a", "b"))
		nodes[i] = fleettest.NodeOf(fmt.Sprint("n", i), fleettest.OneOf(r, machines...), labels)
		cpus += nodes[i].Free(fleet.ResourceCPU)
	}
	var jobs []*fleet.Workload
	for _, spec := range []string{"cpu=8 gpu=1", "cpu=16 gpu=2", "cpu=28 gpu=4", "cpu=6 memory=16Gi", "cpu=24 gpu=2 memory=64Gi"} {
		jobs = append(jobs, fleettest.Workload(spec))
	}
	left := cpus * fleettest.OneOf[int64](r, 0, 30, 60, 80, 90) / 100
	for tries := 0; left > 0 && tries < 20*len(nodes); tries++ {
		at := r.IntN(len(nodes))
		if m, refusal := fleettest.Member(nodes[at], fmt.Sprint("job", tries), fleettest.OneOf(r, jobs...)); refusal == nil {
			nodes[at] = fit.Add(nodes[at], m)
			left -= m.Shape().Peak.Get(fleet.ResourceCPU)
		}
	}
	return fleetOf(nodes)
}

func term(key, selector string) fleet.PodTerm {
	return fleet.PodTerm{
		TopologyKey: key, Selector: fleettest.Selector(selector), Namespaces: []string{fleet.DefaultNamespace}, NamespaceSelector: fleet.Selector{Nothing: true},
	}
}

// wishedGang has up to four groups of up to 32 members, with every kind of required rule.
func wishedGang(r *rand.Rand) *fleet.Workload {
	groups := make([]string, 1+r.IntN(4))
	for i := range groups {
		groups[i] = strings.Join([]string{
			fmt.Sprintf("%dx app=g%d", *plantedScale*fleettest.OneOf(r, 1, 2, 4, 6, 8, 12, 16, 32), i),
			fleettest.OneOf(r, "cpu=1", "cpu=4 memory=32Gi", "cpu=16", "cpu=4 gpu=1", "cpu=16 gpu=2", "cpu=12 gpu=4", "cpu=48 gpu=8"),
			fleettest.OneOf(r, "", "", "", "single-socket"),
			fleettest.OneOf(r, "", "", "", "", "", "within=rack", "within=zone", "within=rack?", "slices=2@rack", "slices=4@rack", "on=pool=a"),
		}, " ")
	}
	w := fleettest.Workload(strings.Join(groups, ";"), fleettest.OneOf(r, "", "", "", "zone", "rack", "rack?"))
	oneZone := r.IntN(6) == 0
	for i := range w.Groups {
		g, own, other := &w.Groups[i], fmt.Sprint("app=g", i), fmt.Sprint("app=g", r.IntN(len(groups)))
		g.Labels["model"] = "m"
		switch {
		case oneZone:
			g.PodRules.Affinity = []fleet.PodTerm{term("zone", "model=m")}
		case r.IntN(3) == 0:
			g.PodRules.Affinity = []fleet.PodTerm{term(fleettest.OneOf(r, "host", "host", "rack", "zone"), fmt.Sprint("app=g", r.IntN(i+1)))}
		}
		switch r.IntN(12) {
		case 0, 1:
			g.PodRules.AntiAffinity = []fleet.PodTerm{term("host", own)}
		case 2, 3:
			g.PodRules.AntiAffinity = []fleet.PodTerm{term(fleettest.OneOf(r, "host", "host", "rack"), other)}
		case 4:
			g.PodRules.Spread = []fleet.Spread{{TopologyKey: fleettest.OneOf(r, "zone", "rack"), Selector: fleettest.Selector(own), MaxSkew: 1 + r.IntN(2), Required: true}}
		}
	}
	return w
}

// plant puts a workload's members one by one on random nodes that their rules
// allow, and cuts each group down to those that found one. So the result fits.
func plant(t *testing.T, r *rand.Rand, f *place.Fleet, wished *fleet.Workload) *fleet.Workload {
	planted := *wished
	planted.Groups = slices.Clone(wished.Groups)
	var turns []int
	for group := range planted.Groups {
		turns = append(turns, slices.Repeat([]int{group}, planted.Groups[group].Count)...)
		planted.Groups[group].Count = 0
	}
	r.Shuffle(len(turns), func(i, j int) { turns[i], turns[j] = turns[j], turns[i] })
	turns = slices.Repeat(turns, 2) // A member that came before its partner gets another turn.
	nodes := f.Snapshot().Nodes
	var members []*fleet.Member
	for _, group := range turns {
		if planted.Groups[group].Count == wished.Groups[group].Count {
			continue
		}
		lone := &fleet.Workload{Namespace: wished.Namespace, Groups: []fleet.Group{wished.Groups[group]}}
		lone.Groups[0].Count, lone.Groups[0].Within, lone.Groups[0].Slices = 1, nil, fleet.Slices{}
		for _, at := range r.Perm(len(nodes)) {
			m := &fleet.Member{Workload: wished, Group: group, Index: planted.Groups[group].Count, Node: nodes[at].Name}
			if fit.Room(f.Node(m.Node), m.Shape()) == 0 || slices.ContainsFunc(members, func(other *fleet.Member) bool { return brokenPair(f, wished, m, other) != "" }) {
				continue
			}
			if answer := f.Place(t.Context(), place.Request{Workload: lone, Nodes: []string{m.Node}}); answer.NoFit == nil {
				m.Allocation = answer.Members[0].Allocation
				f.Add(m)
				members = append(members, m)
				planted.Groups[group].Count++
				break
			}
		}
	}
	f.Remove(members...)
	return &planted
}

// unmetAffinity says which member, if any, has no partner that its affinity asks for. One that would be its own partner may come first.
func unmetAffinity(f *place.Fleet, members []*fleet.Member) string {
	for _, m := range members {
		for _, term := range m.Spec().PodRules.Affinity {
			if !slices.ContainsFunc(members, func(other *fleet.Member) bool {
				return term.Selector.Matches(other.Spec().Labels) && f.Node(m.Node).Labels[term.TopologyKey] == f.Node(other.Node).Labels[term.TopologyKey]
			}) {
				return fmt.Sprintf("member %d/%d has no partner", m.Group, m.Index)
			}
		}
	}
	return ""
}

func TestGangsThatAreBuiltToFitAreFound(t *testing.T) {
	gaveUp, members := 0, 0
	for seed := *plantedFrom; seed < *plantedFrom+*plantedGangs; seed++ {
		r := fleettest.Rand(seed)
		f := usedFleet(r)
		w := plant(t, r, f, wishedGang(r))
		members += w.Size()
		switch answer := ask(f, w); {
		case answer.NoFit == nil:
			if problem := auditGang(f, w, answer.Members) + unmetAffinity(f, answer.Members); problem != "" {
				t.Fatalf("seed %d: %s: %s", seed, w.Encoded, problem)
			}
		case answer.NoFit.GaveUp:
			gaveUp++
			t.Logf("seed %d gave up on %d nodes: %s", seed, f.Len(), describeGang(w))
		default:
			t.Errorf("seed %d: %s fits, but: %v", seed, describeGang(w), answer.NoFit)
		}
	}
	t.Logf("%d of %d gangs, of %d members on average, gave up", gaveUp, *plantedGangs, members / *plantedGangs)
	if 1000*gaveUp >= *plantedGangs {
		t.Errorf("%d of %d gave up, want fewer than 1 in 1,000", gaveUp, *plantedGangs)
	}
}

func describeGang(w *fleet.Workload) string {
	text := w.Encoded
	for _, g := range w.Groups {
		text += fmt.Sprintf("\n\t%d planted", g.Count)
		for _, term := range g.PodRules.Affinity {
			text += fmt.Sprintf(", in a %s with %s", term.TopologyKey, term.Selector)
		}
		for _, term := range g.PodRules.AntiAffinity {
			text += fmt.Sprintf(", in no %s with %s", term.TopologyKey, term.Selector)
		}
		for _, spread := range g.PodRules.Spread {
			text += fmt.Sprintf(", spread by %s within %d", spread.TopologyKey, spread.MaxSkew)
		}
	}
	return text
}
