package fleet

import "slices"

// Alignment says how close together a member's CPUs, memory and devices must be.
type Alignment string

// The alignments.
const (
	AlignNone Alignment = "none"
	// AlignBestEffort takes as few NUMA nodes as is possible now.
	AlignBestEffort Alignment = "best-effort"
	// AlignRestricted takes no more NUMA nodes than the whole request would need on the empty machine.
	AlignRestricted     Alignment = "restricted"
	AlignSingleSocket   Alignment = "single-socket"
	AlignSingleNUMANode Alignment = "single-numa-node"
)

// Strict reports whether the alignment can make a node refuse.
func (a Alignment) Strict() bool {
	return a == AlignRestricted || a == AlignSingleSocket || a == AlignSingleNUMANode
}

// Closeness is the smallest part of a machine that contains two devices.
// Smaller values are closer.
type Closeness int

// The degrees of closeness.
const (
	SamePCIeSwitch Closeness = iota
	SameRootComplex
	SameNUMANode
	SameSocket
	SameMachine
)

func (c Closeness) String() string {
	return [...]string{"pcie-switch", "root-complex", "numa-node", "socket", "machine"}[c]
}

// QoS is Kubernetes' quality-of-service class. Lower classes give way first.
type QoS int

// The classes.
const (
	BestEffort QoS = iota
	Burstable
	Guaranteed
)

func (q QoS) String() string { return [...]string{"BestEffort", "Burstable", "Guaranteed"}[q] }

// ContainerRole says when a container runs.
type ContainerRole int

// The roles.
const (
	RoleApp ContainerRole = iota
	// RoleInit runs to completion before the next container starts.
	RoleInit
	// RoleSidecar starts among the init containers and runs for the pod's life.
	RoleSidecar
)

// Container is one container's needs. Missing requests are already filled from limits.
type Container struct {
	Name             string
	Role             ContainerRole
	Requests, Limits Resources
	// ZeroDevices names, sorted, the extended resources with an explicit limit
	// of zero. A kubelet still makes hints for them.
	ZeroDevices []string
}

// HostPort is a port taken on the node. An empty IP means every address.
type HostPort struct {
	IP, Protocol string
	Port         int
}

// Conflicts reports whether two members cannot both take their port.
func (p HostPort) Conflicts(other HostPort) bool {
	return p.Port == other.Port && p.Protocol == other.Protocol && (p.IP == "" || other.IP == "" || p.IP == other.IP)
}

// DeviceSelector limits a resource to the devices whose attributes match.
type DeviceSelector struct {
	Resource   string
	Attributes Selector
}

// Pairing asks that each device of Resource has a device of With close by.
type Pairing struct {
	Resource, With string
	Within         Closeness
	Required       bool
}

// ShapeSpec is what one member needs from one node.
type ShapeSpec struct {
	// Containers lists init containers and sidecars in their order, then the app containers.
	Containers []Container
	// Guaranteed gives the pod that class even if it leaves out CPU or memory,
	// so that asking for whole CPUs alone gets exclusive ones.
	Guaranteed bool
	Overhead   Resources
	// PodRequests are pod-level requests. They replace the containers' sum in totals.
	PodRequests Resources
	// HostPorts are those of the app containers and sidecars.
	HostPorts []HostPort
	Alignment Alignment
	// WholeCores and WholeL3 hold every CPU of the cores, or of the L3 groups, that the member runs on.
	WholeCores, WholeL3 bool
	// CPUKind limits the exclusive CPUs, and MemoryKind the memory and huge pages. Either may be empty.
	CPUKind    CPUKind
	MemoryKind MemoryKind
	// LinkedDevices names the resources whose devices must be Joined.
	LinkedDevices []string
	// DeviceMemory is, by resource, the bytes of its own memory that each device or share must give.
	DeviceMemory    Resources
	DeviceSelectors []DeviceSelector
	Pairings        []Pairing
	// CacheWays are held in each L3 cache that the exclusive CPUs lie in.
	CacheWays int
	// Reclaimable borrows the containers' CPU and memory. Only the overhead is reserved as usual.
	Reclaimable bool
	Claims      []Claim
	// Unmodelled names features of the pod that a prediction does not cover.
	Unmodelled []string
}

// Shape is a ShapeSpec with what follows from it.
type Shape struct {
	ShapeSpec

	QoS QoS
	// Peak is the most of each resource that the pod needs at one time, with
	// overhead. It is what kube-scheduler counts.
	Peak Resources
	// ExclusiveCPUs is the most exclusive CPUs in use at one time.
	ExclusiveCPUs int
	// SharedMilliCPU is what the peak needs beyond ExclusiveCPUs. Those are held
	// for the pod's life, so its other containers can use any that stand idle.
	SharedMilliCPU int64
	// Key is equal for shapes that every node treats alike.
	Key string
}

// NewShape derives a Shape. An empty alignment is best-effort.
func NewShape(spec ShapeSpec) *Shape {
	if spec.Alignment == "" {
		spec.Alignment = AlignBestEffort
	}
	spec.Containers = spec.withDeviceShares()
	s := &Shape{ShapeSpec: spec, QoS: qosOf(spec.Containers)}
	if spec.Guaranteed {
		s.QoS = Guaranteed
	}
	if spec.Reclaimable {
		s.QoS = BestEffort
	}
	var running, starting Resources
	for i := range spec.Containers {
		if c := &spec.Containers[i]; c.Role == RoleInit {
			starting = starting.Max(running.Plus(c.Requests))
		} else {
			running = running.Plus(c.Requests)
		}
	}
	s.Peak = running.Max(starting)
	for _, amount := range spec.PodRequests {
		s.Peak = s.Peak.With(amount.Resource, amount.Value)
	}
	if spec.Reclaimable {
		s.Peak = s.Peak.Renamed(Reclaimable)
	}
	s.Peak = s.Peak.Plus(spec.Overhead)
	s.ExclusiveCPUs = int(s.PeakOf(func(c *Container) int64 { return int64(s.ExclusiveCPUsOf(c)) }))
	s.SharedMilliCPU = max(0, s.Peak.Get(ResourceCPU)-int64(s.ExclusiveCPUs)*Whole)
	s.Key = spec.identity()
	return s
}

// PeakOf returns the highest sum of amount over the containers that run together.
func (s *Shape) PeakOf(amount func(*Container) int64) int64 {
	var running, starting int64
	for i := range s.Containers {
		if c := &s.Containers[i]; c.Role == RoleInit {
			starting = max(starting, running+amount(c))
		} else {
			running += amount(c)
		}
	}
	return max(running, starting)
}

// ExclusiveCPUsOf returns how many CPUs a container gets to itself: all of
// them if the pod is Guaranteed and they are whole, and otherwise none.
func (s *Shape) ExclusiveCPUsOf(c *Container) int {
	if milli := c.Requests.Get(ResourceCPU); s.QoS == Guaranteed && milli%Whole == 0 {
		return int(milli / Whole)
	}
	return 0
}

// Pinned reports whether a direct node ties the shape's CPUs and memory to
// NUMA nodes. Otherwise they count only against the node's totals, or are lent.
func (s *Shape) Pinned() bool {
	return s.ExclusiveCPUs > 0 || s.Alignment.Strict() && !s.Reclaimable || s.MemoryKind != ""
}

// NeedsOwnHardware reports whether the shape asks for exclusive CPUs or for devices.
func (s *Shape) NeedsOwnHardware() bool {
	return s.ExclusiveCPUs > 0 || slices.ContainsFunc(s.Peak, func(a Amount) bool { return IsExtended(a.Resource) })
}

// NamesHardware reports whether the shape asks more of its CPUs, memory or devices than amounts and an alignment.
func (s *Shape) NamesHardware() bool {
	return s.WholeCores || s.WholeL3 || s.CPUKind != "" || s.MemoryKind != "" || s.CacheWays > 0 ||
		len(s.DeviceSelectors)+len(s.Pairings)+len(s.LinkedDevices)+len(s.DeviceMemory)+len(s.Claims) > 0
}

func qosOf(containers []Container) QoS {
	asksAny, guaranteed := false, true
	for _, c := range containers {
		for _, resource := range [...]string{ResourceCPU, ResourceMemory} {
			request, limit := c.Requests.Get(resource), c.Limits.Get(resource)
			asksAny = asksAny || request > 0 || limit > 0
			guaranteed = guaranteed && limit > 0 && request == limit
		}
	}
	switch {
	case !asksAny:
		return BestEffort
	case guaranteed:
		return Guaranteed
	}
	return Burstable
}

func (s *ShapeSpec) identity() string {
	k := make(Identity, 0, 256)
	k.Int(int64(len(s.Containers)))
	for _, c := range s.Containers {
		k.Text(c.Name)
		k.Int(int64(c.Role))
		k.Resources(c.Requests)
		k.Resources(c.Limits)
		k.Text(c.ZeroDevices...)
	}
	k.Bool(s.Guaranteed)
	k.Resources(s.Overhead)
	k.Resources(s.PodRequests)
	k.Int(int64(len(s.HostPorts)))
	for _, p := range s.HostPorts {
		k.Text(p.IP, p.Protocol)
		k.Int(int64(p.Port))
	}
	k.Text(string(s.Alignment))
	k.Bool(s.WholeCores)
	k.Bool(s.WholeL3)
	k.Text(string(s.CPUKind), string(s.MemoryKind))
	k.Text(s.LinkedDevices...)
	k.Resources(s.DeviceMemory)
	k.Int(int64(len(s.DeviceSelectors)))
	for _, d := range s.DeviceSelectors {
		k.Text(d.Resource)
		k.Selector(d.Attributes)
	}
	k.Int(int64(len(s.Pairings)))
	for _, p := range s.Pairings {
		k.Text(p.Resource, p.With)
		k.Int(int64(p.Within))
		k.Bool(p.Required)
	}
	k.Int(int64(len(s.Claims)))
	for _, c := range s.Claims {
		k.Text(c.Name, c.Shared.Namespace, c.Shared.Name, c.Encoded)
		k.Text(c.UsedBy...)
	}
	k.Text(s.Unmodelled...)
	k.Int(int64(s.CacheWays))
	k.Bool(s.Reclaimable)
	return string(k)
}
