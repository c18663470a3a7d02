package fleet

import (
	"cmp"
	"slices"
	"strings"
)

// Limits on the claims of one member. Those on one claim are Kubernetes' own.
const (
	MaxClaims = 32
	// MaxClaimDevices is the most that one claim can be given.
	MaxClaimDevices = 32
)

// Claim asks for devices that a cluster publishes through dynamic resource allocation (DRA).
type Claim struct {
	// Name is empty, and Plain is set, where a driver's devices were asked for like any other resource.
	Name  string
	Plain Amount
	// Shared is set where all members that name the claim use the same devices.
	Shared Key
	// Encoded is the requests and constraints, which only a DeviceAllocator reads. It
	// is empty for a shared claim that must already be allocated.
	Encoded string
	// Least is the fewest devices that it adds to its namespace's quota, by DeviceClass.
	Least Resources
	// UsedBy lists CONTAINER or CONTAINER/REQUEST.
	UsedBy []string
}

// ClaimAllocation is what one claim holds.
type ClaimAllocation struct {
	Name    string
	Shared  Key
	Devices []ClaimedDevice
	// Fallbacks counts the better options that its requests had to pass over.
	Fallbacks int
	// Joined is set where another member has the same shared claim, and is charged for it.
	Joined bool
}

// ClaimedDevice is one device of a claim. Its resource is its driver, and its id is POOL/DEVICE.
type ClaimedDevice struct {
	DeviceRef
	// Request is REQUEST or REQUEST/OPTION.
	Request string
	// Milli is Whole, or the largest part of any capacity that is consumed. With Admin it is zero.
	Milli int64
	// Consumed has quantities by capacity, on a device that several claims can use at once.
	Consumed map[string]string
	Admin    bool
	// Aliases are the other names that it counts under: its DeviceClass, and its resource in the agent's hardware.
	Aliases []string
}

// IsShared reports whether other members can use the claim too.
func (c *Claim) IsShared() bool { return c.Shared != Key{} }

// IsShared reports whether other members can use the claim too.
func (c *ClaimAllocation) IsShared() bool { return c.Shared != Key{} }

// Holds reports whether the claim keeps a device, or a part of it, from others.
func (c *ClaimAllocation) Holds(ref DeviceRef) bool {
	return slices.ContainsFunc(c.Devices, func(d ClaimedDevice) bool { return d.DeviceRef == ref && !d.Admin })
}

// SameDevices reports whether two claims have the same devices, in any order.
func (c *ClaimAllocation) SameDevices(other *ClaimAllocation) bool {
	sorted := func(c *ClaimAllocation) (refs []DeviceRef) {
		for _, d := range c.Devices {
			refs = append(refs, d.DeviceRef)
		}
		slices.SortFunc(refs, DeviceRef.Compare)
		return refs
	}
	return slices.Equal(sorted(c), sorted(other))
}

// SameClaims reports whether two lists give each claim the same devices.
func SameClaims(a, b []ClaimAllocation) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(x ClaimAllocation) bool {
		return !slices.ContainsFunc(b, func(y ClaimAllocation) bool { return x.Name == y.Name && x.SameDevices(&y) })
	})
}

// charge counts a part of a device as one device, as Kubernetes' own quotas do.
func (c *ClaimAllocation) charge() (sum Resources) {
	for _, d := range c.Devices {
		if d.Admin || c.Joined {
			continue
		}
		// What was asked for as a resource is in the shape's peak already.
		if c.Name != "" {
			sum = sum.Plus(Resources{{d.Resource, Whole}})
		}
		for _, alias := range d.Aliases {
			sum = sum.Plus(Resources{{alias, Whole}})
		}
	}
	return sum
}

// Asks returns the least that a member of the shape counts for against a quota.
func (s *Shape) Asks() Resources {
	asks := s.Peak
	for i := range s.Claims {
		asks = asks.Plus(s.Claims[i].Least)
	}
	return asks
}

// WithoutClaims returns the shape less its claims, for predicting what a kubelet chooses once they have their devices.
func (s *Shape) WithoutClaims() *Shape {
	if len(s.Claims) == 0 {
		return s
	}
	rest := *s
	rest.Claims = nil
	rest.Key = rest.identity()
	return &rest
}

// DeviceRequest is one need of a claim, as one node could meet it.
type DeviceRequest struct {
	Name string
	// Options are the ways to meet it, best first.
	Options []DeviceOption
}

// DeviceOption asks for Count of some devices, which are positions in Inventory.Devices.
type DeviceOption struct {
	Count   int
	Devices []int
	// Admin takes devices whether or not they are in use.
	Admin bool
}

// DeviceAllocator applies Kubernetes' rules for claims to one node's devices. It is
// safe for concurrent use, and the same arguments always give the same answer.
type DeviceAllocator interface {
	// Requests returns the devices that each request of a claim accepts, whether or not they are free.
	Requests(c *Claim) ([]DeviceRequest, *Refusal)
	// Allocate returns the first devices that meet all the claims beside those that
	// are held. It uses only those in order, and tries them in that order.
	Allocate(claims []Claim, held []*ClaimAllocation, order []int) ([]ClaimAllocation, *Refusal)
}

// ContainersWithClaims returns the member's containers, each with the claimed devices that it uses after its others.
func (m *Member) ContainersWithClaims() []ContainerAllocation {
	if len(m.Claims) == 0 {
		return m.Containers
	}
	shape, containers := m.Shape(), slices.Clone(m.Containers)
	firstApp := slices.IndexFunc(shape.Containers, func(c Container) bool { return c.Role == RoleApp })
	for _, claim := range m.Claims {
		var usedBy []string
		if at := slices.IndexFunc(shape.Claims, func(c Claim) bool { return c.Name == claim.Name }); at >= 0 {
			usedBy = shape.Claims[at].UsedBy
		}
		for _, d := range claim.Devices {
			request, _, _ := strings.Cut(d.Request, "/")
			for i := range containers {
				c := &containers[i]
				if len(usedBy) == 0 && i == firstApp || slices.Contains(usedBy, c.Name) || slices.Contains(usedBy, c.Name+"/"+request) {
					c.Devices = append(slices.Clip(c.Devices), DeviceGrant{d.DeviceRef, cmp.Or(d.Milli, Whole)})
				}
			}
		}
	}
	return containers
}
