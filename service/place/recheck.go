package place

import (
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/gang"
	"github.com/topoplace/topoplace/service/place/index"
)

// A plan is what an Answer remembers of how it was made.
type plan struct {
	request Request
	// change is nil except for a Resize, where kept are the members that stay.
	change *Change
	kept   []*fleet.Member
	// placed is in the order of placing, which is one that the pod rules allow.
	placed []*fleet.Member
	// basis has the nodes of the placed and kept members, as the fleet had them.
	basis map[string]*fleet.NodeState
}

// Recheck reports whether an answer still holds on a fleet that has changed
// since, and returns its members by group and rank. A member whose node has
// changed is fitted again, so it may have other CPUs or devices than in the answer.
//
// It tries no other node, and refuses outright if many members would have to be
// fitted again, so it is short enough to run under a lock. It leaves the fleet as
// it was. The members that the request treats as gone, and those that a Resize
// keeps or removes, must be unchanged.
func (f *Fleet) Recheck(a Answer) (members []*fleet.Member, ok bool) {
	p := a.plan
	if p == nil || f.keptMoved(p) {
		return nil, false
	}
	changed := 0
	for _, m := range p.placed {
		if f.Node(m.Node) != p.basis[m.Node] {
			changed++
		}
	}
	if changed > 16+len(p.placed)/8 {
		return nil, false
	}
	if changed == 0 && !f.podRulesBear(&p.request) {
		return a.Members, true
	}
	holding, displaced := f.replay(p, a.Removed)
	if len(displaced) > 0 {
		return nil, false
	}
	slices.SortFunc(holding, gang.ByRank)
	return holding, true
}

// keptMoved reports whether the node of a member that stays is now in another domain. The new members were placed by the old one.
func (f *Fleet) keptMoved(p *plan) bool {
	return len(p.placed) > 0 && slices.ContainsFunc(p.kept, func(m *fleet.Member) bool {
		return !sameDomains(m, p.basis[m.Node], f.Node(m.Node))
	})
}

// sameDomains reports whether two states of a member's node agree in the labels of its required domains.
func sameDomains(m *fleet.Member, old, now *fleet.NodeState) bool {
	if old == nil || now == nil {
		return old == now || len(domainRules(m)) == 0
	}
	return old.Node == now.Node || !slices.ContainsFunc(domainRules(m), func(rule domainRule) bool {
		before, had := old.Labels[rule.key]
		after, has := now.Labels[rule.key]
		return before != after || had != has
	})
}

// podRulesBear reports whether a required pod rule, the workload's own or another's, could refuse a member.
func (f *Fleet) podRulesBear(request *Request) bool {
	w := request.Workload
	for i := range w.Groups {
		if !request.Running && f.index.Pods.View(w.Namespace, &w.Groups[i]).CanRefuse() {
			return true
		}
	}
	return false
}

// replay goes through a plan's members in order, and sorts them into those that
// still have their place and those that do not. It leaves the fleet as it was.
func (f *Fleet) replay(p *plan, removed []*fleet.Member) (holding, displaced []*fleet.Member) {
	changed := map[string]bool{}
	for _, m := range p.placed {
		if f.Node(m.Node) != p.basis[m.Node] {
			changed[m.Node] = true
		}
	}
	gone := f.without(p.request.Without, removed)
	defer gone.UndoTo(0)
	checkPods := f.podRulesBear(&p.request)
	assignments := map[[2]int]fleet.Assignment{}
	for _, a := range p.request.Assignments {
		assignments[[2]int{a.Group, a.Index}] = a
	}
	t := f.index.Trial()
	var refitted []*fleet.Member
	for _, m := range p.placed {
		next := m
		slot, exists := f.index.Slot(m.Node)
		switch {
		case !exists, checkPods && f.index.Pods.View(m.Workload.Namespace, m.Spec()).Cause(slot) != "":
			next = nil
		case changed[m.Node]:
			next = p.refit(m, f.index.At(slot), assignments[[2]int{m.Group, m.Index}])
		}
		if next == nil {
			// The members after it on this node were fitted around it.
			displaced, changed[m.Node] = append(displaced, m), true
			continue
		}
		if next != m {
			refitted = append(refitted, next)
		}
		if checkPods || changed[m.Node] {
			t.Add(next)
		}
		holding = append(holding, next)
	}
	t.UndoTo(0)
	if len(assignments) == 0 {
		gang.NoteArrivalOrder(f.index, refitted)
	}
	return holding, displaced
}

// refit returns a copy of a member that fits its node's new state, or nil. A
// member that would be less well aligned or paired is better off elsewhere.
func (p *plan) refit(m *fleet.Member, n *fleet.NodeState, assigned fleet.Assignment) *fleet.Member {
	if !p.request.Running && (!Eligible(&m.Spec().NodeRules, n.Node) || !sameDomains(m, p.basis[m.Node], n)) {
		return nil
	}
	next, shape := *m, m.Shape()
	var refusal *fleet.Refusal
	if len(p.request.Assignments) > 0 {
		next.Allocation, refusal = fit.Assign(n, shape, assigned)
		if refusal != nil {
			return nil
		}
		return &next
	}
	var prefer fit.Preference
	if len(m.NUMA) == 1 && n.Machine != nil {
		if cell, ok := n.Machine.Cell(m.NUMA[0]); ok {
			prefer.Packed = fleet.OneCell(cell)
		}
	}
	next.Allocation, refusal = fit.Member(n, shape, prefer)
	// A kubelet admits a pod that asks for a resource which the node lacks, but Room counts none.
	if refusal != nil || fit.Room(n, shape) == 0 {
		return nil
	}
	if !index.AsGood(n.Node, shape, &next.Allocation, &m.Allocation) {
		return nil
	}
	return &next
}
