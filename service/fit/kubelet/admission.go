package kubelet

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// The kubelet's words for a rejection.
const (
	reasonTopology   = "TopologyAffinityError"
	reasonSMT        = "SMTAlignmentError"
	reasonUnexpected = "UnexpectedAdmissionError"
	reasonOutOf      = "OutOf"
)

// managers is the state of a kubelet's CPU, device and memory managers. Its
// slices are never written to, so a copy is a snapshot.
type managers struct {
	// freeCPUs can be handed out exclusively.
	freeCPUs fleet.CPUSet
	// deviceMilli is parallel to Machine.Devices, and above zero where one is in use.
	deviceMilli []int64
	memory      memoryState
}

func managersOf(n *fleet.NodeState) managers {
	return managers{freeCPUs: n.FreeCPUs(), deviceMilli: n.Used.DeviceMilli, memory: memoryOf(n)}
}

// admission takes one pod through the managers, container by container.
type admission struct {
	managers
	node   *fleet.NodeState
	shape  *fleet.Shape
	budget *budget

	// Finished init containers leave these to the containers after them.
	reusableCPUs    fleet.CPUSet
	reusableDevices []int
	reusableMemory  reusableMemory

	containers []fleet.ContainerAllocation
	// choices are the places where a device plugin had a say.
	choices []deviceChoice
}

// rejection is a failed admission. It keeps the facts, and explain puts them
// into words only for the one rejection that is reported.
type rejection struct {
	kind rejectionKind
	// container is nil where the pod was judged as a whole.
	container *fleet.Container
	// hintSets are those that did not merge, or the one that could not allocate.
	hintSets   []hintSet
	hint       hint
	resource   string
	need, free int64
}

type rejectionKind int

const (
	noAlignment rejectionKind = iota
	partialCore
	tooFewCores
	tooFewUnits
	noHealthyDevice
	noEvenSpread
	noMemoryNodes
	gaveUp
)

func (r *rejection) reason() string {
	switch r.kind {
	case noAlignment:
		return reasonTopology
	case partialCore, tooFewCores:
		return reasonSMT
	case gaveUp:
		return ""
	default:
		return reasonUnexpected
	}
}

// admit runs an admission from the given state. The admission's own managers
// are the state after it, before the pod has started.
func admit(n *fleet.NodeState, from managers, s *fleet.Shape, b *budget) (admission, *rejection) {
	a := admission{managers: from, node: n, shape: s, budget: b, containers: make([]fleet.ContainerAllocation, len(s.Containers))}
	r := a.run()
	if b.spent() {
		r = &rejection{kind: gaveUp}
	}
	return a, r
}

func (a *admission) run() *rejection {
	policy := a.node.Kubelet
	var h hint
	var r *rejection
	if policy.Topology != fleet.TopologyNone && policy.Scope == fleet.ScopePod {
		h, r = a.align(a.podRequest())
		if r != nil {
			return r
		}
	}
	for i := range a.shape.Containers {
		c := &a.shape.Containers[i]
		if policy.Topology != fleet.TopologyNone && policy.Scope == fleet.ScopeContainer {
			h, r = a.align(request{exclusiveCPUs(a.node.Node, a.shape, c), withZeros(c.Requests, c.ZeroDevices)})
		}
		if r == nil {
			r = a.allocate(i, h)
		}
		if r != nil {
			r.container = c
			return r
		}
	}
	return nil
}

func (a *admission) allocate(i int, h hint) *rejection {
	c, got := &a.shape.Containers[i], &a.containers[i]
	got.Name = c.Name
	if r := a.allocateDevices(i, h); r != nil {
		return r
	}
	if r := a.allocateCPUs(c, got, h); r != nil {
		return r
	}
	return a.allocateMemory(c, got, h)
}

// request is what one hint is sought for. The CPU among its amounts is ignored.
type request struct {
	cpus    int
	amounts []fleet.Amount
}

// podRequest leaves out shared CPUs, overhead, and any size of huge page that
// no app container asks for.
func (a *admission) podRequest() request {
	s := a.shape
	var r request
	if pinsCPUs(a.node.Node, s) {
		r.cpus = s.ExclusiveCPUs
	}
	if len(s.Containers) == 1 {
		r.amounts = withZeros(s.Containers[0].Requests, s.Containers[0].ZeroDevices)
		return r
	}
	for _, amount := range s.Peak {
		of := func(c *fleet.Container) int64 { return c.Requests.Get(amount.Resource) }
		counts := !fleet.IsMemory(amount.Resource)
		for i := range s.Containers {
			counts = counts || s.Containers[i].Role == fleet.RoleApp && of(&s.Containers[i]) > 0
		}
		if peak := s.PeakOf(of); counts && peak > 0 {
			r.amounts = append(r.amounts, fleet.Amount{Resource: amount.Resource, Value: peak})
		}
	}
	for i := range s.Containers {
		r.amounts = withZeros(r.amounts, s.Containers[i].ZeroDevices)
	}
	return r
}

// withZeros adds the devices that are limited to zero. The kubelet makes hints
// for them all the same, and none at all fits on one NUMA node, so that is preferred.
func withZeros(amounts []fleet.Amount, zeroDevices []string) []fleet.Amount {
	for _, resource := range zeroDevices {
		if !slices.ContainsFunc(amounts, func(a fleet.Amount) bool { return a.Resource == resource }) {
			amounts = append(slices.Clip(amounts), fleet.Amount{Resource: resource})
		}
	}
	return amounts
}

func (a *admission) align(r request) (hint, *rejection) {
	g := merger{machine: a.node.Machine, policy: a.node.Kubelet, budget: a.budget, hintSets: a.hintSets(r)}
	h, admitted := g.merge()
	if !admitted {
		return h, &rejection{kind: noAlignment, hintSets: g.hintSets}
	}
	return h, nil
}

// hintSets leaves out the managers that do not care where the request goes.
func (a *admission) hintSets(r request) []hintSet {
	hintSets := make([]hintSet, 0, len(r.amounts))
	if r.cpus > 0 {
		hintSets = append(hintSets, a.cpuHints(r.cpus))
	}
	if pinsMemory(a.node.Node, a.shape) {
		// With no hint at all the Memory Manager is taken not to care, and fails later.
		if set := a.memoryHints(r.amounts); len(set.supplies) > 0 && !set.isEmpty() {
			hintSets = append(hintSets, set)
		}
	}
	for _, amount := range r.amounts {
		if set, cares := a.deviceHints(amount); cares {
			hintSets = append(hintSets, set)
		}
	}
	return hintSets
}

// pinnable is false for a pod with pod-level resources, which the CPU and
// memory managers pass over.
func pinnable(s *fleet.Shape) bool { return s.QoS == fleet.Guaranteed && len(s.PodRequests) == 0 }

func pinsCPUs(n *fleet.Node, s *fleet.Shape) bool {
	return n.Kubelet.StaticCPU && s.ExclusiveCPUs > 0 && pinnable(s)
}

func pinsMemory(n *fleet.Node, s *fleet.Shape) bool { return n.Kubelet.StaticMemory && pinnable(s) }

func takesDevices(n *fleet.Node, s *fleet.Shape) bool {
	for _, amount := range s.Peak {
		if poolOf(n, amount.Resource) != nil {
			return true
		}
	}
	return false
}

// managed reports whether any manager gives the pod something of its own.
func managed(n *fleet.Node, s *fleet.Shape) bool {
	return pinsCPUs(n, s) || pinsMemory(n, s) || takesDevices(n, s)
}

func exclusiveCPUs(n *fleet.Node, s *fleet.Shape, c *fleet.Container) int {
	if !pinsCPUs(n, s) {
		return 0
	}
	return s.ExclusiveCPUsOf(c)
}
