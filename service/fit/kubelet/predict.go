package kubelet

import (
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Predict gives the kubelet's verdict on a pod, and what the pod would get.
//
// A refusal has a KubeletReason where the kubelet itself would reject the pod.
// It has none where the kubelet would admit it but not as the shape demands, or
// not in every order of arrival. The caller sets NUMA, Reached and Pairs, and
// tests the shape's alignment and pairings.
func Predict(n *fleet.NodeState, s *fleet.Shape) (fleet.Allocation, *fleet.Refusal) {
	if refusal := refuseShares(s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	before, b := managersOf(n), newBudget()
	// The kubelet checks topology first, so a pod that is simply too large can fail there.
	a, rejected := admit(n, before, s, b)
	if refusal := shortfall(n, s); refusal != nil {
		if rejected != nil {
			refusal.KubeletReason = rejected.reason()
		}
		return fleet.Allocation{}, refusal
	}
	if rejected != nil {
		return fleet.Allocation{}, a.explain(rejected)
	}
	got := a.allocation(before.memory)
	if refusal := refuseUnwanted(n, s, &got); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if managed(n.Node, s) {
		if refusal := checkOrders(n, s, &got, b); refusal != nil {
			return fleet.Allocation{}, refusal
		}
		a.noteTiming(&got)
		a.noteDeviceChoices(&got)
		a.noteFreeDevices(&got)
		a.noteUnhealthyDevices(&got)
		a.noteImported(&got)
	}
	a.noteUnmodelled(&got)
	return got, nil
}

func (a *admission) allocation(before memoryState) fleet.Allocation {
	got := fleet.Allocation{
		Containers: a.containers, Booked: before.booked(a.node.Node, a.shape, a.containers),
		Origin: fleet.Predicted, Certainty: fleet.CertaintyExact,
	}
	for i := range a.containers {
		got.CPUs = got.CPUs.Union(a.containers[i].CPUs)
		got.Devices = append(got.Devices, a.containers[i].Devices...)
	}
	slices.SortFunc(got.Devices, byDevice)
	got.Devices = slices.Compact(got.Devices)
	return got
}

// shortfall is the kubelet's check of requests against allocatable.
func shortfall(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	if n.FreePods() == 0 {
		return &fleet.Refusal{
			Cause: fleet.CausePodLimit, KubeletReason: reasonOutOf + "pods",
			Message: fmt.Sprintf("the kubelet's pod limit of %d is reached", n.Supply.MaxPods),
		}
	}
	for _, amount := range s.Peak {
		have, total := n.Free(amount.Resource), n.Supply.Totals.Get(amount.Resource)
		if amount.Value <= have || !n.Counts(amount.Resource) {
			continue
		}
		refusal := fleet.Insufficient(amount.Resource, amount.Value, have, total)
		// The kubelet overlooks an extended resource that it has never heard of, and the pod runs without.
		if total > 0 || !fleet.IsExtended(amount.Resource) {
			refusal.KubeletReason = reasonOutOf + amount.Resource
		}
		return refusal
	}
	return nil
}

func refuseShares(s *fleet.Shape) *fleet.Refusal {
	for i := range s.Containers {
		for _, amount := range s.Containers[i].Requests {
			if fleet.IsExtended(amount.Resource) && amount.Value%fleet.Whole != 0 {
				return &fleet.Refusal{
					Cause: fleet.CauseDeviceShare, Resource: amount.Resource, Need: amount.Value,
					Message: "a kubelet hands out only whole devices, not " + fleet.Describe(amount.Resource, amount.Value),
				}
			}
		}
	}
	return nil
}

// refuseUnwanted tests the prediction against what a kubelet cannot be asked for.
func refuseUnwanted(n *fleet.NodeState, s *fleet.Shape, got *fleet.Allocation) *fleet.Refusal {
	if !got.CPUs.IsSubsetOf(n.Supply.CPUs) || got.CPUs.Overlap(n.Used.CPUs) > 0 {
		return &fleet.Refusal{Cause: fleet.CauseTaken, Resource: fleet.ResourceCPU, Message: fmt.Sprintf(
			"the kubelet would hand out CPUs %s, which are not free: it miscounts where cores or sockets differ in size",
			got.CPUs.Difference(n.FreeCPUs()))}
	}
	if s.WholeCores && s.ExclusiveCPUs > 0 {
		if problem := brokenCores(n.Machine, got.CPUs); problem != "" {
			return &fleet.Refusal{Cause: fleet.CauseWholeCores, Resource: fleet.ResourceCPU, Message: "wholeCores: " + problem}
		}
	}
	for _, grant := range got.Devices {
		if device, _ := n.Machine.DeviceIndex(grant.DeviceRef); !s.Selects(&n.Machine.Devices[device]) {
			return &fleet.Refusal{Cause: fleet.CauseDeviceSelector, Resource: grant.Resource, Message: fmt.Sprintf(
				"the kubelet would pick %s, which does not match %s", grant.DeviceRef, s.SelectorOf(grant.Resource))}
		}
	}
	return nil
}

func brokenCores(m *fleet.Machine, cpus fleet.CPUSet) string {
	if cpus.IsEmpty() {
		return "the kubelet would give no exclusive CPUs"
	}
	if others := withSiblings(m, cpus).Difference(cpus); !others.IsEmpty() {
		return fmt.Sprintf("the kubelet would pick CPUs %s and leave their sibling threads %s to others", cpus, others)
	}
	return ""
}
