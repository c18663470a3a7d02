package manifest

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
)

// The kinds of dynamic resource allocation.
const (
	kindDeviceClass   = "DeviceClass"
	kindSlice         = "ResourceSlice"
	kindClaim         = "ResourceClaim"
	kindClaimTemplate = "ResourceClaimTemplate"
)

var (
	draKinds   = []string{kindDeviceClass, kindSlice, kindClaim, kindClaimTemplate}
	draReaders = map[string]func(object) (clusterObject, error){kindDeviceClass: readDeviceClass, kindClaim: readClaim, kindClaimTemplate: readClaimTemplate}
	// unreadDRAKeys cannot affect placement, and drivers' configuration may hold secrets.
	unreadDRAKeys = keys("config data networkData conditions")
)

// draMode says how the values under a key of a DRA object are read, where that differs from other kinds.
func draMode(key string, value *yaml.Node) (mode scalarMode, differs bool) {
	switch key {
	case "attributes":
		return asAttribute, true
	case "counters", "consumedCapacity":
		return asQuantity, true
	case "count":
		return asUnquoted, true
	}
	return asWritten, key == "requests" && value.Kind == yaml.SequenceNode
}

func readDeviceClass(o object) (clusterObject, error) {
	class, warnings, err := decode[resourceapi.DeviceClass](o)
	if err != nil {
		return clusterObject{}, err
	}
	for i, expression := range dra.Expressions(class.Spec.Selectors) {
		err = cmp.Or(err, fleet.Under(fmt.Sprintf("spec.selectors[%d].cel.expression", i), dra.CheckSelector(expression)))
		if err != nil || i == resourceapi.DeviceSelectorsMaxSize {
			return clusterObject{}, o.wrap(cmp.Or(err, fleet.CheckLimit("spec.selectors", len(class.Spec.Selectors), i)))
		}
	}
	class.Kind, class.ObjectMeta = kindDeviceClass, metav1.ObjectMeta{Name: class.Name}
	return clusterObject{class: class, trimmed: class, warnings: warnings}, nil
}

func readSlice(o object) (clusterObject, error) {
	// In v1beta1 a device's fields are under "basic".
	for _, device := range rootOf(o).each("spec.devices.*") {
		if basic := lookup(device.tree, "basic"); basic != nil {
			device.tree.Content = append(contentOf(device.tree, "name"), basic.Content...)
		}
	}
	var shared *resourceapi.ResourceSlice
	slice, warnings, err := decode[resourceapi.ResourceSlice](o)
	switch {
	case err != nil:
		return clusterObject{}, err
	case !fleet.IsExtended(slice.Spec.Driver) || slice.Spec.Driver == "":
		return clusterObject{}, o.wrap(fleet.Invalid("spec.driver", "%q is not a driver's name, such as gpu.nvidia.com", shorten(slice.Spec.Driver)))
	case slice.Spec.Pool.Name == "" || slice.Spec.Pool.ResourceSliceCount < 1:
		return clusterObject{}, o.wrap(fleet.Invalid("spec.pool", "needs a name and a resourceSliceCount"))
	case dra.NodeOf(slice) == "" && len(slice.Spec.Devices) > 0:
		warnings = append(warnings, skipped(o, "its devices do not belong to one node, so no claim is given them"))
		shared = new(*slice)
		// The slice still counts toward its pool's completeness.
		slice.Spec.Devices = nil
	}
	slice.TypeMeta, slice.ObjectMeta = metav1.TypeMeta{Kind: kindSlice}, metav1.ObjectMeta{Name: slice.Name}
	return clusterObject{slice: slice, shared: shared, trimmed: slice, warnings: warnings}, nil
}

// contentOf returns those keys of a map that are among some names, each followed by its value.
func contentOf(n *yaml.Node, names ...string) (content []*yaml.Node) {
	for _, e := range entries(n) {
		if slices.Contains(names, e.key.Value) {
			content = append(content, e.key, e.value)
		}
	}
	return content
}

// upgradeRequests moves the fields that a request has in v1beta1 under "exactly".
func upgradeRequests(o object, path string) {
	for _, request := range rootOf(o).each(path + ".devices.requests.*") {
		if lookup(request.tree, "deviceClassName") == nil || cmp.Or(lookup(request.tree, "exactly"), lookup(request.tree, "firstAvailable")) != nil {
			continue
		}
		exactly := &yaml.Node{Kind: yaml.MappingNode}
		for _, e := range entries(request.tree) {
			if e.key.Value != "name" {
				exactly.Content = append(exactly.Content, e.key, e.value)
			}
		}
		request.tree.Content = append(contentOf(request.tree, "name"), &yaml.Node{Kind: yaml.ScalarNode, Value: "exactly"}, exactly)
	}
}

func readClaim(o object) (clusterObject, error) {
	upgradeRequests(o, "spec")
	claim, warnings, err := decode[resourceapi.ResourceClaim](o)
	if err != nil {
		return clusterObject{}, err
	}
	claim.TypeMeta, claim.ObjectMeta = metav1.TypeMeta{Kind: kindClaim}, metav1.ObjectMeta{Name: claim.Name, Namespace: cmp.Or(claim.Namespace, fleet.DefaultNamespace)}
	claim.Status = resourceapi.ResourceClaimStatus{Allocation: claim.Status.Allocation}
	return clusterObject{claim: claim, trimmed: claim, warnings: warnings}, nil
}

// readClaimTemplate returns the claim that the template would make.
func readClaimTemplate(o object) (clusterObject, error) {
	upgradeRequests(o, "spec.spec")
	template, warnings, err := decode[resourceapi.ResourceClaimTemplate](o)
	if err != nil {
		return clusterObject{}, err
	}
	if len(template.Spec.Spec.Devices.Requests) == 0 && len(warnings) > 0 {
		return clusterObject{}, o.wrap(fleet.Invalid("spec.spec.devices.requests", "there is no request; %s%s", warnings[0].text, warnings[0].where))
	}
	return clusterObject{claim: &resourceapi.ResourceClaim{Spec: template.Spec.Spec}, warnings: warnings}, nil
}
