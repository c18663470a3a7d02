package dra

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/topoplace/topoplace/service/fleet"
)

// Result returns the status that gives a claim the devices chosen for it on a node, as kube-scheduler would write it. It
// is nil if the inventory no longer has one of them. class returns nil for a DeviceClass that is not known.
func Result(
	node string, claim *resourceapi.ResourceClaim, chosen *fleet.ClaimAllocation, inventory *fleet.Inventory, class func(name string) *resourceapi.DeviceClass,
) *resourceapi.AllocationResult {
	if inventory == nil {
		return nil
	}
	result := &resourceapi.AllocationResult{NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}}
	// used has the options that were chosen and their requests, and byClass the options of each class.
	var used, classes []string
	byClass := map[string][]string{}
	for _, d := range chosen.Devices {
		at, known := inventory.Index[d.DeviceRef]
		option, asked := optionOf(claim, d.Request)
		if !known || !asked {
			return nil
		}
		source := inventory.Allocator.(*allocator).devices[at]
		r := resourceapi.DeviceRequestAllocationResult{
			Request: d.Request, Driver: d.Resource, Pool: source.pool.Name, Device: source.Name, Tolerations: option.Tolerations,
			BindingConditions: source.BindingConditions, BindingFailureConditions: source.BindingFailureConditions, ConsumedCapacity: quantities(d.Consumed),
		}
		if d.Admin {
			r.AdminAccess = new(true)
		}
		if inventory.Devices[at].Shareable {
			r.ShareID = new(uuid.NewUUID())
		}
		result.Devices.Results = append(result.Devices.Results, r)
		if slices.Contains(used, d.Request) {
			continue
		}
		request, _, _ := strings.Cut(d.Request, "/")
		used = append(used, d.Request, request)
		if byClass[option.DeviceClassName] == nil {
			classes = append(classes, option.DeviceClassName)
		}
		byClass[option.DeviceClassName] = append(byClass[option.DeviceClassName], d.Request)
	}
	// The classes' configuration comes first, so that the claim's own can override it.
	add := func(source resourceapi.AllocationConfigSource, requests []string, config resourceapi.DeviceConfiguration) {
		result.Devices.Config = append(result.Devices.Config, resourceapi.DeviceAllocationConfiguration{Source: source, Requests: requests, DeviceConfiguration: config})
	}
	for _, name := range classes {
		if found := class(name); found != nil {
			for _, config := range found.Spec.Config {
				add(resourceapi.AllocationConfigSourceClass, byClass[name], config.DeviceConfiguration)
			}
		}
	}
	for _, config := range claim.Spec.Devices.Config {
		if len(config.Requests) == 0 || slices.ContainsFunc(config.Requests, func(name string) bool { return slices.Contains(used, name) }) {
			add(resourceapi.AllocationConfigSourceClaim, config.Requests, config.DeviceConfiguration)
		}
	}
	return result
}

// optionOf returns the class and tolerations of REQUEST or REQUEST/OPTION, and whether the claim has that.
func optionOf(claim *resourceapi.ResourceClaim, name string) (resourceapi.DeviceSubRequest, bool) {
	for _, r := range claim.Spec.Devices.Requests {
		if r.Name == name && r.Exactly != nil {
			return resourceapi.DeviceSubRequest{DeviceClassName: r.Exactly.DeviceClassName, Tolerations: r.Exactly.Tolerations}, true
		}
		for _, option := range r.FirstAvailable {
			if r.Name+"/"+option.Name == name {
				return option, true
			}
		}
	}
	return resourceapi.DeviceSubRequest{}, false
}

// Gives reports whether a claim's status has the chosen devices, and no others.
func Gives(result *resourceapi.AllocationResult, chosen *fleet.ClaimAllocation) bool {
	var has fleet.ClaimAllocation
	for _, r := range result.Devices.Results {
		has.Devices = append(has.Devices, fleet.ClaimedDevice{DeviceRef: Ref(r.Driver, r.Pool, r.Device)})
	}
	return has.SameDevices(chosen)
}
