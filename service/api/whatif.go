package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
)

// placeAsIf answers for the fleet's hardware, empty, under a kubelet with the given settings.
func (s *Service) placeAsIf(ctx context.Context, kubelet *fleet.KubeletConfig, ask ledger.PlaceRequest) (*ledger.Placement, error) {
	snapshot, err := s.ledger.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	imagined, warnings, err := underKubelet(snapshot.Snapshot, kubelet, ask.Nodes)
	if err != nil {
		return nil, fleet.Under("whatIfKubelet", err)
	}
	fork := imagined.Fork()
	p := &ledger.Placement{
		Revision: snapshot.Revision, Answer: fork.Place(ctx, ask.Request), Candidates: fork.Candidates(ctx, ask.Request, ask.Candidates),
	}
	if p.Warnings = append(warnings, p.Warnings...); ask.Explain {
		p.Verdicts = fork.Explain(ctx, ask.Request)
	}
	return p, ctx.Err()
}

// underKubelet leaves out the nodes that cannot run the kubelet, and fails if that is all of them.
func underKubelet(now *place.Snapshot, kubelet *fleet.KubeletConfig, only []string) (*place.Snapshot, []string, error) {
	imagined := *now
	imagined.Nodes = nil
	only = slices.Sorted(slices.Values(only))
	var unknown, refusing int
	var firstRefusal error
	for _, n := range now.Nodes {
		if _, listed := slices.BinarySearch(only, n.Name); !listed && len(only) > 0 {
			continue
		}
		if n.Report == nil {
			unknown++
		} else if node, err := fit.NewNode(withKubelet(n.Layers, kubelet)); err != nil {
			refusing++
			firstRefusal = cmp.Or(firstRefusal, fmt.Errorf("on %s, %v", n.Name, err.Error()))
		} else {
			imagined.Nodes = append(imagined.Nodes, fleet.NewNodeState(node, nil, nil))
		}
	}
	var warnings []string
	if unknown > 0 {
		warnings = append(warnings, fmt.Sprintf("nodes left out because no agent has reported their hardware: %d", unknown))
	}
	if refusing > 0 && len(imagined.Nodes) == 0 {
		return nil, nil, fleet.Invalid("", "no node's kubelet would start with these settings: %v", firstRefusal)
	} else if refusing > 0 {
		warnings = append(warnings, fmt.Sprintf("nodes left out because their kubelet would not start: %d; %v", refusing, firstRefusal))
	}
	return &imagined, warnings, nil
}

// withKubelet keeps a node's hardware, labels and taints, and drops what follows from its present kubelet or use.
func withKubelet(l fleet.Layers, kubelet *fleet.KubeletConfig) fleet.Layers {
	l.Report = &fleet.Report{Labels: l.Report.Labels, Taints: l.Report.Taints, Machine: l.Report.Machine, Kubelet: kubelet}
	l.Status = fleet.Status{}
	if c := l.Cluster; c != nil {
		others := slices.DeleteFunc(slices.Clone(c.Allocatable), func(a fleet.Amount) bool {
			return a.Resource == fleet.ResourceCPU || fleet.IsMemory(a.Resource)
		})
		l.Cluster = &fleet.ClusterNode{Manager: c.Manager, Labels: c.Labels, Taints: c.Taints, Unschedulable: c.Unschedulable, Allocatable: others}
	}
	return l
}
