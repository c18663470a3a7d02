package fleet

import "slices"

// A reclaimable member's peak has these in place of CPU and memory. They are in no
// node's supply, so all that counts ordinary resources passes over such a member.
const (
	ResourceReclaimableCPU    = "reclaimable-cpu"
	ResourceReclaimableMemory = "reclaimable-memory"
)

// LentResources are the resources that a node lends.
var LentResources = [...]string{ResourceCPU, ResourceMemory}

// Reclaimable returns the name under which CPU or memory is lent. Other names stay as they are.
func Reclaimable(resource string) string {
	switch resource {
	case ResourceCPU:
		return ResourceReclaimableCPU
	case ResourceMemory:
		return ResourceReclaimableMemory
	}
	return resource
}

// Ordinary is the inverse of Reclaimable.
func Ordinary(resource string) string {
	switch resource {
	case ResourceReclaimableCPU:
		return ResourceCPU
	case ResourceReclaimableMemory:
		return ResourceMemory
	}
	return resource
}

// IsReclaimable reports whether the resource is lent CPU or memory.
func IsReclaimable(resource string) bool {
	return resource == ResourceReclaimableCPU || resource == ResourceReclaimableMemory
}

// Renamed returns the amounts under other names.
func (r Resources) Renamed(rename func(resource string) string) (renamed Resources) {
	for _, amount := range r {
		renamed = renamed.Plus(Resources{{rename(amount.Resource), amount.Value}})
	}
	return renamed
}

// Reclaimable reports whether the workload borrows what ordinary work leaves idle.
func (w *Workload) Reclaimable() bool { return len(w.Groups) > 0 && w.Groups[0].Shape.Reclaimable }

// Measurement is what a node's agent has seen ordinary work use. It is immutable, and never stored.
type Measurement struct {
	Total Load
	// Cells is parallel to the machine's.
	Cells []Load
}

// Load is the measured use of a node or of one NUMA node.
type Load struct {
	// Used is the highest recent use of shared CPU and of memory.
	Used Resources
	// ExclusiveMilliCPU is that of the CPUs that members hold. It is only shown.
	ExclusiveMilliCPU int64
	// Covered is what is reserved by the members that ran for as long as was measured.
	// Other members may not have begun to use what they have, so none of theirs is lent.
	Covered Resources
}

// InAll returns the use of CPU or memory, exclusive CPUs included.
func (l *Load) InAll(resource string) int64 {
	if resource == ResourceCPU {
		return l.Used.Get(resource) + l.ExclusiveMilliCPU
	}
	return l.Used.Get(resource)
}

// Cover returns the measurement with what some of a node's members have reserved
// added to Covered, or with a negative sign taken from it.
func (m *Measurement) Cover(n *Node, members []*Member, sign int) *Measurement {
	next := &Measurement{Total: m.Total, Cells: slices.Clone(m.Cells)}
	add := func(to *Load, milliCPU, memory int64) {
		to.Covered = to.Covered.Plus(Resources{{ResourceCPU, milliCPU}, {ResourceMemory, memory}}.Times(sign)).Max(nil)
	}
	for _, member := range members {
		shape := member.Shape()
		shared := shape.Peak.Get(ResourceCPU)
		if n.PinsCPU || !member.CPUs.IsEmpty() {
			shared = shape.SharedMilliCPU
		}
		add(&next.Total, shared, shape.Peak.Get(ResourceMemory))
		for _, use := range member.Booked {
			if cell, ok := n.Machine.Cell(use.NUMA); ok {
				add(&next.Cells[cell], use.Resources.Get(ResourceCPU), use.Resources.Get(ResourceMemory))
			}
		}
	}
	return next
}

// marginDivisor keeps a tenth of what is reserved from being lent, on top of what is used.
const marginDivisor = 10

// kept returns how much of a resource stays with ordinary work, which has reserved so much of it.
func (l *Load) kept(resource string, reserved int64) int64 {
	used, covered := l.Used.Get(resource), min(reserved, l.Covered.Get(resource))
	return max(used, min(reserved, reserved-covered+used+covered/marginDivisor))
}

// unmeasured leaves ordinary work all that it has reserved.
var unmeasured Load

// Lendable returns how much CPU or memory reclaimable work may hold on the node in all.
// Earmarked room is lent like any that is unreserved, since lending it delays nobody.
func (s *NodeState) Lendable(resource string) int64 {
	if s.Unearmarked != nil {
		s = s.Unearmarked
	}
	pool, reserved := s.Supply.Totals.Get(resource), s.Used.Requested.Get(resource)
	switch {
	case resource != ResourceCPU:
	case s.Steerable:
		pool, reserved = pool-int64(s.Supply.CPUs.Overlap(s.Used.CPUs))*Whole, s.Used.SharedMilliCPU
	default:
		pool, reserved = pool-reserved+s.Used.SharedMilliCPU, s.Used.SharedMilliCPU
	}
	load := &unmeasured
	if s.Measured != nil {
		load = &s.Measured.Total
	}
	return max(0, pool-load.kept(resource, reserved))
}

// LendableIn is Lendable for one cell of a machine. The node's own figure can be the lower.
func (s *NodeState) LendableIn(cell int, resource string) int64 {
	if s.Unearmarked != nil {
		s = s.Unearmarked
	}
	load := &unmeasured
	if s.Measured != nil {
		load = &s.Measured.Cells[cell]
	}
	space, reserved := s.CellSpace(cell, resource), s.Used.Booked[cell].Get(resource)
	return max(0, min(space.Supply, space.Free+reserved)-load.kept(resource, reserved))
}

// Lent returns how much CPU or memory the node's reclaimable members hold.
func (s *NodeState) Lent(resource string) int64 { return s.Used.Requested.Get(Reclaimable(resource)) }

// LentIn is Lent for the members that are tied to one cell.
func (s *NodeState) LentIn(cell int, resource string) int64 {
	return s.Used.Booked[cell].Get(Reclaimable(resource))
}

// Overdrawn reports whether the node, or one of its cells, has lent more than it now can.
func (s *NodeState) Overdrawn() bool {
	if s.Used.Reclaimable == 0 {
		return false
	}
	for _, resource := range LentResources {
		if s.Lent(resource) > s.Lendable(resource) {
			return true
		}
		for cell := range s.Used.Booked {
			if lent := s.LentIn(cell, resource); lent > 0 && s.Machine != nil && lent > s.LendableIn(cell, resource) {
				return true
			}
		}
	}
	return false
}

// WithMeasurement returns the state with another measurement, or none.
func (s *NodeState) WithMeasurement(m *Measurement) *NodeState {
	next := *s
	next.Measured = m
	return &next
}
