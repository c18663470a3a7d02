package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
)

// fitClaims is Member for a shape that needs published devices. Where the CPUs are ours
// to choose, it offers a place on each NUMA node, so that they can follow the devices.
func fitClaims(n *fleet.NodeState, s *fleet.Shape, p Preference) (fleet.Allocation, *fleet.Refusal) {
	return claims.Fit(n, s, nil, func() ([]fleet.Allocation, *fleet.Refusal) {
		first, refusal := kindOf(n.Node).fit(n, s, p)
		bases := []fleet.Allocation{first}
		if refusal != nil || !n.Steerable || len(first.NUMA) == 0 {
			return bases, refusal
		}
		for cell := range (n.Machine.AllCells() &^ n.Machine.CellsOf(first.NUMA)).All() {
			if other, refusal := kindOf(n.Node).fit(n, s, Preference{Cell: fleet.OneCell(cell)}); refusal == nil {
				bases = append(bases, other)
			}
		}
		return bases, nil
	})
}

// assignClaims is Assign for a shape that needs published devices.
func assignClaims(n *fleet.NodeState, s *fleet.Shape, a fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
	named, others := claims.Split(n.Node, a.Devices)
	a.Devices = others
	allocation, refusal := claims.Fit(n, s, named, func() ([]fleet.Allocation, *fleet.Refusal) {
		solve := kindOf(n.Node).assign
		if a.CPUs.IsEmpty() && len(a.MemoryNUMA)+len(a.Devices) == 0 {
			solve = func(n *fleet.NodeState, s *fleet.Shape, _ fleet.Assignment) (fleet.Allocation, *fleet.Refusal) {
				return kindOf(n.Node).fit(n, s, Preference{})
			}
		}
		base, refusal := solve(n, s, a)
		return []fleet.Allocation{base}, refusal
	})
	for _, grant := range named {
		if refusal == nil && !slices.ContainsFunc(allocation.Claims, func(c fleet.ClaimAllocation) bool { return c.Holds(grant.DeviceRef) }) {
			return fleet.Allocation{}, &fleet.Refusal{Cause: fleet.CauseAssignment, Message: "device " + grant.String() + " is named, and no claim of the member takes it"}
		}
	}
	return allocation, refusal
}

// ObservedClaims returns claims that a cluster has allocated, as a member holds them. The member
// is nil if it is not yet on the node. A shared claim is charged to the first that has it.
func ObservedClaims(n *fleet.NodeState, m *fleet.Member, allocated []fleet.ClaimAllocation) []fleet.ClaimAllocation {
	if n == nil {
		return allocated
	}
	held := slices.Clone(claims.WithAliases(n.Node, allocated))
	for i := range held {
		held[i].Joined = held[i].IsShared() && claims.IsCharged(n, held[i].Shared, m)
	}
	return held
}

// Recharged returns a member's claims with the charge for each shared one passed on, where its payer
// has left. The first in order of those that remain takes it. It is nil where nothing changes.
func Recharged(n *fleet.NodeState, m *fleet.Member) (next []fleet.ClaimAllocation) {
	for i, c := range m.Claims {
		isAhead := func(other *fleet.Member) bool {
			return fleet.CompareMembers(other, m) < 0 && slices.ContainsFunc(other.Claims, func(o fleet.ClaimAllocation) bool { return o.Shared == c.Shared })
		}
		if !c.Joined || n == nil || claims.IsCharged(n, c.Shared, nil) || slices.ContainsFunc(n.Members, isAhead) {
			continue
		}
		if next == nil {
			next = slices.Clone(m.Claims)
		}
		next[i].Joined = false
	}
	return next
}

// checkClaimBlocks keeps a device that both a plugin and a DRA driver offer from getting two owners.
func checkClaimBlocks(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	for _, amount := range s.Peak {
		if n.ClaimBlocks(amount.Resource) {
			return &fleet.Refusal{Cause: fleet.CauseTaken, Resource: amount.Resource,
				Message: "a claim holds some of the node's " + amount.Resource + ", and the device plugin could hand out the same device"}
		}
	}
	return nil
}
