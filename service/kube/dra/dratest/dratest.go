// Package dratest makes random DRA objects, for comparing topoplace's answers with Kubernetes' own.
package dratest

import (
	"fmt"
	"math/rand/v2"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// The drivers. Each has a DeviceClass of its own name.
const (
	GPUs       = "gpu.example.com"
	NICs       = "nic.example.com"
	Partitions = "mig.example.com"
)

// PCIeRoot is the attribute that every device has.
const PCIeRoot = "resource.kubernetes.io/pcieRoot"

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: resourceapi.SchemeGroupVersion.String(), Kind: kind}
}

func selector(format string, args ...any) []resourceapi.DeviceSelector {
	return []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: fmt.Sprintf(format, args...)}}}
}

// Classes returns the class of each driver.
func Classes() (classes []*resourceapi.DeviceClass) {
	for _, driver := range []string{GPUs, NICs, Partitions} {
		classes = append(classes, &resourceapi.DeviceClass{TypeMeta: typeMeta("DeviceClass"), ObjectMeta: metav1.ObjectMeta{Name: driver},
			Spec: resourceapi.DeviceClassSpec{Selectors: selector("device.driver == %q", driver)}})
	}
	return classes
}

// Slice returns a pool of one slice that is named after its node.
func Slice(node, driver string, devices ...resourceapi.Device) *resourceapi.ResourceSlice {
	return &resourceapi.ResourceSlice{TypeMeta: typeMeta("ResourceSlice"), ObjectMeta: metav1.ObjectMeta{Name: node + "-" + driver}, Spec: resourceapi.ResourceSliceSpec{
		Driver: driver, NodeName: &node, Pool: resourceapi.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1}, Devices: devices,
	}}
}

// Device returns a device under a PCIe root, with so many GiB of memory.
func Device(name, root string, gib int) resourceapi.Device {
	return resourceapi.Device{Name: name, Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{PCIeRoot: {StringValue: &root}},
		Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: resource.MustParse(fmt.Sprint(gib, "Gi"))}}}
}

// Generator makes objects from a seed.
type Generator struct {
	*rand.Rand
	// For134 makes objects for Kubernetes 1.34, which wants counters in the slice of their devices. It leaves out what
	// kube-scheduler 1.34.3 gets wrong. That panics with the gate DRAConsumableCapacity, loses its place in an option of
	// firstAvailable that asks for All, and does not give back the counters of a partition that fails a constraint.
	For134 bool
}

func (g Generator) device(name string) resourceapi.Device {
	d := Device(name, fleettest.OneOf(g.Rand, "pci0000:10", "pci0000:80", "pci0000:c0"), fleettest.OneOf(g.Rand, 24, 80))
	if g.IntN(6) == 0 {
		d.Taints = []resourceapi.DeviceTaint{{Key: "example.com/ailing", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	}
	return d
}

// Slices returns those of one node: some GPUs, NICs that may be shareable, and overlapping partitions.
func (g Generator) Slices(node string) []*resourceapi.ResourceSlice {
	gpus, nics := Slice(node, GPUs), Slice(node, NICs)
	for i := range g.IntN(7) {
		gpus.Spec.Devices = append(gpus.Spec.Devices, g.device(fmt.Sprint("g", i)))
	}
	for i := range g.IntN(4) {
		nic := g.device(fmt.Sprint("n", i))
		nic.AllowMultipleAllocations = new(g.IntN(3) == 0 && !g.For134)
		nics.Spec.Devices = append(nics.Spec.Devices, nic)
	}
	partitions, counters := Slice(node, Partitions), Slice(node, Partitions)
	counters.Name += "-counters"
	partitions.Spec.Pool.ResourceSliceCount, counters.Spec.Pool.ResourceSliceCount = 2, 2
	for card := range 1 + g.IntN(2) {
		set, one := fmt.Sprint("card", card), resourceapi.Counter{Value: resource.MustParse("1")}
		counters.Spec.SharedCounters = append(counters.Spec.SharedCounters, resourceapi.CounterSet{Name: set, Counters: map[string]resourceapi.Counter{"low": one, "high": one}})
		for i, uses := range []map[string]resourceapi.Counter{{"low": one, "high": one}, {"low": one}, {"high": one}} {
			d := Device(fmt.Sprint(set, "-", i), "pci0000:10", 40*len(uses))
			d.ConsumesCounters = []resourceapi.DeviceCounterConsumption{{CounterSet: set, Counters: uses}}
			partitions.Spec.Devices = append(partitions.Spec.Devices, d)
		}
	}
	if g.For134 {
		partitions.Spec.SharedCounters, partitions.Spec.Pool.ResourceSliceCount = counters.Spec.SharedCounters, 1
		return []*resourceapi.ResourceSlice{gpus, nics, partitions}
	}
	return []*resourceapi.ResourceSlice{gpus, nics, partitions, counters}
}

func (g Generator) option(name string) resourceapi.DeviceSubRequest {
	o := resourceapi.DeviceSubRequest{Name: name, DeviceClassName: fleettest.OneOf(g.Rand, GPUs, GPUs, NICs), AllocationMode: resourceapi.DeviceAllocationModeExactCount,
		Count: fleettest.OneOf(g.Rand, int64(1), 1, 2, 3)}
	if g.IntN(4) == 0 {
		o.DeviceClassName = Partitions
	}
	if g.IntN(3) == 0 {
		o.Selectors = selector(`device.capacity[%q].memory.compareTo(quantity("50Gi")) %s 0`, o.DeviceClassName, fleettest.OneOf(g.Rand, "<", ">"))
	}
	if g.IntN(8) == 0 {
		o.AllocationMode, o.Count = resourceapi.DeviceAllocationModeAll, 0
	} else if o.DeviceClassName == NICs && g.IntN(2) == 0 && !g.For134 {
		o.Capacity = &resourceapi.CapacityRequirements{Requests: map[resourceapi.QualifiedName]resource.Quantity{"memory": resource.MustParse(fleettest.OneOf(g.Rand, "10Gi", "30Gi"))}}
	}
	if g.IntN(4) == 0 {
		o.Tolerations = []resourceapi.DeviceToleration{{Key: "example.com/ailing", Operator: resourceapi.DeviceTolerationOpExists}}
	}
	return o
}

// Claim returns a claim in the default namespace.
func (g Generator) Claim(name string) *resourceapi.ResourceClaim {
	for {
		if claim := g.anyClaim(name); !g.For134 || !troubles134(&claim.Spec.Devices) {
			return claim
		}
	}
}

func troubles134(claim *resourceapi.DeviceClaim) bool {
	constrained := len(claim.Constraints) > 0
	return slices.ContainsFunc(claim.Requests, func(r resourceapi.DeviceRequest) bool {
		if r.Exactly != nil {
			return constrained && r.Exactly.DeviceClassName == Partitions
		}
		return slices.ContainsFunc(r.FirstAvailable, func(o resourceapi.DeviceSubRequest) bool {
			return o.AllocationMode == resourceapi.DeviceAllocationModeAll || constrained && o.DeviceClassName == Partitions
		})
	})
}

func (g Generator) anyClaim(name string) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{TypeMeta: typeMeta("ResourceClaim"), ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault}}
	devices, all := &claim.Spec.Devices, false
	for i := range 1 + g.IntN(2) {
		request, o := resourceapi.DeviceRequest{Name: fmt.Sprint("r", i)}, g.option("best")
		if g.IntN(4) == 0 {
			request.FirstAvailable = []resourceapi.DeviceSubRequest{o, g.option("next")}
			all = all || request.FirstAvailable[1].Count == 0
		} else {
			request.Exactly = &resourceapi.ExactDeviceRequest{
				DeviceClassName: o.DeviceClassName, Selectors: o.Selectors, AllocationMode: o.AllocationMode, Count: o.Count, Tolerations: o.Tolerations, Capacity: o.Capacity,
			}
		}
		devices.Requests, all = append(devices.Requests, request), all || o.Count == 0
	}
	// Where All breaks a constraint, Kubernetes stops with an error that depends on the order of the devices.
	switch choice := g.IntN(6); {
	case all:
	case choice < 2:
		devices.Constraints = []resourceapi.DeviceConstraint{{MatchAttribute: new(resourceapi.FullyQualifiedName(PCIeRoot))}}
	case choice == 2 && !g.For134:
		devices.Constraints = []resourceapi.DeviceConstraint{{Requests: []string{"r0"}, DistinctAttribute: new(resourceapi.FullyQualifiedName(PCIeRoot))}}
	}
	return claim
}
