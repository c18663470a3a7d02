package place

import (
	"context"
	"fmt"
	"slices"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place/index"
	"github.com/topoplace/topoplace/service/place/interpod"
)

// assign gives each member exactly the place that the request names.
func (f *Fleet) assign(ctx context.Context, request *Request) (placed []*fleet.Member, noFit *NoFit) {
	t := f.index.Trial()
	defer t.UndoTo(0)
	w := request.Workload
	domains := sharedDomains{}
	views := map[int]*interpod.View{}
	// A member may need another that is listed after it, so one that a pod rule refuses goes to the back.
	queue, postponed := slices.Clone(request.Assignments), 0
	for ; len(queue) > 0; queue = queue[1:] {
		if ctx.Err() != nil {
			return nil, gaveUp(ctx, request)
		}
		a := queue[0]
		slot, known := f.index.Slot(a.Node)
		if !known {
			return nil, refusedAssignment(request, a, len(placed), &fleet.Refusal{Cause: fleet.CauseNodeName, Message: "is not in the fleet"})
		}
		m := &fleet.Member{Owner: request.Owner, Workload: w, Group: a.Group, Index: a.Index, Node: a.Node, Held: request.Held}
		var refusal *fleet.Refusal
		if !request.Running {
			if views[a.Group] == nil {
				views[a.Group] = f.index.Pods.View(w.Namespace, m.Spec())
			}
			if cause := views[a.Group].Cause(slot); cause != "" {
				postponed++
				if postponed < len(queue) {
					queue = append(queue, a)
					continue
				}
				return nil, refusedAssignment(request, a, len(placed), &fleet.Refusal{Cause: cause, Message: views[a.Group].Message(slot)})
			}
			refusal = domains.join(m, f.index.At(slot).Node)
		}
		if refusal == nil {
			m.Allocation, refusal = fit.Assign(f.index.At(slot), m.Shape(), a)
		}
		if refusal != nil {
			return nil, refusedAssignment(request, a, len(placed), refusal)
		}
		t.Add(m)
		placed = append(placed, m)
		postponed = 0
		clear(views)
	}
	return placed, nil
}

func refusedAssignment(request *Request, a fleet.Assignment, fitting int, refusal *fleet.Refusal) *NoFit {
	return &NoFit{
		Message: fmt.Sprintf("node %s: %s", a.Node, refusal.Message), Group: request.Workload.Groups[a.Group].Name,
		Causes:  []CauseCount{{Cause: refusal.Cause, Resource: refusal.Resource, Nodes: 1}},
		Nearest: &Verdict{Node: a.Node, Refusal: refusal}, Wanted: len(request.Assignments), Fitting: fitting,
	}
}

// A domainRule names some members that must share a domain of one label.
type domainRule struct {
	key string
	// group is -1 for the whole gang, and slice is -1 for a whole group.
	group, slice int
}

// domainRules returns the required rules that bind a member.
func domainRules(m *fleet.Member) (rules []domainRule) {
	for _, within := range m.Workload.Within {
		if within.Required {
			rules = append(rules, domainRule{within.TopologyKey, -1, -1})
		}
	}
	for _, within := range m.Spec().Within {
		if within.Required {
			rules = append(rules, domainRule{within.TopologyKey, m.Group, -1})
		}
	}
	if cut := m.Spec().Slices; cut.Size > 0 {
		rules = append(rules, domainRule{cut.TopologyKey, m.Group, m.Index / cut.Size})
	}
	return rules
}

// sharedDomains holds the label value that the first member under each rule has.
type sharedDomains map[domainRule]string

// join records a member's domains, or says which node rule or domain keeps it off a node.
func (d sharedDomains) join(m *fleet.Member, n *fleet.Node) *fleet.Refusal {
	if refusal := index.RuleRefusal(&m.Spec().NodeRules, n); refusal != nil {
		return refusal
	}
	for _, rule := range domainRules(m) {
		value, labelled := n.Labels[rule.key]
		if !labelled {
			return &fleet.Refusal{Cause: fleet.CauseDomain, Message: "has no " + rule.key + " label"}
		}
		if shared, taken := d[rule]; taken && shared != value {
			return &fleet.Refusal{Cause: fleet.CauseDomain, Message: fmt.Sprintf("is in %s %s, and the other members are in %s", rule.key, value, shared)}
		}
		d[rule] = value
	}
	return nil
}
