package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// admissionLimit is how long a pod may show less than predicted before that is
// believed. By then it is not just being admitted: the kubelet runs with other
// settings than its agent read.
const admissionLimit = 15 * time.Second

// observePods replaces predictions with facts, pod by pod.
//
// A member that the observation lacks stays as it is: it may be on its way, and
// only its owner can end it. The memory groups are the kubelet's, plus those members.
func (w podWriter) observePods(seen Observation) (warnings []string) {
	node := seen.Node
	last := &w.vitals[node].seen
	lackedBefore := last.lacking
	*last = sighting{pods: seen.Pods, lacking: map[fleet.Key]time.Time{}}

	known, settled := map[fleet.Key]bool{}, map[fleet.Key]bool{}
	var arrivals []*fleet.Reservation
	for _, r := range w.podsOn(node) {
		containers, found := last.find(PodKey(r), kubeletUID(r))
		if !found || known[PodKey(r)] {
			continue
		}
		known[PodKey(r)] = true
		if kubelet.Lacks(w.fleet.Node(node).Node, r.Members[0].Shape(), containers) {
			since := cmp.Or(lackedBefore[PodKey(r)], w.now)
			if last.lacking[PodKey(r)] = since; w.now.Sub(since) < admissionLimit {
				continue
			}
		}
		w.recordSeen(r, containers)
		if settled[r.Key] = true; r.Members[0].Certainty != fleet.CertaintyObserved {
			arrivals = append(arrivals, r)
		}
	}
	warnings = w.recordStrays(node, slices.DeleteFunc(slices.Clone(seen.Pods), func(p ObservedPod) bool { return p.Name == "" || known[p.Key] }))
	w.recordGroups(node, seen.MemoryGroups, settled)
	w.scoreArrivals(node, arrivals, settled)
	w.predictDisplaced(node)
	return warnings
}

// podsOn returns the reservations on a node that can each be a pod, the cluster's own first.
func (w podWriter) podsOn(node string) []*fleet.Reservation {
	var own, others []*fleet.Reservation
	for _, m := range slices.SortedFunc(slices.Values(w.membersOn(node)), compareMembers) {
		switch r := w.live(m.Owner); {
		case r.Manager == fleet.ManagerKubernetes:
			own = append(own, r)
		case r.Manager != fleet.ManagerKubelet && len(r.Members) == 1:
			others = append(others, r)
		}
	}
	return append(own, others...)
}

func (w podWriter) recordSeen(r *fleet.Reservation, containers []fleet.ContainerAllocation) {
	m := r.Members[0]
	n := w.fleet.Node(m.Node)
	observed := fit.Observed(n, m.Shape(), containers)
	if m.Certainty == fleet.CertaintyObserved && sameHoldings(&m.Allocation, &observed) {
		return
	}
	w.reallocate(r, observed)
}

func (w podWriter) reallocate(r *fleet.Reservation, to fleet.Allocation) {
	w.suspect(r.Members[0].Node)
	w.save(r, w.editMembers(r, func(m *fleet.Member) { m.Allocation = to }), CauseObserved)
}

func sameHoldings(a, b *fleet.Allocation) bool {
	return a.CPUs.Equal(b.CPUs) && slices.EqualFunc(a.Containers, b.Containers, func(a, b fleet.ContainerAllocation) bool {
		return a.CPUs.Equal(b.CPUs) && slices.Equal(a.MemoryNUMA, b.MemoryNUMA) && slices.Equal(a.Devices, b.Devices)
	})
}

// strayKey names the reservation of a pod that only its agent has told of.
func strayKey(pod fleet.Key, node string) fleet.Key {
	return fleet.Key{Namespace: pod.Namespace, Name: pod.Name + podMark + node}
}

// recordStrays keeps a reservation for each pod that has no other, for as long as it is seen.
func (w podWriter) recordStrays(node string, pods []ObservedPod) (warnings []string) {
	wanted := map[fleet.Key]*fleet.Reservation{}
	for _, pod := range pods {
		r, err := stray(w.fleet.Node(node), pod)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("pod %s is not counted: %v", pod.Key, err))
		} else if r != nil {
			wanted[r.Key] = r
		}
	}
	for _, m := range slices.SortedFunc(slices.Values(w.membersOn(node)), compareMembers) {
		r, next := w.live(m.Owner), wanted[m.Owner]
		if r.Manager != fleet.ManagerKubelet {
			continue
		}
		if next != nil && sameHoldings(&m.Allocation, &next.Members[0].Allocation) {
			delete(wanted, r.Key)
		} else {
			w.end(r, fleet.Released, CauseVanished)
		}
	}
	for _, pod := range pods {
		r := wanted[strayKey(pod.Key, node)]
		switch {
		case r == nil:
		case w.live(r.Key) != nil:
			warnings = append(warnings, fmt.Sprintf("pod %s is not counted: the name %s is taken", pod.Key, r.Name))
		default:
			w.addMember(r.Members[0])
			w.save(nil, r, CauseObserved)
		}
	}
	return warnings
}

// stray makes a reservation of a pod's CPUs and devices, or nil if it has none.
// Its memory shows in the node's groups alone, since its size is not reported.
func stray(n *fleet.NodeState, pod ObservedPod) (*fleet.Reservation, error) {
	var all fleet.ContainerAllocation
	for _, c := range pod.Containers {
		all.CPUs, all.Devices = all.CPUs.Union(c.CPUs), append(all.Devices, c.Devices...)
	}
	slices.SortFunc(all.Devices, func(a, b fleet.DeviceGrant) int { return a.Compare(b.DeviceRef) })
	all.Devices = slices.Compact(all.Devices)
	amounts := map[string]int64{fleet.ResourceCPU: int64(all.CPUs.Len()) * fleet.Whole}
	for _, grant := range all.Devices {
		amounts[grant.Resource] += grant.Milli
	}
	resources := fleet.NewResources(amounts)
	if len(resources) == 0 {
		return nil, nil
	}
	workload, err := convert.Workload(pod.Namespace, &pb.Workload{Unmovable: true, Groups: []*pb.Group{{
		Resources: convert.ResourcesProto(resources), Tolerations: []*pb.Toleration{{Operator: "Exists"}},
	}}})
	if err != nil {
		return nil, err
	}
	m := &fleet.Member{Owner: strayKey(pod.Key, n.Name), Workload: workload, Node: n.Name}
	all.Name = m.Shape().Containers[0].Name
	m.Allocation = fit.Observed(n, m.Shape(), []fleet.ContainerAllocation{all})
	return &fleet.Reservation{Key: m.Owner, State: fleet.Active, Workload: workload, Members: []*fleet.Member{m}, Manager: fleet.ManagerKubelet}, nil
}

func (w podWriter) recordGroups(node string, groups fleet.MemoryGroups, settled map[fleet.Key]bool) {
	n := *w.fleet.Node(node)
	if !pinsMemory(n.Node) || len(groups) == 0 {
		return
	}
	recorded := n.MemoryGroups
	n.MemoryGroups = nil
	if slices.ContainsFunc(groups, func(g fleet.MemoryGroup) bool { return g.Assignments > 0 || len(g.Used) > 0 }) {
		n.MemoryGroups = groups
	}
	for _, m := range slices.SortedFunc(slices.Values(n.Members), compareMembers) {
		if !settled[m.Owner] {
			n.MemoryGroups = kubelet.Admit(&n, m)
		}
	}
	if !sameGroups(recorded, n.MemoryGroups) {
		w.setGroups(node, n.MemoryGroups)
		w.log(&change{cause: CauseObserved})
	}
}

// predictDisplaced predicts again for pods on their way whose CPUs or devices another has got.
func (w podWriter) predictDisplaced(node string) {
	for _, r := range w.podsOn(node) {
		m, n := r.Members[0], w.fleet.Node(node)
		if m.Origin != fleet.Predicted || !slices.ContainsFunc(n.Members, func(other *fleet.Member) bool { return other != m && collide(m, other) }) {
			continue
		}
		if predicted, refusal := forecast(fit.Remove(n, m), m.Shape()); refusal == nil {
			w.reallocate(r, predicted)
		}
	}
}

func collide(a, b *fleet.Member) bool {
	return a.CPUs.Overlap(b.CPUs) > 0 || slices.ContainsFunc(a.Devices, func(g fleet.DeviceGrant) bool { return slices.Contains(b.Devices, g) })
}
