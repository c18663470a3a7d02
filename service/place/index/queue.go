package index

import (
	"container/heap"

	"github.com/topoplace/topoplace/service/fleet"
)

// A Queue picks as Pick would, without reading the whole scope for each member.
// It is for members without pod rules, which change only their own node's key.
// Between calls of Next, the member last returned must be added, and nothing else may change.
type Queue struct {
	in    Scope
	nodes nodeHeap
	taken bool
	// SolverGaveUp is set where some node's solver ran out of steps. It is complete once Next has returned nil.
	SolverGaveUp bool
}

// Queue ranks the nodes of a scope that is not nil.
func (p *Picker) Queue(in Scope) *Queue {
	p.Refresh(in)
	q := &Queue{in: in, nodes: nodeHeap{p, make([]choice, 0, len(in))}}
	for _, slot := range in {
		if k := q.withPodRules(slot, p.key(slot)); !k.refused() {
			q.nodes.choices = append(q.nodes.choices, choice{k, slot})
		}
	}
	heap.Init(&q.nodes)
	return q
}

func (q *Queue) withPodRules(slot int, k key) key {
	p := q.nodes.picker
	if k.refused() && k.cause() == fleet.CauseSearchLimit && p.View.Cause(slot) == "" {
		q.SolverGaveUp = true
	}
	return p.withPodRules(slot, k)
}

// Next returns a member on the best node, or nil where there is none.
func (q *Queue) Next(rank int) *fleet.Member {
	p := q.nodes.picker
	if q.taken {
		p.Refresh(q.in)
		top := &q.nodes.choices[0]
		top.key = q.withPodRules(top.slot, p.key(top.slot))
		heap.Fix(&q.nodes, 0)
		q.taken = false
	}
	for q.nodes.Len() > 0 && !q.nodes.choices[0].key.refused() {
		top := &q.nodes.choices[0]
		k, allocation := p.solve(top.slot)
		k = q.withPodRules(top.slot, k)
		if k == top.key {
			q.taken = true
			return p.Member(top.slot, rank, allocation)
		}
		top.key = k
		heap.Fix(&q.nodes, 0)
	}
	return nil
}

// nodeHeap has the best node first.
type nodeHeap struct {
	picker  *Picker
	choices []choice
}

func (h *nodeHeap) Len() int           { return len(h.choices) }
func (h *nodeHeap) Less(i, j int) bool { return h.picker.better(h.choices[i], h.choices[j]) }
func (h *nodeHeap) Swap(i, j int)      { h.choices[i], h.choices[j] = h.choices[j], h.choices[i] }
func (h *nodeHeap) Push(x any)         { h.choices = append(h.choices, x.(choice)) }
func (h *nodeHeap) Pop() any {
	last := h.choices[len(h.choices)-1]
	h.choices = h.choices[:len(h.choices)-1]
	return last
}
