package pods

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
)

// admissionLimit is how long a pod may show less than predicted before that is
// believed. By then it is not just being admitted: the kubelet runs with other
// settings than its agent read.
const admissionLimit = 15 * time.Second

// ReportAllocations records what an agent sees in use on its node. An
// unchanged observation writes nothing.
func (p *Tracker) ReportAllocations(ctx context.Context, by ledger.Caller, seen Observation) (revision int64, warnings []string, err error) {
	foreign := slices.SortedFunc(slices.Values(seen.Foreign), func(a, b fleet.ForeignUse) int {
		return cmp.Or(a.Compare(b.DeviceRef), cmp.Compare(a.PID, b.PID))
	})
	err = p.write(ctx, by, func(t podTxn) error {
		layers := t.Layers(seen.Node)
		switch report := layers.Report; {
		case report == nil:
			return ledger.Errorf(ledger.ReasonNotFound, "node %q has not been reported", seen.Node)
		case report.BootID != seen.BootID:
			return ledger.Errorf(ledger.ReasonGuardMismatch, "node %q was last reported in boot %q, not %q; report it again", seen.Node, report.BootID, seen.BootID)
		}
		layers.Status.ObservedBootID, layers.Status.Foreign = seen.BootID, foreign
		if _, err := t.EditNode(layers, journal.CauseObserved); err != nil {
			return err
		}
		switch {
		case layers.Report.Kubelet != nil:
			warnings = t.observePods(seen)
		case layers.Report.NRI:
			warnings = t.observeNRI(seen)
		case len(seen.Pods) > 0:
			warnings = []string{"the pods are ignored, since the node was reported without kubelet settings"}
		}
		revision = t.Finish()
		return nil
	})
	return revision, warnings, err
}

// observePods replaces predictions with facts, pod by pod.
//
// A member that the observation lacks stays as it is: it may be on its way, and
// only its owner can end it. The memory groups are the kubelet's, plus those members.
func (t podTxn) observePods(seen Observation) (warnings []string) {
	node := seen.Node
	seen = t.withoutFinished(seen)
	var lackedBefore map[fleet.Key]time.Time
	if before := t.tracker.observations[node]; before != nil {
		lackedBefore = before.lacking
	}
	last := &lastObservation{bootID: seen.BootID, pods: seen.Pods, lacking: map[fleet.Key]time.Time{}}
	t.remember(node, last)

	known, settled := map[fleet.Key]bool{}, map[memberID]bool{}
	var arrivals []*fleet.Member
	for _, m := range t.podsOn(node) {
		key := KeyOf(m)
		containers, found := last.find(key, kubeletUID(m))
		if !found || known[key] {
			continue
		}
		known[key] = true
		if kubelet.Lacks(t.Node(node).Node, m.Shape(), containers) {
			since := cmp.Or(lackedBefore[key], t.Now)
			last.lacking[key] = since
			if t.Now.Sub(since) < admissionLimit {
				continue
			}
		}
		t.recordSeen(m, containers)
		settled[idOf(m)] = true
		if m.Certainty != fleet.CertaintyObserved {
			arrivals = append(arrivals, m)
		}
	}
	warnings = t.recordUntracked(node, slices.DeleteFunc(slices.Clone(seen.Pods), func(p ObservedPod) bool { return p.Name == "" || known[p.Key] }))
	t.recordGroups(node, seen.MemoryGroups, settled)
	t.scoreArrivals(node, arrivals, settled)
	t.predictDisplaced(node)
	return warnings
}

func (t podTxn) remember(node string, last *lastObservation) {
	if t.tracker.observations[node] == nil && len(t.tracker.observations) >= 2*t.NodeCount() {
		// Most are of nodes that an operator has deleted.
		maps.DeleteFunc(t.tracker.observations, func(name string, _ *lastObservation) bool { return t.Node(name) == nil })
	}
	t.tracker.observations[node] = last
}

// podsOn returns the members on a node that can each be a pod, the cluster's own first.
func (t podTxn) podsOn(node string) []*fleet.Member {
	var own, others []*fleet.Member
	for _, m := range t.sortedMembersOn(node) {
		switch r := t.Reservation(m.Owner); {
		case r.Nominated():
		case r.Manager == fleet.ManagerKubernetes:
			own = append(own, m)
		case r.Manager != fleet.ManagerKubelet && len(r.Members) == 1:
			others = append(others, m)
		}
	}
	return append(own, others...)
}

func (t podTxn) recordSeen(m *fleet.Member, containers []fleet.ContainerAllocation) {
	observed := fit.Observed(t.Node(m.Node), m.Shape(), containers)
	if m.Certainty != fleet.CertaintyObserved || !sameHoldings(&m.Allocation, &observed) {
		t.reallocate(m, observed)
	}
}

func (t podTxn) reallocate(m *fleet.Member, to fleet.Allocation) {
	r, next := t.Reservation(m.Owner), new(*m)
	next.Allocation, next.Claims = to, m.Claims
	t.Save(r, r.WithMembers(next), journal.CauseObserved)
	t.MarkNodeDirty(m.Node)
}

func sameHoldings(a, b *fleet.Allocation) bool {
	return a.CPUs.Equal(b.CPUs) && slices.EqualFunc(a.Containers, b.Containers, func(a, b fleet.ContainerAllocation) bool {
		return a.CPUs.Equal(b.CPUs) && slices.Equal(a.MemoryNUMA, b.MemoryNUMA) && slices.Equal(a.Devices, b.Devices)
	})
}

// recordUntracked keeps a reservation for each pod that has no other, for as long as it is seen.
func (t podTxn) recordUntracked(node string, pods []ObservedPod) (warnings []string) {
	wanted := map[fleet.Key]*fleet.Reservation{}
	for _, pod := range pods {
		r, err := untrackedPod(t.Node(node), pod)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("pod %s is not counted: %v", pod.Key, err))
		} else if r != nil {
			wanted[r.Key] = r
		}
	}
	for _, m := range t.sortedMembersOn(node) {
		r, next := t.Reservation(m.Owner), wanted[m.Owner]
		if r.Manager != fleet.ManagerKubelet {
			continue
		}
		if next != nil && sameHoldings(&m.Allocation, &next.Members[0].Allocation) {
			delete(wanted, r.Key)
		} else {
			t.End(r, fleet.Released, journal.CauseVanished)
		}
	}
	for _, pod := range pods {
		r := wanted[suffixed(pod.Key, node)]
		switch {
		case r == nil:
		case t.Reservation(r.Key) != nil:
			warnings = append(warnings, fmt.Sprintf("pod %s is not counted: the name %s is taken", pod.Key, r.Name))
		default:
			t.Save(nil, r, journal.CauseObserved)
		}
	}
	return warnings
}

// untrackedPod makes a reservation of a pod's CPUs and devices, or nil if it has none.
// Its memory shows in the node's groups alone, since its size is not reported.
func untrackedPod(n *fleet.NodeState, pod ObservedPod) (*fleet.Reservation, error) {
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
	m := &fleet.Member{Owner: suffixed(pod.Key, n.Name), Workload: workload, Node: n.Name, Pod: &fleet.Pod{Name: pod.Name}}
	all.Name = m.Shape().Containers[0].Name
	m.Allocation = fit.Observed(n, m.Shape(), []fleet.ContainerAllocation{all})
	return &fleet.Reservation{Key: m.Owner, State: fleet.Active, Workload: workload, Members: []*fleet.Member{m}, Manager: fleet.ManagerKubelet}, nil
}

func (t podTxn) recordGroups(node string, groups fleet.MemoryGroups, settled map[memberID]bool) {
	n := *t.Node(node)
	if n.Kubelet == nil || !n.Kubelet.StaticMemory || len(groups) == 0 {
		return
	}
	n.MemoryGroups = nil
	if slices.ContainsFunc(groups, func(g fleet.MemoryGroup) bool { return g.Assignments > 0 || len(g.Used) > 0 }) {
		n.MemoryGroups = groups
	}
	for _, m := range t.sortedMembersOn(node) {
		if !settled[idOf(m)] {
			n.MemoryGroups = kubelet.Admit(&n, m)
		}
	}
	t.SetMemoryGroups(node, n.MemoryGroups)
}

// predictDisplaced predicts again for pods on their way whose CPUs or devices another has got.
func (t podTxn) predictDisplaced(node string) {
	for _, m := range t.podsOn(node) {
		n := t.Node(node)
		if m.Origin != fleet.Predicted || !slices.ContainsFunc(n.Members, func(other *fleet.Member) bool { return other != m && collide(m, other) }) {
			continue
		}
		if predicted, refusal := forecast(fit.Remove(n, m), m.Shape()); refusal == nil {
			t.reallocate(m, predicted)
		}
	}
}

func collide(a, b *fleet.Member) bool {
	return a.CPUs.Overlap(b.CPUs) > 0 || slices.ContainsFunc(a.Devices, func(g fleet.DeviceGrant) bool { return slices.Contains(b.Devices, g) })
}
