package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit/claims"
	"github.com/topoplace/topoplace/service/fleet"
)

// NewNode merges a node's layers and works out what it can hand out.
func NewNode(l fleet.Layers) (*fleet.Node, error) {
	n := l.Merge()
	if err := compile(n); err != nil {
		return nil, err
	}
	return n, nil
}

// RestoreNode is NewNode for stored layers, and never refuses them. If they do
// not compile, the node has nothing to hand out and its Fault says why.
func RestoreNode(l fleet.Layers) *fleet.Node {
	n := l.Merge()
	if err := compile(n); err != nil {
		n.Fault = "its stored settings are no longer valid, so it takes no work until its agent reports others: " + err.Error()
		n.Supply = fleet.Supply{Memory: make([]fleet.Resources, len(n.Machine.Cells)), Usable: make([]bool, len(n.Machine.Devices))}
		if n.DRA != nil {
			claims.Join(n)
		}
	}
	return n
}

func compile(n *fleet.Node) error {
	if err := kindOf(n).compile(n); err != nil {
		return err
	}
	if n.Machine != nil {
		markUsable(n)
	}
	applyCluster(n)
	if n.DRA != nil {
		claims.Join(n)
	}
	return nil
}

// Interchangeable reports whether two nodes, while empty, are sure to give every shape the same answer.
func Interchangeable(a, b *fleet.Node) bool {
	return a.Machine == b.Machine && a.Kubelet == b.Kubelet && a.Zones == b.Zones && a.DRA == b.DRA &&
		a.Supply.MaxPods == b.Supply.MaxPods && a.Supply.CPUs.Equal(b.Supply.CPUs) &&
		slices.Equal(a.Supply.Totals, b.Supply.Totals) && slices.Equal(a.Supply.Usable, b.Supply.Usable)
}

// markUsable leaves out the devices that are unhealthy or in foreign use, and counts the rest.
func markUsable(n *fleet.Node) {
	m := n.Machine
	n.Supply.Usable = make([]bool, len(m.Devices))
	for i := range m.Devices {
		n.Supply.Usable[i] = !m.Devices[i].Unhealthy
	}
	barred := slices.Clone(n.Operator.Unhealthy)
	for _, use := range n.Status.Foreign {
		barred = append(barred, use.DeviceRef)
	}
	for _, ref := range barred {
		if i, ok := m.DeviceIndex(ref); ok {
			n.Supply.Usable[i] = false
		}
	}
	for _, pool := range m.Pools {
		var usable int64
		for _, i := range pool.Devices {
			if n.Supply.Usable[i] {
				usable += fleet.Whole
			}
		}
		n.Supply.Totals = n.Supply.Totals.With(pool.Resource, usable)
	}
}

// applyCluster lets the cluster's allocatable and pod limit override what follows from the hardware.
func applyCluster(n *fleet.Node) {
	c := n.Cluster
	if c == nil {
		return
	}
	// A Node object without a pod count takes no pods, as kube-scheduler sees it.
	if c.MaxPods > 0 || n.Machine == nil && len(c.Allocatable) > 0 {
		n.Supply.MaxPods = c.MaxPods
	}
	for _, amount := range c.Allocatable {
		if n.Steerable && amount.Resource == fleet.ResourceCPU {
			// Exclusive CPUs come out of this total, so it must not promise more than there are.
			amount.Value = min(amount.Value, n.Supply.Totals.Get(fleet.ResourceCPU))
		}
		n.Supply.Totals = n.Supply.Totals.With(amount.Resource, amount.Value)
	}
}
