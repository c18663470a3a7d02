package capacity

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// ProblemKind is a way in which a node loses capacity that no operator asked it to.
type ProblemKind int

// The kinds of problem.
const (
	Stale ProblemKind = iota
	NotReady
	Unobserved
	ForeignUse
	UnhealthyDevice
)

// Problem is something on a node that needs an operator's attention.
type Problem struct {
	Kind ProblemKind
	// Device is set for UnhealthyDevice, and Foreign for ForeignUse.
	Device  fleet.DeviceRef
	Foreign fleet.ForeignUse
}

// Problems lists a node's problems, those of the whole node first.
func Problems(n *fleet.Node) []Problem {
	var problems []Problem
	if n.NotReady() {
		problems = append(problems, Problem{Kind: NotReady})
	}
	if n.Status.Stale {
		problems = append(problems, Problem{Kind: Stale})
	} else if n.Unobserved() {
		problems = append(problems, Problem{Kind: Unobserved})
	}
	for _, use := range n.Status.Foreign {
		problems = append(problems, Problem{Kind: ForeignUse, Foreign: use})
	}
	for i := range n.Supply.Usable {
		if device := &n.Machine.Devices[i]; device.Unhealthy || slices.Contains(n.Operator.Unhealthy, device.DeviceRef) {
			problems = append(problems, Problem{Kind: UnhealthyDevice, Device: device.DeviceRef})
		}
	}
	return problems
}
