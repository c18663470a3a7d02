package queue

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// An Earmark is the place that is kept for a waiter. It is immutable.
type Earmark struct {
	Owner fleet.Key
	// Members are as they would be placed, once those in their way have left.
	Members []*fleet.Member
	nodes   map[string][]*fleet.Member
}

func newEarmark(owner fleet.Key, members []*fleet.Member) *Earmark {
	e := &Earmark{Owner: owner, Members: members, nodes: map[string][]*fleet.Member{}}
	for _, m := range members {
		e.nodes[m.Node] = append(e.nodes[m.Node], m)
	}
	return e
}

func storedEarmark(r *fleet.Reservation) *Earmark {
	if len(r.Waiting.Earmark) == 0 {
		return nil
	}
	return newEarmark(r.Key, r.Waiting.Earmark)
}

// Mirror is a mirror of the fleet on which earmarked room looks taken.
//
// An earmarked node has a placeholder among its members. Most requests are bound
// by the same earmarks, so the placeholders stay from one request to the next and the caches stay warm.
type Mirror struct {
	*place.Fleet
	binding Binding
	// nearDrains has the start of each node's drain that is near.
	nearDrains map[string]time.Time
}

// NewMirror returns a mirror that has followed nothing yet.
func NewMirror(levels []string) *Mirror {
	return &Mirror{Fleet: place.New(levels), nearDrains: map[string]time.Time{}}
}

// Apply brings the mirror up to date.
func (m *Mirror) Apply(changes place.Changes) {
	if changes.Everything() {
		clear(m.nearDrains)
	}
	for old := range changes.Nodes(m.Fleet) {
		if old != nil && len(m.nearDrains) > 0 {
			delete(m.nearDrains, old.Name)
		}
	}
	m.Fleet.Apply(changes)
	for _, next := range changes.Nodes(m.Fleet) {
		if next == nil {
			continue
		}
		if next.DrainPhase() == fleet.DrainNear {
			m.nearDrains[next.Name] = next.Operator.Drain.Start
		}
		if len(m.binding.Earmarks)+len(m.nearDrains) > 0 {
			m.show(next.Name)
		}
	}
}

// Bind says which earmarks the next requests must stay out of, and which drains they end before.
func (m *Mirror) Bind(next Binding) {
	before := m.binding
	m.binding = next
	for node, start := range m.nearDrains {
		if before.endsBy(start) != next.endsBy(start) {
			m.show(node)
		}
	}
	if slices.Equal(before.Earmarks, next.Earmarks) {
		return
	}
	for _, e := range slices.Concat(before.Earmarks, next.Earmarks) {
		if slices.Contains(before.Earmarks, e) != slices.Contains(next.Earmarks, e) {
			for node := range e.nodes {
				m.show(node)
			}
		}
	}
}

// show puts a node as the binding calls for.
func (m *Mirror) show(node string) {
	shown := m.Node(node)
	if shown == nil {
		return
	}
	if next := m.binding.Shown(unearmarked(shown)); next != shown {
		m.Put(next)
	}
}

// drainsOutlasted counts the nodes that a request may not use because it would outlast their drains.
func (m *Mirror) drainsOutlasted(b Binding) (count int) {
	if b.end.IsZero() {
		return len(m.nearDrains)
	}
	for _, start := range m.nearDrains {
		if !b.endsBy(start) {
			count++
		}
	}
	return count
}

// PreferKeptNodes keeps a request to the nodes on which a plan has kept room for it, if it fits there.
func (m *Mirror) PreferKeptNodes(ctx context.Context, request place.Request) place.Request {
	narrowed := request
	narrowed.Nodes = slices.DeleteFunc(slices.Clone(m.binding.OwnNodes), func(node string) bool { return len(request.Nodes) > 0 && !slices.Contains(request.Nodes, node) })
	if len(narrowed.Nodes) == 0 || len(request.Assignments) > 0 || m.Place(ctx, narrowed).NoFit != nil {
		return request
	}
	return narrowed
}

// earmarked returns a node with a placeholder for what some earmarks keep of it, if anything.
func earmarked(n *fleet.NodeState, earmarks []*Earmark) *fleet.NodeState {
	var planned []*fleet.Member
	for _, e := range earmarks {
		planned = append(planned, e.nodes[n.Name]...)
	}
	if len(planned) == 0 {
		return n
	}
	next := n.With(placeholder(n, planned), n.MemoryGroups)
	next.Unearmarked = n
	return next
}

func unearmarked(n *fleet.NodeState) *fleet.NodeState {
	if n == nil || n.Unearmarked == nil {
		return n
	}
	return n.Unearmarked
}

// placeholderName is the owner of every placeholder. No reservation has a name with a slash.
const placeholderName = "/earmark"

func isPlaceholder(m *fleet.Member) bool { return m.Owner.Name == placeholderName }

// placeholder returns a member that holds what is planned on a node: the very CPUs
// and devices, and as much of the other amounts as their present holders will not free.
//
// A kubelet cannot be told to leave some CPUs or devices alone, so there it holds the whole node.
func placeholder(n *fleet.NodeState, planned []*fleet.Member) *fleet.Member {
	shape := &fleet.Shape{}
	group := fleet.Group{Count: 1, Shape: shape}
	m := &fleet.Member{Owner: fleet.Key{Name: placeholderName}, Node: n.Name}
	m.Origin = fleet.Observed
	booked := map[int]fleet.Resources{}
	add := func(each *fleet.Member, sign int) {
		shape.Peak = shape.Peak.Plus(each.Shape().Peak.Times(sign))
		for _, use := range each.Booked {
			booked[use.NUMA] = booked[use.NUMA].Plus(use.Resources.Times(sign))
		}
	}
	for _, each := range planned {
		add(each, +1)
		m.CPUs, m.Devices = m.CPUs.Union(each.CPUs), append(m.Devices, each.Devices...)
		m.CacheWays = append(m.CacheWays, each.CacheWays...)
		for _, claim := range each.Claims {
			// Nobody may share a claim that is only planned.
			claim.Shared = fleet.Key{}
			if !claim.Joined {
				m.Claims = append(m.Claims, claim)
			}
		}
		shape.SharedMilliCPU += sharedMilliCPU(each)
		shape.HostPorts = append(shape.HostPorts, each.Shape().HostPorts...)
		group.PodRules.AntiAffinity = append(group.PodRules.AntiAffinity, each.Spec().PodRules.AntiAffinity...)
	}
	for _, each := range overlapping(n, planned) {
		add(each, -1)
		shape.SharedMilliCPU -= sharedMilliCPU(each)
	}
	shape.SharedMilliCPU = max(0, shape.SharedMilliCPU)
	shape.Peak = positive(shape.Peak)
	if n.Steerable {
		shape.Peak = shape.Peak.With(fleet.ResourceCPU, int64(m.CPUs.Len())*fleet.Whole+shape.SharedMilliCPU)
	}
	for _, numa := range slices.Sorted(maps.Keys(booked)) {
		m.Booked = append(m.Booked, fleet.NUMAUse{NUMA: numa, Resources: positive(booked[numa])})
	}
	if n.Kubelet != nil {
		shape.Peak, m.CPUs, m.Devices, m.Booked = n.Supply.Totals, fleet.CPUSet{}, nil, nil
	}
	// No priority is higher, so a placeholder is never a victim.
	m.Workload = &fleet.Workload{Priority: math.MaxInt32, Unmovable: true, Groups: []fleet.Group{group}}
	return m
}

func sharedMilliCPU(m *fleet.Member) int64 {
	if m.CPUs.IsEmpty() {
		return m.Shape().Peak.Get(fleet.ResourceCPU)
	}
	return m.Shape().SharedMilliCPU
}

func positive(amounts fleet.Resources) fleet.Resources { return amounts.Max(nil) }

// overlapping returns the members of a node that have CPUs, cache ways, devices or host ports which planned ones need.
func overlapping(n *fleet.NodeState, planned []*fleet.Member) []*fleet.Member {
	if !n.Steerable {
		return nil
	}
	var cpus fleet.CPUSet
	var ports []fleet.HostPort
	needed := map[fleet.DeviceRef]int64{}
	for _, m := range planned {
		cpus, ports = cpus.Union(m.CPUs), append(ports, m.Shape().HostPorts...)
		for _, grant := range m.Devices {
			needed[grant.DeviceRef] += grant.Milli
		}
	}
	contested := func(grant fleet.DeviceGrant) bool {
		device, known := n.Machine.DeviceIndex(grant.DeviceRef)
		return known && needed[grant.DeviceRef] > n.FreeDeviceMilli(device)
	}
	conflicts := func(port fleet.HostPort) bool { return slices.ContainsFunc(ports, port.Conflicts) }
	return slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool {
		contends := slices.ContainsFunc(planned, func(p *fleet.Member) bool { return p.SharesWays(&m.Allocation) || claims.Overlap(n.Node, p, m) })
		return m.CPUs.Overlap(cpus) == 0 && !contends && !slices.ContainsFunc(m.Devices, contested) && !slices.ContainsFunc(m.Shape().HostPorts, conflicts)
	})
}
