package dra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/go-logr/logr"
	lru "github.com/hashicorp/golang-lru/v2"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// allocationSteps bounds one search of the library, which is exhaustive. A step takes a few microseconds.
	allocationSteps = 20_000
	// keptSelections is how many claims a node remembers the selected devices of.
	keptSelections = 64
	// markDomain has the attributes that say which options have selected a device.
	markDomain = "selected.topoplace"
	// onlyName names the node, and each driver's pool, in a problem.
	onlyName = "only"
)

// markPrograms has the library's compiled selectors, which only ever test a mark.
var markPrograms = sync.OnceValue(func() *cel.Cache { return cel.NewCache(1024, celFeatures) })

// allocator is the fleet.DeviceAllocator of one node.
type allocator struct {
	description Description
	inventory   *fleet.Inventory
	// devices is parallel to the inventory's.
	devices    []device
	selections *lru.Cache[selectionKey, *selection]
}

type device struct {
	*resourceapi.Device
	pool *Pool
}

func newAllocator(inventory *fleet.Inventory) *allocator {
	selections, _ := lru.New[selectionKey, *selection](keptSelections) // The size is positive.
	return &allocator{inventory: inventory, selections: selections}
}

// A problem is a node and some claims, rewritten for the library.
//
// The library tries pools by name and then devices in order, so each driver gets one pool, in
// which a device is named by its position in the inventory. Selectors have been evaluated
// before, so a device carries a mark for each option that selects it, and no other selector runs.
type problem struct {
	*allocator
	claims []*resourceapi.ResourceClaim
	// attributes has, by device, its marks and what constraints compare. It is nil for a device that no option selects.
	attributes []map[resourceapi.QualifiedName]resourceapi.DeviceAttribute
	marks      int
	state      structured.AllocatedState
	inUse      []bool
}

// Allocate implements fleet.DeviceAllocator.
func (a *allocator) Allocate(claims []fleet.Claim, held []*fleet.ClaimAllocation, order []int) ([]fleet.ClaimAllocation, *fleet.Refusal) {
	if len(claims) == 0 {
		return nil, nil
	}
	p := &problem{allocator: a, attributes: make([]map[resourceapi.QualifiedName]resourceapi.DeviceAttribute, len(a.devices)), inUse: make([]bool, len(a.devices))}
	selections := make([]*selection, len(claims))
	for i := range claims {
		selections[i] = a.selection(&claims[i])
		if refusal := selections[i].refusal(&claims[i]); refusal != nil {
			return nil, refusal
		}
		p.addClaim(claims[i].Name, selections[i])
	}
	p.hold(held)
	resourceSlices := p.slices(order)
	ctx := &stepBudget{Context: logr.NewContext(context.Background(), logr.Discard()), left: allocationSteps}
	features := structured.Features{
		AdminAccess: true, PrioritizedList: true, PartitionableDevices: true, DeviceTaints: true, ConsumableCapacity: true,
		FractionalCapacityRange: true, CompatibilityGroups: true, ListTypeAttributes: true,
	}
	var results []resourceapi.AllocationResult
	library, err := structured.NewAllocator(ctx, features, p.state, anyClass{}, resourceSlices, markPrograms())
	if err == nil {
		results, err = library.Allocate(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: onlyName}}, p.claims)
	}
	switch {
	case errors.Is(err, errOutOfSteps):
		return nil, &fleet.Refusal{Cause: fleet.CauseSearchLimit, Message: "the search for devices that meet its claims gave up"}
	case err != nil || results == nil:
		// The library's other errors are claims that cannot be met: All that breaks a constraint, or selects more than a claim may have.
		return nil, &fleet.Refusal{Cause: fleet.CauseClaim,
			Message: "enough matching devices are free for each request alone, but no set of them meets all the requests, constraints, counters and capacities"}
	}
	allocations := make([]fleet.ClaimAllocation, len(claims))
	for i, c := range claims {
		allocations[i] = a.read(results[i], selections[i].claim)
		allocations[i].Name, allocations[i].Shared = c.Name, c.Shared
	}
	return allocations, nil
}

func (p *problem) addClaim(name string, s *selection) {
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
	var compared []string
	for _, c := range s.claim.GetConstraints() {
		attribute := cmp.Or(c.GetMatchAttribute(), c.GetDistinctAttribute())
		constraint := resourceapi.DeviceConstraint{Requests: c.GetRequests(), MatchAttribute: new(resourceapi.FullyQualifiedName(attribute))}
		if c.GetMatchAttribute() == "" {
			constraint.MatchAttribute, constraint.DistinctAttribute = nil, constraint.MatchAttribute
		}
		claim.Spec.Devices.Constraints, compared = append(claim.Spec.Devices.Constraints, constraint), append(compared, attribute)
	}
	for i, r := range s.claim.GetRequests() {
		request := resourceapi.DeviceRequest{Name: r.GetName()}
		for j, o := range Options(r) {
			sub := resourceapi.DeviceSubRequest{
				Name: o.GetName(), DeviceClassName: onlyName, Selectors: p.mark(s.selected[i][j], compared), Tolerations: tolerationsOf(o),
				AllocationMode: resourceapi.DeviceAllocationMode(o.GetAllocationMode()), Count: int64(o.GetCount()),
			}
			if requests := o.GetCapacity().GetRequests(); len(requests) > 0 {
				sub.Capacity = &resourceapi.CapacityRequirements{Requests: quantities(requests)}
			}
			if r.GetExactly() == nil {
				request.FirstAvailable = append(request.FirstAvailable, sub)
				continue
			}
			request.Exactly = &resourceapi.ExactDeviceRequest{
				DeviceClassName: onlyName, Selectors: sub.Selectors, Tolerations: sub.Tolerations, Capacity: sub.Capacity,
				AllocationMode: sub.AllocationMode, Count: sub.Count, AdminAccess: new(o.GetAdminAccess()),
			}
		}
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, request)
	}
	p.claims = append(p.claims, claim)
}

// mark gives some devices a new mark and the attributes that are compared, and returns the selector for that mark.
func (p *problem) mark(devices []int, compared []string) []resourceapi.DeviceSelector {
	p.marks++
	mark := "m" + strconv.Itoa(p.marks)
	// A map of attributes takes a kilobyte, so the devices that have nothing else share this one.
	markAlone := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{resourceapi.QualifiedName(markDomain + "/" + mark): {BoolValue: new(true)}}
	for _, i := range devices {
		earlier := p.attributes[i]
		p.attributes[i] = markAlone
		if earlier == nil && len(compared) == 0 {
			continue
		}
		p.attributes[i] = maps.Clone(markAlone)
		maps.Copy(p.attributes[i], earlier)
		for _, name := range compared {
			if value, exists := attribute(p.devices[i].pool.Driver, p.devices[i].Device, name); exists {
				p.attributes[i][resourceapi.QualifiedName(name)] = value
			}
		}
	}
	return []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: fmt.Sprintf("%q in device.attributes[%q]", mark, markDomain)}}}
}

func quantities(texts map[string]string) map[resourceapi.QualifiedName]resource.Quantity {
	if len(texts) == 0 {
		return nil
	}
	amounts := map[resourceapi.QualifiedName]resource.Quantity{}
	for name, text := range texts {
		amounts[resourceapi.QualifiedName(name)], _ = quantity(text)
	}
	return amounts
}

func (p *problem) id(device int) structured.DeviceID {
	return structured.MakeDeviceID(p.devices[device].pool.Driver, onlyName, strconv.Itoa(device))
}

func (p *problem) hold(held []*fleet.ClaimAllocation) {
	p.state = structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	for _, c := range held {
		for _, d := range c.Devices {
			i, known := p.inventory.Index[d.DeviceRef]
			if !known || d.Admin {
				continue
			}
			p.inUse[i] = true
			// A whole device that names no capacity was allocated before its driver let it be shared.
			if !p.inventory.Devices[i].Shareable || d.Milli == fleet.Whole && len(d.Consumed) == 0 {
				p.state.AllocatedDevices.Insert(p.id(i))
				continue
			}
			p.state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(p.id(i), new(types.UID(onlyName))))
			p.state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(p.id(i), quantities(d.Consumed)))
		}
	}
}

// slices returns each driver's devices, those in order first. The others are marked as allocated, so that All fails on them.
func (p *problem) slices(order []int) (all []*resourceapi.ResourceSlice) {
	byDriver := map[string]*resourceapi.ResourceSlice{}
	counted := map[*Pool]bool{}
	newSlice := func(driver string) *resourceapi.ResourceSlice {
		slice := &resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Driver: driver, NodeName: new(onlyName), Pool: resourceapi.ResourcePool{Name: onlyName}}}
		all = append(all, slice)
		return slice
	}
	added := make([]bool, len(p.devices))
	add := func(i int, permitted bool) {
		d := p.devices[i]
		if added[i] || d.pool.Unusable || p.attributes[i] == nil && (!p.inUse[i] || len(d.ConsumesCounters) == 0) {
			return
		}
		added[i] = true
		own := resourceapi.Device{Name: strconv.Itoa(i), Attributes: p.attributes[i], Capacity: d.Capacity, Taints: d.Taints, AllowMultipleAllocations: d.AllowMultipleAllocations}
		if !permitted {
			p.state.AllocatedDevices.Insert(p.id(i))
		}
		// A device that is only kept out draws on no counter.
		if permitted || p.inUse[i] {
			for _, use := range d.ConsumesCounters {
				use.CounterSet = d.pool.Name + "/" + use.CounterSet
				own.ConsumesCounters = append(own.ConsumesCounters, use)
			}
		}
		if len(own.ConsumesCounters) > 0 && !counted[d.pool] {
			counted[d.pool] = true
			counters := newSlice(d.pool.Driver)
			for _, set := range d.pool.Counters {
				set.Name = d.pool.Name + "/" + set.Name
				counters.Spec.SharedCounters = append(counters.Spec.SharedCounters, set)
			}
		}
		if byDriver[d.pool.Driver] == nil {
			byDriver[d.pool.Driver] = newSlice(d.pool.Driver)
		}
		byDriver[d.pool.Driver].Spec.Devices = append(byDriver[d.pool.Driver].Spec.Devices, own)
	}
	for _, i := range order {
		add(i, true)
	}
	for i := range p.devices {
		add(i, false)
	}
	counts := map[string]int64{}
	for _, slice := range all {
		counts[slice.Spec.Driver]++
	}
	for _, slice := range all {
		slice.Spec.Pool.ResourceSliceCount = counts[slice.Spec.Driver]
	}
	return all
}

// read gives the devices in the library's result their own names again.
func (a *allocator) read(result resourceapi.AllocationResult, claim *pb.Claim) fleet.ClaimAllocation {
	for i := range result.Devices.Results {
		r := &result.Devices.Results[i]
		at, _ := strconv.Atoi(r.Device)
		r.Pool, r.Device = a.devices[at].pool.Name, a.devices[at].Name
	}
	allocation := a.allocation(&result, claim)
	for _, r := range claim.GetRequests() {
		allocation.Fallbacks += max(0, slices.IndexFunc(r.GetFirstAvailable(), func(o *pb.DeviceOption) bool {
			return slices.ContainsFunc(allocation.Devices, func(d fleet.ClaimedDevice) bool { return d.Request == optionName(r, o) })
		}))
	}
	return allocation
}

var errOutOfSteps = errors.New("out of steps")

// stepBudget bounds the library's search by steps instead of time, so that its answers can be repeated.
// The library asks whether its context has ended once in each step.
type stepBudget struct {
	context.Context //nolint:containedctx // It is a context.
	left            int
}

func (b *stepBudget) Err() error {
	b.left--
	if b.left < 0 {
		return errOutOfSteps
	}
	return nil
}

// anyClass has no selectors, since a problem's marks cover those of the classes.
type anyClass struct{}

func (anyClass) List() ([]*resourceapi.DeviceClass, error) { return nil, nil }

func (anyClass) Get(string) (*resourceapi.DeviceClass, error) { return &resourceapi.DeviceClass{}, nil }
