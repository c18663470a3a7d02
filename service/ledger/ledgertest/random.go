package ledgertest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/quota"
)

// RandomNodes are the nodes that RandomCall uses.
var RandomNodes = []string{"a1", "a2", "a3", "b1", "b2"}

// RandomCall returns a line of a script with a call of any kind. Many are refused.
func RandomCall(random *rand.Rand) string {
	one := func(options ...string) string { return fleettest.OneOf(random, options...) }
	node, name, other := one(RandomNodes...), fmt.Sprint("job", random.IntN(14)), fmt.Sprint("job", random.IntN(14))
	switch random.IntN(20) {
	case 0, 1, 2:
		return fmt.Sprintf("node %s | %s | %s", node, one("", "", "cpu=16 memory=32Gi gpu=1"), one("", "kubelet"))
	case 3:
		return fmt.Sprintf("update %s | %s", node, one("taint=drain", "untaint=drain", "untaint=drain label=job:"+name))
	case 4:
		return fmt.Sprintf("delete %s | %s", node, one("", "force"))
	case 5:
		return "confirm " + name
	case 6:
		return fmt.Sprintf("resize %s | count=%d degraded", name, 1+random.IntN(4))
	case 7:
		return fmt.Sprintf("observe %s | cpu=2 | on=%s:2-3", name, node)
	case 8:
		return fmt.Sprintf("import prod | ns:%s %s", name, one("b1", "b2 b2+zones "+other+"@b2"))
	case 9:
		return fmt.Sprintf("quota default | cpu=%d", 60+random.IntN(100))
	case 10, 11, 12:
		return "release " + name
	}
	shape := fmt.Sprintf("%dx cpu=%s memory=%dGi gpu=%d", 1+random.IntN(3), one("500m", "2", "4", "10"), 1+random.IntN(20), random.IntN(2))
	return fmt.Sprintf("reserve %s | %s | %s", name, one(shape, shape, shape+"; cpu=1 app=web"),
		one("", "", "ttl=1h", "id="+name, "replace="+other, "note=long:"+strings.Repeat("x", 1500)))
}

// View is all of a ledger's state but its times and its epoch, in words that can be compared.
type View struct {
	Nodes map[string]NodeView
	// Rest has a line for each other thing.
	Rest []string
}

// NodeView is one version of a node. It is zero for a node that does not exist.
type NodeView struct {
	Record  string
	Members []string
}

// ViewNode returns a node at a revision, or at present for zero.
func (r *Rig) ViewNode(name string, revision int64) NodeView {
	n, err := r.GetNode(r.Ctx, name, revision)
	if ledger.ReasonOf(err) == ledger.ReasonNotFound {
		return NodeView{}
	}
	r.OK(err)
	return NodeView{
		Record:  fmt.Sprint(n.Revision, n.Kind, n.Labels, n.Taints, n.Cordoned, n.Status, n.Supply),
		Members: convert.Map(slices.SortedFunc(slices.Values(n.Members), fleet.CompareMembers), viewMember),
	}
}

func viewMember(m *fleet.Member) string {
	plain := *m
	plain.Workload, plain.Pod = nil, nil
	return fmt.Sprintf("%+v %+v %q", plain, m.Pod, m.Shape().Key)
}

// ViewReservation returns all of a reservation but its times and its uid.
func ViewReservation(r *fleet.Reservation) string {
	sizes := convert.Map(r.Workload.Groups, func(g fleet.Group) [2]int { return [2]int{g.Count, g.MinCount} })
	return fmt.Sprintf("%v %v %v %v %v %v %v %v %v %v %q %v %v", r.Key, r.State, r.CreateRevision, r.Revision, r.TTL, r.Manager, r.Creator,
		r.Asked, r.Labels, r.Annotations, r.Workload.Encoded, sizes, convert.Map(r.Members, viewMember))
}

// View returns the ledger's state.
func (r *Rig) View() View {
	s := Must(r.Snapshot(r.Ctx))
	v := View{Nodes: map[string]NodeView{}, Rest: []string{fmt.Sprint(s.Namespaces)}}
	for _, n := range s.Nodes {
		v.Nodes[n.Name] = r.ViewNode(n.Name, 0)
		v.Rest = append(v.Rest, fmt.Sprint(n.Name, n.MemoryGroups))
	}
	for reservation := range s.Reservations() {
		v.Rest = append(v.Rest, ViewReservation(reservation))
	}
	for account := range s.Accounts() {
		v.Rest = append(v.Rest, fmt.Sprint(account.Namespace, account.Quota, account.Held))
	}
	for _, d := range s.Mix {
		v.Rest = append(v.Rest, fmt.Sprintf("%q %d %d", d.Key(), d.Count, d.Weight))
	}
	return v
}

// CheckNothingGrantedTwice audits the members that were chosen or predicted here, and the accounts.
func (r *Rig) CheckNothingGrantedTwice() {
	r.T.Helper()
	s := Must(r.Snapshot(r.Ctx))
	for _, n := range s.Nodes {
		var cpus fleet.CPUSet
		devices := map[fleet.DeviceRef]int64{}
		for _, m := range n.Members {
			if m.Origin == fleet.Observed {
				continue
			}
			Equal(r.T, "CPUs granted twice on "+n.Name, cpus.Overlap(m.CPUs), 0)
			cpus = cpus.Union(m.CPUs)
			for _, grant := range m.Devices {
				devices[grant.DeviceRef] += grant.Milli
				Equal(r.T, grant.String()+" granted twice on "+n.Name, devices[grant.DeviceRef] > fleet.Whole, false)
			}
		}
	}
	held := map[string]fleet.Resources{}
	for reservation := range s.Reservations() {
		held[reservation.Namespace] = held[reservation.Namespace].Plus(quota.Charge(reservation, reservation.Members))
	}
	for account := range s.Accounts() {
		Equal(r.T, "what "+account.Namespace+" holds", account.Held.String(), held[account.Namespace].String())
	}
}

// Churn reserves and releases from several goroutines.
func (r *Rig) Churn(cycles int) {
	const clients = 32
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			for range cycles / clients {
				r.Run(fmt.Sprintf("reserve churn-%d | cpu=1\nrelease churn-%[1]d", client))
			}
		})
	}
	running.Wait()
}
