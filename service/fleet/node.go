package fleet

import (
	"maps"
	"math"
	"slices"
)

// NoPodLimit is the MaxPods of a node that takes any number.
const NoPodLimit = math.MaxInt32

// NodeKind says who chooses on a node, and from how much data. Outside package
// fit it is only a label to show: decisions rest on Traits.
type NodeKind string

// The kinds of node.
const (
	KindDirect  NodeKind = "direct"
	KindKubelet NodeKind = "kubelet"
	// KindNUMATotals and KindTotals were imported without hardware.
	KindNUMATotals NodeKind = "numa-totals"
	KindTotals     NodeKind = "totals"
)

// Node is the merged view of a node's layers. fit.NewNode builds it.
type Node struct {
	Layers

	Kind NodeKind
	Traits
	Labels   map[string]string
	Taints   []Taint
	Cordoned bool
	// Draining is set from the day before a drain. The node then takes only work that is shown BeforeDrain.
	Draining bool
	// Machine is nil on a node without hardware.
	Machine *Machine
	// Zones is set on a node without hardware that has totals for each NUMA node.
	Zones *Zones
	// Kubelet is set where the hardware is known and a kubelet chooses from it.
	Kubelet *KubeletPolicy
	Supply  Supply
	// Fault is set on a stored node whose settings no longer compile. It says why the node takes no work.
	Fault string
}

// Traits say how a node hands out what it has.
type Traits struct {
	// Steerable is set where topoplace chooses the CPUs, memory and devices. Only
	// such a node follows a preference, and grants shares of a device.
	Steerable bool
	// PinsCPU and PinsMemory say whether the node can tie those to NUMA nodes at all.
	PinsCPU, PinsMemory bool
	// Policy is the alignment that the node's Topology Manager enforces: on each
	// pod with PodScope, and otherwise on each container.
	Policy   Alignment
	PodScope bool
}

// Supply is what an empty node can hand out.
type Supply struct {
	// Totals is what kube-scheduler calls allocatable.
	Totals  Resources
	MaxPods int
	// CPUs are those that are not kept for the system.
	CPUs CPUSet
	// Memory is the memory and huge pages that can be pinned, by cell.
	Memory []Resources
	// Usable is parallel to Machine.Devices: healthy, and not in foreign use.
	Usable []bool
	// Published is parallel to DRA.Devices.
	Published []PublishedSupply
}

// Merge combines the layers. It leaves Traits, Kubelet and Supply for package fit to fill in.
func (l Layers) Merge() *Node {
	n := &Node{Layers: l, Kind: KindTotals, Labels: map[string]string{}}
	if c := l.Cluster; l.Report == nil && c != nil && c.Zones != nil {
		n.Kind, n.Zones = KindNUMATotals, c.Zones
	}
	if r := l.Report; r != nil {
		n.Kind, n.Machine = KindDirect, r.Machine
		if r.Kubelet != nil {
			n.Kind = KindKubelet
		}
		n.overlay(r.Labels, r.Taints)
	}
	if c := l.Cluster; c != nil {
		n.overlay(c.Labels, c.Taints)
		n.Cordoned = c.Unschedulable
	}
	for _, key := range l.Operator.HiddenLabels {
		delete(n.Labels, key)
	}
	for _, hidden := range l.Operator.HiddenTaints {
		n.dropTaint(hidden)
	}
	n.overlay(l.Operator.Labels, l.Operator.Taints)
	if l.Operator.Cordoned != nil {
		n.Cordoned = *l.Operator.Cordoned
	}
	n.Draining = n.DrainPhase() == DrainNear || n.DrainPhase() == DrainStarted
	n.Cordoned = n.Cordoned || n.DrainPhase() == DrainStarted
	return n
}

func (n *Node) overlay(labels map[string]string, taints []Taint) {
	maps.Copy(n.Labels, labels)
	for _, taint := range taints {
		n.dropTaint(taint)
		n.Taints = append(n.Taints, taint)
	}
}

func (n *Node) dropTaint(like Taint) {
	n.Taints = slices.DeleteFunc(n.Taints, func(t Taint) bool {
		return t.Key == like.Key && (like.Effect == "" || t.Effect == like.Effect)
	})
}

// Unobserved reports whether the node's agent watches a kubelet and has not
// yet said what it holds since the last boot.
func (n *Node) Unobserved() bool {
	r := n.Report
	if r == nil || !r.Observes {
		return false
	}
	rebooted := n.Cluster != nil && n.Cluster.BootID != "" && n.Cluster.BootID != r.BootID
	return rebooted || n.Status.ObservedBootID != r.BootID
}
