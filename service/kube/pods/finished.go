package pods

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

func (p *Tracker) noteFinished(pod *Pod) {
	switch {
	case pod.Ended && pod.Workload != nil:
		p.finished[pod.Key] = *pod
	case !pod.Ended || p.finished[pod.Key].UID == pod.UID:
		delete(p.finished, pod.Key)
	}
}

// withoutFinished takes the pods that have finished out of an observation.
//
// Before 1.34 a kubelet lists them until they are deleted, and frees their memory
// only when it admits the next pod. Counting them could keep that pod from ever being sent.
func (t podTxn) withoutFinished(seen Observation) Observation {
	n := *t.Node(seen.Node)
	n.MemoryGroups = seen.MemoryGroups
	seen.Pods = slices.DeleteFunc(slices.Clone(seen.Pods), func(listed ObservedPod) bool {
		pod, finished := t.tracker.finished[listed.Key]
		if !finished || pod.Node != seen.Node || listed.UID != "" && listed.UID != pod.UID && listed.UID != pod.StaticUID {
			return false
		}
		// An init container that is listed with memory still has it, as in a member that is held.
		m := &fleet.Member{Workload: pod.Workload, Held: true}
		m.Allocation = fit.Observed(&n, m.Shape(), listed.Containers)
		n.MemoryGroups = kubelet.Release(&n, m)
		return true
	})
	// Release gives nil once nothing is pinned, which in an observation would mean that the groups are not known.
	if n.MemoryGroups == nil && len(seen.MemoryGroups) > 0 {
		n.MemoryGroups = fleet.MemoryGroups{{NUMA: seen.MemoryGroups[0].NUMA}}
	}
	seen.MemoryGroups = n.MemoryGroups
	return seen
}
