package ledger

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

var propertyNodes = []string{"a1", "a2", "a3", "b1", "b2"}

// randomCall makes one call of any kind, and returns its outcome.
func randomCall(random *rand.Rand, r *rig) error {
	node, name := fleettest.OneOf(random, propertyNodes...), fmt.Sprint("job", random.IntN(14))
	other := fmt.Sprint("job", random.IntN(14))
	shape := fmt.Sprintf("%dx cpu=%s memory=%dGi gpu=%d", 1+random.IntN(2), fleettest.OneOf(random, "500m", "2", "4", "10"), 1+random.IntN(20), random.IntN(2))
	switch random.IntN(20) {
	case 0, 1, 2:
		kind := fleettest.OneOf(random, report, kubeletReport)
		return lastOf(r.ReportNode(r.ctx, alice, node, kind(fleettest.OneOf(random, twoSockets, twoSockets, "cpu=16 memory=32Gi gpu=1"), "rack="+node[:1])))
	case 3:
		taints := []fleet.Taint{{Key: "drain", Effect: fleet.NoExecute}}
		return errorOf(r.UpdateNode(r.ctx, alice, node, fleettest.OneOf(random,
			NodeUpdate{SetTaints: taints}, NodeUpdate{RemoveTaints: taints}, NodeUpdate{RemoveTaints: taints, SetLabels: fleettest.Labels("job=" + name)})))
	case 4:
		return errorOf(r.DeleteNode(r.ctx, alice, node, random.IntN(2) == 0))
	case 5:
		return errorOf(r.Confirm(r.ctx, alice, ref(name)))
	case 6:
		return lastOf(r.Resize(r.ctx, alice, ResizeRequest{Ref: ref(name), Counts: map[string]int{"0": 1 + random.IntN(3)}, ReplaceDegraded: true}))
	case 7:
		return errorOf(r.Observe(r.ctx, alice, ObserveRequest{Ref: ref(name), Workload: job("cpu=2"), Assignments: assigning(node, "2-3")}))
	case 8:
		return errorOf(r.Import(r.ctx, alice, chunk("prod", fmt.Sprintf("ns:%s b2 b2+zones %s@b2", name, other))))
	case 9:
		return errorOf(r.SetQuota(r.ctx, alice, "default", map[string]int64{"cpu": 1000 * (60 + random.Int64N(100))}))
	case 10, 11, 12:
		return errorOf(r.Release(r.ctx, alice, ref(name)))
	}
	return errorOf(r.try(name, fleettest.OneOf(random, shape, shape, shape+"; cpu=1 app=web"),
		fleettest.OneOf(random, ttl(0), ttl(0), ttl(time.Hour), requestID(name), replacing(ref(other)))))
}

type memberView struct {
	fleet.Member
	Source string
}

func viewMembers(members []*fleet.Member) []memberView {
	return convert.Map(slices.SortedFunc(slices.Values(members), compareMembers), func(m *fleet.Member) memberView {
		view := memberView{*m, m.Workload.Encoded}
		view.Workload = nil
		return view
	})
}

type nodeView struct {
	Revision int64
	Facts    map[string]string
	Members  []memberView
}

func viewNode(n Node, err error) nodeView {
	if ReasonOf(err) == ReasonNotFound {
		return nodeView{}
	}
	return nodeView{must(n, err).Revision, factsOf(n.Node).values, viewMembers(n.Members)}
}

// ledgerView is all of a ledger's state but its times and its epoch.
type ledgerView struct {
	Nodes        map[string]nodeView
	Groups       map[string]fleet.MemoryGroups
	Reservations map[string][]memberView
	Namespaces   map[string]map[string]string
	Quotas       []fleet.Quota
	Demand       []string
}

func (r *rig) view() ledgerView {
	s := must(r.Snapshot(r.ctx))
	v := ledgerView{map[string]nodeView{}, map[string]fleet.MemoryGroups{}, map[string][]memberView{}, s.Namespaces, must(r.ListQuotas(r.ctx)), nil}
	for _, n := range s.Nodes {
		v.Nodes[n.Name], v.Groups[n.Name] = viewNode(r.GetNode(r.ctx, n.Name, 0)), n.MemoryGroups
	}
	for _, x := range must(r.ListReservations(r.ctx, ReservationFilter{IncludeEnded: true}, PageRequest{})).Items {
		v.Reservations[fmt.Sprint(x.Key, x.State, x.CreateRevision, x.Revision, x.TTL, x.Manager, x.Creator, x.Asked)] = viewMembers(x.Members)
	}
	must(r.Solve(r.ctx, func(f *place.Fleet) {
		learned := f.Learning()
		v.Demand = convert.Map(slices.Concat(learned.Tally, learned.Mix), func(d fleet.Demand) string { return fmt.Sprint(learned.Grants, d.Key(), d.Count, d.Weight) })
	}))
	return v
}

// checkNothingGrantedTwice audits the members that were chosen here.
func checkNothingGrantedTwice(t *testing.T, v ledgerView) {
	for name, n := range v.Nodes {
		var cpus fleet.CPUSet
		devices := map[fleet.DeviceRef]int64{}
		for _, m := range n.Members {
			if m.Origin == fleet.Observed {
				continue
			}
			equal(t, "CPUs granted twice on "+name, cpus.Overlap(m.CPUs), 0)
			cpus = cpus.Union(m.CPUs)
			for _, grant := range m.Devices {
				devices[grant.DeviceRef] += grant.Milli
				equal(t, grant.String()+" granted twice on "+name, devices[grant.DeviceRef] > fleet.Whole, false)
			}
		}
	}
}

// Two ledgers get the same calls, and one is restarted again and again. Afterwards the past is read back.
func TestRestartsChangeNothing(t *testing.T) {
	t.Parallel()
	for seed := range 3 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			// With so few bytes checkpoints are frequent, and still nothing is dropped.
			small := Retention{Bytes: 256 << 10}
			steady, restarted := newRig(t, Options{}), newRig(t, Options{Events: small})
			calls, sameCalls, restarts := fleettest.Rand(seed), fleettest.Rand(seed), fleettest.Rand(seed+100)
			past := map[int64]map[string]nodeView{}
			for step := range 220 {
				want, got := randomCall(calls, steady), randomCall(sameCalls, restarted)
				// A message can end in a time.
				outcome := func(err error) string { return strings.Split(fmt.Sprint(err), " at 2")[0] }
				equal(t, fmt.Sprint("outcome of step ", step), outcome(got), outcome(want))
				if restarts.IntN(8) > 0 {
					continue
				}
				restarted.restart()
				view := steady.view()
				if diff := cmp.Diff(view, restarted.view(), cmpopts.EquateEmpty()); diff != "" {
					t.Fatalf("after step %d (-steady +restarted):\n%s", step, diff)
				}
				checkNothingGrantedTwice(t, view)
				past[steady.revision()] = view.Nodes
			}
			equal(t, "checkpoints were made", restarted.count(tableEventsIndex, 0) > 0, true)
			delete(past, 0)
			for revision, nodes := range past {
				for _, name := range propertyNodes {
					if diff := cmp.Diff(nodes[name], viewNode(restarted.GetNode(restarted.ctx, name, revision)), cmpopts.EquateEmpty()); diff != "" {
						t.Fatalf("%s at revision %d (-then +read back):\n%s", name, revision, diff)
					}
				}
			}
		})
	}
}
