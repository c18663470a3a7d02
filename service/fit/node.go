package fit

import (
	"math/bits"
	"slices"

	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/fleet"
)

// NewNode merges a node's layers and works out what it can hand out.
func NewNode(l fleet.Layers) (*fleet.Node, error) {
	n := l.Merge()
	var err error
	switch n.Kind {
	case fleet.KindDirect:
		n.Supply, err = directSupply(l.Report)
	case fleet.KindKubelet:
		n.Kubelet, n.Supply, err = kubelet.Compile(n.Machine, l.Report.Kubelet)
		err = fleet.Under("kubelet", err)
	default:
		n.Supply.MaxPods = fleet.NoPodLimit
	}
	if err != nil {
		return nil, err
	}
	if n.Machine != nil {
		markUsable(n)
	}
	applyCluster(n)
	return n, nil
}

func directSupply(r *fleet.Report) (fleet.Supply, error) {
	m := r.Machine
	if unknown := r.System.CPUs.Difference(m.Online).Difference(m.Offline); !unknown.IsEmpty() {
		return fleet.Supply{}, fleet.Invalid("systemReserve.cpus", "the machine has no CPUs %s", unknown)
	}
	supply := fleet.Supply{MaxPods: fleet.NoPodLimit, CPUs: m.Online.Difference(r.System.CPUs)}
	if r.MaxPods > 0 {
		supply.MaxPods = r.MaxPods
	}
	if !r.System.GrantIsolated {
		supply.CPUs = supply.CPUs.Difference(m.Isolated)
	}
	var memory int64
	for _, cell := range m.Cells {
		memory += cell.Memory.Get(fleet.ResourceMemory)
	}
	if r.System.Memory < 0 || r.System.Memory > memory {
		return fleet.Supply{}, fleet.Invalid("systemReserve.memory", "%s is outside 0 to the machine's %s",
			fleet.FormatBytes(r.System.Memory), fleet.RoundQuantity(fleet.ResourceMemory, memory))
	}
	supply.Totals = supply.Totals.With(fleet.ResourceCPU, int64(supply.CPUs.Len())*fleet.Whole)
	kept := r.System.Memory
	for _, cell := range m.Cells {
		own := cell.Memory.Get(fleet.ResourceMemory)
		part := proportion(kept, own, memory)
		kept, memory = kept-part, memory-own
		left := cell.Memory.With(fleet.ResourceMemory, own-part)
		supply.Memory, supply.Totals = append(supply.Memory, left), supply.Totals.Plus(left)
	}
	return supply, nil
}

// proportion returns amount × part ÷ whole, for a part of at most the whole.
func proportion(amount, part, whole int64) int64 {
	if whole == 0 {
		return 0
	}
	high, low := bits.Mul64(uint64(amount), uint64(part))
	quotient, _ := bits.Div64(high, low, uint64(whole))
	return int64(quotient)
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
	if len(c.Allocatable) == 0 && n.Kind == fleet.KindNUMATotals {
		for _, zone := range c.Zones.List {
			n.Supply.Totals = n.Supply.Totals.Plus(zone.Allocatable)
		}
	}
	for _, amount := range c.Allocatable {
		if n.Kind == fleet.KindDirect && amount.Resource == fleet.ResourceCPU {
			// Exclusive CPUs come out of this total, so it must not promise more than there are.
			amount.Value = min(amount.Value, n.Supply.Totals.Get(fleet.ResourceCPU))
		}
		n.Supply.Totals = n.Supply.Totals.With(amount.Resource, amount.Value)
	}
}
