// Package claims chooses the devices that a member claims through dynamic resource allocation (DRA).
//
// A node's fleet.DeviceAllocator says what Kubernetes permits, and takes the first
// devices that satisfy a claim. This package chooses among the permitted sets by giving it the
// devices in a good order: linked GPUs first, then the NICs beside them.
package claims

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Wanted reports whether a shape has claims, or asks for a driver of the node as a resource.
func Wanted(n *fleet.Node, s *fleet.Shape) bool {
	return len(s.Claims) > 0 || n.DRA != nil && slices.ContainsFunc(s.Peak, func(a fleet.Amount) bool { return n.Publishes(a.Resource) })
}

// demand is a shape's claims on one node.
type demand struct {
	// fresh are the claims to allocate, and requests has all of theirs.
	fresh    []fleet.Claim
	requests []fleet.DeviceRequest
	// joined are the shared claims that the node has already.
	joined []fleet.ClaimAllocation
	// room bounds how many members the open devices serve.
	room int
	// Where room is zero, short is the request that lacks devices, and shortClaim names its claim.
	short      fleet.DeviceRequest
	shortClaim string
}

func refuse(format string, args ...any) *fleet.Refusal {
	return &fleet.Refusal{Cause: fleet.CauseClaim, Message: fmt.Sprintf(format, args...)}
}

// demandOn runs for every estimate of a node, so for a shape with one claim of its own it allocates nothing.
func demandOn(n *fleet.NodeState, s *fleet.Shape) (demand, *fleet.Refusal) {
	if n.DRA == nil {
		return demand{}, refuse("claim %s needs devices, and no ResourceSlice publishes any on the node", s.Claims[0].Name)
	}
	all := slices.Clip(s.Claims)
	for _, amount := range s.Peak {
		if n.Publishes(amount.Resource) {
			all = append(all, fleet.Claim{Plain: amount})
		}
	}
	d := demand{room: fleet.NoPodLimit, fresh: all}
	for i := range all {
		c := &all[i]
		if held := n.Used.Claims.Shared(c.Shared); held != nil {
			joined := *held
			joined.Name, joined.Fallbacks, joined.Joined = c.Name, 0, IsCharged(n, c.Shared, nil)
			d.joined = append(d.joined, joined)
			continue
		}
		if c.IsShared() && c.Encoded == "" {
			return demand{}, refuse("the shared claim %s is not allocated here, and its requests were not given", c.Shared.Name)
		}
		requests, refusal := n.DRA.Allocator.Requests(c)
		if refusal != nil {
			return demand{}, refusal
		}
		for _, r := range requests {
			room := roomFor(n, r)
			if room == 0 {
				// Most callers only count, so the refusal is not worded here.
				return demand{short: r, shortClaim: cmp.Or(c.Name, c.Plain.Resource)}, nil
			}
			if !c.IsShared() {
				d.room = min(d.room, room)
			}
		}
		if d.requests == nil {
			d.requests = slices.Clip(requests)
		} else {
			d.requests = append(d.requests, requests...)
		}
	}
	if len(d.joined) > 0 {
		d.fresh = slices.DeleteFunc(slices.Clone(all), func(c fleet.Claim) bool { return n.Used.Claims.Shared(c.Shared) != nil })
	}
	return d, nil
}

// IsCharged reports whether a member of the node, other than one that is left out, is charged for a shared claim.
func IsCharged(n *fleet.NodeState, shared fleet.Key, leftOut *fleet.Member) bool {
	return slices.ContainsFunc(n.Members, func(m *fleet.Member) bool {
		return m != leftOut && slices.ContainsFunc(m.Claims, func(c fleet.ClaimAllocation) bool { return c.Shared == shared && !c.Joined })
	})
}

func open(n *fleet.NodeState, o fleet.DeviceOption) (count int, shareable bool) {
	for _, device := range o.Devices {
		if o.Admin || n.Used.Claims.Open[device] {
			count++
			shareable = shareable || o.Admin || n.DRA.Devices[device].Shareable
		}
	}
	return count, shareable
}

// roomFor bounds how many times the open devices could meet a request.
func roomFor(n *fleet.NodeState, r fleet.DeviceRequest) (room int) {
	for _, o := range r.Options {
		count, shareable := open(n, o)
		switch {
		case o.Count == 0 || count < o.Count:
		case shareable:
			return fleet.NoPodLimit
		default:
			room += count / o.Count
		}
	}
	return room
}

// shortage describes the last option, which is usually the most modest.
func shortage(n *fleet.NodeState, claim string, r fleet.DeviceRequest) *fleet.Refusal {
	o := r.Options[len(r.Options)-1]
	free, _ := open(n, o)
	refusal := refuse("request %s of claim %s needs %d of the node's devices; %d match, and %d of those are free", r.Name, claim, o.Count, len(o.Devices), free)
	if len(o.Devices) == 0 {
		refusal = refuse("no device of the node matches request %s of claim %s", r.Name, claim)
	}
	refusal.Need, refusal.Free = int64(o.Count)*fleet.Whole, int64(free)*fleet.Whole
	return refusal
}

// Room bounds how many members of a shape the node's published devices serve, by counting alone.
func Room(n *fleet.NodeState, s *fleet.Shape) int {
	switch {
	case !Wanted(n.Node, s):
		return fleet.NoPodLimit
	case n.DRA == nil:
		return 0
	}
	d, refusal := demandOn(n, s)
	if refusal != nil {
		return 0
	}
	return d.room
}

// DependsOnOrder reports whether the devices that one member is given can change how many others fit.
func DependsOnOrder(n *fleet.NodeState, s *fleet.Shape) bool {
	if !Wanted(n.Node, s) {
		return false
	}
	d, refusal := demandOn(n, s)
	return refusal == nil && d.room > 0 && (len(d.requests) > 1 || len(n.DRA.Counters) > 0 || slices.ContainsFunc(d.requests, func(r fleet.DeviceRequest) bool { return len(r.Options) > 1 }))
}

// Fit adds a shape's claims to the best of some allocations of all else that it needs. It
// asks for those only once the devices could suffice, and there must then be at least one.
// A driver of which some devices are named is limited to those.
func Fit(n *fleet.NodeState, s *fleet.Shape, named []fleet.DeviceGrant, solveRest func() ([]fleet.Allocation, *fleet.Refusal)) (fleet.Allocation, *fleet.Refusal) {
	d, refusal := demandOn(n, s)
	if refusal == nil && d.room == 0 {
		refusal = shortage(n, d.shortClaim, d.short)
	}
	if refusal != nil {
		return fleet.Allocation{}, refusal
	}
	bases, refusal := solveRest()
	if refusal != nil {
		return fleet.Allocation{}, refusal
	}
	c := newChooser(n, s, d, bases, named)
	best, refusal := c.choose()
	if refusal != nil {
		return fleet.Allocation{}, refusal
	}
	a := *best.base
	a.Claims, a.NUMA, a.Reached = WithAliases(n.Node, best.claims), n.PublishedNUMA(best.cells), best.reached
	return a, nil
}

// Split separates the grants of published devices from the others.
func Split(n *fleet.Node, grants []fleet.DeviceGrant) (published, others []fleet.DeviceGrant) {
	if n.DRA == nil {
		return nil, grants
	}
	for _, grant := range grants {
		if n.Publishes(grant.Resource) {
			published = append(published, grant)
		} else {
			others = append(others, grant)
		}
	}
	return published, others
}

// Observed returns the claim of a member that is seen to have some published devices, or nil. Which claim has which is not known.
func Observed(n *fleet.Node, s *fleet.Shape, published []fleet.DeviceGrant) []fleet.ClaimAllocation {
	if len(published) == 0 {
		return nil
	}
	var claim fleet.ClaimAllocation
	if len(s.Claims) > 0 {
		claim.Name, claim.Shared = s.Claims[0].Name, s.Claims[0].Shared
	}
	for _, grant := range published {
		claim.Devices = append(claim.Devices, fleet.ClaimedDevice{DeviceRef: grant.DeviceRef, Milli: fleet.Whole})
	}
	return WithAliases(n, []fleet.ClaimAllocation{claim})
}
