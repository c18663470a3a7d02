// Package fit decides whether one member fits on one node, and what it gets there.
//
// It covers resources, the pod count, host ports and alignment. The kinds of
// node stand behind one interface: package direct chooses, package kubelet
// predicts, and package totals judges nodes whose hardware is unknown. Package
// claims picks DRA devices. Labels and taints are checked by package place.
// Nothing here does I/O or, except for Append, changes its arguments.
package fit

import (
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fit/direct"
	"github.com/topoplace/topoplace/service/fleet"
)

// kind is all that differs between the kinds of node. Code outside this
// package reads a node's Traits, and never its Kind.
type kind interface {
	// compile fills in the node's Traits and Supply. It sets the Traits even if it fails.
	compile(n *fleet.Node) error
	fit(n *fleet.NodeState, s *fleet.Shape, p Preference) (fleet.Allocation, *fleet.Refusal)
	assign(n *fleet.NodeState, s *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal)
	advice(n *fleet.Node, s *fleet.Shape) []string
	// pins reports whether a shape's CPU, memory or huge pages are taken from particular NUMA nodes.
	pins(n *fleet.Node, s *fleet.Shape, resource string) bool
	followsTotals(n *fleet.NodeState, s *fleet.Shape) bool
	dependsOnOrder(n *fleet.NodeState, s *fleet.Shape) bool
}

func kindOf(n *fleet.Node) kind {
	switch n.Kind {
	case fleet.KindDirect:
		return directKind{}
	case fleet.KindKubelet:
		return kubeletKind{}
	}
	return totalsKind{}
}

// Preference steers the choice among places that fit on a steerable node. It
// never changes the verdict, and the zero value asks for best fit.
type Preference = direct.Preference

// Member returns what a member of this shape would get on the node, or why it does not fit.
func Member(n *fleet.NodeState, s *fleet.Shape, p Preference) (fleet.Allocation, *fleet.Refusal) {
	if refusal := checkAnyKind(n, s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if s.Reclaimable {
		return lend(n, s, ^fleet.CellMask(0))
	}
	if claims.Wanted(n.Node, s) {
		return fitClaims(n, s, p)
	}
	return kindOf(n.Node).fit(n, s, p)
}

// Assign adopts a member that already runs on exactly the CPUs, memory nodes
// and devices named. Whatever is not named is chosen as by Member.
func Assign(n *fleet.NodeState, s *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	if a.CPUs.IsEmpty() && len(a.MemoryNUMA)+len(a.Devices) == 0 {
		return Member(n, s, Preference{})
	}
	if refusal := checkAnyKind(n, s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if s.Reclaimable {
		return assignLent(n, s, a)
	}
	if claims.Wanted(n.Node, s) {
		return assignClaims(n, s, a)
	}
	return kindOf(n.Node).assign(n, s, a)
}

// Advice warns of usual mistakes in a shape, for the node that it is placed on.
func Advice(n *fleet.Node, s *fleet.Shape) []string {
	if s.Reclaimable {
		return nil
	}
	return kindOf(n).advice(n, s)
}

// checkAnyKind makes the checks that do not depend on who chooses.
func checkAnyKind(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	if n.Fault != "" {
		return &fleet.Refusal{Cause: fleet.CauseNoTopology, Message: n.Fault}
	}
	if port, taken := takenPort(n, s); taken {
		return &fleet.Refusal{Cause: fleet.CauseHostPort, Message: fmt.Sprintf("host port %d/%s is taken", port.Port, port.Protocol)}
	}
	if s.CacheWays > 0 {
		if refusal := direct.CheckCacheControl(n, s); refusal != nil {
			return refusal
		}
	}
	if refusal := checkClaimBlocks(n, s); refusal != nil {
		return refusal
	}
	return checkDeviceRules(n, s)
}

func takenPort(n *fleet.NodeState, s *fleet.Shape) (port fleet.HostPort, taken bool) {
	for _, port := range s.HostPorts {
		if slices.ContainsFunc(n.Used.HostPorts, port.Conflicts) {
			return port, true
		}
	}
	return fleet.HostPort{}, false
}

// checkDeviceRules refuses rules on the devices of a resource that
// the node only counts, without listing its devices.
func checkDeviceRules(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	unlisted := func(resource string) bool {
		return s.Peak.Get(resource) > 0 && n.Supply.Totals.Get(resource) > 0 && (n.Machine == nil || n.Machine.Pool(resource) == nil)
	}
	for _, selector := range s.DeviceSelectors {
		if unlisted(selector.Resource) {
			return fleet.NoTopology("the node's devices are unknown, so their attributes")
		}
	}
	for _, amount := range s.DeviceMemory {
		if unlisted(amount.Resource) {
			return fleet.NoTopology("the node's devices are unknown, so their memory")
		}
	}
	for _, resource := range s.LinkedDevices {
		if unlisted(resource) && s.Peak.Get(resource) > fleet.Whole {
			return fleet.NoTopology("the node's devices are unknown, so their links")
		}
	}
	for _, pairing := range s.Pairings {
		if pairing.Required && (unlisted(pairing.Resource) || unlisted(pairing.With)) {
			return fleet.NoTopology("the node's devices are unknown, so their closeness")
		}
	}
	return nil
}
