package pods

import (
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// Observation is what an agent sees in use on its node.
type Observation struct {
	Node, BootID string
	Pods         []ObservedPod
	MemoryGroups fleet.MemoryGroups
	Foreign      []fleet.ForeignUse
	// Pinned is set on an NRI node.
	Pinned []PinnedPod
}

// PinnedPod is a pod that an agent keeps on CPUs or memory nodes of its own.
type PinnedPod struct {
	UID        string
	CPUs       fleet.CPUSet
	Containers []fleet.ContainerAllocation
	Gaps       []Gap
}

// Gap says how often a container was found off its pins, and why it still is, if so.
type Gap struct {
	Container string
	Count     int
	Failure   string
}

// ObservedPod is what a kubelet gave one pod.
type ObservedPod struct {
	fleet.Key
	UID        string
	Containers []fleet.ContainerAllocation
}

// lastObservation is an agent's last observation of its kubelet, kept for the pods
// that the cluster has yet to tell of. It is not stored: agents repeat it.
type lastObservation struct {
	bootID string
	pods   []ObservedPod
	pinned []PinnedPod
	// lacking says since when a pod has been shown without all that it should have.
	lacking map[fleet.Key]time.Time
}

// find returns what a pod was seen to have, and whether it was seen. Where
// either side lacks the UID, the name decides.
func (s *lastObservation) find(key fleet.Key, uid string) ([]fleet.ContainerAllocation, bool) {
	at := slices.IndexFunc(s.pods, func(p ObservedPod) bool { return p.Key == key && (p.UID == "" || uid == "" || p.UID == uid) })
	if at < 0 {
		return nil, false
	}
	containers := append([]fleet.ContainerAllocation{}, s.pods[at].Containers...)
	// What only init containers hold comes without the pod's name.
	for _, hidden := range s.pods {
		if hidden.Name != "" || hidden.UID != uid {
			continue
		}
		for _, c := range hidden.Containers {
			if !slices.ContainsFunc(containers, func(listed fleet.ContainerAllocation) bool { return listed.Name == c.Name }) {
				containers = append(containers, c)
			}
		}
	}
	return containers, true
}

// forget keeps a pod that has ended from being taken for its successor of the same name.
func (s *lastObservation) forget(key fleet.Key, uid string) {
	s.pods = slices.DeleteFunc(slices.Clone(s.pods), func(p ObservedPod) bool { return p.Key == key && (p.UID == "" || p.UID == uid) })
	delete(s.lacking, key)
}
