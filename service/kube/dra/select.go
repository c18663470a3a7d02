package dra

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// A selection is one claim on one node, with its selectors evaluated.
type selection struct {
	claim    *pb.Claim
	requests []fleet.DeviceRequest
	// selected has, by request and option, the devices that the selectors pick, with those that are tainted.
	selected [][][]int
	// problem says why the claim can never be met here. With one, the other fields are empty.
	problem string
}

type selectionKey struct {
	encoded string
	plain   fleet.Amount
}

// Requests implements fleet.DeviceAllocator.
func (a *allocator) Requests(c *fleet.Claim) ([]fleet.DeviceRequest, *fleet.Refusal) {
	s := a.selection(c)
	return s.requests, s.refusal(c)
}

func (s *selection) refusal(c *fleet.Claim) *fleet.Refusal {
	if s.problem == "" {
		return nil
	}
	return &fleet.Refusal{Cause: fleet.CauseClaim, Message: "claim " + c.Name + " " + s.problem}
}

func (a *allocator) selection(c *fleet.Claim) *selection {
	key := selectionKey{c.Encoded, c.Plain}
	s, known := a.selections.Get(key)
	if !known {
		s = a.evaluate(c)
		a.selections.Add(key, s)
	}
	return s
}

func (a *allocator) evaluate(c *fleet.Claim) *selection {
	s := &selection{claim: &pb.Claim{}}
	if c.Plain.Value > 0 {
		s.claim.Requests = []*pb.DeviceRequest{{Name: "devices", Exactly: &pb.DeviceOption{
			AllocationMode: string(resourceapi.DeviceAllocationModeExactCount), Count: int32(min(fleet.MaxDevices+1, (c.Plain.Value+fleet.Whole-1)/fleet.Whole)),
			Selectors: []*pb.ClaimSelector{{Cel: &pb.CELSelector{Expression: fmt.Sprintf("device.driver == %q", c.Plain.Resource)}}},
		}}}
	} else if proto.Unmarshal([]byte(c.Encoded), s.claim) != nil {
		return &selection{problem: "cannot be read"}
	}
	spent := make([]uint64, len(a.devices))
	for _, r := range s.claim.GetRequests() {
		request := fleet.DeviceRequest{Name: r.GetName()}
		var selected [][]int
		for _, o := range Options(r) {
			devices, problem := a.selectFor(o, spent)
			if problem != "" {
				return &selection{problem: problem}
			}
			option := fleet.DeviceOption{Count: int(o.GetCount()), Admin: o.GetAdminAccess()}
			if wantsAll(o) {
				option.Count = len(devices)
			}
			option.Devices = slices.DeleteFunc(slices.Clone(devices), func(i int) bool { return !tolerates(o, a.devices[i].Taints) })
			request.Options, selected = append(request.Options, option), append(selected, devices)
		}
		s.requests, s.selected = append(s.requests, request), append(s.selected, selected)
	}
	return s
}

// selectFor returns the devices that an option's class and selectors pick, and adds the cost to what is spent on each.
func (a *allocator) selectFor(o *pb.DeviceOption, spent []uint64) (devices []int, problem string) {
	expressions, known := a.description.Classes[o.GetDeviceClassName()]
	if !known && o.GetDeviceClassName() != "" {
		return nil, "needs the DeviceClass " + o.GetDeviceClassName() + ", which is not known"
	}
	for _, selector := range o.GetSelectors() {
		expressions = append(slices.Clip(expressions), selector.GetCel().GetExpression())
	}
	for _, p := range a.description.Pools {
		if p.Unusable && wantsAll(o) {
			return nil, "asks for all devices, and the pool " + p.Driver + "/" + p.Name + " is incomplete or invalid"
		}
	}
	for i, d := range a.devices {
		if d.pool.Unusable {
			continue
		}
		picked, cost, err := Selects(expressions, d.pool.Driver, d.Device)
		spent[i] += cost
		switch {
		case err != nil:
			return nil, fmt.Sprintf("has a selector that fails on %s: %.300v", a.inventory.Devices[i].DeviceRef, err)
		case spent[i] > selectorCost:
			return nil, fmt.Sprintf("has selectors that cost more than %d on one device", selectorCost)
		case picked && hasCapacity(o, d):
			devices = append(devices, i)
		}
	}
	return devices, ""
}

// Selects reports whether a driver's device meets every CEL expression, and what it cost to find out.
func Selects(expressions []string, driver string, d *resourceapi.Device) (picked bool, cost uint64, err error) {
	input := cel.Device{Driver: driver, AllowMultipleAllocations: d.AllowMultipleAllocations, Attributes: d.Attributes, Capacity: d.Capacity}
	for _, expression := range expressions {
		program := compile(expression)
		if program.Error != nil {
			return false, cost, program.Error
		}
		matches, details, err := program.DeviceMatches(context.Background(), input)
		if details != nil && details.ActualCost() != nil {
			cost += *details.ActualCost()
		}
		if err != nil || !matches || cost > selectorCost {
			return false, cost, err
		}
	}
	return true, cost, nil
}

// MayGet reports whether any of a claim's classes selects a device of some slices. class returns nil for an unknown name.
func MayGet(claim *pb.Claim, class func(name string) *resourceapi.DeviceClass, from []*resourceapi.ResourceSlice) bool {
	selects := func(option *pb.DeviceOption) bool {
		c := class(option.GetDeviceClassName())
		return c != nil && slices.ContainsFunc(from, func(slice *resourceapi.ResourceSlice) bool {
			return slices.ContainsFunc(slice.Spec.Devices, func(device resourceapi.Device) bool {
				picked, _, _ := Selects(Expressions(c.Spec.Selectors), slice.Spec.Driver, &device)
				return picked
			})
		})
	}
	return slices.ContainsFunc(claim.GetRequests(), func(r *pb.DeviceRequest) bool { return slices.ContainsFunc(Options(r), selects) })
}

// hasCapacity reports whether an idle device has the capacity asked for. Kubernetes leaves the others out of All.
func hasCapacity(o *pb.DeviceOption, d device) bool {
	for name, text := range o.GetCapacity().GetRequests() {
		need, _ := quantity(text)
		if has, exists := d.Capacity[resourceapi.QualifiedName(name)]; !exists || has.Value.Cmp(need) < 0 {
			return false
		}
	}
	return true
}

func tolerationsOf(o *pb.DeviceOption) (tolerations []resourceapi.DeviceToleration) {
	for _, t := range o.GetTolerations() {
		tolerations = append(tolerations, resourceapi.DeviceToleration{
			Key: t.GetKey(), Operator: resourceapi.DeviceTolerationOperator(t.GetOperator()), Value: t.GetValue(), Effect: resourceapi.DeviceTaintEffect(t.GetEffect()),
		})
	}
	return tolerations
}

func tolerates(o *pb.DeviceOption, taints []resourceapi.DeviceTaint) bool {
	return !slices.ContainsFunc(taints, func(taint resourceapi.DeviceTaint) bool {
		forbids := taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
		return forbids && !slices.ContainsFunc(tolerationsOf(o), func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) })
	})
}
