package fleettest

import (
	"fmt"
	"strings"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
)

// Node returns an empty direct node. See Hardware for the machine, and Labels for the labels.
func Node(name, machine, labels string) *fleet.NodeState {
	return NodeOf(name, Machine(machine), labels)
}

// NodeOf returns an empty direct node on a machine, which many nodes can share.
func NodeOf(name string, m *fleet.Machine, labels string) *fleet.NodeState {
	return State(fleet.Layers{Name: name, Report: &fleet.Report{Machine: m, Labels: Labels(labels)}})
}

// TotalsNode returns an empty node without hardware, from allocatable such as "cpu=8 memory=32Gi pods=110".
func TotalsNode(name, allocatable, labels string) *fleet.NodeState {
	w := parseWords(allocatable)
	defer w.finish()
	return State(fleet.Layers{Name: name, Cluster: &fleet.ClusterNode{Labels: Labels(labels), Allocatable: w.resources(), MaxPods: w.number("pods", 110)}})
}

// State returns the empty node that has these layers.
func State(l fleet.Layers) *fleet.NodeState {
	return fleet.NewNodeState(must(fit.NewNode(l)), nil, nil)
}

// Member places one member of a workload's first group on a node, without adding it.
func Member(n *fleet.NodeState, name string, w *fleet.Workload) (*fleet.Member, *fleet.Refusal) {
	allocation, refusal := fit.Member(n, w.Groups[0].Shape, fit.Preference{})
	if refusal != nil {
		return nil, refusal
	}
	return &fleet.Member{Owner: fleet.Key{Namespace: w.Namespace, Name: name}, Workload: w, Node: n.Name, Allocation: allocation}, nil
}

// Fill adds members, each a reservation of its own, and panics if one does not fit.
// A spec is a group as for Workload: "3x cpu=4 memory=1Gi" adds three.
func Fill(n *fleet.NodeState, specs ...string) *fleet.NodeState {
	for _, spec := range specs {
		w := Workload(spec)
		count := w.Groups[0].Count
		w.Groups[0].Count = 1
		for range count {
			m, refusal := Member(n, fmt.Sprintf("%s-%d", n.Name, len(n.Members)), w)
			if refusal != nil {
				panic(fmt.Sprintf("fleettest: %s does not fit on %s: %s", strings.TrimSpace(spec), n.Name, refusal.Message))
			}
			n = fit.Add(n, m)
		}
	}
	return n
}
