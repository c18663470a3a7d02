package fit

import (
	"github.com/topoplace/topoplace/service/fleet"
)

// onTotals judges a node by its totals alone, as kube-scheduler's NodeResourcesFit does.
func onTotals(n *fleet.NodeState, s *fleet.Shape) (fleet.Allocation, *fleet.Refusal) {
	if refusal := checkWithoutHardware(n, s); refusal != nil {
		return fleet.Allocation{}, refusal
	}
	if s.Alignment.Strict() {
		return fleet.Allocation{}, noTopology("the node's NUMA layout is unknown, so " + string(s.Alignment))
	}
	return fleet.Allocation{Containers: s.BareContainers(), Reached: fleet.AlignNone, Origin: fleet.Predicted, Certainty: fleet.CertaintyTotals}, nil
}

// checkRequests compares requests with totals. Peak lists no zeros, so what is
// not asked for never fails, even on a node that is over its capacity.
func checkRequests(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	for _, amount := range s.Peak {
		if free := n.Free(amount.Resource); amount.Value > free {
			return fleet.Insufficient(amount.Resource, amount.Value, free, n.Supply.Totals.Get(amount.Resource))
		}
	}
	return nil
}

// checkWithoutHardware refuses what does not fit the totals, and what only an inventory could promise.
func checkWithoutHardware(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	if refusal := checkRequests(n, s); refusal != nil {
		return refusal
	}
	if refusal := checkWholeDevices(s); refusal != nil {
		return refusal
	}
	if s.WholeCores && s.ExclusiveCPUs > 0 {
		return noTopology("the node's cores are unknown, so wholeCores")
	}
	return nil
}

// checkDeviceRules refuses selectors and required pairings for a resource that
// the node only counts, without listing its devices.
func checkDeviceRules(n *fleet.NodeState, s *fleet.Shape) *fleet.Refusal {
	unlisted := func(resource string) bool {
		return s.Peak.Get(resource) > 0 && n.Supply.Totals.Get(resource) > 0 && (n.Machine == nil || n.Machine.Pool(resource) == nil)
	}
	for _, selector := range s.DeviceSelectors {
		if unlisted(selector.Resource) {
			return noTopology("the node's devices are unknown, so their attributes")
		}
	}
	for _, pairing := range s.Pairings {
		if pairing.Required && (unlisted(pairing.Resource) || unlisted(pairing.With)) {
			return noTopology("the node's devices are unknown, so their closeness")
		}
	}
	return nil
}

// checkWholeDevices refuses a share of a device, which Kubernetes has no way to grant.
func checkWholeDevices(s *fleet.Shape) *fleet.Refusal {
	for i := range s.Containers {
		for _, amount := range s.Containers[i].Requests {
			if amount.Value%fleet.Whole != 0 && fleet.IsExtended(amount.Resource) {
				return &fleet.Refusal{Cause: fleet.CauseDeviceShare, Resource: amount.Resource, Need: amount.Value,
					Message: "needs " + fleet.Describe(amount.Resource, amount.Value) + "; only a direct node grants shares of a device"}
			}
		}
	}
	return nil
}

func noTopology(what string) *fleet.Refusal {
	return &fleet.Refusal{Cause: fleet.CauseNoTopology, Message: what + " cannot be promised"}
}
