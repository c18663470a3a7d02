package fleet

import "slices"

// NodeTerm is one alternative of a node affinity. A term without conditions matches no node.
type NodeTerm struct {
	Labels Selector
	// Names are conditions on the node's name (matchFields).
	Names []Requirement
}

// Matches reports whether the node meets every condition.
func (t *NodeTerm) Matches(n *Node) bool {
	for i := range t.Names {
		if !t.Names[i].Holds(n.Name, true) {
			return false
		}
	}
	return len(t.Names)+len(t.Labels.Requirements) > 0 && t.Labels.Matches(n.Labels)
}

// WeightedNodeTerm is a preferred node affinity, with a weight from 1 to 100.
type WeightedNodeTerm struct {
	NodeTerm
	Weight int
}

// NodeRules are the rules that look at one node's name, labels and taints alone.
type NodeRules struct {
	NodeName string
	Selector Selector
	// Required lists alternatives. With none, every node passes.
	Required    []NodeTerm
	Preferred   []WeightedNodeTerm
	Tolerations []Toleration
	// InCluster keeps to the nodes of the live cluster, and NeedsAgent to those of them where an agent chooses or observes.
	InCluster, NeedsAgent bool
}

// Reaches reports whether the node meets InCluster and NeedsAgent.
func (r *NodeRules) Reaches(n *Node) bool {
	return !r.InCluster || n.Cluster != nil && n.Cluster.Manager == ManagerKubernetes &&
		(!r.NeedsAgent || n.Steerable || n.Kubelet != nil && n.Report.Observes)
}

// Selects reports whether the node passes nodeSelector and required node affinity.
func (r *NodeRules) Selects(n *Node) bool {
	if !r.Selector.Matches(n.Labels) {
		return false
	}
	for i := range r.Required {
		if r.Required[i].Matches(n) {
			return true
		}
	}
	return len(r.Required) == 0
}

// Tolerates reports whether any toleration matches the taint.
func (r *NodeRules) Tolerates(taint Taint) bool {
	return slices.ContainsFunc(r.Tolerations, func(t Toleration) bool { return t.Tolerates(taint) })
}

// Untolerated returns the node's first taint that forbids placing there.
func (r *NodeRules) Untolerated(n *Node) (Taint, bool) {
	for _, taint := range n.Taints {
		if taint.Effect != PreferNoSchedule && !r.Tolerates(taint) {
			return taint, true
		}
	}
	return Taint{}, false
}

// Key is equal for rules that admit and prefer the same nodes.
func (r *NodeRules) Key() string {
	k := make(Identity, 0, 64)
	k.Bool(r.InCluster)
	k.Bool(r.NeedsAgent)
	term := func(t NodeTerm) {
		k.Selector(t.Labels)
		k.Selector(Selector{Requirements: t.Names})
	}
	k.Text(r.NodeName)
	k.Selector(r.Selector)
	k.Int(int64(len(r.Required)))
	for _, t := range r.Required {
		term(t)
	}
	k.Int(int64(len(r.Preferred)))
	for _, t := range r.Preferred {
		term(t.NodeTerm)
		k.Int(int64(t.Weight))
	}
	for _, t := range r.Tolerations {
		k.Text(t.Key, t.Value, string(t.Effect))
		k.Bool(t.AnyValue)
		k.Int(int64(t.Order))
	}
	return string(k)
}
