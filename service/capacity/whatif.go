package capacity

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// MostAddedNodes bounds the nodes that one WhatIf adds.
const MostAddedNodes = 10_000

const hostnameLabel = "kubernetes.io/hostname"

// WhatIf describes a fleet that differs from the real one.
type WhatIf struct {
	Add []Addition
	// Without picks real nodes to take away. Nil picks none.
	Without *fleet.Selector
	// Kubelet empties every node, and runs its hardware under a kubelet with these settings.
	Kubelet *fleet.KubeletConfig
	// Visible, if set, tells the namespaces whose displaced work is given new places.
	// Where the others' would go depends on their priorities and rules, and so would tell of those.
	Visible func(namespace string) bool
}

// Addition is Count empty copies of a node, with Labels laid over its own.
type Addition struct {
	Like   string
	Count  int
	Labels map[string]string
}

// IsZero reports whether it describes the real fleet.
func (w WhatIf) IsZero() bool { return len(w.Add) == 0 && w.Without == nil && w.Kubelet == nil }

// Imagined is the fleet that a WhatIf describes. Any question can be asked of its snapshot.
type Imagined struct {
	// Snapshot has none of the work of the removed nodes.
	*place.Snapshot
	Added   []string
	Removed int
	// Displaced is that work, and Relocated the fleet once it has its new places.
	Displaced []Relocation
	Relocated *place.Snapshot
	Warnings  []string
}

// Apply returns the changed fleet. It fails if a node to copy is unknown, or no node's kubelet would start.
func (w WhatIf) Apply(ctx context.Context, now *place.Snapshot) (*Imagined, error) {
	im := &Imagined{Snapshot: new(*now)}
	if err := im.add(now, w.Add); err != nil {
		return nil, fleet.Under("whatIf", err)
	}
	if w.Without != nil {
		leaves := func(n *fleet.NodeState) bool { return now.Node(n.Name) != nil && w.Without.Matches(n.Labels) }
		if w.Kubelet == nil {
			im.Displaced, im.Relocated = Relocate(ctx, w.withoutHidden(im.Snapshot, leaves), leaves)
		}
		before := len(im.Nodes)
		im.Nodes = slices.DeleteFunc(slices.Clone(im.Nodes), leaves)
		im.Removed = before - len(im.Nodes)
		if im.Removed == 0 {
			im.Warnings = append(im.Warnings, fmt.Sprintf("no node matches %s, so none was taken away", w.Without))
		} else if w.Visible != nil {
			im.Warnings = append(im.Warnings, "only the work of your own namespaces is counted as displaced; that of others would need room too")
		}
	}
	if w.Kubelet != nil {
		if err := im.runKubelet(w.Kubelet); err != nil {
			return nil, fleet.Under("whatIfKubelet", err)
		}
	}
	return im, ctx.Err()
}

// withoutHidden takes the work that is not visible off the nodes that leave.
func (w WhatIf) withoutHidden(snap *place.Snapshot, leaves func(*fleet.NodeState) bool) *place.Snapshot {
	if w.Visible == nil {
		return snap
	}
	shown := *snap
	shown.Nodes = slices.Clone(snap.Nodes)
	for i, n := range shown.Nodes {
		if leaves(n) {
			shown.Nodes[i] = fit.Remove(n, slices.DeleteFunc(slices.Clone(n.Members), func(m *fleet.Member) bool { return w.Visible(m.Owner.Namespace) })...)
		}
	}
	return &shown
}

func (im *Imagined) add(now *place.Snapshot, additions []Addition) error {
	nodes, numbered := slices.Clone(now.Nodes), map[string]int{}
	for i, a := range additions {
		like := now.Node(a.Like)
		if like == nil {
			return fleet.Invalid(fmt.Sprintf("add[%d].like", i), "node %q is not known", a.Like)
		}
		if err := fleet.CheckLimit("add", len(im.Added)+a.Count, MostAddedNodes); err != nil {
			return err
		}
		template, err := AsNew(like.Node, a.Labels)
		if err != nil {
			return fleet.Invalid(fmt.Sprintf("add[%d].like", i), "node %q cannot be copied: %v", a.Like, err)
		}
		for left := a.Count; left > 0; {
			numbered[a.Like]++
			if name := fmt.Sprintf("%s-new-%d", a.Like, numbered[a.Like]); now.Node(name) == nil {
				nodes, im.Added = append(nodes, fleet.NewNodeState(renamed(template, name), nil, nil)), append(im.Added, name)
				left--
			}
		}
	}
	slices.SortFunc(nodes, func(a, b *fleet.NodeState) int { return strings.Compare(a.Name, b.Name) })
	im.Nodes = nodes
	return nil
}

// renamed gives a copy its own host name too, or rules between pods would take all copies for one host.
func renamed(template *fleet.Node, name string) *fleet.Node {
	n := *template
	n.Name = name
	if _, has := n.Labels[hostnameLabel]; has {
		n.Labels = maps.Clone(n.Labels)
		n.Labels[hostnameLabel] = name
	}
	// The operator's layer wins, so the labels outlast another merge of the layers.
	n.Operator.Labels = n.Labels
	return &n
}

// AsNew returns a node as it would be delivered, with some more labels: in service, every device healthy, and nothing in use.
func AsNew(n *fleet.Node, labels map[string]string) (*fleet.Node, error) {
	l := fleet.Layers{Name: n.Name, DRA: n.DRA.Unclaimed(), Operator: fleet.Overrides{Labels: map[string]string{}}}
	maps.Copy(l.Operator.Labels, n.Labels)
	maps.Copy(l.Operator.Labels, labels)
	// Kubernetes sets the taints of this domain for a node's passing conditions.
	l.Operator.Taints = slices.DeleteFunc(slices.Clone(n.Taints), func(t fleet.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	if n.Report != nil {
		l.Report = new(*n.Report)
		l.Report.Labels, l.Report.Taints, l.Report.Observes, l.Report.Machine = nil, nil, false, repaired(n.Report.Machine)
	}
	if n.Cluster != nil {
		c := *n.Cluster
		c.Labels, c.Taints, c.Unschedulable, c.Allocatable = nil, nil, false, c.Allocatable.Max(c.DeviceCapacity)
		if c.Zones != nil {
			c.Zones = new(*c.Zones)
			c.Zones.List = slices.Clone(c.Zones.List)
			for i, zone := range c.Zones.List {
				c.Zones.List[i].Available = zone.Allocatable
			}
		}
		l.Cluster = &c
	}
	return fit.NewNode(l)
}

func repaired(m *fleet.Machine) *fleet.Machine {
	if !slices.ContainsFunc(m.Devices, func(d fleet.Device) bool { return d.Unhealthy }) {
		return m
	}
	hardware := m.Hardware
	hardware.Devices = slices.Clone(hardware.Devices)
	for i := range hardware.Devices {
		hardware.Devices[i].Unhealthy = false
	}
	return fleet.IndexMachine(hardware)
}

func (im *Imagined) runKubelet(kubelet *fleet.KubeletConfig) error {
	var nodes []*fleet.NodeState
	var unreported int
	var failures []string
	for _, n := range im.Nodes {
		if n.Report == nil {
			unreported++
			continue
		}
		node, err := fit.NewNode(withKubelet(n.Layers, kubelet))
		if err != nil {
			failures = append(failures, fmt.Sprintf("on %s, %v", n.Name, err))
			continue
		}
		nodes = append(nodes, fleet.NewNodeState(node, nil, nil))
	}
	if len(failures) > 0 && len(nodes) == 0 {
		return fleet.Invalid("", "no node's kubelet would start with these settings: %s", failures[0])
	}
	if unreported > 0 {
		im.Warnings = append(im.Warnings, fmt.Sprintf("nodes left out because no agent has reported their hardware: %d", unreported))
	}
	if len(failures) > 0 {
		im.Warnings = append(im.Warnings, fmt.Sprintf("nodes left out because their kubelet would not start: %d; %s", len(failures), failures[0]))
	}
	im.Nodes = nodes
	return nil
}

// withKubelet keeps a node's hardware, labels and taints, and drops what follows from its present kubelet or use.
func withKubelet(l fleet.Layers, kubelet *fleet.KubeletConfig) fleet.Layers {
	versioned := *kubelet
	versioned.Version = cmp.Or(kubelet.Version, l.KubeletVersion())
	l.Report = &fleet.Report{Labels: l.Report.Labels, Taints: l.Report.Taints, Machine: l.Report.Machine, Kubelet: &versioned}
	l.Status = fleet.Status{}
	if c := l.Cluster; c != nil {
		others := slices.DeleteFunc(slices.Clone(c.Allocatable), func(a fleet.Amount) bool {
			return a.Resource == fleet.ResourceCPU || fleet.IsMemory(a.Resource)
		})
		l.Cluster = &fleet.ClusterNode{Manager: c.Manager, Labels: c.Labels, Taints: c.Taints, Unschedulable: c.Unschedulable, Allocatable: others}
	}
	return l
}
