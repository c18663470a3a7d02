package observe

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// holding is what one container has. Its lists are kept sorted.
type holding struct {
	cpus    fleet.CPUSet
	memory  []memoryBlock
	devices []fleet.DeviceRef
}

// holdings is keyed by container name.
type holdings map[string]*holding

// listedPod is a pod as the PodResources API shows it.
type listedPod struct {
	fleet.Key
	containers holdings
}

func (h *holding) addMemory(blocks ...memoryBlock) {
	for _, block := range blocks {
		block.NUMAAffinity = slices.Sorted(slices.Values(block.NUMAAffinity))
		h.memory = append(h.memory, block)
	}
	slices.SortFunc(h.memory, func(a, b memoryBlock) int { return cmp.Compare(a.Type, b.Type) })
}

// addDevices drops repeats: both sources list a device once for each of its NUMA nodes.
func (h *holding) addDevices(resource string, ids []string) {
	for _, id := range ids {
		h.devices = append(h.devices, fleet.DeviceRef{Resource: resource, ID: id})
	}
	slices.SortFunc(h.devices, fleet.DeviceRef.Compare)
	h.devices = slices.Compact(h.devices)
}

func (h *holding) isEmpty() bool { return h.cpus.IsEmpty() && len(h.memory)+len(h.devices) == 0 }

func listedPods(reply []*podresources.PodResources) []listedPod {
	var pods []listedPod
	for _, p := range reply {
		pod := listedPod{Key: fleet.Key{Namespace: p.Namespace, Name: p.Name}, containers: holdings{}}
		for _, c := range p.Containers {
			pod.containers[c.Name] = listedHolding(c)
		}
		pods = append(pods, pod)
	}
	slices.SortStableFunc(pods, func(a, b listedPod) int { return a.Compare(b.Key) })
	return pods
}

func cpuSet(ids []int64) fleet.CPUSet {
	var cpus []int
	for _, id := range ids {
		if id >= 0 && id <= fleet.MaxCPUID {
			cpus = append(cpus, int(id))
		}
	}
	return fleet.NewCPUSet(cpus...)
}

func listedHolding(c *podresources.ContainerResources) *holding {
	h := &holding{cpus: cpuSet(c.CpuIds)}
	for _, m := range c.Memory {
		h.addMemory(memoryBlock{NUMAAffinity: numaIDs(m.Topology), Type: m.MemoryType, Size: int64(m.Size)})
	}
	for _, d := range c.Devices {
		h.addDevices(d.ResourceName, d.DeviceIds)
	}
	return h
}

func numaIDs(topology *podresources.TopologyInfo) (ids []int) {
	for _, node := range topology.GetNodes() {
		ids = append(ids, int(node.ID))
	}
	return ids
}

// matches reports whether saved can be this pod's entry in the checkpoints.
// Devices may be missing there, since that checkpoint is written a moment later.
func (p *listedPod) matches(saved holdings) bool {
	holdsSomething := false
	for name, listed := range p.containers {
		entry := cmp.Or(saved[name], &holding{})
		if !entry.cpus.Equal(listed.cpus) || !reflect.DeepEqual(entry.memory, listed.memory) ||
			len(entry.devices) > 0 && !slices.Equal(entry.devices, listed.devices) {
			return false
		}
		holdsSomething = holdsSomething || !entry.isEmpty()
	}
	return holdsSomething
}

// join completes each listed pod from its checkpoint entry. It also returns the
// UIDs of the entries that no pod claimed.
//
// Pods that hold only equal amounts of memory cannot be told apart. Each claims
// one such entry, which keeps the sums right, and goes without a UID.
func join(listed []listedPod, saved map[string]holdings) (pods []*pb.ObservedPod, unclaimed []string) {
	uids := slices.Sorted(maps.Keys(saved))
	unclaimed = slices.Clone(uids)
	for _, p := range listed {
		candidates := slices.DeleteFunc(slices.Clone(uids), func(uid string) bool { return !p.matches(saved[uid]) })
		all := holdings{}
		if at := slices.IndexFunc(unclaimed, func(uid string) bool { return slices.Contains(candidates, uid) }); at >= 0 {
			maps.Copy(all, saved[unclaimed[at]])
			unclaimed = slices.Delete(unclaimed, at, at+1)
		}
		maps.Copy(all, p.containers)
		pod := &pb.ObservedPod{Namespace: p.Namespace, Name: p.Name, Containers: all.proto()}
		if len(candidates) == 1 {
			pod.Uid = candidates[0]
		}
		pods = append(pods, pod)
	}
	for _, uid := range unclaimed {
		if hidden := saved[uid]; !hidden.hasMemory() {
			pods = append(pods, &pb.ObservedPod{Uid: uid, Containers: hidden.proto()})
		}
	}
	return pods, unclaimed
}

// hasMemory tells an unclaimed entry that must be stale: where memory is
// pinned at all, it is for the app containers too, and the API shows theirs.
func (hs holdings) hasMemory() bool {
	for _, h := range hs {
		if len(h.memory) > 0 {
			return true
		}
	}
	return false
}

func (hs holdings) proto() []*pb.ContainerAllocation {
	var containers []*pb.ContainerAllocation
	for _, name := range slices.Sorted(maps.Keys(hs)) {
		h := hs[name]
		c := &pb.ContainerAllocation{Name: name, Cpus: h.cpus.String()}
		for _, block := range h.memory {
			c.MemoryNuma = append(c.MemoryNuma, int32s(block.NUMAAffinity)...)
		}
		slices.Sort(c.MemoryNuma)
		c.MemoryNuma = slices.Compact(c.MemoryNuma)
		for _, device := range h.devices {
			c.Devices = append(c.Devices, &pb.DeviceGrant{Resource: device.Resource, Id: device.ID})
		}
		containers = append(containers, c)
	}
	return containers
}
