package dra

import (
	"cmp"
	"math"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Held returns what a claim holds of one node's inventory, with the claim's name as Shared. Either may be nil.
func Held(claim *resourceapi.ResourceClaim, inventory *fleet.Inventory) fleet.ClaimAllocation {
	if claim == nil || claim.Status.Allocation == nil || inventory == nil {
		return fleet.ClaimAllocation{}
	}
	requests, _ := ClaimProto(&claim.Spec) // Without them the devices only lack their classes.
	held := inventory.Allocator.(*allocator).allocation(claim.Status.Allocation, requests)
	held.Shared = fleet.Key{Namespace: claim.Namespace, Name: claim.Name}
	return held
}

// allocation converts a result, less the devices that the node lacks. The caller names it.
func (a *allocator) allocation(result *resourceapi.AllocationResult, claim *pb.Claim) (allocation fleet.ClaimAllocation) {
	inventory := a.inventory
	classes := map[string]string{}
	for _, r := range claim.GetRequests() {
		for _, o := range Options(r) {
			classes[optionName(r, o)] = o.GetDeviceClassName()
		}
	}
	for _, r := range result.Devices.Results {
		d := fleet.ClaimedDevice{DeviceRef: Ref(r.Driver, r.Pool, r.Device), Request: r.Request, Admin: *cmp.Or(r.AdminAccess, new(false))}
		at, known := inventory.Index[d.DeviceRef]
		if !known {
			continue
		}
		if class := classes[r.Request]; class != r.Driver && countsUnder(class) {
			d.Aliases = []string{class}
		}
		if r.ShareID == nil && !d.Admin {
			d.Milli = fleet.Whole
		}
		for name, consumed := range r.ConsumedCapacity {
			if d.Consumed == nil {
				d.Consumed = map[string]string{}
			}
			d.Consumed[string(name)] = consumed.String()
			if size := a.devices[at].Capacity[name].Value; size.Sign() > 0 && !d.Admin {
				d.Milli = max(d.Milli, int64(min(fleet.Whole, math.Ceil(fleet.Whole*consumed.AsApproximateFloat64()/size.AsApproximateFloat64()))))
			}
		}
		allocation.Devices = append(allocation.Devices, d)
	}
	slices.SortStableFunc(allocation.Devices, func(a, b fleet.ClaimedDevice) int {
		return cmp.Or(cmp.Compare(a.Request, b.Request), cmp.Compare(inventory.Index[a.DeviceRef], inventory.Index[b.DeviceRef]))
	})
	return allocation
}

// Unaccounted returns those of a node's allocated claims that none of its members stands for, in order.
// Each has its own name as Shared. A member stands for one if it is in its namespace and has the same devices.
func Unaccounted(allocated []fleet.ClaimAllocation, members []*fleet.Member) (rest []fleet.ClaimAllocation) {
	slices.SortFunc(allocated, func(a, b fleet.ClaimAllocation) int { return a.Shared.Compare(b.Shared) })
	// Several claims can have the same shareable device, so a member's own claim stands for only one.
	matched := map[*fleet.ClaimAllocation]bool{}
	standsFor := func(m *fleet.Member, c *fleet.ClaimAllocation) bool {
		for i := range m.Claims {
			own := &m.Claims[i]
			if m.Owner.Namespace == c.Shared.Namespace && (own.Shared == c.Shared || !own.IsShared() && !matched[own]) && own.SameDevices(c) {
				matched[own] = true
				return true
			}
		}
		return false
	}
	for _, c := range allocated {
		if len(c.Devices) > 0 && !slices.ContainsFunc(members, func(m *fleet.Member) bool { return standsFor(m, &c) }) {
			rest = append(rest, c)
		}
	}
	return rest
}
