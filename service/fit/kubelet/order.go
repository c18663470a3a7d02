package kubelet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// maxOrderAdmissions bounds the search over orders of arrival.
	maxOrderAdmissions = 2048
	// maxHarmlessAdmissions is the bound where no order can end in a rejection.
	maxHarmlessAdmissions = 64
)

// inFlight reports whether a member may have yet to reach the kubelet. Where an
// agent observes the kubelet, that is so until the agent has seen the pod.
func inFlight(n *fleet.NodeState, m *fleet.Member) bool {
	return m.Origin == fleet.Predicted && (m.Held || n.Report.Observes) && managed(n.Node, m.Shape())
}

// arrival is the pods of one shape that are on their way. They are
// interchangeable, so only their number matters.
type arrival struct {
	shape *fleet.Shape
	// pods has an entry for each pod, which is nil for the new one. next is the first that has not arrived.
	pods []*fleet.Member
	next int
}

// orderSearch admits pods in every order. Orders that lead to the same state
// with the same pods to come are followed once.
type orderSearch struct {
	node     *fleet.NodeState
	budget   *budget
	arrivals []arrival
	seen     map[string]bool
	left     int
	// prompt has each pod get past its init containers before the next arrives. Otherwise none does.
	prompt bool

	// The new pod is the last of arrivals[own], and moves is set once an order
	// puts it on other NUMA nodes than predicted.
	own       int
	predicted []fleet.ContainerAllocation
	moves     bool

	// order lists who has arrived, and ends with the pod that is rejected.
	order    []*fleet.Member
	rejected *rejection
}

// checkOrders refuses a pod if it, or a pod that is still on its way, would be
// rejected under some order of arrival. A hold that expires is covered too,
// since that is the same as its arriving last.
func checkOrders(n *fleet.NodeState, s *fleet.Shape, got *fleet.Allocation, b *budget) *fleet.Refusal {
	var coming []*fleet.Member
	for _, m := range n.Members {
		if inFlight(n, m) {
			coming = append(coming, m)
		}
	}
	if coming == nil {
		return nil
	}
	slices.SortFunc(coming, byOwner)
	search, arrived := orderSearch{node: n, budget: b, seen: map[string]bool{}, predicted: got.Containers, left: maxOrderAdmissions}, n
	for _, m := range coming {
		arrived = arrived.Without(m, Release(arrived, m))
		search.expect(m.Shape(), m)
	}
	search.own = search.expect(s, nil)
	harmless := search.harmless()
	if harmless {
		search.left = maxHarmlessAdmissions
	}
	finished := search.all(managersOf(arrived))
	switch {
	case search.rejected != nil && search.rejected.kind != gaveUp:
		return search.unsafeOrder()
	case !finished && !harmless:
		return &fleet.Refusal{Cause: fleet.CauseSearchLimit, Message: fmt.Sprintf(
			"gave up on the orders in which %d held pods can reach the kubelet; try again when some have arrived", len(coming))}
	case search.moves || !finished:
		addCaveat(got, fleet.CertaintyTiming, reasonAbout(fleet.ReasonArrivalOrder, coming))
	}
	return nil
}

func (o *orderSearch) expect(s *fleet.Shape, m *fleet.Member) int {
	at := slices.IndexFunc(o.arrivals, func(a arrival) bool { return a.shape.Key == s.Key })
	if at < 0 {
		at, o.arrivals = len(o.arrivals), append(o.arrivals, arrival{shape: s})
	}
	o.arrivals[at].pods = append(o.arrivals[at].pods, m)
	return at
}

// harmless reports whether admission comes down to counts that no order changes.
func (o *orderSearch) harmless() bool {
	p := o.node.Kubelet
	if p.Topology == fleet.TopologyRestricted || p.Topology == fleet.TopologySingleNUMANode ||
		p.StaticMemory || p.CPUOptions.FullCores || p.CPUOptions.AcrossNUMA {
		return false
	}
	// How many of an init container's CPUs are reused depends on what else is free.
	return !o.anyInit(pinsCPUs)
}

// anyInit reports whether some pod that passes the test has an init container.
func (o *orderSearch) anyInit(test func(*fleet.Node, *fleet.Shape) bool) bool {
	return slices.ContainsFunc(o.arrivals, func(a arrival) bool {
		return test(o.node.Node, a.shape) && slices.ContainsFunc(a.shape.Containers, func(c fleet.Container) bool { return c.Role == fleet.RoleInit })
	})
}

// all searches twice where starting releases memory: with pods slow to start, and prompt.
func (o *orderSearch) all(state managers) bool {
	if safe := o.from(state); !safe || !o.anyInit(pinsMemory) {
		return safe
	}
	clear(o.seen)
	o.prompt = true
	return o.from(state)
}

// from reports whether every order from this state was tried and is safe.
func (o *orderSearch) from(state managers) bool {
	key := o.key(state)
	if o.seen[key] {
		return true
	}
	o.seen[key] = true
	for i := range o.arrivals {
		batch := &o.arrivals[i]
		if batch.next == len(batch.pods) {
			continue
		}
		o.left--
		if o.left < 0 {
			return false
		}
		o.order = append(o.order, batch.pods[batch.next])
		a, rejected := admit(o.node, state, batch.shape, o.budget)
		o.rejected = rejected
		if rejected != nil {
			return false
		}
		batch.next++
		if i == o.own && batch.next == len(batch.pods) {
			o.moves = o.moves || !slices.EqualFunc(a.containers, o.predicted, o.sameCells)
		}
		if o.prompt {
			a.memory.start(o.node.Machine, batch.shape, a.containers)
		}
		if !o.from(a.managers) {
			return false
		}
		batch.next--
		o.order = o.order[:len(o.order)-1]
	}
	return true
}

func (o *orderSearch) sameCells(a, b fleet.ContainerAllocation) bool {
	m := o.node.Machine
	cellsOf := func(grants []fleet.DeviceGrant) (cells fleet.CellMask) {
		for _, grant := range grants {
			device, _ := m.DeviceIndex(grant.DeviceRef)
			cells |= m.DeviceCells[device]
		}
		return cells
	}
	return m.CellsOfCPUs(a.CPUs) == m.CellsOfCPUs(b.CPUs) && slices.Equal(a.MemoryNUMA, b.MemoryNUMA) && cellsOf(a.Devices) == cellsOf(b.Devices)
}

func (o *orderSearch) key(state managers) string {
	k := make(fleet.Identity, 0, 256)
	for i := range o.arrivals {
		k.Int(int64(o.arrivals[i].next))
	}
	k.Text(state.freeCPUs.String())
	for _, milli := range state.deviceMilli {
		k.Bool(milli > 0)
	}
	for _, cell := range state.memory {
		k.Int(int64(cell.group))
		k.Bool(cell.assignments > 0)
		k.Resources(cell.used)
	}
	return string(k)
}

// unsafeOrder describes the order that ends in a rejection. It blames the last held pod in it.
func (o *orderSearch) unsafeOrder() *fleet.Refusal {
	refusal := &fleet.Refusal{Cause: fleet.CauseHoldOrder}
	names := make([]string, len(o.order))
	for i, m := range o.order {
		names[i] = "this pod"
		if m != nil {
			names[i], refusal.Other = "a held pod", m.Owner
		}
	}
	last := len(names) - 1
	when := "first"
	if last > 0 {
		when = "after " + strings.Join(names[:last], ", then ")
	}
	refusal.Message = fmt.Sprintf("held pods can reach the kubelet in any order, and %s would be rejected with %s if it came %s",
		names[last], o.rejected.reason(), when)
	return refusal
}
