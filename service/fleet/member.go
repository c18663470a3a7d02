package fleet

import (
	"slices"
	"strings"
)

// Key names a reservation.
type Key struct {
	Namespace, Name string
}

func (k Key) String() string { return k.Namespace + "/" + k.Name }

// Compare orders by namespace and then by name.
func (k Key) Compare(other Key) int {
	if k.Namespace != other.Namespace {
		return strings.Compare(k.Namespace, other.Namespace)
	}
	return strings.Compare(k.Name, other.Name)
}

// Member is one pod of a reservation, on its node. Its reservation and its
// node's state share the pointer, which is its identity.
type Member struct {
	Owner    Key
	Workload *Workload
	// Group is a position in Workload.Groups, and Index the rank within it.
	Group, Index int
	Node         string
	Allocation

	// Held is set until it runs: while the reservation is a hold, or while it awaits a pod of its gang.
	Held bool
	// Terminating is set on a pod whose deletion has begun. It still holds its
	// resources, but spread constraints no longer count it.
	Terminating bool
	// Degraded gives the reasons why the member may not have what it was given.
	Degraded []Reason
	// Pod is nil unless the member stands for a pod of a live cluster.
	Pod *Pod
}

// Pod identifies a pod in its member's namespace.
type Pod struct {
	Name, UID string
	// StaticUID is the UID by which its kubelet knows a static pod.
	StaticUID string
}

// Spec returns the member's group.
func (m *Member) Spec() *Group { return &m.Workload.Groups[m.Group] }

// InCluster returns a pod's member with the rules that its successor would have. A running pod's do not say that it keeps to its cluster.
// The workload's Encoded lacks the added rules, so they are not stored with it.
func (m *Member) InCluster() *Member {
	if m.Spec().NodeRules.InCluster {
		return m
	}
	next := new(*m)
	next.Workload = new(*m.Workload)
	next.Workload.Groups = slices.Clone(m.Workload.Groups)
	next.Spec().NodeRules.InCluster, next.Spec().NodeRules.NeedsAgent = true, m.Shape().NeedsOwnHardware()
	return next
}

// Shape returns what the member asked for.
func (m *Member) Shape() *Shape { return m.Spec().Shape }

// Holds returns what the member keeps from others. That is what it asked for,
// or more where it was granted cache ways or CPUs to keep idle, or its share was sized by device memory. Its claims come on top.
func (m *Member) Holds() Resources {
	held := m.Shape().Peak
	if idle := m.CPUs.Len() - m.Shape().ExclusiveCPUs; idle > 0 && m.Origin == Granted {
		held = held.Plus(Resources{{ResourceCPU, int64(idle) * Whole}})
	}
	for _, sized := range m.Shape().DeviceMemory {
		var milli int64
		for _, grant := range m.Devices {
			if grant.Resource == sized.Resource {
				milli += grant.Milli
			}
		}
		held = held.Max(Resources{{sized.Resource, milli}})
	}
	for _, grant := range m.CacheWays {
		held = held.Plus(Resources{{ResourceCacheWays, int64(grant.Ways.Len()) * Whole}})
	}
	for i := range m.Claims {
		held = held.Plus(m.Claims[i].charge())
	}
	return held
}
