package capacity

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// WhatIf describes a fleet that differs from the real one. Any question can be
// asked of the snapshot that Apply returns.
type WhatIf struct {
	// Kubelet empties every node, and runs its hardware under a kubelet with these settings.
	Kubelet *fleet.KubeletConfig
	// Nodes limits the fleet to these. Empty is every node.
	Nodes []string
}

// Apply returns the changed fleet, and warnings that count the nodes which it
// left out. It fails if no node's kubelet would start.
func (w WhatIf) Apply(now *place.Snapshot) (*place.Snapshot, []string, error) {
	only := slices.Sorted(slices.Values(w.Nodes))
	changed := &place.Snapshot{Namespaces: now.Namespaces, Mix: now.Mix, Levels: now.Levels}
	var unreported int
	var failures []string
	for _, n := range now.Nodes {
		if _, listed := slices.BinarySearch(only, n.Name); !listed && len(only) > 0 {
			continue
		}
		if n.Report == nil {
			unreported++
			continue
		}
		node, err := fit.NewNode(withKubelet(n.Layers, w.Kubelet))
		if err != nil {
			failures = append(failures, fmt.Sprintf("on %s, %v", n.Name, err))
			continue
		}
		changed.Nodes = append(changed.Nodes, fleet.NewNodeState(node, nil, nil))
	}
	if len(failures) > 0 && len(changed.Nodes) == 0 {
		return nil, nil, fleet.Invalid("", "no node's kubelet would start with these settings: %s", failures[0])
	}
	var warnings []string
	if unreported > 0 {
		warnings = append(warnings, fmt.Sprintf("nodes left out because no agent has reported their hardware: %d", unreported))
	}
	if len(failures) > 0 {
		warnings = append(warnings, fmt.Sprintf("nodes left out because their kubelet would not start: %d; %s", len(failures), failures[0]))
	}
	return changed, warnings, nil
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
