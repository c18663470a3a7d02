// Package dra gives claims the meaning that they have in Kubernetes' dynamic resource allocation.
//
// It turns ResourceSlices and DeviceClasses into a node's fleet.Inventory, whose allocator
// runs Kubernetes' own CEL compiler and structured allocator, and it converts claims and their
// allocations both ways. It does no I/O. Only devices that belong to one node are covered.
package dra

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/dynamic-resource-allocation/cel"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// selectorCost bounds what all of one claim's selectors may cost on one device. It is a
// hundredth of what Kubernetes allows each, and hundreds of times what usual ones take.
const selectorCost = 10_000

var (
	celFeatures = cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true}
	// The size is positive, so this cannot fail.
	programs, _ = lru.New[string, *cel.CompilationResult](1024)
)

func compile(expression string) *cel.CompilationResult {
	program, known := programs.Get(expression)
	if !known {
		program = new(cel.GetCompiler(celFeatures).CompileCELExpression(expression, cel.Options{CostLimit: new(uint64(selectorCost)), DisableCostEstimation: true}))
		programs.Add(expression, program)
	}
	return program
}

// ClaimProto returns the requests and constraints of a claim. Its configuration does not affect placement.
func ClaimProto(spec *resourceapi.ResourceClaimSpec) (*pb.Claim, error) {
	devices := spec.Devices.DeepCopy()
	devices.Config = nil
	forget := func(tolerations []resourceapi.DeviceToleration) {
		for i := range tolerations {
			tolerations[i].TolerationSeconds = nil
		}
	}
	for _, r := range devices.Requests {
		if r.Exactly != nil {
			forget(r.Exactly.Tolerations)
		}
		for _, option := range r.FirstAvailable {
			forget(option.Tolerations)
		}
	}
	text, err := json.Marshal(devices)
	claim := &pb.Claim{}
	// A field that the message lacks would change the answer, so it is an error.
	if err := cmp.Or(err, protojson.Unmarshal(text, claim)); err != nil {
		_, problem, _ := strings.Cut(err.Error(), "): ")
		return nil, fleet.Invalid("", "it cannot be read: %s", cmp.Or(problem, err.Error()))
	}
	return claim, nil
}

// Options returns the ways to meet a request, best first.
func Options(r *pb.DeviceRequest) []*pb.DeviceOption {
	if r.GetExactly() != nil {
		return []*pb.DeviceOption{r.GetExactly()}
	}
	return r.GetFirstAvailable()
}

// optionName is REQUEST or REQUEST/OPTION, as in constraints and allocations.
func optionName(r *pb.DeviceRequest, o *pb.DeviceOption) string {
	return strings.TrimSuffix(r.GetName()+"/"+o.GetName(), "/")
}

func checkName(field, name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fleet.Invalid(field, "%.80q is not up to 63 lower-case letters, digits or '-'", name)
	}
	return nil
}

// Normalize checks a claim as the API server would, and fills in its defaults.
func Normalize(c *pb.Claim) error {
	err := cmp.Or(checkName("name", c.GetName()),
		fleet.CheckLimit("requests", len(c.GetRequests()), resourceapi.DeviceRequestsMaxSize),
		fleet.CheckLimit("constraints", len(c.GetConstraints()), resourceapi.DeviceConstraintsMaxSize))
	switch shared := c.GetSharedName(); {
	case err != nil:
		return err
	case shared != "" && len(validation.IsDNS1123Subdomain(shared)) > 0:
		return fleet.Invalid("sharedName", "%.80q is not the name of a Kubernetes object", shared)
	case shared == "" && len(c.GetRequests()) == 0:
		return fleet.Invalid("requests", "needs at least one request, unless the claim has a sharedName")
	}
	names, least := map[string]bool{}, 0
	for i, r := range c.GetRequests() {
		if err := normalizeRequest(r, names); err != nil {
			return fleet.Under(fmt.Sprintf("requests[%d]", i), err)
		}
		least += int(slices.MinFunc(Options(r), func(a, b *pb.DeviceOption) int { return cmp.Compare(a.GetCount(), b.GetCount()) }).GetCount())
	}
	for i, constraint := range c.GetConstraints() {
		if err := checkConstraint(constraint, names); err != nil {
			return fleet.Under(fmt.Sprintf("constraints[%d]", i), err)
		}
	}
	return fleet.CheckLimit("requests[*].count", least, fleet.MaxClaimDevices)
}

func normalizeRequest(r *pb.DeviceRequest, names map[string]bool) error {
	switch err := cmp.Or(checkName("name", r.GetName()), fleet.CheckLimit("firstAvailable", len(r.GetFirstAvailable()), resourceapi.FirstAvailableDeviceRequestMaxSize)); {
	case err != nil:
		return err
	case names[r.GetName()]:
		return fleet.Invalid("name", "%q is used twice", r.GetName())
	case (r.GetExactly() == nil) == (len(r.GetFirstAvailable()) == 0):
		return fleet.Invalid("", "needs either exactly or firstAvailable")
	}
	names[r.GetName()] = true
	if r.GetExactly() != nil {
		r.Exactly.Name = ""
		return fleet.Under("exactly", normalizeOption(r.GetExactly()))
	}
	for i, o := range r.GetFirstAvailable() {
		err := cmp.Or(checkName("name", o.GetName()), normalizeOption(o))
		switch {
		case names[optionName(r, o)] && err == nil:
			err = fleet.Invalid("name", "%q is used twice", o.GetName())
		case o.GetAdminAccess():
			err = fleet.Invalid("adminAccess", "is allowed only in exactly")
		}
		if err != nil {
			return fleet.Under(fmt.Sprintf("firstAvailable[%d]", i), err)
		}
		names[optionName(r, o)] = true
	}
	return nil
}

func normalizeOption(o *pb.DeviceOption) error {
	o.AllocationMode = cmp.Or(o.GetAllocationMode(), string(resourceapi.DeviceAllocationModeExactCount))
	switch class := o.GetDeviceClassName(); {
	case class == "" && len(o.GetSelectors()) == 0:
		return fleet.Invalid("deviceClassName", "is required")
	case class != "" && len(validation.IsDNS1123Subdomain(class)) > 0:
		return fleet.Invalid("deviceClassName", "%.80q is not the name of a Kubernetes object", class)
	case o.GetCount() < 0:
		return fleet.Invalid("count", "must not be negative")
	case o.GetAllocationMode() == string(resourceapi.DeviceAllocationModeExactCount):
		o.Count = max(1, o.GetCount())
	case !wantsAll(o):
		return fleet.Invalid("allocationMode", "%.80q is not ExactCount or All", o.GetAllocationMode())
	case o.GetCount() > 0:
		return fleet.Invalid("count", "must be left out with the allocationMode All")
	}
	// A DeviceClass that came with a manifest adds its selectors to the request's.
	if err := cmp.Or(fleet.CheckLimit("selectors", len(o.GetSelectors()), 2*resourceapi.DeviceSelectorsMaxSize),
		fleet.CheckLimit("tolerations", len(o.GetTolerations()), resourceapi.DeviceTolerationsMaxLength),
		fleet.CheckLimit("capacity.requests", len(o.GetCapacity().GetRequests()), resourceapi.ResourceSliceMaxAttributesAndCapacitiesPerDevice)); err != nil {
		return err
	}
	for i, selector := range o.GetSelectors() {
		if err := CheckSelector(selector.GetCel().GetExpression()); err != nil {
			return fleet.Under(fmt.Sprintf("selectors[%d].cel.expression", i), err)
		}
	}
	for i, t := range o.GetTolerations() {
		t.Operator = cmp.Or(t.GetOperator(), string(resourceapi.DeviceTolerationOpEqual))
		if t.GetOperator() != string(resourceapi.DeviceTolerationOpEqual) && t.GetOperator() != string(resourceapi.DeviceTolerationOpExists) {
			return fleet.Invalid(fmt.Sprintf("tolerations[%d].operator", i), "%.80q is not Equal or Exists", t.GetOperator())
		}
	}
	for _, text := range o.GetCapacity().GetRequests() {
		if _, ok := quantity(text); !ok {
			return fleet.Invalid("capacity.requests", "each must be a quantity such as 8Gi")
		}
	}
	return nil
}

// quantity refuses a long exponent, which takes resource.ParseQuantity time and memory in proportion to its value.
func quantity(text string) (resource.Quantity, bool) {
	if _, exponent, _ := strings.Cut(strings.ToLower(text), "e"); len(text) > 64 || len(exponent) > 3 {
		return resource.Quantity{}, false
	}
	q, err := resource.ParseQuantity(text)
	return q, err == nil && q.Sign() >= 0
}

func wantsAll(o *pb.DeviceOption) bool {
	return o.GetAllocationMode() == string(resourceapi.DeviceAllocationModeAll)
}

// CheckSelector refuses a CEL expression that does not compile.
func CheckSelector(expression string) error {
	if err := fleet.CheckLimit("", len(expression), resourceapi.CELSelectorExpressionMaxLength); err != nil {
		return err
	}
	if failure := compile(expression).Error; failure != nil {
		// The lines after the first draw the expression with a pointer under it.
		problem, _, _ := strings.Cut(failure.Detail, "\n")
		return fleet.Invalid("", "%.300s", problem)
	}
	return nil
}

func checkConstraint(c *pb.DeviceConstraint, names map[string]bool) error {
	name := cmp.Or(c.GetMatchAttribute(), c.GetDistinctAttribute())
	switch {
	case (c.GetMatchAttribute() == "") == (c.GetDistinctAttribute() == ""):
		return fleet.Invalid("", "needs either matchAttribute or distinctAttribute")
	case !strings.Contains(name, "/"):
		return fleet.Invalid("", "the attribute %.80q needs its domain, as in resource.kubernetes.io/pcieRoot", name)
	}
	for _, request := range c.GetRequests() {
		if !names[request] {
			return fleet.Invalid("requests", "the claim has no request %.80q", request)
		}
	}
	return nil
}

// Compile builds a normalized claim of a member in a namespace.
func Compile(namespace string, c *pb.Claim) fleet.Claim {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&pb.Claim{Requests: c.GetRequests(), Constraints: c.GetConstraints()}) // It was decoded from bytes.
	claim := fleet.Claim{Name: c.GetName(), Encoded: string(encoded), UsedBy: c.GetUsedBy()}
	if c.GetSharedName() != "" {
		claim.Shared = fleet.Key{Namespace: namespace, Name: c.GetSharedName()}
		return claim
	}
	for _, r := range c.GetRequests() {
		if o := r.GetExactly(); countsUnder(o.GetDeviceClassName()) && !o.GetAdminAccess() {
			claim.Least = claim.Least.Plus(fleet.Resources{{Resource: o.GetDeviceClassName(), Value: int64(max(1, o.GetCount())) * fleet.Whole}})
		}
	}
	return claim
}

// countsUnder reports whether a class's name can stand for a resource. One that is called cpu cannot.
func countsUnder(class string) bool { return class != "" && fleet.IsExtended(class) }
