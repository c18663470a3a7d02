package observe

import (
	"maps"
	"slices"
	"strings"

	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

// replicaMark separates a time-sliced GPU's UUID from the replica's number.
const replicaMark = "::"

// advertised merges the entries of devices that are local to several NUMA nodes.
func advertised(entries []*podresources.ContainerDevices) []fleet.Device {
	numa := map[fleet.DeviceRef][]int{}
	for _, entry := range entries {
		for _, id := range entry.DeviceIds {
			ref := fleet.DeviceRef{Resource: entry.ResourceName, ID: id}
			numa[ref] = append(numa[ref], numaIDs(entry.Topology)...)
		}
	}
	var devices []fleet.Device
	for _, ref := range slices.SortedFunc(maps.Keys(numa), fleet.DeviceRef.Compare) {
		devices = append(devices, fleet.Device{DeviceRef: ref, NUMA: slices.Compact(slices.Sorted(slices.Values(numa[ref])))})
	}
	return devices
}

// withUnhealthy adds the earlier devices that are now missing. PodResources leaves
// out an unhealthy device, but the kubelet still counts it toward the preferred width.
//
// They are forgotten once their plugin is gone, or advertises an id that is new,
// which means that its devices were set up afresh.
func withUnhealthy(healthy, earlier []fleet.Device, registered map[string][]string) []fleet.Device {
	missing := map[fleet.DeviceRef]fleet.Device{}
	for _, device := range earlier {
		missing[device.DeviceRef] = device
	}
	afresh := map[string]bool{}
	for _, device := range healthy {
		if _, known := missing[device.DeviceRef]; !known {
			afresh[device.Resource] = true
		}
		delete(missing, device.DeviceRef)
	}
	for _, device := range missing {
		if _, served := registered[device.Resource]; served && !afresh[device.Resource] {
			device.Unhealthy = true
			healthy = append(healthy, device)
		}
	}
	slices.SortFunc(healthy, func(a, b fleet.Device) int { return a.Compare(b.DeviceRef) })
	return healthy
}

// Advertised returns the machine with the plugins' devices in place of those
// on its PCI bus. Names and locality are the plugins' alone, since the kubelet
// knows nothing else. Where an id is a discovered device's UUID or PCI address,
// the device keeps its place in the PCI tree, its attributes and its links.
//
// The devices of a resource that no plugin serves stay, as unadvertised, because a DRA driver may publish them.
func Advertised(machine fleet.Hardware, devices []fleet.Device) fleet.Hardware {
	discovered := map[string]fleet.Device{}
	for _, device := range machine.Devices {
		discovered[device.PCIAddress] = device
		discovered[device.Attributes[fleet.AttributeUUID]] = device
	}
	delete(discovered, "")

	renamed := map[fleet.DeviceRef]fleet.DeviceRef{}
	onBus := machine.Devices
	machine.Devices = nil
	for _, device := range devices {
		id, _, replica := strings.Cut(device.ID, replicaMark)
		merged, found := discovered[id]
		// Links between every two replicas would say little, at great length.
		if _, taken := renamed[merged.DeviceRef]; found && !replica && !taken {
			renamed[merged.DeviceRef] = device.DeviceRef
		}
		merged.DeviceRef, merged.Unhealthy = device.DeviceRef, device.Unhealthy
		merged.NUMA = slices.DeleteFunc(slices.Clone(device.NUMA), func(numa int) bool {
			return !slices.ContainsFunc(machine.NUMANodes, func(n fleet.NUMANode) bool { return n.ID == numa })
		})
		machine.Devices = append(machine.Devices, merged)
	}
	for _, device := range onBus {
		if !slices.ContainsFunc(machine.Devices, func(d fleet.Device) bool {
			return !d.Unadvertised && (d.Resource == device.Resource || d.PCIAddress != "" && d.PCIAddress == device.PCIAddress)
		}) {
			device.Unadvertised, renamed[device.DeviceRef] = true, device.DeviceRef
			machine.Devices = append(machine.Devices, device)
		}
	}
	machine.Links = relink(machine.Links, renamed)
	return machine
}

func relink(links []fleet.Link, renamed map[fleet.DeviceRef]fleet.DeviceRef) []fleet.Link {
	var kept []fleet.Link
	for _, link := range links {
		a, hasA := renamed[link.A]
		b, hasB := renamed[link.B]
		if hasA && hasB {
			link.A, link.B = a, b
			kept = append(kept, link)
		}
	}
	return kept
}
