// Package fit decides whether one member fits on one node, and what it gets there.
//
// It covers resources, the pod count, host ports and alignment, for each kind
// of node: package direct chooses, package kubelet predicts, and nodes without
// hardware are judged here by their totals. Labels and taints are package
// place's. Nothing here does I/O or changes its arguments.
package fit

import (
	"fmt"
	"strconv"

	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
)

// Preference steers the choice among places that fit on a direct node. It
// never changes the verdict, and the zero value asks for best fit.
type Preference = direct.Preference

// Member returns what a member of this shape would get on the node, or why it does not fit.
func Member(n *fleet.NodeState, s *fleet.Shape, p Preference) (fleet.Allocation, *fleet.Refusal) {
	if refusal := checkAnyKind(n, s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	switch n.Kind {
	case fleet.KindDirect:
		return direct.Solve(n, s, p)
	case fleet.KindKubelet:
		return onKubelet(n, s)
	case fleet.KindNUMATotals:
		return onZones(n, s)
	}
	return onTotals(n, s)
}

// Assign adopts a member that already runs on exactly the CPUs, memory nodes
// and devices named. Whatever is not named is chosen as by Member.
func Assign(n *fleet.NodeState, s *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	if a.CPUs.IsEmpty() && len(a.MemoryNUMA)+len(a.Devices) == 0 {
		return Member(n, s, Preference{})
	}
	if n.Machine == nil {
		return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseNoTopology,
			Message: "the node was imported without its hardware, so CPUs, NUMA nodes and devices cannot be named"}
	}
	if refusal := checkAnyKind(n, s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if n.Kind == fleet.KindDirect {
		return direct.Assign(n, s, a)
	}
	// A kubelet has already chosen, so the assignment is a report of its choice.
	if refusal := direct.CheckAssignment(n, s, a); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if refusal := checkRequests(n, s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	return ObservedAssignment(n, s, a), nil
}

// checkAnyKind makes the checks that do not depend on who chooses.
func checkAnyKind(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	for _, port := range s.HostPorts {
		for _, used := range n.Used.HostPorts {
			if port.Conflicts(used) {
				return &fleet.Refusal{Cause: fleet.CauseHostPort, Message: fmt.Sprintf("host port %d/%s is taken", port.Port, port.Protocol)}
			}
		}
	}
	if refusal := checkDeviceRules(n, s); refusal != nil {
		return refusal
	}
	if n.Kind == fleet.KindKubelet {
		return nil // The prediction covers the pod count, in the kubelet's own order of checks.
	}
	if len(n.Members) >= n.Supply.MaxPods {
		return &fleet.Refusal{Cause: fleet.CausePodLimit, Message: "the node is at its limit of " + strconv.Itoa(n.Supply.MaxPods) + " pods"}
	}
	return nil
}
