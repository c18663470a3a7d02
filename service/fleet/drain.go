package fleet

import (
	"slices"
	"time"
)

// DrainNotice is how long before its drain a node starts to refuse work that would outlast it.
const DrainNotice = 24 * time.Hour

// DrainPhase says how near a drain is. The ledger moves it on, so that placing needs no clock.
type DrainPhase string

// The phases.
const (
	// DrainScheduled changes nothing yet.
	DrainScheduled DrainPhase = "scheduled"
	// DrainNear lets the node take only work whose time limit ends before the start.
	DrainNear DrainPhase = "near"
	// DrainStarted lets the node take nothing, and asks its work to leave.
	DrainStarted DrainPhase = "started"
)

// Drain is an operator's order to empty a node.
type Drain struct {
	Reason string
	Start  time.Time
	Phase  DrainPhase
}

// At returns the drain in the phase that it has at a time.
func (d Drain) At(now time.Time) *Drain {
	switch {
	case now.Before(d.Start.Add(-DrainNotice)):
		d.Phase = DrainScheduled
	case now.Before(d.Start):
		d.Phase = DrainNear
	default:
		d.Phase = DrainStarted
	}
	return &d
}

// DrainPhase is empty for a node without a drain.
func (n *Node) DrainPhase() DrainPhase {
	if n.Operator.Drain == nil {
		return ""
	}
	return n.Operator.Drain.Phase
}

// BeforeDrain returns a node whose drain is near as it is for work that ends in time.
func (s *NodeState) BeforeDrain() *NodeState {
	open := *s
	open.Node = new(*s.Node)
	open.Draining = false
	return &open
}

// StaysThroughDrain reports whether the reservation is a cluster's pod that belongs to its node.
func (r *Reservation) StaysThroughDrain() bool {
	return (r.Manager == ManagerKubernetes || !r.Answerable()) && len(r.Members) == 1 && r.Members[0].BelongsToNode()
}

// BelongsToNode recognises a static pod, and a DaemonSet's by the affinity to a node's name that its controller adds.
func (m *Member) BelongsToNode() bool {
	required := m.Spec().NodeRules.Required
	return m.Pod != nil && m.Pod.StaticUID != "" || len(required) > 0 && !slices.ContainsFunc(required, func(term NodeTerm) bool {
		return !slices.ContainsFunc(term.Names, func(name Requirement) bool {
			return name.Operator == OpIn && slices.Equal(name.Values, []string{m.Node})
		})
	})
}
